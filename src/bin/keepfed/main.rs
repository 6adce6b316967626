//! The `keepfed` command.

mod actor;
mod audit;
mod chat;
mod child;
mod demo;
mod devices;
mod doctor;
mod eval;
mod export;
mod go;
mod interrupt;
mod logprobs;
mod model;
mod output;
mod pack;
mod plan;
mod plugin;
mod prompts;
mod report;
mod ring;
mod score;
mod serve;
mod shard;
mod size;
mod status;
mod train;
mod watch;
mod zero;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about, after_help = "Example:\n  keepfed demo")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Arguments),
    Train(train::Arguments),
    Actor(actor::Arguments),
    Report(report::Arguments),
    Audit(audit::Arguments),
    Size(size::Arguments),
    Export(export::Arguments),
    Eval(eval::Arguments),
    Chat(chat::Arguments),
    Serve(serve::Arguments),
    Score(score::Arguments),
    Prompts(prompts::Arguments),
    Logprobs(logprobs::Arguments),
    Devices(devices::Arguments),
    Doctor(doctor::Arguments),
    #[command(subcommand)]
    Plugin(plugin::Command),
    #[command(subcommand)]
    Ring(ring::Command),
    Pack(pack::Arguments),
    Shard(shard::Arguments),
    Plan(plan::Arguments),
    #[command(subcommand)]
    Zero(zero::Command),
    #[command(subcommand)]
    Go(go::Command),
    /// An actor of the learner that starts it
    #[command(hide = true)]
    LocalActor,
    /// A self-play worker of the learner that starts it
    #[command(hide = true)]
    LocalWorker,
    /// An accelerator's compiler, for the `keepfed plan` that starts it
    #[command(hide = true)]
    Compiler,
    /// The checks of the `keepfed doctor` that starts it
    #[command(hide = true)]
    Examination,
}

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::try_parse().unwrap_or_else(|error| {
        // It may quote a URL's password, or an escape code.
        let text = error.to_string();
        if output::shown(&text) == text {
            error.exit();
        }
        output::note(text.trim_end());
        std::process::exit(error.exit_code())
    });
    if let Err(error) = keepfed::run::hide_command_line() {
        output::warn(format_args!("other users can read this command's secrets: {error}"));
    }
    let result = match command {
        Command::Demo(arguments) => demo::run(arguments, json),
        Command::Train(arguments) => train::run(arguments, json),
        Command::Actor(arguments) => actor::run(arguments, json),
        Command::Audit(arguments) => audit::run(arguments, json),
        Command::Size(arguments) => size::run(arguments, json),
        Command::Report(arguments) => report::run(arguments, json),
        Command::Export(arguments) => export::run(arguments, json),
        Command::Eval(arguments) => eval::run(arguments, json),
        Command::Chat(arguments) => chat::run(arguments, json),
        Command::Serve(arguments) => serve::run(arguments, json),
        Command::Score(arguments) => score::run(arguments, json),
        Command::Prompts(arguments) => prompts::run(arguments, json),
        Command::Logprobs(arguments) => logprobs::run(arguments),
        Command::Devices(arguments) => devices::run(arguments, json),
        Command::Doctor(arguments) => doctor::run(arguments, json),
        Command::Examination => keepfed::run::Doctor::serve(child::leave),
        Command::LocalActor => child::serve(keepfed::agent::act),
        Command::LocalWorker => child::serve(keepfed::zero::work),
        Command::Plugin(command) => plugin::run(command, json),
        Command::Ring(command) => ring::run(command, json),
        Command::Pack(arguments) => pack::run(arguments, json),
        Command::Shard(arguments) => shard::run(arguments, json),
        Command::Zero(command) => zero::run(command, json),
        Command::Go(command) => go::run(command, json),
        Command::Plan(arguments) => plan::run(arguments, json),
        Command::Compiler => keepfed::run::Compiler::serve(child::leave),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("keepfed: {error}"));
            // 130 is what shells report for Ctrl-C.
            ExitCode::from(if error.kind() == keepfed::ErrorKind::Interrupted { 130 } else { 1 })
        }
    }
}
