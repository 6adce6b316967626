//! Trains a tiny model from nothing on an environment in Rust: `cargo run --release --example corridor`.
//!
//! The model sees its cell, steps left or right, and is rewarded for reaching the middle in three steps.

use std::process::Command;

use keepfed::agent::environment::{Environment, Problem, Reply, Turn};
use keepfed::agent::{self, Actor, Event, Host, Settings, Task};

/// A cell's token is its number.
const STARTS: [u32; 6] = [0, 1, 2, 4, 5, 6];
const GOAL: u32 = 3;
const MOST_STEPS: usize = 3;

struct Corridor;

impl Environment for Corridor {
    fn reset(&mut self, _episode: u64, problem: Problem<'_>) -> Option<Reply> {
        Some(Reply::new().tokens([STARTS[problem.number % STARTS.len()]]))
    }

    /// An episode is cell, step, cell, step, and so on. Any odd token steps right.
    fn step(&mut self, _episode: u64, turn: Turn<'_>) -> Option<Reply> {
        let cell = turn.tokens[turn.start - 1];
        let cell = match turn.tokens[turn.start] % 2 {
            1 => (cell + 1).min(2 * GOAL),
            _ => cell.saturating_sub(1),
        };
        if cell == GOAL || turn.tokens.len() == 2 * MOST_STEPS {
            return Some(Reply::scored(f64::from(cell == GOAL)));
        }
        Some(Reply::new().tokens([cell]))
    }
}

fn main() -> keepfed::Result<()> {
    // The learner starts this same program as its actor.
    if std::env::args().any(|argument| argument == "--actor") {
        return Actor::attach()?.play(&mut Corridor);
    }
    let program = std::env::current_exe()?;
    let actor = || {
        let mut command = Command::new(&program);
        command.arg("--actor");
        command
    };

    let mut settings = Settings::default();
    settings.task = Task::Own;
    settings.own.prompts = STARTS.len();
    settings.own.held_out_prompts = STARTS.len();
    settings.held_out.samples = 16;
    settings.sampling.max_new_tokens = 1;
    settings.batch.buckets = vec![24];
    settings.optimizer.learning_rate = 1e-3;
    settings.stop.reward = 0.9;
    settings.stop.steps = 500;

    let host = Host::new(actor).observe(|event| match event {
        Event::Note(text) => eprintln!("{text}"),
        Event::HeldOut(evaluation) => {
            let reward = evaluation.held_out_reward.unwrap_or(f64::NAN);
            println!("step {}: reward {reward:.2}", evaluation.step);
        }
        _ => {}
    });
    agent::train(&settings, host).map(drop)
}
