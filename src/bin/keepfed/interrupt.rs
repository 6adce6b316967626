//! Ending a run by a signal.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keepfed::run::Stop;
use keepfed::{Error, ErrorKind, Result};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::output;

/// Ctrl-C and SIGTERM. They end the process at once unless a run is there to save, and so does a
/// second one.
pub struct Interrupt {
    is_raised: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
}

impl Interrupt {
    pub fn install() -> Result<Self> {
        let (is_raised, is_fatal) = (Arc::default(), Arc::new(AtomicBool::new(true)));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_fatal))?;
            signal_hook::flag::register(signal, Arc::clone(&is_fatal))?;
            signal_hook::flag::register(signal, Arc::clone(&is_raised))?;
        }
        Ok(Self { is_raised, is_fatal })
    }

    /// What a run asks, to learn whether it should stop.
    pub fn listen(&self) -> impl Fn() -> bool {
        let (is_listening, announced) = (Cell::new(false), Cell::new(false));
        self.is_fatal.store(true, Ordering::Relaxed);
        move || {
            // The first question comes once the model is fetched, loaded and compiled.
            if !is_listening.replace(true) {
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

/// Fails if a run ended before its limit.
pub fn check_stop(stop: Stop) -> Result<()> {
    if stop == Stop::Interrupted {
        return Err(Error::new(ErrorKind::Interrupted, "interrupted; go on with --resume"));
    }
    Ok(())
}
