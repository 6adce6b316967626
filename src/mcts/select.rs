//! One simulation: down to a leaf, and its value back up.

use std::sync::atomic::Ordering::Relaxed;

use super::node::{Move, Node, State};
use super::{Batch, Exploration, FirstPlay, Game, Settings, Tree};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::host_kernels::Path;
use crate::host_kernels::puct::{Child, Rule};

/// Where a descent ended.
enum End {
    Leaf,
    /// The value is known without an evaluation, for the player to move there.
    Known(f32),
    /// Another simulation got there first.
    Collision,
    /// Nothing can be selected for now.
    Stop,
}

impl<G: Game> Tree<G> {
    /// Selects up to `count` different leaves into `batch`, without taking the root past
    /// `simulations`. Ends of the game and cached leaves are scored at once. There may be none,
    /// as when the only way on leads through another batch's leaf.
    ///
    /// # Panics
    /// If `batch` still holds leaves.
    pub fn select<'b>(&self, batch: &'b mut Batch<G>, count: usize, simulations: u32) -> &'b [G] {
        assert!(batch.ends.is_empty(), "complete or cancel a batch before it is used again");
        if batch.origin.replace(self.origin) != Some(self.origin) {
            batch.games.clear();
        }
        // Both are bounded, so that the leaves that were found do not wait long.
        let (mut collisions, mut known) = (0, 0);
        while batch.ends.len() < count && collisions < count && known < count.saturating_mul(16) {
            let start = batch.paths.len();
            match self.descend(batch, simulations) {
                End::Leaf => batch.ends.push(batch.paths.len()),
                End::Known(value) => {
                    self.back_up(&batch.paths[start..], Some(value));
                    batch.paths.truncate(start);
                    known += 1;
                }
                End::Collision => {
                    batch.collided.extend(batch.paths.drain(start..));
                    collisions += 1;
                }
                End::Stop => {
                    batch.collided.extend(batch.paths.drain(start..));
                    break;
                }
            }
        }
        batch.collided.drain(..).for_each(|address| self.node(address).leave(None));
        batch.duplicates += collisions as u64;
        batch.leaves()
    }

    /// Takes the evaluation of `batch`: `logits` as `[leaves, actions]`, of which the illegal ones
    /// are ignored, and each leaf's value from -1 to 1 for its player to move. After an error the
    /// batch is cancelled.
    pub fn complete(&self, batch: &mut Batch<G>, logits: &[f32], values: &[f32]) -> Result<()> {
        self.check_evaluation(batch, logits, values).inspect_err(|_| self.cancel(batch))?;
        let mut odds = std::mem::take(&mut batch.odds);
        for (leaf, (logits, value)) in logits.chunks(self.game.actions()).zip(values).enumerate() {
            let (path, value) = (batch.path(leaf), value.clamp(-1.0, 1.0));
            let node = self.node(path[path.len() - 1]);
            node.set_priors(logits, &mut odds);
            self.open(node, value);
            self.back_up(path, Some(value));
            if let Some((cache, key)) =
                batch.cache.as_ref().and_then(|it| Some((it, batch.games[leaf].key()?)))
            {
                cache.insert(key, logits, value);
            }
        }
        batch.odds = odds;
        batch.ends.clear();
        batch.paths.clear();
        Ok(())
    }

    /// Gives the leaves of `batch` back unevaluated. None of their virtual loss remains.
    ///
    /// # Panics
    /// If they are another tree's. So does [`Tree::complete`].
    pub fn cancel(&self, batch: &mut Batch<G>) {
        self.assert_own(batch);
        for leaf in 0..batch.ends.len() {
            let path = batch.path(leaf);
            self.node(path[path.len() - 1]).set_state(State::Fresh);
            self.back_up(path, None);
        }
        batch.ends.clear();
        batch.paths.clear();
    }

    fn assert_own(&self, batch: &Batch<G>) {
        assert!(batch.ends.is_empty() || batch.origin == Some(self.origin), "another tree's batch");
    }

    fn check_evaluation(&self, batch: &Batch<G>, logits: &[f32], values: &[f32]) -> Result<()> {
        self.assert_own(batch);
        let (leaves, actions) = (batch.ends.len(), self.game.actions());
        ensure!(
            (logits.len(), values.len()) == (leaves * actions, leaves),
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

    /// Appends a path to the batch's, with a simulation in flight on each of its nodes.
    fn descend(&self, batch: &mut Batch<G>, simulations: u32) -> End {
        let Batch { games, paths, ends, actions, odds, cache, .. } = batch;
        let mut node = self.node(self.root);
        paths.push(node.address);
        if node.enter() >= simulations.into() {
            return End::Stop;
        }
        let below_root = paths.len();
        loop {
            match node.state() {
                State::Fresh if node.claim() => break,
                State::Fresh | State::Pending if node.address == self.root => return End::Stop,
                State::Fresh | State::Pending => return End::Collision,
                State::Decided(value) => return End::Known(value),
                State::Expanded => {}
            }
            let child = match self.settings.exploration {
                Exploration::Gumbel { .. } if node.address == self.root => {
                    self.next_in_halving().ok_or(End::Stop)
                }
                _ => self.best_child(node),
            };
            node = match child {
                Ok(child) => child,
                Err(end) => return end,
            };
            node.enter();
            paths.push(node.address);
        }

        match games.get_mut(ends.len()) {
            Some(game) => game.rewind(&self.game),
            None => games.push(self.game.clone()),
        }
        let game = &mut games[ends.len()];
        paths[below_root..]
            .iter()
            .for_each(|&address| game.play(self.node(address).edge().action()));
        // The root is searched even with a win in hand, so that its moves can be listed.
        let value = game.outcome().or_else(|| {
            let action = (node.address != self.root).then(|| game.winning_action())??;
            game.play(action);
            Some(-game.outcome().expect("a winning action ends the game"))
        });
        if let Some(value) = value {
            node.set_state(State::Decided(value));
            return End::Known(value);
        }
        if node.moves().is_empty() {
            actions.clear();
            game.legal_actions(actions);
            assert!(!actions.is_empty(), "a game that is not over has a legal action");
            if node.set_moves(actions.iter().map(|&action| Move::new(action, 0.0))).is_none() {
                node.set_state(State::Fresh);
                self.is_full.store(true, Relaxed);
                return End::Stop;
            }
        }
        let cached = cache.as_ref().and_then(|cache| {
            cache.find(game.key()?, game.actions(), |logits| node.set_priors(logits, odds))
        });
        cached.inspect(|&value| self.open(node, value)).map_or(End::Leaf, End::Known)
    }

    fn best_child<'a>(&'a self, node: Node<'a>) -> Result<Node<'a>, End> {
        let Settings { c_puct, virtual_loss, first_play, .. } = self.settings;
        let reach = c_puct * (node.counts().0.max(1) as f32).sqrt();
        let first_play = match first_play {
            FirstPlay::Value(value) => value,
            FirstPlay::Reduction(reduction) => -node.mean().unwrap_or(0.0) - reduction,
        };
        let (children, untried) = node.children();
        let floor = untried.map_or(f32::MIN, |edge| first_play + reach * edge.prior());
        let children = children.map(|child| {
            let (visits, in_flight) = child.counts();
            Child {
                visits: visits as f32,
                in_flight: if virtual_loss.is_some() { in_flight as f32 } else { 0.0 },
                value_sum: child.value_sum(),
                prior: child.edge().prior(),
                id: child.address,
            }
        });
        // At a tie the older child wins, which has the higher prior.
        let rule = Rule { reach, first_play, loss: virtual_loss.unwrap_or(0.0) };
        let best = rule.best(Path::fastest(), floor, node.child_count(), children);
        best.map_or_else(|| node.add_child(), |address| Ok(self.node(address))).map_err(|is_full| {
            self.is_full.fetch_or(is_full, Relaxed);
            if is_full { End::Stop } else { End::Collision }
        })
    }

    /// Lets other simulations pass through a node whose priors are set.
    fn open(&self, node: Node<'_>, value: f32) {
        if node.address == self.root {
            self.explore_from(value);
        }
        node.set_state(State::Expanded);
    }

    /// `value` is for the player to move at the path's end.
    fn back_up(&self, path: &[u32], mut value: Option<f32>) {
        for &address in path.iter().rev() {
            value = value.map(|value| -value);
            self.node(address).leave(value);
        }
    }
}
