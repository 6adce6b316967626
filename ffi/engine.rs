use std::ffi::c_char;

use super::boundary::{Result, free, guard, kf_status};
use super::go::kf_go;
use super::pointers::{give, given, list, set};
use super::sampler::precision;
use crate::model::Network;
use crate::zero::{Decision, Engine, EngineSettings, GoNetwork};

/// The move of an engine that gives up.
pub const KF_RESIGN: u32 = 4294967295;

/// A Go network on its devices, with a search that is spread over them.
pub struct kf_engine(Engine);

#[repr(C)]
pub struct kf_engine_config {
    pub size: usize,
    /// A network, a run's folder, or a network of Leela Zero's or KataGo's that has been unpacked.
    /// Default, for an engine: the 9x9 one that ships.
    pub network: *const c_char,
    /// As in kf_device_config.
    pub plugin: *const c_char,
    /// Default: all, or on the CPU one for each core.
    pub devices: usize,
    /// The leaves that are evaluated at once. Default: 8 on the CPU, and else 32.
    pub batch: usize,
    /// The most for each move. Default: 800.
    pub simulations: u32,
    /// 1 computes convolutions in bfloat16.
    pub bfloat16: u32,
    /// It resigns below this value, and never at -1. Default: -0.85.
    pub resign_threshold: f64,
    /// Default: 800 MiB.
    pub memory_bytes: usize,
    pub seed: u64,
    /// The first board of a KataGo network. Default: 19.
    pub board_size: usize,
}

impl kf_engine_config {
    pub(super) unsafe fn settings(&self) -> Result<EngineSettings> {
        let config = self;
        let mut settings = EngineSettings::default();
        settings.plugin = arg!(text_or_empty(config.plugin)).to_owned();
        settings.devices = config.devices;
        settings.batch = config.batch;
        settings.simulations = config.simulations;
        settings.precision = precision(config.bfloat16)?;
        let threshold = given(config.resign_threshold as f32);
        settings.resign_threshold = threshold.unwrap_or(settings.resign_threshold);
        settings.memory_bytes = given(config.memory_bytes).unwrap_or(settings.memory_bytes);
        settings.seed = config.seed;
        settings.size = config.board_size;
        Ok(settings)
    }
}

/// Ownership: gives `engine`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_engine_new(
    config: *const kf_engine_config,
    engine: *mut *mut kf_engine,
) -> kf_status {
    guard(|| {
        let engine = output!(engine);
        let config = arg!(settings(config));
        let network = match config.network.is_null() {
            true => GoNetwork::from(Network::shipped()),
            false => GoNetwork::read(arg!(path(config.network)))?,
        };
        give(engine, kf_engine(Engine::with(network, &config.settings()?)?))
    })
}

/// Ownership: takes `engine`. Threads: one per engine.
#[unsafe(no_mangle)]
pub extern "C" fn kf_engine_free(engine: Option<Box<kf_engine>>) {
    free(engine);
}

/// Searches `go` for a move or KF_RESIGN, and keeps the tree for the moves that follow.
/// Ownership: borrows. Threads: one per engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_engine_decide(
    engine: Option<&mut kf_engine>,
    go: Option<&kf_go>,
    action: *mut u32,
) -> kf_status {
    with!(|engine, go| {
        let action = output!(action);
        match engine.0.decide(&go.0)? {
            Decision::Play(chosen) => set(action, chosen as u32),
            _ => set(action, KF_RESIGN),
        }
    })
}

/// What the network says with no search: a probability for each move, and the mover's value.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_engine_evaluate(
    engine: Option<&kf_engine>,
    go: Option<&kf_go>,
    policy: *mut f32,
    capacity: usize,
    value: *mut f32,
) -> kf_status {
    with!(|engine, go| {
        let value = output!(value);
        let found = engine.0.evaluate(&go.0)?;
        list(arg!(array_mut(policy, capacity)), found.policy.into_iter())?;
        set(value, found.value)
    })
}

/// Counts `go` by its rules, without the stones that the network takes for dead. It writes Black's
/// lead, and for each point 1 if it has a dead stone.
/// Ownership: borrows. Threads: one per engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_engine_count(
    engine: Option<&mut kf_engine>,
    go: Option<&kf_go>,
    dead: *mut u8,
    capacity: usize,
    score: *mut f32,
) -> kf_status {
    with!(|engine, go| {
        let score = output!(score);
        let count = engine.0.count(&go.0)?;
        let points = 0..go.0.position().pass();
        list(arg!(array_mut(dead, capacity)), points.map(|it| count.dead.contains(&it).into()))?;
        set(score, count.score)
    })
}
