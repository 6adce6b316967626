//! An accelerator's compiler in a child process, where it needs no accelerator and its crashes are only errors.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::child;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::pjrt::{CompiledMemory, Target, plugins};
use crate::shard::{GPU_MEMORY_SHARE, Mesh, Platform, Topology};
use crate::spmd::{Program, Survey};

/// A refusal for memory goes on to list every buffer.
const MESSAGE_LINES: usize = 12;

#[derive(Serialize, Deserialize)]
struct CompileRequest {
    topology: String,
    mesh: String,
    program: String,
}

type CompileAnswer = Result<CompiledMemory, String>;

/// Compiles programs for GPU clusters and TPU slices that are not there.
///
/// ```no_run
/// # fn example(program: &keepfed::spmd::Program) -> keepfed::Result<()> {
/// // That program calls `Compiler::serve`.
/// let compiler = keepfed::run::Compiler::new(|| std::process::Command::new("my-compiler"));
/// println!("{} bytes", compiler.memory(program, &"v5p:2x2x1".parse()?)?.peak_bytes);
/// # Ok(()) }
/// ```
pub struct Compiler<'a> {
    command: Box<dyn Fn() -> Command + 'a>,
}

impl<'a> Compiler<'a> {
    /// `command` gives a process that calls [`Compiler::serve`].
    pub fn new(command: impl Fn() -> Command + 'a) -> Self {
        Self { command: Box::new(command) }
    }

    /// The plugin that compiles for `topology`, if it is installed.
    pub fn locate(topology: &Topology) -> Result<PathBuf> {
        plugins::locate(Some(platform(topology)?.plugin()))
    }

    /// What `program` takes on one device of `topology`, by the count of that topology's compiler.
    pub fn memory(&self, program: &Program, topology: &Topology) -> Result<CompiledMemory> {
        let platform = platform(topology)?;
        let room = topology.device_bytes();
        let topology = topology.to_string();
        let mesh = program.mesh().to_string();
        let request = CompileRequest { topology, mesh, program: program.text().to_owned() };
        let (child, _input) = child::ask((self.command)(), &request)?;
        let output = child.wait_with_output()?;

        let mut lines = output.stdout.split(|&byte| byte == b'\n');
        let message = match lines
            .find_map(|line| serde_json::from_slice::<CompileAnswer>(line).ok())
        {
            // The TPU's refuses a program that does not fit. The GPU's leaves that to the device.
            Some(Ok(memory)) if platform == Platform::Gpu && memory.allocated_bytes > room => {
                format!(
                    "by the GPU compiler's count the program does not fit: it takes {:.1} GB of a \
                     device, which has {:.1} GB; take more devices, or a smaller batch",
                    memory.allocated_bytes as f64 / 1e9,
                    room as f64 / 1e9
                )
            }
            Some(Ok(memory)) => return Ok(memory),
            Some(Err(cause)) => {
                let first: Vec<_> = cause.lines().take(MESSAGE_LINES).collect();
                let lacks_a_part = ["libdevice", "ptxas"].iter().any(|part| cause.contains(part));
                let advice = if lacks_a_part { "; run `keepfed plugin install cuda`" } else { "" };
                format!("the {platform} compiler failed: {}{advice}", first.join("\n"))
            }
            None => {
                let cause = child::crash_cause(&String::from_utf8_lossy(&output.stderr));
                format!("the {platform} compiler crashed ({}){cause}", output.status)
            }
        };
        Err(Error::new(ErrorKind::Device, message))
    }

    /// Answers the request on standard input, and calls `leave` to end the process: then, or as
    /// soon as the caller is gone. The process must have only one thread.
    pub fn serve(leave: fn() -> !) -> ! {
        let answer: CompileAnswer = compile(leave).map_err(|error| error.to_string());
        let _ = writeln!(io::stdout(), "{}", serde_json::json!(answer));
        leave()
    }
}

fn platform(topology: &Topology) -> Result<Platform> {
    topology.chip().platform().ok_or_else(|| {
        Error::invalid(format!("the compilers know only their own chips, not {topology}"))
    })
}

fn compile(orphaned: fn() -> !) -> Result<CompiledMemory> {
    let CompileRequest { topology, mesh, program } = child::read_request()?;
    let topology: Topology = topology.parse()?;
    let mesh: Mesh = mesh.parse()?;
    let target = target(&topology)?;
    super::Worker::watch_parent(orphaned)?;
    let order = match Survey::of_tpus(&target.devices) {
        Some(slice) => slice.order(&mesh)?,
        None => {
            let is_gpu = topology.chip().platform() == Some(Platform::Gpu);
            ensure!(is_gpu, "its devices for {topology} are of an unknown kind");
            topology.place(&mesh)?
        }
    };
    target.compile(&program, &order)
}

fn target(topology: &Topology) -> Result<Target> {
    let chip = topology.chip();
    if chip.platform() == Some(Platform::Tpu) {
        // libtpu's own choice for v4 is not that of a rented one.
        return Target::tpu(&topology.to_string(), chip.name == "v4");
    }
    let hosts = [topology.hosts(), topology.devices() / topology.hosts()];
    let bytes = chip.memory_bytes / GPU_MEMORY_SHARE;
    Target::gpu(chip.name, hosts, bytes as u64, chip.memory_bandwidth as u64)
}
