use std::ffi::c_char;

use super::boundary::{empty, free, guard, kf_status};
use super::pointers::{give, list, set};
use crate::go::{Color, Game, PLANES, Symmetry};
use crate::{Error, ensure};

/// The input planes of AlphaGo Zero.
pub const KF_GO_PLANES: usize = 17;

/// A game of Go with positional superko and no suicide. A move is the number
/// board_size * row + column, with A1 as 0, and board_size * board_size is the pass.
#[derive(Clone)]
pub struct kf_go(pub(super) Game);

#[repr(C)]
pub struct kf_go_info {
    pub size: usize,
    pub board_size: usize,
    pub white_to_move: u32,
    /// 1 after two passes in a row.
    pub is_over: u32,
    /// Black's lead if the game ended now, after komi and with no stone dead.
    pub score: f64,
}

/// A game on a board of 2 to 19. With a `handicap`, Black has GTP's fixed stones and White moves.
/// Ownership: gives `go`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_new(
    board_size: usize,
    komi: f32,
    handicap: usize,
    go: *mut *mut kf_go,
) -> kf_status {
    guard(|| {
        let go = output!(go);
        let game = match handicap {
            0 => Game::new(board_size, komi),
            _ => Game::with_handicap(board_size, komi, handicap),
        };
        give(go, kf_go(game?))
    })
}

/// Ownership: gives `copy`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_copy(go: Option<&kf_go>, copy: *mut *mut kf_go) -> kf_status {
    with!(|go| give(output!(copy), go.clone()))
}

/// Ownership: takes `go`. Threads: one per game.
#[unsafe(no_mangle)]
pub extern "C" fn kf_go_free(go: Option<Box<kf_go>>) {
    free(go);
}

/// Plays for the side to move. An illegal move is KF_INVALID, and changes nothing.
/// Ownership: borrows. Threads: one per game.
#[unsafe(no_mangle)]
pub extern "C" fn kf_go_play(go: Option<&mut kf_go>, action: u32) -> kf_status {
    with!(|go| Ok(go.0.play(action as usize)?))
}

/// Counts by "chinese" or "japanese" `rules`, and no longer by "tromp-taylor".
/// Ownership: borrows. Threads: one per game.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_set_rules(
    go: Option<&mut kf_go>,
    rules: *const c_char,
) -> kf_status {
    with!(|go| {
        go.0.set_rules(arg!(text(rules)).parse()?);
        Ok(())
    })
}

/// Takes back the last move, or is KF_EMPTY.
/// Ownership: borrows. Threads: one per game.
#[unsafe(no_mangle)]
pub extern "C" fn kf_go_undo(go: Option<&mut kf_go>) -> kf_status {
    with!(|go| go.0.undo().then_some(()).ok_or(empty("no move has been played")))
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_get_info(go: Option<&kf_go>, info: *mut kf_go_info) -> kf_status {
    with!(|go| {
        report!(info => kf_go_info {
            board_size: go.0.position().size(),
            white_to_move: (go.0.to_move() == Color::White).into(),
            is_over: go.0.is_over().into(),
            score: go.0.score().into(),
        })
    })
}

/// The legal moves in rising order, so the pass comes last.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_get_moves(
    go: Option<&kf_go>,
    actions: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|go| {
        let legal = go.0.legal_moves().into_iter().map(|action| action as u32);
        set(output!(count), list(arg!(array_mut(actions, capacity)), legal)?)
    })
}

/// For each point, 1 for a black stone, -1 for a white one, or 0.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_get_stones(
    go: Option<&kf_go>,
    stones: *mut i8,
    capacity: usize,
) -> kf_status {
    with!(|go| {
        let position = go.0.position();
        let sign =
            |point| position.stone(point).map_or(0, |it| if it == Color::Black { 1 } else { -1 });
        list(arg!(array_mut(stones, capacity)), (0..position.pass()).map(sign)).map(drop)
    })
}

/// Writes [count, KF_GO_PLANES, board_size, board_size] for `count` kf_go of one size, such as the
/// states of a batch: the mover's stones and the opponent's for eight plies, then 1 if Black moves.
/// `symmetry` is 0 to 7, and 0 changes nothing.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_write_planes(
    games: *const *const std::ffi::c_void,
    count: usize,
    symmetry: u32,
    planes: *mut f32,
    length: usize,
) -> kf_status {
    const { assert!(KF_GO_PLANES == PLANES) };
    guard(|| {
        let games = games.cast::<*const kf_go>();
        let games = arg!(handles(games, count));
        let symmetry = self::symmetry(symmetry)?;
        let each = PLANES * games.first().map_or(1, |go| go.0.position().pass());
        ensure!(
            games.iter().all(|go| PLANES * go.0.position().pass() == each),
            "the games differ in size"
        );
        ensure!(length == count * each, "{count} games have {} values, not {length}", count * each);
        for (go, planes) in games.iter().zip(arg!(array_mut(planes, length)).chunks_mut(each)) {
            go.0.write_planes(symmetry, planes);
        }
        Ok(())
    })
}

/// Where each move lies in planes that were written with `symmetry`, so that a network's logit for
/// move m is its output at places[m].
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_go_get_symmetry(
    go: Option<&kf_go>,
    symmetry: u32,
    places: *mut u32,
    capacity: usize,
) -> kf_status {
    with!(|go| {
        let symmetry = self::symmetry(symmetry)?;
        let size = go.0.position().size();
        let moved = (0..size * size + 1).map(|action| symmetry.apply(action, size) as u32);
        list(arg!(array_mut(places, capacity)), moved).map(drop)
    })
}

fn symmetry(number: u32) -> crate::Result<Symmetry> {
    let found = Symmetry::all().get(number as usize).copied();
    found.ok_or_else(|| Error::invalid(format!("symmetry is {number}: it must be 0 to 7")))
}
