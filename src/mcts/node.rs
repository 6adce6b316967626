//! A node: a position, together with the edge that leads to it.
//!
//! Most moves are never tried, so a node lists its moves in one word each, and only a tried one
//! gets a node of its own. All untried moves have the same `Q`, so only the one with the highest
//! prior can win a selection. The list keeps the tried ones first, and that one right after them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::arena::Arena;
use crate::host_kernels::{Path, masked_softmax};

/// `N` in the low half, and the simulations in flight in the high one.
const COUNTS: usize = 0;
/// `W`, for the player who moved here. In fixed point, so that adding is one atomic step.
const VALUE: usize = 1;
const MOVE: usize = 2;
const STATE: usize = 3;
/// The address and the length of the list of moves.
const MOVES: usize = 4;
/// The newest child's address, then how many there are, then [`BUSY`].
const CHILDREN: usize = 5;
const SIBLING: usize = 6;
const WORDS: usize = 7;

const IN_FLIGHT: u64 = 1 << 32;
/// One thread is adding a child. The others go on among those that exist.
const BUSY: u64 = 1 << 63;
const VALUE_UNIT: f32 = (1 << 24) as f32;

/// An action with its prior. Of two, the greater has the higher prior, or else the lower action.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Move(pub(super) u64);

impl Move {
    pub(super) fn new(action: usize, prior: f32) -> Self {
        Self(u64::from(prior.to_bits()) << 32 | u64::from(!(action as u32)))
    }

    fn with_prior(self, prior: f32) -> Self {
        Self(u64::from(prior.to_bits()) << 32 | u64::from(self.0 as u32))
    }

    pub(super) fn of(word: &AtomicU64) -> Self {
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
pub(super) enum State {
    Fresh,
    /// It is a leaf of some batch.
    Pending,
    Expanded,
    /// The rules give this value, for the player to move.
    Decided(f32),
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    arena: &'a Arena,
    words: &'a [AtomicU64; WORDS],
    pub(super) address: u32,
}

impl<'a> Node<'a> {
    pub(super) fn at(arena: &'a Arena, address: u32) -> Self {
        Self {
            arena,
            words: arena.words(address, WORDS).try_into().expect("a node's words"),
            address,
        }
    }

    pub(super) fn create(arena: &'a Arena, edge: Move) -> Option<Self> {
        let node = Self::at(arena, arena.allocate(WORDS)?);
        node.words.iter().for_each(|word| word.store(0, Relaxed));
        node.set_edge(edge);
        Some(node)
    }

    pub(super) fn edge(self) -> Move {
        Move::of(&self.words[MOVE])
    }

    pub(super) fn set_edge(self, edge: Move) {
        self.words[MOVE].store(edge.0, Relaxed);
    }

    /// `N`, and the simulations in flight.
    pub(super) fn counts(self) -> (u32, u32) {
        let counts = self.words[COUNTS].load(Relaxed);
        (counts as u32, (counts >> 32) as u32)
    }

    pub(super) fn value_sum(self) -> f32 {
        self.words[VALUE].load(Relaxed) as i64 as f32 / VALUE_UNIT
    }

    /// `Q`, for the player who moved here.
    pub(super) fn mean(self) -> Option<f32> {
        let visits = self.counts().0;
        (visits > 0).then(|| self.value_sum() / visits as f32)
    }

    /// Puts a simulation in flight, and returns how many had been begun before.
    pub(super) fn enter(self) -> u64 {
        let counts = self.words[COUNTS].fetch_add(IN_FLIGHT, Relaxed);
        counts % IN_FLIGHT + counts / IN_FLIGHT
    }

    /// Ends a simulation in flight: as a visit with `value`, or as if it had never been.
    pub(super) fn leave(self, value: Option<f32>) {
        if let Some(value) = value {
            self.words[VALUE].fetch_add((value * VALUE_UNIT) as i64 as u64, Relaxed);
        }
        self.words[COUNTS].fetch_sub(IN_FLIGHT - u64::from(value.is_some()), Relaxed);
    }

    pub(super) fn state(self) -> State {
        match self.words[STATE].load(Acquire) {
            0 => State::Fresh,
            1 => State::Pending,
            2 => State::Expanded,
            word => State::Decided(f32::from_bits((word >> 32) as u32)),
        }
    }

    /// This publishes all that its claimant wrote.
    pub(super) fn set_state(self, state: State) {
        let word = match state {
            State::Fresh => 0,
            State::Pending => 1,
            State::Expanded => 2,
            State::Decided(value) => u64::from(value.to_bits()) << 32 | 3,
        };
        self.words[STATE].store(word, Release);
    }

    /// Makes a fresh node pending. Only one caller succeeds, and the node is then its own.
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
        self.moves().iter().zip(moves).for_each(|(word, edge)| word.store(edge.0, Relaxed));
        Some(())
    }

    /// Gives the moves the softmax of their `logits`, which are not NaN.
    pub(super) fn set_priors(self, logits: &[f32], odds: &mut Vec<f32>) {
        let moves = self.moves();
        masked_softmax(
            Path::fastest(),
            logits,
            moves.iter().map(|word| Move::of(word).action()),
            odds,
        );
        for (word, &prior) in moves.iter().zip(&*odds) {
            word.store(Move::of(word).with_prior(prior).0, Relaxed);
        }
        best_first(moves);
    }

    /// How many children it has. Another thread may be adding one.
    pub(super) fn child_count(self) -> usize {
        ((self.words[CHILDREN].load(Relaxed) & !BUSY) >> 32) as usize
    }

    /// The children, newest first, and the best untried move unless one is just being tried.
    pub(super) fn children(self) -> (impl Iterator<Item = Self>, Option<Move>) {
        let word = self.words[CHILDREN].load(Acquire);
        let untried = self.moves().get((word >> 32) as usize).map(Move::of);
        let link =
            move |address: u64| (address as u32 != 0).then(|| Self::at(self.arena, address as u32));
        (
            std::iter::successors(link(word), move |child| {
                link(child.words[SIBLING].load(Relaxed))
            }),
            untried,
        )
    }

    /// Makes a node for the best untried move. The error says whether the arena is full; if not,
    /// another thread was quicker.
    pub(super) fn add_child(self) -> Result<Self, bool> {
        let word = self.words[CHILDREN].fetch_or(BUSY, Acquire);
        if word & BUSY != 0 {
            return Err(false);
        }
        let (tried, untried) = (word >> 32, &self.moves()[(word >> 32) as usize..]);
        let Some(child) = untried.first().and_then(|best| Self::create(self.arena, Move::of(best)))
        else {
            self.words[CHILDREN].store(word, Release);
            return Err(!untried.is_empty());
        };
        child.words[SIBLING].store(word, Relaxed);
        best_first(&untried[1..]);
        self.words[CHILDREN].store((tried + 1) << 32 | u64::from(child.address), Release);
        Ok(child)
    }

    /// Copies the subtree into `arena`. No simulation may be in flight.
    pub(super) fn copy_to(self, arena: &Arena) -> Option<Node<'_>> {
        let root = Node::create(arena, self.edge())?;
        let mut open = vec![(self, root)];
        while let Some((from, to)) = open.pop() {
            for word in [COUNTS, VALUE, STATE] {
                to.words[word].store(from.words[word].load(Relaxed), Relaxed);
            }
            if !from.moves().is_empty() {
                to.set_moves(from.moves().iter().map(Move::of))?;
            }
            let mut link = &to.words[CHILDREN];
            link.store(from.words[CHILDREN].load(Relaxed) >> 32 << 32, Relaxed);
            for child in from.children().0 {
                let copy = Node::create(arena, child.edge())?;
                link.fetch_or(copy.address.into(), Relaxed);
                link = &copy.words[SIBLING];
                open.push((child, copy));
            }
        }
        Some(root)
    }
}

/// One step of a selection sort. Few moves are ever tried, so a whole sort would be wasted.
fn best_first(moves: &[AtomicU64]) {
    // A new best is rare, so a branch is quicker than a chain of conditional moves.
    let Some(mut best) = moves.first().map(|word| (Move::of(word), word)) else { return };
    for word in moves {
        if Move::of(word) > best.0 {
            std::hint::cold_path();
            best = (Move::of(word), word);
        }
    }
    best.1.store(moves[0].load(Relaxed), Relaxed);
    moves[0].store(best.0.0, Relaxed);
}
