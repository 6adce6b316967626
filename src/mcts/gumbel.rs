//! Gumbel sampling with sequential halving at the root.
//!
//! The sampled moves get equal visits, the worse half is dropped, and so on until two are left.

use super::Edge;
use super::arena::Arena;
use super::node::{Counts, Node, NodeState};
use crate::random::Random;

/// The paper's `c_visit` and `c_scale`, for values from 0 to 1.
const C_VISIT: f32 = 50.0;
const C_SCALE: f32 = 1.0;

struct Candidate {
    address: u32,
    action: usize,
    gumbel_plus_logit: f32,
    /// Its visits from before this root's search.
    reused_visits: u32,
}

#[derive(Default)]
pub(super) struct SequentialHalving {
    candidates: Vec<Candidate>,
    /// It stands in for the value of moves with no visit.
    root_value: f32,
    round_simulations: u32,
    /// The visits that each candidate has at this round's end.
    target_visits: u32,
}

impl SequentialHalving {
    pub(super) fn new(
        children: &[Node<'_>],
        root_value: f32,
        moves: usize,
        simulations: u32,
        random: &mut Random,
    ) -> Self {
        let candidate = |&child: &Node<'_>| {
            let Edge { action, prior, visits, .. } = Edge::of(child);
            let gumbel_plus_logit = random.gumbel() as f32 + logit(prior);
            Candidate { address: child.address, action, gumbel_plus_logit, reused_visits: visits }
        };
        let mut candidates: Vec<_> = children.iter().map(candidate).collect();
        candidates.sort_by(|one, other| other.gumbel_plus_logit.total_cmp(&one.gumbel_plus_logit));
        candidates.truncate(moves.min(simulations as usize));
        let round_simulations = simulations / candidates.len().next_power_of_two().ilog2().max(1);
        let mut halving = Self { candidates, root_value, round_simulations, target_visits: 0 };
        halving.begin_round();
        halving
    }

    /// The candidate to visit, or `None` while the round waits for simulations in flight.
    pub(super) fn next<'a>(&mut self, root: Node<'_>, arena: &'a Arena) -> Option<Node<'a>> {
        let node = |candidate: &Candidate| Node::at(arena, candidate.address);
        let begun = |it: &&Candidate| {
            let Counts { visits, virtual_losses } = node(it).counts();
            visits + virtual_losses - it.reused_visits
        };
        loop {
            let behind = self.candidates.iter().filter(|it| begun(it) < self.target_visits);
            let selectable = behind.filter(|it| node(it).state() != NodeState::Pending);
            if let Some(least_visited) = selectable.min_by_key(begun) {
                return Some(node(least_visited));
            }
            let lags = |it: &Candidate| node(it).visits() - it.reused_visits < self.target_visits;
            if self.candidates.is_empty() || self.candidates.iter().any(lags) {
                return None;
            }
            let scores = self.scores(&Vec::from_iter(root.children().nodes.map(Edge::of)));
            let mut ranked = Vec::from_iter(scores.into_iter().zip(self.candidates.drain(..)));
            ranked.sort_by(|(one, _), (other, _)| other.total_cmp(one));
            ranked.truncate(ranked.len().div_ceil(2).max(2));
            self.candidates.extend(ranked.into_iter().map(|(_, candidate)| candidate));
            self.begin_round();
        }
    }

    /// The best candidate that is among `edges`.
    pub(super) fn best(&self, edges: &[Edge]) -> Option<usize> {
        let scored = self.scores(edges).into_iter().zip(&self.candidates);
        let listed = scored.filter(|(score, _)| score.is_finite());
        listed.max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, best)| best.action)
    }

    /// Each edge's weight in the softmax of its logit and its completed value.
    pub(super) fn improved_policy(&self, edges: &[Edge]) -> Vec<f32> {
        let sigma = self.sigma(edges);
        let scores: Vec<_> = edges.iter().map(|edge| logit(edge.prior) + sigma(edge)).collect();
        let most = scores.iter().copied().fold(f32::MIN, f32::max);
        scores.iter().map(|score| (score - most).exp()).collect()
    }

    fn begin_round(&mut self) {
        self.target_visits += (self.round_simulations / self.candidates.len().max(1) as u32).max(1);
    }

    /// Each candidate's, which is minus infinity if it is not among `edges`.
    fn scores(&self, edges: &[Edge]) -> Vec<f32> {
        let sigma = self.sigma(edges);
        let score = |candidate: &Candidate| {
            let edge = edges.iter().find(|edge| edge.action == candidate.action);
            candidate.gumbel_plus_logit + edge.map_or(f32::NEG_INFINITY, &sigma)
        };
        self.candidates.iter().map(score).collect()
    }

    /// The paper's σ of an edge's value. An edge with no visit takes a mix of the root's own value
    /// and the visited edges' values, weighted by their priors.
    fn sigma(&self, edges: &[Edge]) -> impl Fn(&Edge) -> f32 + use<> {
        let visited = || edges.iter().filter_map(|edge| Some((edge.prior.max(1e-30), edge.value?)));
        let prior_sum = visited().map(|(prior, _)| prior).sum::<f32>().max(1e-30);
        let mean = visited().map(|(prior, value)| prior / prior_sum * value).sum::<f32>();
        let visit_sum = edges.iter().map(|edge| edge.visits as f32).sum::<f32>();
        let max_visits = edges.iter().map(|edge| edge.visits as f32).fold(0.0, f32::max);
        let mixed = (self.root_value + visit_sum * mean) / (1.0 + visit_sum);
        move |edge| (C_VISIT + max_visits) * C_SCALE * (edge.value.unwrap_or(mixed) + 1.0) / 2.0
    }
}

fn logit(prior: f32) -> f32 {
    prior.max(f32::MIN_POSITIVE).ln()
}
