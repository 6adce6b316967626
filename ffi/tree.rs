use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use super::boundary::{Result, empty, free, guard, kf_status};
use super::game::{AnyGame, Custom, kf_game};
use super::go::kf_go;
use super::pointers::{flag, give, given, list, set};
use crate::mcts::{Batch, Cache, Exploration, FirstPlay, Game, Settings, Tree};
use crate::{Error, ErrorKind, ensure};

const MAX_CACHE_ENTRIES: usize = 1 << 26;

/// A search by PUCT with virtual loss, of your own game or of Go. If the game breaks a rule of
/// kf_game, calls on its tree are KF_INVALID from then on.
#[derive(Clone)]
pub struct kf_tree {
    tree: Arc<RwLock<Tree<AnyGame>>>,
    cache: Option<Arc<Cache>>,
    /// How many of its `kf_batch` hold leaves.
    pub(super) busy_batches: Arc<AtomicUsize>,
}

/// Evaluations by their state's key, for any number of trees. It belongs to one version of a network.
pub struct kf_cache(Arc<Cache>);

/// What makes the root try moves that the policy would not: noise, Gumbel, or by default nothing.
#[repr(C)]
pub struct kf_exploration {
    pub size: usize,
    /// Dirichlet noise, if either is set. Default: AlphaGo Zero's 0.03 and 0.25.
    pub noise_alpha: f32,
    pub noise_share: f32,
    /// Gumbel sampling with sequential halving: the moves at first, and the simulations for them.
    pub gumbel_moves: u32,
    pub gumbel_simulations: u32,
}

#[repr(C)]
pub struct kf_tree_config {
    pub size: usize,
    /// Default: 1.25.
    pub c_puct: f32,
    /// Default: 1.
    pub virtual_loss: f32,
    /// The value of a move without visits, or with `first_play_reduces` 1, how far below its parent's.
    pub first_play: f32,
    pub first_play_reduces: u32,
    /// For the first `temperature_moves`, a move is drawn by visits^(1/temperature). At 0 the most
    /// visited is taken.
    pub temperature: f32,
    pub temperature_moves: u32,
    /// Taken as it is needed. Default: 900 MiB.
    pub memory_bytes: usize,
    /// With one thread, a seed always gives the same search.
    pub seed: u64,
    pub exploration: *const kf_exploration,
    pub cache: *const kf_cache,
}

#[repr(C)]
pub struct kf_tree_info {
    pub size: usize,
    /// The root's state: your own, or a kf_go.
    pub state: *const c_void,
    pub actions: usize,
    /// The root's visits, those kept from earlier moves included; and those selected and not completed.
    pub simulations: u32,
    pub in_flight: u32,
    /// The mean for the player at the root, or NaN without a simulation.
    pub value: f32,
    /// 1 if the memory cap has stopped the search. Playing makes room again.
    pub is_full: u32,
}

/// A legal move at the root.
#[repr(C)]
pub struct kf_edge {
    pub action: u32,
    pub visits: u32,
    pub prior: f32,
    /// For the player at the root, or NaN without a visit.
    pub value: f32,
}

/// Writes logits as [count, actions] and each state's value, from -1 to 1 for its player to move.
/// Both arrays come with leftovers. Values are clamped, and logits of illegal actions are ignored.
/// It returns 0, or else the search ends with KF_STOPPED.
pub type kf_evaluate_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        states: *const *const c_void,
        count: usize,
        logits: *mut f32,
        values: *mut f32,
    ) -> i32,
>;

impl kf_tree {
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Tree<AnyGame>> {
        self.tree.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waiting here could be waiting for the caller itself.
    fn write(&self) -> Result<RwLockWriteGuard<'_, Tree<AnyGame>>> {
        match self.tree.try_write() {
            Ok(tree) => Ok(tree),
            Err(TryLockError::Poisoned(tree)) => Ok(tree.into_inner()),
            Err(TryLockError::WouldBlock) => {
                Err(Error::invalid("the tree is being searched").into())
            }
        }
    }

    /// What `inspect` returns, unless the game has broken a rule by then.
    fn inspect<T>(&self, inspect: impl FnOnce(&Tree<AnyGame>) -> T) -> Result<T> {
        let tree = self.read();
        let found = inspect(&tree);
        tree.game().check()?;
        Ok(found)
    }

    pub(super) fn batch(&self) -> Batch<AnyGame> {
        self.cache.clone().map_or_else(Batch::new, Batch::with_cache)
    }
}

unsafe fn exploration(exploration: *const kf_exploration) -> Result<Exploration> {
    let config = arg!(settings(exploration));
    let noise = given((config.noise_alpha, config.noise_share))
        .map(|(alpha, share)| (given(alpha).unwrap_or(0.03), given(share).unwrap_or(0.25)));
    match (noise, given((config.gumbel_moves as usize, config.gumbel_simulations))) {
        (None, None) => Ok(Exploration::None),
        (Some((alpha, share)), None) => Ok(Exploration::Noise { alpha, share }),
        (None, Some((moves, simulations))) => Ok(Exploration::Gumbel { moves, simulations }),
        _ => Err(Error::invalid("exploration is by noise or by Gumbel, not both").into()),
    }
}

unsafe fn new(root: AnyGame, config: *const kf_tree_config, tree: *mut *mut kf_tree) -> Result<()> {
    let tree = output!(tree);
    let config = arg!(settings(config));
    let mut settings = Settings::default();
    settings.c_puct = given(config.c_puct).unwrap_or(settings.c_puct);
    settings.virtual_loss = given(config.virtual_loss).or(settings.virtual_loss);
    settings.first_play = match flag(config.first_play_reduces, "first_play_reduces")? {
        true => FirstPlay::Reduction(config.first_play),
        false => FirstPlay::Value(config.first_play),
    };
    if !config.exploration.is_null() {
        settings.exploration = exploration(config.exploration)?;
    }
    settings.temperature = config.temperature;
    settings.temperature_moves = config.temperature_moves as usize;
    settings.memory_bytes = given(config.memory_bytes).unwrap_or(settings.memory_bytes);
    settings.seed = config.seed;
    let cache = config.cache.as_ref().map(|cache| Arc::clone(&cache.0));
    let shared = Arc::new(RwLock::new(Tree::new(root, settings)?));
    give(tree, kf_tree { tree: shared, cache, busy_batches: Arc::default() })
}

/// Room for up to 2^26 `entries`, each of one policy.
/// Ownership: gives `cache`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_cache_new(entries: usize, cache: *mut *mut kf_cache) -> kf_status {
    guard(|| {
        let cache = output!(cache);
        ensure!(
            (1..=MAX_CACHE_ENTRIES).contains(&entries),
            "entries is {entries}: it must be 1 to 2^26"
        );
        give(cache, kf_cache(Arc::new(Cache::new(entries))))
    })
}

/// Ownership: takes `cache`. Threads: one per cache.
#[unsafe(no_mangle)]
pub extern "C" fn kf_cache_free(cache: Option<Box<kf_cache>>) {
    free(cache);
}

/// A search from a copy of `state`.
/// Ownership: gives `tree`. The game's context must outlive it and its batches. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_new(
    game: *const kf_game,
    state: *const c_void,
    config: *const kf_tree_config,
    tree: *mut *mut kf_tree,
) -> kf_status {
    guard(|| new(AnyGame::Custom(Custom::new(arg!(settings(game)), state)?), config, tree))
}

/// A search from a copy of `go`. Its states are kf_go.
/// Ownership: gives `tree`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_new_go(
    go: Option<&kf_go>,
    config: *const kf_tree_config,
    tree: *mut *mut kf_tree,
) -> kf_status {
    with!(|go| new(AnyGame::Go(go.clone()), config, tree))
}

/// Ownership: takes `tree`. Threads: one per tree.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tree_free(tree: Option<Box<kf_tree>>) {
    free(tree);
}

/// Plays `action` at the root, and keeps what is known below it. No batch may hold leaves.
/// Ownership: borrows. Threads: one per tree and its batches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_play(tree: *mut kf_tree, action: u32) -> kf_status {
    let tree = tree.as_ref();
    with!(|tree| {
        let mut tree = tree.write()?;
        let played = tree.play(action as usize);
        Ok(tree.game().check().and(played)?)
    })
}

/// Changes the exploration from this root on. No batch may hold leaves.
/// Ownership: borrows. Threads: one per tree and its batches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_set_exploration(
    tree: *mut kf_tree,
    exploration: *const kf_exploration,
) -> kf_status {
    let tree = tree.as_ref();
    with!(|tree| Ok(tree.write()?.set_exploration(self::exploration(exploration)?)?))
}

/// Ownership: lends the state until the tree plays or is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_get_info(
    tree: Option<&kf_tree>,
    info: *mut kf_tree_info,
) -> kf_status {
    with!(|tree| {
        let info = arg!(sized_output(info));
        let found = tree.inspect(|tree| kf_tree_info {
            size: size_of::<kf_tree_info>(),
            state: tree.game().address(),
            actions: tree.game().actions(),
            simulations: tree.simulations(),
            in_flight: tree.in_flight(),
            value: tree.value().unwrap_or(f32::NAN),
            is_full: tree.is_full().into(),
        })?;
        set(info, found)
    })
}

/// The root's moves, the most visited first. There are none before its first evaluation.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_get_edges(
    tree: Option<&kf_tree>,
    edges: *mut kf_edge,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|tree| {
        let count = output!(count);
        let found = tree.inspect(Tree::edges)?.into_iter().map(|edge| kf_edge {
            action: edge.action as u32,
            visits: edge.visits,
            prior: edge.prior,
            value: edge.value.unwrap_or(f32::NAN),
        });
        set(count, list(arg!(array_mut(edges, capacity)), found)?)
    })
}

/// What to train the policy toward, for each action.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_get_policy(
    tree: Option<&kf_tree>,
    policy: *mut f32,
    capacity: usize,
) -> kf_status {
    with!(|tree| {
        list(arg!(array_mut(policy, capacity)), tree.inspect(Tree::policy)?.into_iter()).map(drop)
    })
}

/// The move to play. It is KF_EMPTY once the game is over, or before the root's first evaluation.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_choose(tree: Option<&kf_tree>, action: *mut u32) -> kf_status {
    with!(|tree| {
        let action = output!(action);
        let chosen = tree.inspect(Tree::choose)?;
        set(action, chosen.ok_or(empty("the game is over, or has not been searched"))? as u32)
    })
}

/// Searches until the root has `simulations` or the tree is full, with up to `batch_size` leaves at
/// a time. Call it from several threads, and one selects while another evaluates. No kf_batch
/// of the tree may hold leaves.
/// Ownership: lends the states during each evaluation. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tree_search(
    tree: Option<&kf_tree>,
    batch_size: usize,
    simulations: u32,
    evaluate: kf_evaluate_fn,
    context: *mut c_void,
) -> kf_status {
    with!(|tree, evaluate| {
        // It would wait for those leaves, and their owner may be this thread.
        ensure!(
            tree.busy_batches.load(Relaxed) == 0,
            "a batch holds leaves: complete or cancel it first"
        );
        let mut batch = tree.batch();
        let mut states = Vec::new();
        let evaluate = |leaves: &[AnyGame], logits: &mut [f32], values: &mut [f32]| {
            leaves[0].check()?;
            states.clear();
            states.extend(leaves.iter().map(AnyGame::address));
            let [logits, values] = [logits, values].map(<[f32]>::as_mut_ptr);
            let code = evaluate(context, states.as_ptr(), states.len(), logits, values);
            let stop =
                || Error::new(ErrorKind::Interrupted, format!("the evaluator returned {code}"));
            if code == 0 { Ok(()) } else { Err(stop()) }
        };
        Ok(tree.inspect(|tree| tree.search(&mut batch, batch_size, simulations, evaluate))??)
    })
}
