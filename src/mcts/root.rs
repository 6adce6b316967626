//! The root: its exploration, and what the search has found.

use std::sync::atomic::Ordering::Relaxed;

use super::gumbel::SequentialHalving;
use super::node::{Move, Node, NodeState};
use super::{Exploration, Game, Tree};
use crate::os::lock;

/// A legal move at the root.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Edge {
    /// The move.
    pub action: usize,
    /// `P`, with any noise.
    pub prior: f32,
    /// `N`.
    pub visits: u32,
    /// `Q`, for the player at the root, once there is a visit.
    pub value: Option<f32>,
    /// Whether the rules leave no doubt of that value.
    pub is_proven: bool,
}

impl Edge {
    pub(super) fn of(node: Node<'_>) -> Self {
        let proven = node.proven_value();
        Self {
            visits: node.visits(),
            value: proven.or(node.mean_value()),
            is_proven: proven.is_some(),
            ..Self::untried(node.last_move())
        }
    }

    fn is_proven_at(&self, value: f32) -> bool {
        self.is_proven && self.value == Some(value)
    }

    fn untried(untried: Move) -> Self {
        let action = untried.action();
        Self { action, prior: untried.prior(), visits: 0, value: None, is_proven: false }
    }
}

impl<G: Game> Tree<G> {
    /// The root's moves, the most visited first. There are none before its first evaluation.
    pub fn edges(&self) -> Vec<Edge> {
        let root = self.node(self.root);
        if root.state() != NodeState::Expanded {
            return Vec::new();
        }
        let mut edges: Vec<_> = root.children().nodes.map(Edge::of).collect();
        edges.extend(root.moves()[edges.len()..].iter().map(Move::load).map(Edge::untried));
        let rank = |it: &Edge| (it.visits, it.value.unwrap_or(0.0), it.prior);
        edges.sort_by(|one, other| rank(other).partial_cmp(&rank(one)).expect("no NaN"));
        edges
    }

    /// The root's move `action`, and then the most visited reply to each move.
    pub fn variation(&self, action: usize) -> Vec<usize> {
        let line = std::iter::successors(self.node(self.root).child(action), |node| {
            node.children().nodes.filter(|it| it.visits() > 0).max_by_key(|it| it.visits())
        });
        [action].into_iter().chain(line.skip(1).map(|node| node.last_move().action())).collect()
    }

    /// The mean value for the player at the root, once there is a simulation.
    pub fn value(&self) -> Option<f32> {
        let root = self.node(self.root);
        root.mean_value().map(|value| root.across_move(value))
    }

    /// What to train the policy toward, for each action: its share of the visits, or Gumbel's
    /// improved policy. A move that wins at once has it all. With no move searched, the priors.
    /// Moves that are proven to win share all, and those proven to lose get none.
    pub fn policy(&self) -> Vec<f32> {
        let mut policy = vec![0.0; self.game.actions()];
        if let Some(action) = self.winning_action() {
            policy[action] = 1.0;
            return policy;
        }
        let edges = self.worthwhile_edges();
        let is_searched = edges.iter().any(|edge| edge.visits > 0);
        let weights = match self.settings.exploration {
            Exploration::Gumbel { .. } => lock(&self.halving).improved_policy(&edges),
            _ if is_searched => edges.iter().map(|edge| edge.visits as f32).collect(),
            _ => edges.iter().map(|edge| edge.prior).collect(),
        };
        let total: f32 = weights.iter().sum();
        edges.iter().zip(weights).for_each(|(edge, weight)| policy[edge.action] = weight / total);
        policy
    }

    /// The move to play: one that wins at once or by proof, or else as the temperature or Gumbel
    /// decides among those not proven to lose.
    /// There is none once the game is over, or before the root's first evaluation.
    pub fn choose(&self) -> Option<usize> {
        if let Some(action) = self.winning_action() {
            return Some(action);
        }
        let edges = self.worthwhile_edges();
        let best = edges.first()?;
        let is_drawn =
            self.moves_played < self.settings.temperature_moves && self.settings.temperature > 0.0;
        if let Exploration::Gumbel { .. } = self.settings.exploration {
            return lock(&self.halving).best(&edges).or(Some(best.action));
        } else if !is_drawn || best.visits == 0 {
            return Some(best.action);
        }
        let power = 1.0 / f64::from(self.settings.temperature);
        let weight = |edge: &Edge| (f64::from(edge.visits) / f64::from(best.visits)).powf(power);
        let mut left = lock(&self.random).uniform() * edges.iter().map(weight).sum::<f64>();
        let drawn = edges.iter().find(|edge| {
            left -= weight(edge);
            left < 0.0
        });
        Some(drawn.unwrap_or(best).action)
    }

    /// The moves that are proven to win, or else those not proven to lose, or else all.
    fn worthwhile_edges(&self) -> Vec<Edge> {
        let mut edges = self.edges();
        if edges.iter().any(|edge| edge.is_proven_at(1.0)) {
            edges.retain(|edge| edge.is_proven_at(1.0));
        } else if !edges.iter().all(|edge| edge.is_proven_at(-1.0)) {
            edges.retain(|edge| !edge.is_proven_at(-1.0));
        }
        edges
    }

    fn winning_action(&self) -> Option<usize> {
        self.game.outcome().is_none().then(|| self.game.winning_action()).flatten()
    }

    /// Draws the exploration of a root worth `value`, while no other thread can pass through it.
    pub(super) fn explore_from(&self, value: f32) {
        let root = self.node(self.root);
        let exploration = self.settings.exploration;
        // Noise changes the order of the priors, so every move needs a node of its own.
        while exploration != Exploration::None && root.children().best_untried.is_some() {
            if root.add_child().is_err() {
                self.is_full.store(true, Relaxed);
                break;
            }
        }
        let mut children: Vec<_> = root.children().nodes.collect();
        children.reverse();
        let random = &mut *lock(&self.random);
        let (noise, share) = match exploration {
            Exploration::Noise { alpha, share } => (random.dirichlet(alpha, children.len()), share),
            _ => (vec![0.0; children.len()], 0.0),
        };
        // The list of moves keeps the network's own priors.
        for ((child, word), noise) in children.iter().zip(root.moves()).zip(noise) {
            let listed = Move::load(word);
            child.set_last_move(listed.with_prior((1.0 - share) * listed.prior() + share * noise));
        }
        if let Exploration::Gumbel { moves, simulations } = exploration {
            let halving = SequentialHalving::new(&children, value, moves, simulations, random);
            *lock(&self.halving) = halving;
        }
    }
}
