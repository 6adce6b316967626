//! The caller's own game, as the search sees it. The search trusts its game, so a broken rule is
//! noted here, the game counts as drawn from then on, and the call that met it fails.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, OnceLock};

use super::boundary::Result;
use super::go::kf_go;
use super::pointers::given;
use crate::games::{self, MAX_SYMMETRIES, Symmetry, Trainable};
use crate::{Error, ensure, mcts};

const MAX_STATE_BYTES: usize = 1 << 24;

/// The rules of a game for one player, or for two where one's gain is the other's loss. The
/// tree keeps states, aligned to 16, and calls these from every thread that searches it.
#[repr(C)]
#[derive(Clone)]
pub struct kf_game {
    pub size: usize,
    /// The length of a policy, at most 16,000. Every action is below it.
    pub actions: usize,
    /// The size of a state, at most 16 MiB.
    pub state_bytes: usize,
    /// The first argument of each callback.
    pub context: *mut c_void,
    /// Writes each legal action once, and returns how many: at least one, until the game is over.
    pub legal_actions: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            state: *const c_void,
            actions: *mut u32,
        ) -> usize,
    >,
    /// Plays a legal action.
    pub play: Option<unsafe extern "C" fn(context: *mut c_void, state: *mut c_void, action: u32)>,
    /// Returns 0 while the game goes on. Or else it writes its value, from -1 to 1, for the player
    /// whose turn it would be.
    pub outcome: Option<
        unsafe extern "C" fn(context: *mut c_void, state: *const c_void, value: *mut f32) -> i32,
    >,
    /// The rest may be NULL. Returns 0, or else writes an action that wins at once. By default
    /// every action is tried.
    pub winning_action: Option<
        unsafe extern "C" fn(context: *mut c_void, state: *const c_void, action: *mut u32) -> i32,
    >,
    /// A hash of all that an evaluation depends on. Without it, no cache is used.
    pub key: Option<unsafe extern "C" fn(context: *mut c_void, state: *const c_void) -> u64>,
    /// For a state that memcpy cannot copy: makes a copy in raw memory, where it then stays.
    pub copy:
        Option<unsafe extern "C" fn(context: *mut c_void, to: *mut c_void, from: *const c_void)>,
    /// Ends such a copy.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void, state: *mut c_void)>,
    /// Whose turn it is, 0 or 1, also once the game is over. A game with extra turns, or for one
    /// player, must say. Without it, the players alternate.
    pub player: Option<unsafe extern "C" fn(context: *mut c_void, state: *const c_void) -> u32>,
    /// Only kf_self_play_* and kf_player_new need the rest. What runs and networks know the game by:
    /// at most 64 letters, digits, _ and -.
    pub name: *const c_char,
    /// The observation's shape. A game with no board has a height and width of 1.
    pub planes: usize,
    pub height: usize,
    pub width: usize,
    /// Writes the observation into `planes`, which come as zeros. It takes the side of the player to
    /// move, or else says who that is.
    pub write_planes:
        Option<unsafe extern "C" fn(context: *mut c_void, state: *const c_void, planes: *mut f32)>,
    /// How many rotations and reflections follow, which may be none. For each, where each point of a
    /// plane goes, as [symmetries, height * width], and what each action becomes, as [symmetries, actions].
    pub symmetries: usize,
    pub symmetry_points: *const u32,
    pub symmetry_actions: *const u32,
    /// Random play must end within so many moves, and longer self-play is a draw. Default: 1,000.
    pub max_moves: usize,
}

#[derive(Clone)]
struct CustomRules {
    game: kf_game,
    /// Copies of what the game points to.
    name: String,
    symmetries: Vec<Symmetry>,
    fault: OnceLock<String>,
}

impl kf_game {
    unsafe fn read_symmetries(&self) -> Result<Vec<Symmetry>> {
        let Self { symmetry_points, symmetry_actions, symmetries, actions, .. } = *self;
        let points = self.height.saturating_mul(self.width);
        let all_points = arg!(array(symmetry_points, points.saturating_mul(symmetries)));
        let all_actions = arg!(array(symmetry_actions, actions.saturating_mul(symmetries)));
        let part = |all: &[u32], number: usize, length: usize| {
            all[number * length..][..length].iter().map(|&image| image as usize).collect()
        };
        let read = |number| Symmetry {
            points: part(all_points, number, points),
            actions: part(all_actions, number, actions),
        };
        Ok((0..symmetries).map(read).collect())
    }
}

// SAFETY: the header says that the callbacks get their context on any thread.
unsafe impl Send for CustomRules {}
// SAFETY: as above.
unsafe impl Sync for CustomRules {}

/// A state of the game that the caller's callbacks define.
pub(super) struct Custom {
    rules: Arc<CustomRules>,
    state: Box<[u128]>,
}

impl Custom {
    pub(super) unsafe fn new(game: kf_game, state: *const c_void) -> Result<Self> {
        let kf_game { legal_actions, play, outcome, state_bytes, .. } = game;
        ensure!(
            legal_actions.is_some() && play.is_some() && outcome.is_some(),
            "one of the game's legal_actions, play and outcome is NULL"
        );
        ensure!(
            (1..=MAX_STATE_BYTES).contains(&state_bytes),
            "state_bytes is {state_bytes}: it must be 1 to 16 MiB"
        );
        ensure!(
            game.destroy.is_none() || game.copy.is_some(),
            "a game with destroy needs copy too"
        );
        ensure!(!state.is_null(), "state is NULL");
        ensure!(
            game.symmetries <= MAX_SYMMETRIES,
            "a game has at most {MAX_SYMMETRIES} symmetries"
        );
        let name = arg!(text_or_empty(game.name)).to_owned();
        let rules =
            CustomRules { name, symmetries: game.read_symmetries()?, game, fault: OnceLock::new() };
        Ok(Self::copy_of(Arc::new(rules), state))
    }

    /// As [`Custom::new`], for self-play.
    #[cfg(feature = "pjrt")]
    pub(super) unsafe fn trainable(game: kf_game, state: *const c_void) -> Result<Self> {
        ensure!(game.write_planes.is_some(), "the game's write_planes is NULL");
        Self::new(game, state)
    }

    /// A copy of another `state` of these rules. A rule that it breaks does not count against them.
    #[cfg(feature = "pjrt")]
    pub(super) unsafe fn at(&self, state: *const c_void) -> Self {
        let rules = CustomRules { fault: OnceLock::new(), ..CustomRules::clone(&self.rules) };
        Self::copy_of(Arc::new(rules), state)
    }

    unsafe fn copy_of(rules: Arc<CustomRules>, from: *const c_void) -> Self {
        let mut copy = Self { state: vec![0; rules.game.state_bytes.div_ceil(16)].into(), rules };
        copy.fill(from);
        copy
    }

    /// The memory holds no state.
    unsafe fn fill(&mut self, from: *const c_void) {
        let game = &self.rules.game;
        let to = self.state.as_mut_ptr().cast::<c_void>();
        match game.copy {
            Some(copy) => copy(game.context, to, from),
            None => to.copy_from_nonoverlapping(from, game.state_bytes),
        }
    }

    /// The memory holds no state afterwards.
    unsafe fn destroy(&mut self) {
        if let Some(destroy) = self.rules.game.destroy {
            destroy(self.rules.game.context, self.state.as_mut_ptr().cast());
        }
    }

    fn address(&self) -> *const c_void {
        self.state.as_ptr().cast()
    }

    /// The rules, unless they have been broken.
    fn game(&self) -> Option<&kf_game> {
        self.rules.fault.get().is_none().then_some(&self.rules.game)
    }

    fn record_fault<T>(&self, fault: String) -> Option<T> {
        let _ = self.rules.fault.set(fault);
        None
    }

    fn checked_actions(&self, actions: &mut Vec<usize>) -> Option<()> {
        let game = self.game()?;
        // The actions, and then a mark for each that has been seen.
        let mut room = vec![0; 2 * game.actions];
        let (legal, seen) = room.split_at_mut(game.actions);
        // SAFETY: there is room for every action.
        let count =
            unsafe { game.legal_actions?(game.context, self.address(), legal.as_mut_ptr()) };
        if !(1..=game.actions).contains(&count) {
            return self.record_fault(format!(
                "legal_actions gave {count} actions in a game that is not over"
            ));
        }
        for &action in &legal[..count] {
            if seen.get_mut(action as usize).is_none_or(|seen| std::mem::replace(seen, 1) == 1) {
                let fault =
                    format!("legal_actions gave {action} twice, or it is not below `actions`");
                return self.record_fault(fault);
            }
        }
        actions.extend(legal[..count].iter().map(|&action| action as usize));
        Some(())
    }
}

impl Clone for Custom {
    fn clone(&self) -> Self {
        // SAFETY: this is a state of those rules.
        unsafe { Self::copy_of(Arc::clone(&self.rules), self.address()) }
    }

    /// Only states of one tree meet here, so their rules are the same.
    fn clone_from(&mut self, source: &Self) {
        // SAFETY: the state that is destroyed is replaced at once.
        unsafe {
            self.destroy();
            self.fill(source.address());
        }
    }
}

impl Drop for Custom {
    fn drop(&mut self) {
        // SAFETY: nothing uses the state again.
        unsafe { self.destroy() }
    }
}

impl mcts::Game for Custom {
    fn actions(&self) -> usize {
        self.rules.game.actions
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        self.checked_actions(actions).unwrap_or_else(|| actions.push(0));
    }

    fn play(&mut self, action: usize) {
        if let Some(&kf_game { play: Some(play), context, .. }) = self.game() {
            // SAFETY: the state is alive, and the action legal.
            unsafe { play(context, self.state.as_mut_ptr().cast(), action as u32) }
        }
    }

    fn player(&self) -> Option<usize> {
        let game = self.game()?;
        // SAFETY: the state is alive.
        match unsafe { game.player?(game.context, self.address()) } {
            player @ 0..=1 => Some(player as usize),
            other => self.record_fault(format!("player gave {other}, and must give 0 or 1")),
        }
    }

    fn outcome(&self) -> Option<f32> {
        let Some(game) = self.game() else { return Some(0.0) };
        let mut value = f32::NAN;
        // SAFETY: the state is alive.
        match unsafe { game.outcome?(game.context, self.address(), &mut value) } {
            0 => None,
            _ if (-1.0..=1.0).contains(&value) => Some(value),
            _ => self.record_fault(format!("outcome gave {value}")).or(Some(0.0)),
        }
    }

    fn winning_action(&self) -> Option<usize> {
        let game = self.game()?;
        let mut named = u32::MAX;
        // SAFETY: the state is alive.
        let claim =
            game.winning_action.map(|it| unsafe { it(game.context, self.address(), &mut named) });
        if claim == Some(0) {
            return None;
        }
        let mut candidates = Vec::new();
        self.checked_actions(&mut candidates)?;
        candidates.retain(|&action| claim.is_none() || action == named as usize);
        let mut next = self.clone();
        let found = candidates.into_iter().find(|&action| {
            next.clone_from(self);
            mcts::outcome_of(&mut next, action) == Some(1.0)
        });
        if found.is_none() && claim.is_some() {
            return self.record_fault(format!("winning_action gave {named}, which does not win"));
        }
        found
    }

    fn key(&self) -> Option<u64> {
        let game = self.game()?;
        // SAFETY: the state is alive.
        Some(unsafe { game.key?(game.context, self.address()) })
    }
}

impl Trainable for Custom {
    fn name(&self) -> String {
        self.rules.name.clone()
    }

    fn shape(&self) -> [usize; 3] {
        let game = &self.rules.game;
        [game.planes, game.height, game.width]
    }

    fn write_planes(&self, planes: &mut [f32]) {
        if let Some(&kf_game { write_planes: Some(write), context, .. }) = self.game() {
            // SAFETY: the state is alive, and the planes have the game's shape.
            unsafe { write(context, self.address(), planes.as_mut_ptr()) }
        }
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        self.rules.symmetries.clone()
    }

    fn max_moves(&self) -> usize {
        given(self.rules.game.max_moves).unwrap_or(games::DEFAULT_MAX_MOVES)
    }

    /// Fails once the game has broken a rule, in this state or any other of its rules.
    fn check(&self) -> crate::Result<()> {
        let Some(fault) = self.rules.fault.get() else { return Ok(()) };
        Err(Error::invalid(fault))
    }
}

/// A state of any game that C can search.
#[derive(Clone)]
pub(super) enum AnyGame {
    Custom(Custom),
    Go(kf_go),
}

impl AnyGame {
    /// What C knows it by.
    pub(super) fn address(&self) -> *const c_void {
        match self {
            Self::Custom(custom) => custom.address(),
            Self::Go(go) => std::ptr::from_ref(go).cast(),
        }
    }

    /// Fails once the game has broken a rule, in this state or any other of its tree.
    pub(super) fn check(&self) -> crate::Result<()> {
        let Self::Custom(custom) = self else { return Ok(()) };
        custom.check().map_err(|error| error.at("the game is broken"))
    }
}

/// Calls a method of `mcts::Game` on whichever game it is.
macro_rules! either {
    ($state:expr, $method:ident($($argument:expr)?)) => {
        match $state {
            AnyGame::Custom(custom) => mcts::Game::$method(custom $(, $argument)?),
            AnyGame::Go(kf_go(go)) => mcts::Game::$method(go $(, $argument)?),
        }
    };
}

impl mcts::Game for AnyGame {
    fn actions(&self) -> usize {
        either!(self, actions())
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        either!(self, legal_actions(actions))
    }

    fn play(&mut self, action: usize) {
        either!(self, play(action))
    }

    fn player(&self) -> Option<usize> {
        either!(self, player())
    }

    fn outcome(&self) -> Option<f32> {
        either!(self, outcome())
    }

    fn winning_action(&self) -> Option<usize> {
        either!(self, winning_action())
    }

    fn key(&self) -> Option<u64> {
        either!(self, key())
    }

    fn rewind(&mut self, earlier: &Self) {
        match (self, earlier) {
            (Self::Custom(custom), Self::Custom(earlier)) => custom.rewind(earlier),
            (Self::Go(go), Self::Go(earlier)) => go.0.rewind(&earlier.0),
            _ => unreachable!("a tree has one game"),
        }
    }
}
