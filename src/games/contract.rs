//! What a game promises, tried in random games before anything is learnt from it.

use super::{MAX_SYMMETRIES, Symmetry, Trainable};
use crate::error::{Error, Result, ensure};
use crate::mcts::{MAX_ACTIONS, outcome_of};
use crate::random::Random;
use crate::settings::check_range;

const GAMES: usize = 32;
/// Fewer games are played once they have taken so many moves.
const ENOUGH_MOVES: usize = 4000;

/// Refuses a game that breaks a promise of [`Trainable`] or of its rules, and names the promise.
/// `start` is its first state.
pub fn check(start: &impl Trainable) -> Result<()> {
    check_all(start).and_then(|()| start.check()).map_err(|error| broken(start, error))
}

pub(crate) fn check_outcome(value: f32) -> Result<()> {
    check_range("its outcome", value, -1.0..=1.0)
}

pub(crate) fn broken(game: &impl Trainable, error: Error) -> Error {
    error.at(format_args!("the game {:?} is broken", game.name()))
}

/// Sets `planes`, which have the observation's size, to that of `game`.
pub(crate) fn observe(game: &impl Trainable, planes: &mut [f32]) -> Result<()> {
    planes.fill(0.0);
    game.write_planes(planes);
    if planes.iter().fold(true, |all, value| all & value.is_finite()) {
        return Ok(());
    }
    let at = planes.iter().position(|value| !value.is_finite()).expect("it was just seen");
    let [_, height, width] = game.shape();
    Err(Error::invalid(format!("its plane {} holds {}", at / (height * width), planes[at])))
}

fn check_all(start: &impl Trainable) -> Result<()> {
    let name = start.name();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    ensure!(
        (1..=64).contains(&name.len()) && name.chars().all(is_plain) && name != "go",
        "a name is 1 to 64 letters, digits, _ and -, and not go"
    );
    let [planes, height, width] = start.shape();
    check_range("the number of planes", planes, 1..=4096)?;
    check_range("the height", height, 1..=64)?;
    check_range("the width", width, 1..=64)?;
    check_range("the observation's size", planes * height * width, 1..=1 << 16)?;
    check_range("the number of actions", start.actions(), 1..=MAX_ACTIONS)?;
    check_range("max_moves", start.max_moves(), 1..=100_000)?;
    let outcome = start.outcome();
    start.check()?;
    ensure!(outcome.is_none(), "it is over before its first move");

    let symmetries = start.symmetries();
    check_range("the number of symmetries", symmetries.len(), 0..=MAX_SYMMETRIES)?;
    for (number, Symmetry { points, actions }) in symmetries.iter().enumerate() {
        for (part, images, count) in
            [("points", points, height * width), ("actions", actions, start.actions())]
        {
            let mut sorted = images.clone();
            sorted.sort_unstable();
            ensure!(
                sorted.into_iter().eq(0..count),
                "symmetry {number} is no permutation of the {count} {part}"
            );
        }
    }

    let mut random = Random::new(1);
    let mut moves_left = ENOUGH_MOVES;
    for _ in 0..GAMES {
        let moves = play_at_random(start, &mut random)?;
        for (number, symmetry) in symmetries.iter().enumerate() {
            check_image(start, &moves, symmetry)
                .map_err(|it| it.at(format!("symmetry {number}")))?;
        }
        let Some(left) = moves_left.checked_sub(moves.len() * (1 + symmetries.len())) else {
            break;
        };
        moves_left = left;
    }
    Ok(())
}

fn after(moves: &[usize]) -> String {
    match moves {
        [] => "at the start".into(),
        _ if moves.len() <= 40 => format!("after the actions {moves:?}"),
        _ => format!("after {} moves", moves.len()),
    }
}

fn planes_of(game: &impl Trainable) -> Result<Vec<f32>> {
    let mut planes = vec![0.0; game.shape().iter().product()];
    observe(game, &mut planes).map(|()| planes)
}

fn sorted_actions(game: &impl Trainable) -> Vec<usize> {
    let mut legal = Vec::new();
    game.legal_actions(&mut legal);
    legal.sort_unstable();
    legal
}

/// The moves of a whole game, each of whose states has been checked.
fn play_at_random<G: Trainable>(start: &G, random: &mut Random) -> Result<Vec<usize>> {
    let mut game = start.clone();
    let mut moves = Vec::new();
    let most = start.max_moves();
    // Rules that have failed answer with nonsense from then on, so their own word comes first.
    let check = |game: &G| {
        let checked = check_state(game, start);
        game.check().and(checked)
    };
    while let Some(legal) = check(&game).map_err(|it| it.at(after(&moves)))? {
        ensure!(
            moves.len() < most,
            "a random game has not ended after {most} moves: end it by a rule, or raise max_moves"
        );
        moves.push(legal[random.below(legal.len())]);
        game.play(moves[moves.len() - 1]);
    }
    Ok(moves)
}

/// The legal actions, unless the game is over.
fn check_state<G: Trainable>(game: &G, start: &G) -> Result<Option<Vec<usize>>> {
    let player = game.player();
    ensure!(
        player.is_some() == start.player().is_some() && player <= Some(1),
        "its player is {player:?}, and must always be 0 or 1, or never be given"
    );
    if let Some(value) = game.outcome() {
        return check_outcome(value).map(|()| None);
    }
    let legal = sorted_actions(game);
    let count = start.actions();
    ensure!(!legal.is_empty(), "it is not over, and has no legal action: add one that passes");
    ensure!(
        legal.is_sorted_by(|one, next| one < next) && legal.last() < Some(&count),
        "its legal actions must differ and be below {count}, and are {legal:?}"
    );
    if let Some(action) = game.winning_action() {
        let wins = legal.contains(&action) && outcome_of(&mut game.clone(), action) > Some(0.0);
        ensure!(wins, "its winning action is {action}, which does not win");
    }
    planes_of(game).map(|_| Some(legal))
}

/// Plays the images of `moves` beside them. That tells something only if the start is its own image.
fn check_image(start: &impl Trainable, moves: &[usize], symmetry: &Symmetry) -> Result<()> {
    let mut game = start.clone();
    let mut image = start.clone();
    for (played, &action) in moves.iter().enumerate() {
        let [planes, image_planes] = [planes_of(&game)?, planes_of(&image)?];
        let count = symmetry.points.len();
        let moved = |at: usize| image_planes[at - at % count + symmetry.points[at % count]];
        let is_alike = planes.iter().enumerate().all(|(at, &value)| value == moved(at));
        if !is_alike && played == 0 {
            return Ok(());
        }
        let mut legal = sorted_actions(&game);
        legal.iter_mut().for_each(|action| *action = symmetry.actions[*action]);
        legal.sort_unstable();
        ensure!(
            is_alike && image.outcome().is_none() && legal == sorted_actions(&image),
            "{}, the game that its actions lead to is not the one that its points show",
            after(&moves[..played])
        );
        game.play(action);
        image.play(symmetry.actions[action]);
    }
    Ok(())
}
