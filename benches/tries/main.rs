//! What sharing prefixes gains where there are some, and costs where there are none.
//!
//! `cargo bench --features unstable-bench --bench tries -- [OTHER]`
//!
//! `OTHER` is `unshared.rs`, built against another version of the crate.

mod model;
mod unshared;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use keepfed::agent::{Settings, StepBench};
use keepfed::model::pretrained::Source;
use unshared::{seconds, tokens};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Timer<'a> = &'a mut dyn FnMut() -> Result<f64>;

const ROUNDS: usize = 7;
const GROUP_SIZE: usize = 8;
const REPLY: usize = 62;
const PROMPT: usize = 4 * REPLY;
/// An episode nearly fills the first, and a group's trie the second.
const BUCKETS: [usize; 2] = [320, 768];
/// Makes this program serve as [`unshared::main`].
const WORKER: &str = "--unshared";

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let other = match &arguments[..] {
        [flag, _] if flag == WORKER => return Ok(unshared::main()?),
        [] => None,
        [other] => Some(other),
        _ => return Err("give at most one argument: another build of unshared.rs".into()),
    };
    let folder = tempfile::tempdir()?;
    model::write(folder.path())?;
    let model = folder.path().to_str().ok_or("the temporary folder's name is not UTF-8")?;
    let mut plain = group(model, false, 1)?;
    let mut shared = group(model, true, 1)?;
    compare("one prompt: plain / tries", [&mut plain, &mut shared])?;
    drop(shared);
    let mut apart = group(model, true, GROUP_SIZE)?;
    compare("nothing shared: tries / plain", [&mut apart, &mut plain])?;
    drop((apart, plain));
    if let Some(other) = other {
        let mut own = worker(Command::new(std::env::current_exe()?).args([WORKER, model]))?;
        let mut other = worker(Command::new(other).arg(model))?;
        compare("nothing shared: this build / the other", [&mut own, &mut other])?;
    }
    Ok(())
}

/// Times steps on one group, whose episodes have this number of different `prompts`.
fn group(model: &str, share_prefixes: bool, prompts: usize) -> Result<impl FnMut() -> Result<f64>> {
    let mut settings = Settings::default();
    settings.batch.groups = 1;
    settings.batch.group_size = GROUP_SIZE;
    settings.batch.buckets = BUCKETS.into();
    settings.batch.micro_batch_tokens = BUCKETS[1];
    settings.batch.share_prefixes = share_prefixes;
    let mut bench = StepBench::new(&Source::open(model, |_| Ok(()), |_| {})?, &settings)?;
    let episode = |member| [tokens(member % prompts, PROMPT), tokens(member, REPLY)].concat();
    let episodes = Vec::from_iter((0..GROUP_SIZE).map(episode));
    Ok(move || Ok(seconds(|| bench.step_after(PROMPT, &episodes))?))
}

/// Times steps in another process, which ends with its input.
fn worker(command: &mut Command) -> Result<impl FnMut() -> Result<f64> + use<>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut answers = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    Ok(move || {
        writeln!(child.stdin.as_mut().expect("a pipe"))?;
        Ok(answers.next().ok_or("the worker has ended")??.parse()?)
    })
}

/// Prints the first's time over the second's. They take turns to go first, after a round to warm up.
fn compare(name: &str, timers: [Timer<'_>; 2]) -> Result<()> {
    let mut times = Vec::new();
    for round in 0..=ROUNDS {
        let mut pair = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            pair[side] = timers[side]()?;
        }
        times.push(pair);
    }
    let ratio = |[first, second]: [f64; 2]| first / second;
    times.remove(0);
    times.sort_by(|&one, &other| ratio(one).total_cmp(&ratio(other)));
    let median @ [first, second] = times[times.len() / 2];
    let [least, median, most] = [times[0], median, times[times.len() - 1]].map(ratio);
    println!("{name} = {median:.3} ({least:.3} to {most:.3}), {first:.4} s / {second:.4} s");
    Ok(())
}
