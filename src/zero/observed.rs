//! A [`Trainable`] game as the recipe sees it.
//!
//! Its example is little-endian: the format in 32 bits; the result, the searches' value and the
//! planes as floats; and 16 bits of policy for each action.

use std::cell::RefCell;
use std::sync::Arc;

use super::game::{
    ExampleFormat, FinishedGame, SelfPlayGame, ValueTargets, damaged_example, decode_policy,
    encode_policy,
};
use super::leaf::Leaf;
use super::objective::ExampleBatch;
use crate::error::{Result, ensure};
use crate::games::{self, Symmetry, Trainable};
use crate::mcts;
use crate::model::TowerShape;
use crate::model::evaluator::Prediction;
use crate::model::tower::OtherGame;
use crate::pjrt::as_bytes;
use crate::random::Random;

/// Format 1 is Go's.
const FORMAT: u32 = 2;
const HEADER_BYTES: usize = 12;
const HORIZON_MOVES: f32 = 4.0;

/// What is the same in all states of a game.
#[derive(Debug)]
pub(super) struct GameDescription {
    pub(super) name: String,
    shape: [usize; 3],
    actions: usize,
    max_moves: usize,
    /// The identity comes first.
    symmetries: Vec<Symmetry>,
}

impl GameDescription {
    /// Refuses a game that breaks its contract.
    pub(super) fn of(start: &impl Trainable) -> Result<Arc<Self>> {
        games::check(start)?;
        let shape = start.shape();
        let actions = start.actions();
        let identity = Symmetry {
            points: (0..shape[1] * shape[2]).collect(),
            actions: (0..actions).collect(),
        };
        let mut symmetries = start.symmetries();
        symmetries.retain(|symmetry| *symmetry != identity);
        symmetries.insert(0, identity);
        let max_moves = start.max_moves();
        Ok(Arc::new(Self { name: start.name(), shape, actions, max_moves, symmetries }))
    }

    /// The blocks and filters of `tower`, for this game.
    pub(super) fn fit(&self, tower: &TowerShape) -> TowerShape {
        let [planes, size, width] = self.shape;
        let game = Some(OtherGame { name: self.name.clone(), width, actions: self.actions });
        TowerShape { size, planes, game, ownership: false, ..tower.clone() }
    }

    /// Refuses the network of another game.
    pub(super) fn check(&self, tower: &TowerShape) -> Result<()> {
        tower.check_game(&self.name)?;
        let [height, width] = tower.board();
        ensure!(
            *tower == self.fit(tower),
            "the network was made when {} had the shape {:?} and {} actions; now it has {:?} and {}",
            self.name,
            [tower.planes, height, width],
            tower.actions(),
            self.shape,
            self.actions
        );
        Ok(())
    }

    fn values(&self) -> usize {
        self.shape.iter().product()
    }

    /// From the bits of `[planes, points]` to those of `[points, planes]`, under `symmetry`.
    fn write_words(&self, planes: impl Iterator<Item = u32>, symmetry: usize, words: &mut [u32]) {
        let count = self.shape[0];
        let images = &self.symmetries[symmetry].points;
        let places = (0..count).flat_map(|plane| images.iter().map(move |it| it * count + plane));
        places.zip(planes).for_each(|(place, bits)| words[place] = bits);
    }
}

impl ExampleFormat for GameDescription {
    fn bytes(&self) -> usize {
        HEADER_BYTES + 4 * self.values() + 2 * self.actions
    }

    fn max_moves(&self) -> usize {
        self.max_moves
    }

    fn extension(&self) -> &'static str {
        "jsonl"
    }

    fn push(&self, example: &[u8], random: &mut Random, batch: &mut ExampleBatch) -> Result<()> {
        if example.len() != self.bytes() || !example.starts_with(&FORMAT.to_le_bytes()) {
            return Err(damaged_example());
        }
        let (floats, policy) = example[4..].split_at(example.len() - 4 - 2 * self.actions);
        let (values, planes) = floats.as_chunks().0.split_at(2);
        let symmetry = random.below(self.symmetries.len());
        let [result, search_value] = [0, 1].map(|at| f32::from_le_bytes(values[at]));
        let row = batch.add(ValueTargets { result, search_value, is_counted: false }, 0.0);
        self.write_words(planes.iter().copied().map(u32::from_le_bytes), symmetry, row.words);
        for (&image, share) in self.symmetries[symmetry].actions.iter().zip(decode_policy(policy)) {
            row.policy[image] = share;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Observed<G> {
    pub(super) game: G,
    pub(super) description: Arc<GameDescription>,
}

pub(super) struct PlanesExample {
    planes: Vec<f32>,
    policy: Vec<f32>,
}

impl<G: Trainable> Observed<G> {
    fn observe(&self, planes: &mut Vec<f32>) -> Result<()> {
        planes.resize(self.description.values(), 0.0);
        let observed = games::observe(&self.game, planes);
        self.game.check().and(observed).map_err(|error| games::broken(&self.game, error))
    }
}

impl<G: Trainable> Leaf for Observed<G> {
    fn symmetries(&self) -> usize {
        self.description.symmetries.len()
    }

    fn write_input(&self, symmetry: usize, words: &mut [u32], _: &mut [f32]) -> Result<()> {
        thread_local! {
            static PLANES: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
        }
        PLANES.with_borrow_mut(|planes| {
            self.observe(planes)?;
            self.description.write_words(planes.iter().map(|it| it.to_bits()), symmetry, words);
            Ok(())
        })
    }

    fn read_output(&self, symmetry: usize, found: &Prediction<'_>, logits: &mut [f32]) -> f32 {
        let images = &self.description.symmetries[symmetry].actions;
        logits.iter_mut().zip(images).for_each(|(logit, &image)| *logit = found.logits[image]);
        found.value
    }
}

impl<G: Trainable> SelfPlayGame for Observed<G> {
    type Example = PlanesExample;

    fn max_moves(&self) -> usize {
        self.description.max_moves
    }

    fn result(&self) -> Result<f32> {
        let result = self.game.outcome().unwrap_or(0.0);
        let checked = self.game.check().and(games::check_outcome(result));
        checked.map(|()| result).map_err(|error| games::broken(&self.game, error))
    }

    fn horizon(&self) -> f32 {
        HORIZON_MOVES
    }

    fn example(&self, policy: Vec<f32>) -> Result<PlanesExample> {
        let mut planes = Vec::new();
        self.observe(&mut planes).map(|()| PlanesExample { planes, policy })
    }

    fn encode(&self, example: PlanesExample, targets: ValueTargets, bytes: &mut Vec<u8>) {
        bytes.extend(FORMAT.to_le_bytes());
        bytes.extend(as_bytes(&[targets.result, targets.search_value]));
        bytes.extend(as_bytes(&example.planes));
        encode_policy(&example.policy, bytes);
    }

    fn record(&self, FinishedGame { moves, result, resigned, version }: &FinishedGame) -> String {
        let line = serde_json::json!({
            "moves": moves,
            // A draw is never -0.
            "result": result + 0.0,
            "resigned": resigned,
            "step": version,
        });
        line.to_string()
    }
}

impl<G: Trainable> mcts::Game for Observed<G> {
    fn actions(&self) -> usize {
        self.description.actions
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        self.game.legal_actions(actions);
    }

    fn play(&mut self, action: usize) {
        self.game.play(action);
    }

    fn player(&self) -> Option<usize> {
        self.game.player()
    }

    fn outcome(&self) -> Option<f32> {
        // One that is out of range is named if a game ends in it. Until then the search goes on.
        self.game.outcome().map(|value| if value.abs() <= 1.0 { value } else { 0.0 })
    }

    fn winning_action(&self) -> Option<usize> {
        self.game.winning_action()
    }

    fn rewind(&mut self, earlier: &Self) {
        self.game.rewind(&earlier.game);
    }

    fn key(&self) -> Option<u64> {
        self.game.key()
    }
}
