//! What the ends of the game prove about the positions before them.

use super::node::{Node, NodeState};
use super::{Game, Tree};

impl<G: Game> Tree<G> {
    /// The last node of `path` has a proven value. Proves those before it, as far as that follows.
    /// The root stays open, since its moves must still be searched and listed.
    pub(super) fn prove(&self, path: &[u32]) {
        for pair in path[1..].windows(2).rev() {
            let parent = self.node(pair[0]);
            let has_won = self.node(pair[1]).proven_value() == Some(1.0);
            let Some(value) = has_won.then_some(1.0).or_else(|| best_if_all_proven(parent)) else {
                return;
            };
            if parent.state() == NodeState::Expanded {
                parent.set_proven(value);
            }
        }
    }
}

fn best_if_all_proven(node: Node<'_>) -> Option<f32> {
    if node.child_count() < node.moves().len() {
        return None;
    }
    node.children().nodes.try_fold(-1.0, |best: f32, child| Some(best.max(child.proven_value()?)))
}
