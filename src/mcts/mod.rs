//! Monte Carlo tree search with PUCT and virtual loss. It knows no game and no network.
//!
//! The caller selects a batch of leaves, evaluates them however it likes, and completes the
//! batch. Several batches may be in flight at once, from one thread or from many.
//!
//! ```
//! use keepfed::go;
//! use keepfed::mcts::{Batch, Settings, Tree};
//!
//! let tree = Tree::new(go::Game::new(9, 7.5)?, Settings::default())?;
//! let mut batch = Batch::new();
//! while tree.simulations() < 800 {
//!     let leaves = tree.select(&mut batch, 16, 800).len();
//!     // A network would give these: 82 logits and a value for each leaf.
//!     tree.complete(&mut batch, &vec![0.0; leaves * 82], &vec![0.0; leaves])?;
//! }
//! assert_eq!(tree.edges().iter().map(|edge| edge.visits).sum::<u32>(), 799);
//! # Ok::<(), keepfed::Error>(())
//! ```

mod arena;
mod batch;
mod cache;
mod gumbel;
mod node;
mod proof;
mod root;
mod select;
mod settings;
mod tree;

pub use batch::Batch;
pub use cache::Cache;
pub use root::Edge;
pub use settings::{Exploration, FirstPlay, Settings};
pub(crate) use tree::MAX_ACTIONS;
pub use tree::Tree;

use crate::error::{Result, ensure};

/// The state of a game for one player, or for two where one's gain is the other's loss.
///
#[doc = concat!("```\n", include_str!("../../examples/tic_tac_toe.rs"), "```")]
pub trait Game: Clone {
    /// The length of a policy, at most 16,000. Every action is below it, and it never changes.
    fn actions(&self) -> usize;

    /// Appends each legal action once. Until the game is over there is at least one.
    fn legal_actions(&self, actions: &mut Vec<usize>);

    /// Plays a legal action.
    fn play(&mut self, action: usize);

    /// Whose turn it is, 0 or 1, also once the game is over. A game with extra turns, or for one
    /// player, must say. Without it, the players alternate.
    fn player(&self) -> Option<usize> {
        None
    }

    /// Once the game is over, its value for the player whose turn it would be, from -1 to 1.
    fn outcome(&self) -> Option<f32>;

    /// An action that ends the game in a win for its player. The default tries them all for one
    /// with the value 1.
    fn winning_action(&self) -> Option<usize> {
        let mut actions = Vec::new();
        self.legal_actions(&mut actions);
        actions.into_iter().find(|&action| outcome_of(&mut self.clone(), action) == Some(1.0))
    }

    /// Goes back to `earlier`, from which this state was reached by playing.
    fn rewind(&mut self, earlier: &Self) {
        self.clone_from(earlier);
    }

    /// A hash of all that an evaluation depends on. Without one, no [`Cache`] is used.
    fn key(&self) -> Option<u64> {
        None
    }
}

/// Plays `action`, unless it is illegal or the game is over.
pub fn play_checked(game: &mut impl Game, action: usize) -> Result<()> {
    ensure!(game.outcome().is_none(), "action {action} is not legal here: the game is over");
    let mut legal = Vec::new();
    game.legal_actions(&mut legal);
    ensure!(legal.contains(&action), "action {action} is not legal here");
    game.play(action);
    Ok(())
}

/// Plays `action`. If that ends the game, this is its value for the player who took the action.
pub fn outcome_of(game: &mut impl Game, action: usize) -> Option<f32> {
    let keeps_turn = take_turn(game, action);
    game.outcome().map(|value| if keeps_turn { value } else { -value })
}

/// Plays `action`, and returns whether the same player is to move again.
pub(crate) fn take_turn(game: &mut impl Game, action: usize) -> bool {
    let mover = game.player();
    game.play(action);
    mover.is_some() && game.player() == mover
}
