//! A node: a position, together with the edge that leads to it.
//!
//! Most moves are never tried, so a node lists its moves in one word each, and only a tried one
//! gets a node of its own. All untried moves have the same `Q`, so only the one with the highest
//! prior can win a selection. The list keeps the tried ones first, and that one right after them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::arena::Arena;
use crate::host_kernels::{Path, masked_softmax};

/// `N` in the low half, and the virtual losses in the high one.
const COUNTS: usize = 0;
/// `W`, for the player who moved here. In fixed point, so that adding is one atomic step.
const VALUE_SUM: usize = 1;
const LAST_MOVE: usize = 2;
const STATE: usize = 3;
/// The address and the length of the list of moves.
const MOVES: usize = 4;
/// The newest child's address, then how many there are, then [`BUSY`].
const CHILDREN: usize = 5;
/// The next older child's address, and [`KEEPS_TURN`].
const SIBLING: usize = 6;
const WORDS: usize = 7;

const ONE_VIRTUAL_LOSS: u64 = 1 << 32;
/// One thread is adding a child. The others go on among those that exist.
const BUSY: u64 = 1 << 63;
/// The player who moved here is to move again.
const KEEPS_TURN: u64 = 1 << 63;
const VALUE_UNIT: f32 = (1 << 24) as f32;

/// An action with its prior. Of two, the greater has the higher prior, or else the lower action.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Move(u64);

impl Move {
    pub(super) fn new(action: usize, prior: f32) -> Self {
        Self(u64::from(prior.to_bits()) << 32 | u64::from(!(action as u32)))
    }

    pub(super) fn with_prior(self, prior: f32) -> Self {
        Self::new(self.action(), prior)
    }

    pub(super) fn load(word: &AtomicU64) -> Self {
        Self(word.load(Relaxed))
    }

    pub(super) fn action(self) -> usize {
        !(self.0 as u32) as usize
    }

    pub(super) fn prior(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NodeState {
    Unevaluated,
    /// It is a leaf of some batch.
    Pending,
    Expanded,
    /// The rules give this value, for the player to move: the game is over, or the ends that
    /// follow leave no doubt.
    Proven(f32),
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub(super) visits: u32,
    /// One for each simulation in flight through the node.
    pub(super) virtual_losses: u32,
}

/// Why a simulation cannot go on.
#[derive(PartialEq)]
pub(super) enum Blocked {
    /// Another simulation got there first.
    Collision,
    ArenaFull,
    /// The root has all its simulations, or waits for some in flight.
    Root,
}

/// A node's children at one moment.
pub(super) struct Children<Nodes> {
    /// The newest first.
    pub(super) nodes: Nodes,
    /// There is none while another thread is making a child of it.
    pub(super) best_untried: Option<Move>,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    arena: &'a Arena,
    words: &'a [AtomicU64; WORDS],
    pub(super) address: u32,
}

impl<'a> Node<'a> {
    pub(super) fn at(arena: &'a Arena, address: u32) -> Self {
        let words = arena.words(address, WORDS).try_into().expect("a node's words");
        Self { arena, words, address }
    }

    pub(super) fn create(arena: &'a Arena, last_move: Move) -> Option<Self> {
        let node = Self::at(arena, arena.allocate(WORDS)?);
        node.words.iter().for_each(|word| word.store(0, Relaxed));
        node.set_last_move(last_move);
        Some(node)
    }

    /// The move that leads here.
    pub(super) fn last_move(self) -> Move {
        Move::load(&self.words[LAST_MOVE])
    }

    pub(super) fn set_last_move(self, Move(word): Move) {
        self.words[LAST_MOVE].store(word, Relaxed);
    }

    pub(super) fn counts(self) -> Counts {
        let word = self.words[COUNTS].load(Relaxed);
        Counts { visits: word as u32, virtual_losses: (word >> 32) as u32 }
    }

    pub(super) fn visits(self) -> u32 {
        self.counts().visits
    }

    pub(super) fn value_sum(self) -> f32 {
        self.words[VALUE_SUM].load(Relaxed) as i64 as f32 / VALUE_UNIT
    }

    /// `Q`, for the player who moved here.
    pub(super) fn mean_value(self) -> Option<f32> {
        let visits = self.visits();
        (visits > 0).then(|| self.value_sum() / visits as f32)
    }

    /// Turns a value for the player to move here into one for the player who moved here, or back.
    pub(super) fn across_move(self, value: f32) -> f32 {
        if self.words[SIBLING].load(Relaxed) & KEEPS_TURN == 0 { -value } else { value }
    }

    /// Notes of a claimed node that the player who moved here is to move again.
    pub(super) fn keep_turn(self) {
        self.words[SIBLING].fetch_or(KEEPS_TURN, Relaxed);
    }

    /// For the player who moved here.
    pub(super) fn proven_value(self) -> Option<f32> {
        let NodeState::Proven(value) = self.state() else { return None };
        Some(self.across_move(value))
    }

    /// `value` is for the player to move, and takes the place of all estimates so far.
    pub(super) fn set_proven(self, value: f32) {
        let each = (self.across_move(value) * VALUE_UNIT) as i64;
        self.words[VALUE_SUM].store((each * i64::from(self.visits())) as u64, Relaxed);
        self.set_state(NodeState::Proven(value));
    }

    /// Puts a simulation in flight, and returns how many had been begun before.
    pub(super) fn add_virtual_loss(self) -> u64 {
        let counts = self.words[COUNTS].fetch_add(ONE_VIRTUAL_LOSS, Relaxed);
        counts % ONE_VIRTUAL_LOSS + counts / ONE_VIRTUAL_LOSS
    }

    /// Ends a simulation in flight. With a `value`, the virtual loss becomes a visit.
    pub(super) fn remove_virtual_loss(self, value: Option<f32>) {
        if let Some(value) = value {
            self.words[VALUE_SUM].fetch_add((value * VALUE_UNIT) as i64 as u64, Relaxed);
        }
        self.words[COUNTS].fetch_sub(ONE_VIRTUAL_LOSS - u64::from(value.is_some()), Relaxed);
    }

    pub(super) fn state(self) -> NodeState {
        match self.words[STATE].load(Acquire) {
            0 => NodeState::Unevaluated,
            1 => NodeState::Pending,
            2 => NodeState::Expanded,
            word => NodeState::Proven(f32::from_bits((word >> 32) as u32)),
        }
    }

    /// This publishes all that its claimant wrote.
    pub(super) fn set_state(self, state: NodeState) {
        let word = match state {
            NodeState::Unevaluated => 0,
            NodeState::Pending => 1,
            NodeState::Expanded => 2,
            NodeState::Proven(value) => u64::from(value.to_bits()) << 32 | 3,
        };
        self.words[STATE].store(word, Release);
    }

    /// Makes an unevaluated node pending. Only one caller succeeds, and the node is then its own.
    pub(super) fn claim(self) -> bool {
        self.words[STATE].compare_exchange(0, 1, AcqRel, Relaxed).is_ok()
    }

    pub(super) fn moves(self) -> &'a [AtomicU64] {
        match self.words[MOVES].load(Relaxed) {
            0 => &[],
            word => self.arena.words(word as u32, (word >> 32) as usize),
        }
    }

    /// Lists the moves of a claimed node. It fails when the arena is full.
    pub(super) fn set_moves(self, moves: impl ExactSizeIterator<Item = Move>) -> Option<()> {
        let address = self.arena.allocate(moves.len())?;
        self.words[MOVES].store((moves.len() as u64) << 32 | u64::from(address), Relaxed);
        self.moves().iter().zip(moves).for_each(|(word, Move(bits))| word.store(bits, Relaxed));
        Some(())
    }

    /// Gives the moves the softmax of their `logits`, which are not NaN.
    pub(super) fn set_priors(self, logits: &[f32], priors: &mut Vec<f32>) {
        let moves = self.moves();
        let actions = moves.iter().map(|word| Move::load(word).action());
        masked_softmax(Path::fastest(), logits, actions, priors);
        for (word, &prior) in moves.iter().zip(&*priors) {
            word.store(Move::load(word).with_prior(prior).0, Relaxed);
        }
        best_first(moves);
    }

    /// How many children it has. Another thread may be adding one.
    pub(super) fn child_count(self) -> usize {
        ((self.words[CHILDREN].load(Relaxed) & !BUSY) >> 32) as usize
    }

    pub(super) fn children(self) -> Children<impl Iterator<Item = Self>> {
        let word = self.words[CHILDREN].load(Acquire);
        // With BUSY set, this index is past the end of the list.
        let best_untried = self.moves().get((word >> 32) as usize).map(Move::load);
        let follow = move |link: u64| (link as u32 != 0).then(|| Self::at(self.arena, link as u32));
        let sibling = move |child: &Self| follow(child.words[SIBLING].load(Relaxed));
        Children { nodes: std::iter::successors(follow(word), sibling), best_untried }
    }

    pub(super) fn child(self, action: usize) -> Option<Self> {
        self.children().nodes.find(|child| child.last_move().action() == action)
    }

    /// Makes a node for the best untried move.
    pub(super) fn add_child(self) -> Result<Self, Blocked> {
        let word = self.words[CHILDREN].fetch_or(BUSY, Acquire);
        if word & BUSY != 0 {
            return Err(Blocked::Collision);
        }
        let tried = word >> 32;
        let untried = &self.moves()[tried as usize..];
        let child = untried.first().and_then(|best| Self::create(self.arena, Move::load(best)));
        let Some(child) = child else {
            self.words[CHILDREN].store(word, Release);
            return Err(if untried.is_empty() { Blocked::Collision } else { Blocked::ArenaFull });
        };
        child.words[SIBLING].store(u64::from(word as u32), Relaxed);
        best_first(&untried[1..]);
        self.words[CHILDREN].store((tried + 1) << 32 | u64::from(child.address), Release);
        Ok(child)
    }

    /// Copies the subtree into `arena`. No simulation may be in flight.
    pub(super) fn copy_to(self, arena: &Arena) -> Option<Node<'_>> {
        let root = Node::create(arena, self.last_move())?;
        let mut to_copy = vec![(self, root)];
        while let Some((from, to)) = to_copy.pop() {
            for word in [COUNTS, VALUE_SUM, STATE] {
                to.words[word].store(from.words[word].load(Relaxed), Relaxed);
            }
            to.words[SIBLING].fetch_or(from.words[SIBLING].load(Relaxed) & KEEPS_TURN, Relaxed);
            if !from.moves().is_empty() {
                to.set_moves(from.moves().iter().map(Move::load))?;
            }
            let mut link = &to.words[CHILDREN];
            link.store(from.words[CHILDREN].load(Relaxed) >> 32 << 32, Relaxed);
            for child in from.children().nodes {
                let copy = Node::create(arena, child.last_move())?;
                link.fetch_or(copy.address.into(), Relaxed);
                link = &copy.words[SIBLING];
                to_copy.push((child, copy));
            }
        }
        Some(root)
    }
}

/// One step of a selection sort. Few moves are ever tried, so a whole sort would be wasted.
fn best_first(moves: &[AtomicU64]) {
    // A new best is rare, so a branch is quicker than a chain of conditional moves.
    let Some(first) = moves.first() else { return };
    let mut best = Move::load(first);
    let mut best_word = first;
    for word in moves {
        if Move::load(word) > best {
            std::hint::cold_path();
            best = Move::load(word);
            best_word = word;
        }
    }
    best_word.store(first.load(Relaxed), Relaxed);
    first.store(best.0, Relaxed);
}
