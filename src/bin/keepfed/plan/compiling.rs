//! Compiling for a topology that is not there, with progress.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use keepfed::Result;
use keepfed::pjrt::CompiledMemory;
use keepfed::run::Compiler;
use keepfed::shard::Topology;
use keepfed::spmd::Program;

use crate::child;
use crate::status::StatusLine;

/// What each of `programs` takes on one device of `topology`.
pub fn compile(programs: &[Program], topology: &Topology) -> Result<Vec<CompiledMemory>> {
    Compiler::locate(topology)?;
    let (finished, results) = channel();
    let started = Instant::now();
    let mut status = StatusLine::new();
    let mut compiled = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let compiler = Compiler::new(|| child::command("compiler"));
            for program in programs {
                let memory = compiler.memory(program, topology);
                if memory.is_err() | finished.send(memory).is_err() {
                    return;
                }
            }
        });
        loop {
            match results.recv_timeout(Duration::from_millis(100)) {
                Ok(memory) => compiled.push(memory?),
                Err(RecvTimeoutError::Disconnected) => return Ok(compiled),
                Err(RecvTimeoutError::Timeout) => status.show(|| {
                    let number = compiled.len() + 1;
                    let count = programs.len();
                    let seconds = started.elapsed().as_secs();
                    format!("compiling program {number} of {count} for {topology}: {seconds} s")
                }),
            }
        }
    })
}

/// Bytes, for people.
pub fn size(bytes: u64) -> String {
    match bytes as f64 {
        bytes if bytes < 1e8 => format!("{:.2} MB", bytes / 1e6),
        bytes => format!("{:.2} GB", bytes / 1e9),
    }
}
