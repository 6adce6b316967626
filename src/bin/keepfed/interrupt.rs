//! Ending a run by a signal.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keepfed::run::Stop;
use keepfed::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::output;

/// Ctrl-C, SIGTERM and SIGHUP. They end the process at once unless a run is there to save, and so
/// does a second Ctrl-C or SIGTERM.
pub struct Interrupt {
    is_raised: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
    is_warming_up: Arc<AtomicBool>,
}

impl Interrupt {
    pub fn install() -> Result<Self> {
        let is_raised = Arc::default();
        let is_fatal = Arc::new(AtomicBool::new(true));
        let is_warming_up = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_fatal))?;
            signal_hook::flag::register(signal, Arc::clone(&is_fatal))?;
            signal_hook::flag::register(signal, Arc::clone(&is_raised))?;
        }
        // A terminal that closes sends two, its own and the shell's, so a second ends nothing.
        if !is_ignored(SIGHUP) {
            signal_hook::flag::register_conditional_default(SIGHUP, Arc::clone(&is_warming_up))?;
            signal_hook::flag::register(SIGHUP, Arc::clone(&is_raised))?;
        }
        Ok(Self { is_raised, is_fatal, is_warming_up })
    }

    /// What a run asks, to learn whether it should stop.
    pub fn listen(&self) -> impl Fn() -> bool {
        let announced = Cell::new(false);
        self.is_fatal.store(true, Ordering::Relaxed);
        self.is_warming_up.store(true, Ordering::Relaxed);
        move || {
            // The first question comes once the model is fetched, loaded and compiled.
            if self.is_warming_up.swap(false, Ordering::Relaxed) {
                self.is_fatal.store(false, Ordering::Relaxed);
            }
            let interrupted = self.is_raised.load(Ordering::Relaxed);
            if interrupted && !announced.replace(true) {
                output::note(
                    "stopping once the work in hand is safe; interrupt again to quit at once",
                );
            }
            interrupted
        }
    }
}

/// Whether this process was started with `signal` ignored, as `nohup` does it.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

/// Fails if a run ended before its limit.
pub fn check_stop(stop: Stop) -> Result<()> {
    if stop == Stop::Interrupted {
        return Err(Error::new(ErrorKind::Interrupted, "interrupted; go on with --resume"));
    }
    Ok(())
}
