//! AlphaZero for a game of your own: `cargo run --release --example kalah [STEPS]`.
//!
//! It trains into `runs/kalah`, and then plays against the network that it began with.

mod rules;

use std::process::Command;

use keepfed::Result;
use keepfed::games::Trainable;
use keepfed::mcts::Game;
use keepfed::zero::{self, EngineSettings, Event, Host, Player, Preset, Settings, read_network};
use rules::Kalah;

fn main() -> Result<()> {
    let start = Kalah::default();
    let argument = std::env::args().nth(1);
    // This program is its own worker.
    if argument.as_deref() == Some("--worker") {
        return zero::work_on(&start, Some(|| std::process::abort()));
    }
    let worker = || {
        let mut command = Command::new("/proc/self/exe");
        command.arg("--worker");
        command
    };

    let mut settings = Settings::of_game(&start.name(), Preset::Laptop);
    settings.stop.steps = argument.map_or(5000, |it| it.parse().expect("a number of steps"));
    settings.network.blocks = 2;
    let host = Host::new(worker).observe(|event| match event {
        Event::Step(it) if it.step % 100 == 0 => eprintln!("step {}: loss {:.2}", it.step, it.loss),
        Event::Note(text) => eprintln!("{text}"),
        _ => {}
    });
    let summary = zero::train_game(&start, &settings, host)?;

    let mut search = EngineSettings::default();
    search.simulations = 16;
    search.devices = 1;
    let first_network = settings.run_dir.join("networks/step-00000000.safetensors");
    let trained = Player::new(&start, &read_network(summary.network)?, &search)?;
    let untrained = Player::new(&start, &read_network(first_network)?, &search)?;
    let mut wins = 0;
    // With each side, after each two first moves.
    let openings = Vec::from_iter(successors(start).flat_map(successors));
    for (side, mut game) in openings.iter().flat_map(|&opening| [(0, opening), (1, opening)]) {
        while game.outcome().is_none() {
            let player = if game.mover == side { &trained } else { &untrained };
            game.play(player.choose(&game)?.action);
        }
        wins += usize::from(game.outcome() == Some(if game.mover == side { 1.0 } else { -1.0 }));
    }
    println!("won {wins} of {} games", 2 * openings.len());
    Ok(())
}

fn successors(game: Kalah) -> impl Iterator<Item = Kalah> {
    let mut pits = Vec::new();
    game.legal_actions(&mut pits);
    pits.into_iter().map(move |pit| {
        let mut next = game;
        next.play(pit);
        next
    })
}
