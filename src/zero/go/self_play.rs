//! Go in self-play: by Tromp and Taylor's rules, with a komi that varies, and with ownership.

use super::ScoredGame;
use super::example::Example;
use crate::error::Result;
use crate::go::sgf::{Outcome, Record};
use crate::go::{Color, Game, Symmetry};
use crate::random::Random;
use crate::zero::Settings;
use crate::zero::game::{ExampleFormat, FinishedGame, SelfPlayGame, ValueTargets};
use crate::zero::objective::ExampleBatch;

/// The searches' value looks ahead by about this share of the board's points, in moves.
const HORIZON: f32 = 0.15;

/// The number of moves after which a game is counted as it stands.
pub(super) fn max_moves(size: usize) -> usize {
    (2 * size * size).max(20)
}

pub(crate) fn first_state(settings: &Settings) -> Result<ScoredGame> {
    let Settings { network, komi, search, .. } = settings;
    let game = Game::new(network.size, *komi as f32)?;
    Ok(ScoredGame::new(game, network, search.score_weight as f32).played_for_points())
}

impl SelfPlayGame for ScoredGame {
    type Example = Example;

    fn varied(&self, settings: &Settings, random: &mut Random) -> Result<Self> {
        let shift = settings.komi_spread * settings.network.size as f64 * random.normal();
        let mut varied = self.clone();
        varied.game.set_komi((settings.komi + (2.0 * shift).round() / 2.0) as f32)?;
        Ok(varied)
    }

    fn max_moves(&self) -> usize {
        max_moves(self.game.position().size())
    }

    fn result(&self) -> Result<f32> {
        Ok(self.game.result(self.game.to_move()))
    }

    fn horizon(&self) -> f32 {
        HORIZON * self.game.position().pass() as f32
    }

    fn example(&self, policy: Vec<f32>) -> Result<Example> {
        Ok(Example::new(&self.game, policy, 0.0))
    }

    fn encode(&self, example: Example, targets: ValueTargets, bytes: &mut Vec<u8>) {
        let ValueTargets { result, search_value, is_counted } = targets;
        let ownership = is_counted.then(|| self.game.position().ownership(example.view.mover));
        Example { result, search_value, ownership, ..example }.encode(bytes);
    }

    fn record(&self, finished: &FinishedGame) -> String {
        let moves = Color::BOTH.into_iter().cycle().zip(finished.moves.iter().copied());
        let mut record = Record::new(&self.game, moves.collect());
        record.outcome = Some(match finished.resigned {
            true => Outcome::Resignation(self.game.to_move().opponent()),
            false => Outcome::of(&self.game),
        });
        record.players = [(); 2].map(|()| format!("keepfed step {}", finished.version));
        record.to_string()
    }
}

/// The examples of a board of one size.
pub(crate) struct GoExamples {
    pub(crate) size: usize,
}

impl ExampleFormat for GoExamples {
    fn bytes(&self) -> usize {
        Example::bytes(self.size)
    }

    fn max_moves(&self) -> usize {
        max_moves(self.size)
    }

    fn extension(&self) -> &'static str {
        "sgf"
    }

    fn push(&self, example: &[u8], random: &mut Random, batch: &mut ExampleBatch) -> Result<()> {
        Example::decode(example)?.push(Symmetry::all()[random.below(8)], batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcts::Game as _;
    use crate::model::TowerShape;

    #[test]
    fn a_counted_game_gives_each_example_its_movers_komi_and_ownership() {
        let mut game = first_state(&Settings::default()).unwrap();
        let examples = [40, 81, 81].map(|action| {
            let example = game.example(vec![0.0; 82]).unwrap();
            game.play(action);
            example
        });
        assert_eq!((game.game.score(), game.result().unwrap()), (73.5, -1.0));
        for (example, sign) in examples.into_iter().zip([1i8, -1, 1]) {
            for is_counted in [true, false] {
                let targets = ValueTargets { result: sign.into(), search_value: 0.5, is_counted };
                let mut bytes = Vec::new();
                game.encode(example.clone(), targets, &mut bytes);
                let found = Example::decode(&bytes).unwrap();
                assert_eq!((found.result, found.komi), (sign.into(), -7.5 * f32::from(sign)));
                assert_eq!(found.ownership, is_counted.then(|| vec![sign; 81]));
            }
        }
    }

    #[test]
    fn a_symmetry_moves_stones_policy_and_ownership_together() {
        let mut game = Game::new(9, 7.5).unwrap();
        let position = *game.position();
        let point = |name| position.parse_move(name).unwrap();
        game.play(point("B1")).unwrap();
        let mut example = Example::new(&game, vec![0.0; 82], -1.0);
        example.policy[point("C1")] = 0.7;
        example.policy[81] = 0.3;
        example.search_value = 0.0;
        example.ownership = Some((0..81).map(|at| i8::from(at == point("D1"))).collect());
        let images = [
            "B1 C1 D1", "H1 G1 F1", "B9 C9 D9", "H9 G9 F9", "A2 A3 A4", "A8 A7 A6", "J2 J3 J4",
            "J8 J7 J6",
        ];
        for (symmetry, image) in Symmetry::all().into_iter().zip(images) {
            let mut batch = ExampleBatch::new(&TowerShape::default(), 0.25);
            example.push(symmetry, &mut batch);
            let stone = batch.words.iter().position(|word| word & 0xffff == 2);
            let [favourite, owned] =
                [0.7, 1.0].map(|it| batch.numbers.iter().position(|&number| number == it));
            let names = [stone, favourite, owned.map(|at| at - 82)]
                .map(|it| position.move_name(it.unwrap()));
            assert_eq!(names.join(" "), image);
            assert_eq!((batch.numbers[81], &batch.numbers[163..]), (0.3, &[1.0, -0.75, 7.5][..]));
        }
    }
}
