//! The order in which the engine lists the moves that it has searched.

use crate::mcts::{Edge, Game, Tree};

/// Where values are trusted, a move is ranked by its value, less this over the root of its visits.
const DOUBT: f32 = 0.4;

/// The root's moves, with the one to play first and the others by their visits.
pub(in crate::zero::go) fn ranked(tree: &Tree<impl Game>, trusts_values: bool) -> Vec<Edge> {
    let mut edges = tree.edges();
    let winning = tree.game().winning_action();
    let best = winning.or_else(|| trusts_values.then(|| surest(&edges))?).or_else(|| tree.choose());
    if let Some(at) = edges.iter().position(|edge| Some(edge.action) == best) {
        // The search may never try a winning move, and yet that is what would be played.
        if winning.is_some() {
            edges[at] = Edge { value: Some(1.0), visits: edges[0].visits + 1, ..edges[at] };
        }
        edges[..=at].rotate_right(1);
    }
    edges
}

/// The well-visited move with the best lower bound, unless one is proven to be worth as much.
fn surest(edges: &[Edge]) -> Option<usize> {
    let (proven, open): (Vec<&Edge>, Vec<&Edge>) = edges.iter().partition(|edge| edge.is_proven);
    let most = open.first().map_or(0, |edge| edge.visits);
    let bound = |edge: &Edge| Some(edge.value? - DOUBT / (edge.visits as f32).sqrt());
    let known = open.into_iter().filter(|edge| edge.visits > most / 6);
    let surest = highest(known, bound);
    highest(surest.into_iter().chain(proven), |edge| edge.value).map(|edge| edge.action)
}

fn highest<'e>(
    edges: impl Iterator<Item = &'e Edge>,
    worth: impl Fn(&Edge) -> Option<f32>,
) -> Option<&'e Edge> {
    edges.max_by(|one, other| worth(one).partial_cmp(&worth(other)).expect("no NaN"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcts::{Batch, Settings};

    /// One player picks one of two corridors, and walks to its end.
    #[derive(Clone)]
    struct Corridors {
        lengths: [usize; 2],
        prizes: [f32; 2],
        path: Vec<usize>,
    }

    impl Game for Corridors {
        fn actions(&self) -> usize {
            2
        }

        fn legal_actions(&self, actions: &mut Vec<usize>) {
            actions.extend(if self.path.is_empty() { 0..2 } else { 0..1 });
        }

        fn play(&mut self, action: usize) {
            self.path.push(action);
        }

        fn player(&self) -> Option<usize> {
            Some(0)
        }

        fn outcome(&self) -> Option<f32> {
            let &corridor = self.path.first()?;
            (self.path.len() == self.lengths[corridor]).then_some(self.prizes[corridor])
        }
    }

    /// Searches with a network that is sure of the first corridor, up to the first proof.
    fn moves_at_the_first_proof(lengths: [usize; 2], prizes: [f32; 2]) -> Vec<Edge> {
        let game = Corridors { lengths, prizes, path: Vec::new() };
        let tree = Tree::new(game, Settings::default()).unwrap();
        let mut batch = Batch::new();
        while !tree.edges().iter().any(|edge| edge.is_proven) {
            let leaves = tree.select(&mut batch, 1, tree.simulations() + 1);
            let value = |leaf: &Corridors| if leaf.path.first() == Some(&1) { 0.2 } else { 0.5 };
            let values = Vec::from_iter(leaves.iter().map(value));
            tree.complete(&mut batch, &[2.0, 0.0].repeat(values.len()), &values).unwrap();
        }
        ranked(&tree, true)
    }

    #[test]
    fn a_proof_counts_for_more_than_any_number_of_visits() {
        // A game of Go is worth less than 1, since the margin has a share.
        for (lengths, prizes) in [([60, 1000], [-0.8, 0.0]), ([1000, 3], [0.0, 0.8])] {
            let moves = moves_at_the_first_proof(lengths, prizes);
            assert_eq!(moves[0].action, 1, "{moves:?}");
            assert!(moves[0].visits <= moves[1].visits / 6, "{moves:?}");
        }
    }
}
