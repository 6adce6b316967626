//! Playing a [`Trainable`] game with a network that was trained on it.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;

use super::game::SelfPlayGame;
use super::observed::{GameDescription, Observed};
use super::searcher::{Search, Searcher};
use super::{EngineSettings, Evaluation};
use crate::error::{Error, Result, ensure};
use crate::games::Trainable;
use crate::mcts::{self, Edge, FirstPlay, Game, Tree};
use crate::model::Network;

const C_PUCT: f32 = 2.0;

/// The move that a search has found.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The move.
    pub action: usize,
    /// What it is worth to the player who makes it, from -1 to 1.
    pub value: f32,
}

impl Choice {
    /// That of a `tree` that has been searched.
    pub(super) fn of(tree: &Tree<impl Game>, action: usize) -> Self {
        Self::among(&tree.edges(), tree, action)
    }

    /// As [`Choice::of`], for a caller that has the tree's `edges`.
    pub(super) fn among(edges: &[Edge], tree: &Tree<impl Game>, action: usize) -> Self {
        let edge = edges.iter().find(|edge| edge.action == action);
        let at_once = mcts::outcome_of(&mut tree.game().clone(), action);
        let value = at_once.or(edge.and_then(|edge| edge.value)).or(tree.value());
        Self { action, value: value.unwrap_or(0.0) }
    }
}

/// A network on its devices, with a search that is spread over them. For Go there is
/// [`Engine`](super::Engine).
///
/// ```no_run
/// use keepfed::games::ConnectFour;
/// use keepfed::zero::{EngineSettings, Player, read_network};
///
/// let game = ConnectFour::default();
/// let player = Player::new(&game, &read_network("runs/connect_four")?, &EngineSettings::default())?;
/// println!("column {}", player.choose(&game)?.action);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Player<G> {
    description: Arc<GameDescription>,
    searcher: Searcher,
    game: PhantomData<G>,
}

impl<G: Trainable> Player<G> {
    /// Opens the devices and compiles for them. `start` is the game's first state.
    pub fn new(start: &G, network: &Network, settings: &EngineSettings) -> Result<Self> {
        let description = GameDescription::of(start)?;
        description.check(network.shape())?;
        let mut searcher = Searcher::open(settings, network.shape().parameter_count())?;
        searcher.load(network.shape(), |devices| network.upload(devices))?;
        Ok(Self { description, searcher, game: PhantomData })
    }

    /// Searches `state`, which is not over.
    pub fn choose(&self, state: &G) -> Result<Choice> {
        let settings = &self.searcher.settings;
        let tree_settings = mcts::Settings {
            c_puct: settings.c_puct_or(C_PUCT),
            first_play: FirstPlay::Reduction(0.2),
            memory_bytes: settings.memory_bytes,
            ..mcts::Settings::default()
        };
        let tree = Tree::new(self.observed(state)?, tree_settings)?;
        let limit = settings.simulation_limit(false);
        self.searcher.search(Search { tree: &tree, limit, observer: None }, |_| true)?;
        let choice = tree.choose().map(|action| Choice::of(&tree, action));
        tree.game().result()?;
        choice.ok_or_else(|| Error::invalid("the search found no move: raise its memory"))
    }

    /// What the network says of `state`, with no search and no symmetry.
    pub fn evaluate(&self, state: &G) -> Result<Evaluation> {
        self.searcher.evaluate(&self.observed(state)?, |_| true)
    }

    fn observed(&self, state: &G) -> Result<Observed<G>> {
        let observed = Observed { game: state.clone(), description: Arc::clone(&self.description) };
        observed.result()?;
        ensure!(state.outcome().is_none(), "the game is over");
        Ok(observed)
    }
}
