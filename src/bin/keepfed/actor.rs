use std::path::PathBuf;

use keepfed::run::{self, JoinHost, JoinSettings};
use keepfed::{Error, Result, agent, zero};

use crate::interrupt::Interrupt;
use crate::{child, output};

/// Work for a run, or for a Go engine, on another host
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed actor --join valkey://10.0.0.2:6379#calculator \\\n    \
    --agent 'python3 score.py'\n\n\
    KEEPFED_PASSWORD gives the password. For valkeys:// there are KEEPFED_TLS_CA, KEEPFED_TLS_CERT\n\
    and KEEPFED_TLS_KEY."
)]
pub struct Arguments {
    /// The learner's remote.url
    #[arg(long, value_name = "URL")]
    join: String,
    /// The worker processes
    #[arg(long, default_value_t = 1)]
    count: usize,
    /// The program of the run's environment, with its arguments. No shell runs it
    #[arg(long, value_name = "COMMAND")]
    environment: Option<String>,
    /// The program of the run's agent, likewise
    #[arg(long, value_name = "COMMAND")]
    agent: Option<String>,
    /// Your own actor, with its arguments
    #[arg(long)]
    command: Option<String>,
    /// A PJRT plugin's path or name
    #[arg(long)]
    plugin: Option<String>,
    /// Each worker's mesh [default: as the learner's own workers]
    #[arg(long)]
    mesh: Option<String>,
    /// The plugin's devices, which are shared out in order
    #[arg(long, value_delimiter = ',', value_name = "IDS")]
    devices: Vec<usize>,
    /// Devices that stand in for one of those that fails
    #[arg(long, value_delimiter = ',', value_name = "IDS")]
    spares: Vec<usize>,
    /// Each worker's threads on the CPU [default: as the learner's own workers]
    #[arg(long)]
    threads: Option<usize>,
    /// How often each worker is restarted in a row
    #[arg(long, default_value_t = JoinSettings::default().restarts)]
    restarts: u32,
    /// What the learner's messages call this host [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// For the buffer and the run's files [default: in the cache]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// The most that waits on disk while the learner is out of reach
    #[arg(long, default_value_t = JoinSettings::default().buffer_megabytes)]
    buffer_megabytes: usize,
    /// Where this host sees the learner's remote.shared_folder [default: at the same path]
    #[arg(long)]
    shared_folder: Option<PathBuf>,
}

pub fn run(flags: Arguments, json: bool) -> Result<()> {
    let words = |flag: &str, line: Option<String>| {
        shlex::split(&line.unwrap_or_default())
            .ok_or_else(|| Error::invalid(format!("--{flag} has a quote that is not closed")))
    };
    let mut settings = JoinSettings::default();
    settings.url = flags.join.into();
    settings.name = flags.name.unwrap_or_default();
    settings.count = flags.count;
    settings.restarts = flags.restarts;
    settings.environment = words("environment", flags.environment)?;
    settings.agent = words("agent", flags.agent)?;
    settings.command = words("command", flags.command)?;
    settings.folder = flags.folder.unwrap_or_default();
    settings.buffer_megabytes = flags.buffer_megabytes;
    settings.shared_folder = flags.shared_folder.unwrap_or_default();
    let device = &mut settings.device;
    device.plugin = flags.plugin.unwrap_or_default();
    device.mesh = flags.mesh.unwrap_or_default();
    device.ids = flags.devices;
    device.spares = flags.spares;
    device.threads = flags.threads.unwrap_or(0);

    let roles = [
        agent::role(|| child::command("local-actor")),
        zero::role(|| child::command("local-worker")),
    ];
    let interrupt = Interrupt::install()?;
    let host = JoinHost::new(roles).observe(|text| output::note(text));
    let done = run::join(&settings, host.interrupted(interrupt.listen()))?;
    output::result(json, &done, format_args!("this host's workers made {} records", done.records))
}
