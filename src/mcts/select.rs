//! One simulation: down to a leaf, and its value back up.

use std::sync::atomic::Ordering::Relaxed;

use super::node::{Blocked, Children, Counts, Move, Node, NodeState};
use super::{Batch, Exploration, FirstPlay, Game, Settings, Tree, outcome_of, take_turn};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::host_kernels::Path;
use crate::host_kernels::puct::{Child, Rule};
use crate::os::lock;

/// Where a descent ended.
enum Leaf {
    NeedsEvaluation,
    /// The cache gives this value, for the player to move there.
    Cached(f32),
    /// The rules give it.
    Proven(f32),
}

/// A batch gives up after this many known leaves for each of its places.
const KNOWN_PER_PLACE: usize = 16;

impl<G: Game> Tree<G> {
    /// Selects up to `count` different leaves into `batch`, without taking the root past
    /// `simulations`. Ends of the game and cached leaves are scored at once. There may be none,
    /// as when the only way on leads through another batch's leaf.
    ///
    /// # Panics
    /// If `batch` still holds leaves.
    pub fn select<'b>(&self, batch: &'b mut Batch<G>, count: usize, simulations: u32) -> &'b [G] {
        assert!(batch.path_ends.is_empty(), "complete or cancel a batch before it is used again");
        if batch.root_id.replace(self.root_id) != Some(self.root_id) {
            batch.games.clear();
        }
        // Both are bounded, so that the leaves that were found do not wait long.
        let mut collisions_left = count;
        let mut known_left = count.saturating_mul(KNOWN_PER_PLACE);
        while batch.path_ends.len() < count && collisions_left > 0 && known_left > 0 {
            let start = batch.paths.len();
            match self.descend(batch, simulations) {
                Ok(Leaf::NeedsEvaluation) => batch.path_ends.push(batch.paths.len()),
                Ok(leaf @ (Leaf::Cached(value) | Leaf::Proven(value))) => {
                    self.back_up(&batch.paths[start..], Some(value));
                    if let Leaf::Proven(_) = leaf {
                        self.prove(&batch.paths[start..]);
                    }
                    batch.paths.truncate(start);
                    known_left -= 1;
                }
                Err(blocked) => {
                    batch.collided.extend(batch.paths.drain(start..));
                    if blocked != Blocked::Collision {
                        self.is_full.fetch_or(blocked == Blocked::ArenaFull, Relaxed);
                        break;
                    }
                    collisions_left -= 1;
                }
            }
        }
        batch.collided.drain(..).for_each(|address| self.node(address).remove_virtual_loss(None));
        batch.collisions += (count - collisions_left) as u64;
        batch.leaves()
    }

    /// Takes the evaluation of `batch`: `logits` as `[leaves, actions]`, of which the illegal ones
    /// are ignored, and each leaf's value from -1 to 1 for its player to move. After an error the
    /// batch is cancelled.
    pub fn complete(&self, batch: &mut Batch<G>, logits: &[f32], values: &[f32]) -> Result<()> {
        self.check_evaluation(batch, logits, values).inspect_err(|_| self.cancel(batch))?;
        let mut priors = std::mem::take(&mut batch.priors);
        for (leaf, (logits, value)) in logits.chunks(self.game.actions()).zip(values).enumerate() {
            let path = batch.path(leaf);
            let value = value.clamp(-1.0, 1.0);
            let node = self.node(path[path.len() - 1]);
            node.set_priors(logits, &mut priors);
            self.mark_expanded(node, value);
            self.back_up(path, Some(value));
            if let Some(cache) = &batch.cache
                && let Some(key) = batch.games[leaf].key()
            {
                cache.insert(key, logits, value);
            }
        }
        batch.priors = priors;
        batch.path_ends.clear();
        batch.paths.clear();
        Ok(())
    }

    /// Gives the leaves of `batch` back unevaluated. None of their virtual loss remains.
    ///
    /// # Panics
    /// If they are another tree's. So does [`Tree::complete`].
    pub fn cancel(&self, batch: &mut Batch<G>) {
        self.assert_own(batch);
        for leaf in 0..batch.path_ends.len() {
            let path = batch.path(leaf);
            self.node(path[path.len() - 1]).set_state(NodeState::Unevaluated);
            self.back_up(path, None);
        }
        batch.path_ends.clear();
        batch.paths.clear();
    }

    fn assert_own(&self, batch: &Batch<G>) {
        let is_own = batch.path_ends.is_empty() || batch.root_id == Some(self.root_id);
        assert!(is_own, "another tree's batch");
    }

    fn check_evaluation(&self, batch: &Batch<G>, logits: &[f32], values: &[f32]) -> Result<()> {
        self.assert_own(batch);
        let leaves = batch.path_ends.len();
        let actions = self.game.actions();
        ensure!(
            logits.len() == leaves * actions && values.len() == leaves,
            "{leaves} leaves need {actions} logits and a value each, not {} and {} in all",
            logits.len(),
            values.len()
        );
        let has_nan = |numbers: &[f32]| numbers.iter().fold(false, |any, it| any | it.is_nan());
        if has_nan(logits) || has_nan(values) {
            return Err(Error::new(ErrorKind::NotFinite, "an evaluation holds NaN"));
        }
        Ok(())
    }

    /// Appends a path to the batch's, with a virtual loss on each of its nodes.
    fn descend(&self, batch: &mut Batch<G>, simulations: u32) -> Result<Leaf, Blocked> {
        let mut node = self.node(self.root);
        batch.paths.push(node.address);
        if node.add_virtual_loss() >= simulations.into() {
            return Err(Blocked::Root);
        }
        let below_root = batch.paths.len();
        loop {
            let is_root = node.address == self.root;
            match node.state() {
                NodeState::Expanded => {}
                NodeState::Proven(value) => return Ok(Leaf::Proven(value)),
                NodeState::Unevaluated if node.claim() => break,
                _ => return Err(if is_root { Blocked::Root } else { Blocked::Collision }),
            }
            node = match self.settings.exploration {
                Exploration::Gumbel { .. } if is_root => {
                    lock(&self.halving).next(node, &self.arena).ok_or(Blocked::Root)?
                }
                _ => self.best_child(node)?,
            };
            node.add_virtual_loss();
            batch.paths.push(node.address);
        }
        self.expand(node, batch, below_root)
    }

    /// Plays the moves of `batch.paths[below_root..]`, which lead to the claimed `node`, and lists
    /// the moves that follow.
    fn expand(
        &self,
        node: Node<'_>,
        batch: &mut Batch<G>,
        below_root: usize,
    ) -> Result<Leaf, Blocked> {
        let Batch { games, paths, path_ends, actions, priors, cache, .. } = batch;
        match games.get_mut(path_ends.len()) {
            Some(game) => game.rewind(&self.game),
            None => games.push(self.game.clone()),
        }
        let game = &mut games[path_ends.len()];
        if let [earlier @ .., _] = &paths[below_root..] {
            earlier.iter().for_each(|&address| game.play(self.node(address).last_move().action()));
            if take_turn(game, node.last_move().action()) {
                node.keep_turn();
            }
        }
        // The root is searched even with a win in hand, so that its moves can be listed.
        let outcome = game.outcome().or_else(|| {
            let action = (node.address != self.root).then(|| game.winning_action())??;
            Some(outcome_of(game, action).expect("a winning action ends the game"))
        });
        if let Some(value) = outcome {
            node.set_state(NodeState::Proven(value));
            return Ok(Leaf::Proven(value));
        }
        if node.moves().is_empty() {
            actions.clear();
            game.legal_actions(actions);
            assert!(!actions.is_empty(), "a game that is not over has a legal action");
            if node.set_moves(actions.iter().map(|&action| Move::new(action, 0.0))).is_none() {
                node.set_state(NodeState::Unevaluated);
                return Err(Blocked::ArenaFull);
            }
        }
        let cached = cache.as_ref().and_then(|cache| {
            cache.find(game.key()?, game.actions(), |logits| node.set_priors(logits, priors))
        });
        let Some(value) = cached else { return Ok(Leaf::NeedsEvaluation) };
        self.mark_expanded(node, value);
        Ok(Leaf::Cached(value))
    }

    fn best_child<'a>(&'a self, node: Node<'a>) -> Result<Node<'a>, Blocked> {
        let Settings { c_puct, virtual_loss, first_play, .. } = self.settings;
        let u_scale = c_puct * (node.visits().max(1) as f32).sqrt();
        let parent_value = || node.across_move(node.mean_value().unwrap_or(0.0));
        let first_play = match first_play {
            FirstPlay::Value(value) => value,
            FirstPlay::Reduction(reduction) => parent_value() - reduction,
            FirstPlay::GrowingReduction(reduction) => {
                let tried = node.children().nodes.map(|child| child.last_move().prior());
                parent_value() - reduction * tried.sum::<f32>().sqrt()
            }
        };
        let Children { nodes, best_untried } = node.children();
        let untried_score = best_untried.map_or(f32::MIN, |it| first_play + u_scale * it.prior());
        let children = nodes.map(|child| {
            let Counts { visits, virtual_losses } = child.counts();
            Child {
                visits: visits as f32,
                in_flight: if virtual_loss.is_some() { virtual_losses as f32 } else { 0.0 },
                value_sum: child.value_sum(),
                prior: child.last_move().prior(),
                id: child.address,
            }
        });
        // At a tie the older child wins, which has the higher prior.
        let rule = Rule { reach: u_scale, first_play, loss: virtual_loss.unwrap_or(0.0) };
        let best = rule.best(Path::fastest(), untried_score, node.child_count(), children);
        best.map_or_else(|| node.add_child(), |address| Ok(self.node(address)))
    }

    /// Lets other simulations pass through a node whose priors are set.
    fn mark_expanded(&self, node: Node<'_>, value: f32) {
        if node.address == self.root {
            self.explore_from(value);
        }
        node.set_state(NodeState::Expanded);
    }

    /// `value` is for the player to move at the path's end.
    fn back_up(&self, path: &[u32], mut value: Option<f32>) {
        for &address in path.iter().rev() {
            let node = self.node(address);
            value = value.map(|value| node.across_move(value));
            node.remove_virtual_loss(value);
        }
    }
}
