use std::ffi::{c_char, c_void};
use std::process::Command;

use super::boundary::{free, guard, kf_status};
use super::engine::kf_engine_config;
use super::game::{Custom, kf_game};
use super::learner::{Callbacks, KF_EVENT_RATED, KF_EVENT_STEP, kf_learner_config};
use super::pointers::{flag, give, set};
use crate::games::Trainable;
use crate::zero::{self, Event, Host, Player, Settings, read_network};
use crate::{Error, ErrorKind, ensure};

/// A network that was trained on your own game, on its devices, with a search that is spread over them.
pub struct kf_player {
    player: Player<Custom>,
    start: Custom,
}

/// Trains the game that begins at `state` by self-play, until a limit under "stop" is met or it is
/// asked to stop; both are KF_OK. The settings are those of `keepfed zero train`, and "{}" will do.
/// `worker` is a program and its arguments, with a NULL after them. It is started for each worker,
/// calls kf_self_play_work, and ends with this call. A game that breaks its contract is KF_INVALID.
/// Ownership: lends each event during its callback. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_self_play_run(
    game: *const kf_game,
    state: *const c_void,
    config: *const kf_learner_config,
    worker: *const *const c_char,
) -> kf_status {
    guard(|| {
        let start = Custom::trainable(arg!(settings(game)), state)?;
        let config = arg!(settings(config));
        let settings = Settings::from_json(&start.name(), arg!(text(config.settings)))?;
        let resume = flag(config.resume, "resume")?;
        let words = arg!(words(worker));
        let [program, arguments @ ..] = &words[..] else {
            return Err(Error::invalid("worker names no program").into());
        };
        let command = || {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        };
        let callbacks = Callbacks::new(config);
        let observe = |event: Event<'_>| match event {
            Event::Note(note) => callbacks.note(note),
            Event::Step(it) => callbacks.report(KF_EVENT_STEP, it, it.step, f64::NAN),
            Event::Rated(it) => callbacks.report(KF_EVENT_RATED, it, it.step, f64::NAN),
            Event::Saved(path) => callbacks.saved(path),
            _ => {}
        };
        let host = Host::new(command).observe(observe).interrupted(|| callbacks.has_stopped());
        let summary = zero::train_game(&start, &settings, host.resume(resume))?;
        callbacks.end(&summary, summary.steps, f64::NAN);
        Ok(())
    })
}

/// Plays the game that begins at `state` for the learner that started this process, or for
/// `keepfed actor --command`. It is KF_OK once the learner has ended: leave then.
/// Ownership: borrows. Threads: any, but a process joins only once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_self_play_work(
    game: *const kf_game,
    state: *const c_void,
) -> kf_status {
    guard(|| match zero::work_on(&Custom::trainable(arg!(settings(game)), state)?, None) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        ended => Ok(ended?),
    })
}

/// For the game that begins at `state`. `config` names the network, or its run's folder.
/// Ownership: gives `player`. The game's context must outlive it. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_player_new(
    game: *const kf_game,
    state: *const c_void,
    config: *const kf_engine_config,
    player: *mut *mut kf_player,
) -> kf_status {
    guard(|| {
        let place = output!(player);
        let start = Custom::trainable(arg!(settings(game)), state)?;
        let config = arg!(settings(config));
        let network = read_network(arg!(path(config.network)))?;
        let player = Player::new(&start, &network, &config.settings()?)?;
        give(place, kf_player { player, start })
    })
}

/// Ownership: takes `player`. Threads: one per player.
#[unsafe(no_mangle)]
pub extern "C" fn kf_player_free(player: Option<Box<kf_player>>) {
    free(player);
}

/// Searches `state`, which is not over, for a move and its value to the player who makes it.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_player_choose(
    player: Option<&kf_player>,
    state: *const c_void,
    action: *mut u32,
    value: *mut f32,
) -> kf_status {
    with!(|player| {
        let action = output!(action);
        let value = output!(value);
        ensure!(!state.is_null(), "state is NULL");
        let choice = player.player.choose(&player.start.at(state))?;
        set(action, choice.action as u32)?;
        set(value, choice.value)
    })
}
