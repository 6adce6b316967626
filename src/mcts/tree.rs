//! The tree, and how it follows a game from move to move.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::arena::Arena;
use super::gumbel::SequentialHalving;
use super::node::{Move, Node, NodeState};
use super::{Batch, Exploration, Game, Settings, play_checked};
use crate::error::{Result, ensure};
use crate::random::Random;

pub(crate) const MAX_ACTIONS: usize = 16_000;
/// How long a thread rests when all that can be selected is in other threads' batches.
const IDLE_POLL: Duration = Duration::from_micros(50);

/// A search from one state. Threads share it by reference.
pub struct Tree<G> {
    pub(super) game: G,
    pub(super) settings: Settings,
    pub(super) arena: Arena,
    /// Where a subtree is copied to be reused.
    spare: Arena,
    pub(super) root: u32,
    /// Differs between all roots of all trees.
    pub(super) root_id: u64,
    pub(super) moves_played: usize,
    pub(super) is_full: AtomicBool,
    /// These two are locked only for the root's exploration.
    pub(super) random: Mutex<Random>,
    pub(super) halving: Mutex<SequentialHalving>,
}

fn new_root_id() -> u64 {
    static ROOTS: AtomicU64 = AtomicU64::new(0);
    ROOTS.fetch_add(1, Relaxed)
}

fn new_root(arena: &Arena) -> u32 {
    Node::create(arena, Move::new(0, 1.0)).expect("room in an empty arena").address
}

impl<G: Game> Tree<G> {
    /// A search of `game`, with no simulation yet.
    pub fn new(game: G, settings: Settings) -> Result<Self> {
        settings.check()?;
        let actions = game.actions();
        let is_in_range = (1..=MAX_ACTIONS).contains(&actions);
        ensure!(is_in_range, "a game has 1 to {MAX_ACTIONS} actions, not {actions}");
        let arena = Arena::new(settings.memory_bytes / 2);
        Ok(Self {
            root: new_root(&arena),
            root_id: new_root_id(),
            moves_played: 0,
            is_full: AtomicBool::new(false),
            random: Mutex::new(Random::new(settings.seed)),
            halving: Mutex::default(),
            spare: Arena::new(settings.memory_bytes / 2),
            game,
            settings,
            arena,
        })
    }

    /// The state at the root.
    pub fn game(&self) -> &G {
        &self.game
    }

    /// The root's visits: its own evaluation, and those kept from earlier moves, included.
    pub fn simulations(&self) -> u32 {
        self.node(self.root).visits()
    }

    /// The simulations that have been selected, and neither completed nor cancelled.
    pub fn in_flight(&self) -> u32 {
        self.node(self.root).counts().virtual_losses
    }

    /// Whether the memory cap has stopped the search. [`Tree::play`] makes room again.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Searches until the root has `simulations`, or the tree is full.
    ///
    /// `evaluate(leaves, logits, values)` fills in what [`Tree::complete`] takes. To spread a search
    /// over cores or devices, call this from several threads, each with a batch of its own: one
    /// selects while another evaluates.
    pub fn search(
        &self,
        batch: &mut Batch<G>,
        batch_size: usize,
        simulations: u32,
        mut evaluate: impl FnMut(&[G], &mut [f32], &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        /// Cancels the leaves of an evaluation that fails or panics, or other threads would wait.
        struct CancelOnDrop<'a, G: Game> {
            tree: &'a Tree<G>,
            batch: &'a mut Batch<G>,
        }
        impl<G: Game> Drop for CancelOnDrop<'_, G> {
            fn drop(&mut self) {
                self.tree.cancel(self.batch);
            }
        }

        ensure!(batch_size > 0, "a batch holds at least one leaf");
        let guard = CancelOnDrop { tree: self, batch };
        let mut logits = Vec::new();
        let mut values = Vec::new();
        while self.simulations() < simulations && !self.is_full() {
            let leaves = self.select(guard.batch, batch_size, simulations);
            if leaves.is_empty() {
                std::thread::sleep(if self.in_flight() > 0 { IDLE_POLL } else { Duration::ZERO });
                continue;
            }
            logits.resize(leaves.len() * self.game.actions(), 0.0);
            values.resize(leaves.len(), 0.0);
            evaluate(leaves, &mut logits, &mut values)?;
            self.complete(guard.batch, &logits, &values)?;
        }
        Ok(())
    }

    /// Plays `action` at the root, for either side, and keeps what is known below it.
    pub fn play(&mut self, action: usize) -> Result<()> {
        self.ensure_idle()?;
        play_checked(&mut self.game, action)?;

        self.spare.clear();
        // An end of the game has no moves to choose from, and a nearly full tree may not fit again.
        let has_priors = |it: &Node<'_>| it.state() == NodeState::Expanded || it.child_count() > 0;
        let child = self.node(self.root).child(action).filter(has_priors);
        let kept = child.and_then(|child| child.copy_to(&self.spare));
        kept.inspect(|root| root.set_state(NodeState::Expanded));
        self.root = kept.map(|node| node.address).unwrap_or_else(|| {
            self.spare.clear();
            new_root(&self.spare)
        });
        std::mem::swap(&mut self.arena, &mut self.spare);
        self.root_id = new_root_id();
        self.moves_played += 1;
        *self.is_full.get_mut() = false;
        self.set_exploration(self.settings.exploration)
    }

    /// Changes the exploration from this root on. New noise replaces the old; it never adds up.
    pub fn set_exploration(&mut self, exploration: Exploration) -> Result<()> {
        self.ensure_idle()?;
        exploration.check()?;
        self.settings.exploration = exploration;
        if self.node(self.root).state() == NodeState::Expanded {
            self.explore_from(self.value().unwrap_or(0.0));
        }
        Ok(())
    }

    pub(super) fn node(&self, address: u32) -> Node<'_> {
        Node::at(&self.arena, address)
    }

    fn ensure_idle(&self) -> Result<()> {
        let count = self.in_flight();
        ensure!(count == 0, "{count} simulations are in flight: complete or cancel their batches");
        Ok(())
    }
}
