//! The engine: a search of Go for a game against somebody else.

mod clock;
mod ending;
mod ranking;
mod survey;
mod tally;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(super) use clock::{Budget, Clock, TimeControl};
pub(super) use ending::Manner;
pub(super) use ranking::ranked;
pub(super) use tally::Tally;

use self::ending::Options;
use super::{GoNetwork, SCORE_WEIGHT, ScoredGame};
use crate::error::Result;
use crate::go::{Color, Game};
use crate::mcts::{self, FirstPlay, Game as _, Tree};
use crate::model::{Network, TowerShape};
use crate::run::RemoteSettings;
use crate::zero::searcher::{RemoteEvaluators, Search, Searcher};
use crate::zero::{Choice, EngineSettings, Evaluation};

/// About what keeping one node of the tree takes, on the largest board.
const COPY_TIME: Duration = Duration::from_micros(3);
/// KataGo's networks know the value well, so their search trusts it more than it does visits.
const KATAGO_C_PUCT: f32 = 0.7;

/// What the engine does with its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// This move, which may be the pass.
    Play(usize),
    /// The engine gives up.
    Resign,
}

/// The terms of one turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn<'t> {
    pub(super) budget: Option<Budget>,
    pub(super) manner: Manner,
    /// It gets all that the search evaluates.
    pub(super) tally: Option<&'t Tally>,
}

/// A network on its devices, and the tree of the game that it plays. It follows each game's
/// [rules](Game::rules).
pub struct Engine {
    network: GoNetwork,
    shape: TowerShape,
    searcher: Searcher,
    tree: Option<Tree<ScoredGame>>,
}

impl Engine {
    /// Opens the devices and compiles for them.
    pub fn new(network: &Network, settings: &EngineSettings) -> Result<Self> {
        Self::with(network.clone().into(), settings)
    }

    /// As [`Engine::new`], for a network that may be KataGo's.
    pub fn with(network: GoNetwork, settings: &EngineSettings) -> Result<Self> {
        let shape = network.shape(settings.size)?;
        let mut searcher = Searcher::open(settings, network.parameter_count())?;
        network.load(shape.size, &mut searcher)?;
        Ok(Self { network, shape, searcher, tree: None })
    }

    /// As [`Engine::new`], and hosts that [`join`](crate::run::join) at `remote.url` evaluate leaves
    /// too. They may come and go at any time, which `note` hears of.
    pub fn with_helpers(
        network: &Network,
        settings: &EngineSettings,
        remote: &RemoteSettings,
        note: impl FnMut(&str) + Send + 'static,
    ) -> Result<Self> {
        let mut engine = Self::new(network, settings)?;
        let helpers = RemoteEvaluators::invite(network, engine.settings(), remote, note)?;
        engine.searcher.remote = Some(helpers);
        Ok(engine)
    }

    /// The network's sizes. For one of KataGo's, `size` is that of the board now.
    pub fn shape(&self) -> &TowerShape {
        &self.shape
    }

    /// Compiles for a board of `size`, unless it has. Only KataGo's networks play several.
    pub fn set_size(&mut self, size: usize) -> Result<()> {
        if size != self.shape.size {
            let shape = self.network.shape(size)?;
            self.network.load(shape.size, &mut self.searcher)?;
            self.shape = shape;
            self.tree = None;
        }
        Ok(())
    }

    /// What the network says of `game`, with no search and no symmetry.
    pub fn evaluate(&self, game: &Game) -> Result<Evaluation> {
        let size = game.position().size();
        self.network.shape(size)?;
        let own = self.shape.size;
        crate::ensure!(own == size, "the engine's board is {own}x{own}: set its size to {size}");
        // KataGo's networks learn nothing about illegal moves.
        let legal = self.network.is_katagos().then(|| game.legal_moves());
        let listed = |action| legal.as_ref().is_none_or(|it| it.contains(&action));
        self.searcher.evaluate(&self.scored(game), listed)
    }

    /// Searches `game`, and keeps the tree for the moves that follow.
    pub fn decide(&mut self, game: &Game) -> Result<Decision> {
        if game.is_over() {
            return Ok(Decision::Play(game.position().pass()));
        }
        let choice = self.choose(game)?;
        Ok(self.decision(game, choice))
    }

    /// As [`Engine::decide`], with the move's value and without resigning. The game is not over.
    pub fn choose(&mut self, game: &Game) -> Result<Choice> {
        self.think(game, Turn::default(), |_, _| {})
    }

    pub(super) fn settings(&self) -> &EngineSettings {
        &self.searcher.settings
    }

    pub(super) fn decision(&self, game: &Game, Choice { action, value }: Choice) -> Decision {
        if value < self.settings().resign_threshold && !has_yet_to_catch_up(game) {
            Decision::Resign
        } else {
            Decision::Play(action)
        }
    }

    /// `watch` sees the tree as it grows, and is told when it has ended.
    pub(super) fn think(
        &mut self,
        game: &Game,
        turn: Turn<'_>,
        watch: impl FnMut(&Tree<ScoredGame>, bool),
    ) -> Result<Choice> {
        self.set_size(game.position().size())?;
        let pass = game.position().pass();
        crate::ensure!(!game.is_over(), "the game is over");
        // One stall must not keep later moves from searching.
        *self.searcher.slowest_batch_micros.get_mut() /= 2;
        let affords = |tree: &Tree<ScoredGame>| {
            turn.budget.is_none_or(|it| it.affords(4 * COPY_TIME * tree.simulations()))
        };
        self.tree.take_if(|tree| !affords(tree));
        let Some(Options { root, pass_value }) = self.options(game, turn)? else {
            self.follow(game)?;
            return self.search_for_move(self.tree.as_ref().expect("a tree"), turn, watch);
        };
        // A tree of chosen moves serves no later search.
        self.tree = None;
        let choice = self.search_for_move(&self.plant(root)?, turn, watch)?;
        Ok(ending::or_pass(choice, pass, pass_value))
    }

    fn search_for_move(
        &self,
        tree: &Tree<ScoredGame>,
        Turn { budget, tally, .. }: Turn<'_>,
        mut watch: impl FnMut(&Tree<ScoredGame>, bool),
    ) -> Result<Choice> {
        let limit = self.settings().simulation_limit(budget.is_some());
        let inherited = tree.simulations();
        let is_won = tree.game().winning_action().is_some();
        let started = Instant::now();
        self.search(tree, limit, tally, |tree| {
            watch(tree, false);
            if is_won {
                return false;
            }
            let edges = tree.edges();
            let done = tree.simulations();
            let Some(budget) = &budget else { return edges.len() > 1 };
            let rate = f64::from(done - inherited) / started.elapsed().as_secs_f64();
            budget.allows(&edges, rate, limit.saturating_sub(done), self.delay())
        })?;
        watch(tree, true);
        let best = ranked(tree, self.trusts_values()).first().map(|edge| edge.action);
        Ok(Choice::of(tree, best.unwrap_or(self.shape.points())))
    }

    /// How long a search takes to stop: batches in flight must come back, and may be slower.
    fn delay(&self) -> Duration {
        2 * Duration::from_micros(self.searcher.slowest_batch_micros.load(Relaxed))
    }

    /// Whether moves are [`ranked`] by their values, and not by their visits alone.
    pub(super) fn trusts_values(&self) -> bool {
        self.network.is_katagos()
    }

    /// Searches `game` for as long as `goes_on` says, or until the tree is full.
    pub(super) fn ponder(
        &mut self,
        game: &Game,
        tally: Option<&Tally>,
        goes_on: impl FnMut(&Tree<ScoredGame>) -> bool,
    ) -> Result<&Tree<ScoredGame>> {
        self.set_size(game.position().size())?;
        self.follow(game)?;
        let tree = self.tree.as_ref().expect("a tree that follows the game");
        if !game.is_over() {
            self.search(tree, u32::MAX, tally, goes_on)?;
        }
        Ok(tree)
    }

    fn search(
        &self,
        tree: &Tree<ScoredGame>,
        limit: u32,
        tally: Option<&Tally>,
        goes_on: impl FnMut(&Tree<ScoredGame>) -> bool,
    ) -> Result<()> {
        let observer = tally.map(|tally| {
            move |leaves: &[ScoredGame], found: &_| tally.add(&tree.game().game, leaves, found)
        });
        let observer = observer.as_ref().map(|it| it as _);
        self.searcher.search(Search { tree, limit, observer }, goes_on)
    }

    /// Starts afresh, with other symmetries.
    pub(super) fn reseed(&mut self, seed: u64) {
        self.searcher.settings.seed ^= seed;
        self.searcher.clear_cache();
        self.forget_tree();
    }

    pub(super) fn forget_tree(&mut self) {
        self.tree = None;
    }

    fn scored(&self, game: &Game) -> ScoredGame {
        ScoredGame::new(game.clone(), &self.shape, SCORE_WEIGHT)
    }

    fn plant(&self, root: ScoredGame) -> Result<Tree<ScoredGame>> {
        let mut settings = mcts::Settings {
            first_play: FirstPlay::Reduction(0.2),
            memory_bytes: self.settings().memory_bytes,
            ..mcts::Settings::default()
        };
        if self.network.is_katagos() {
            settings.c_puct = KATAGO_C_PUCT;
            settings.first_play = FirstPlay::GrowingReduction(0.14);
        }
        settings.c_puct = self.settings().c_puct_or(settings.c_puct);
        Tree::new(root, settings)
    }

    /// Moves the tree to `game`, and keeps the subtree if `game` continues the tree's game.
    fn follow(&mut self, game: &Game) -> Result<&Tree<ScoredGame>> {
        let kept = self.tree.take().and_then(|mut tree| {
            let moves = game.moves_since(&tree.game().game)?;
            moves.into_iter().try_for_each(|action| tree.play(action)).ok()?;
            (tree.game().game == *game).then_some(tree)
        });
        let tree = kept.map_or_else(|| self.plant(self.scored(game)), Ok)?;
        Ok(self.tree.insert(tree))
    }
}

/// White who gives stones or points starts out lost against an equal, which is all a network knows.
fn has_yet_to_catch_up(game: &Game) -> bool {
    let position = game.position();
    let gives_odds = game.handicap() > 0 || game.komi() < 0.0;
    gives_odds && game.to_move() == Color::White && 2 * position.stone_count() < position.pass()
}
