//! A run as one HTML page, with no script and nothing to fetch.

mod activity;
mod chart;
mod examples;
mod history;
mod html;

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use self::history::History;
use self::html::{Escaped, figure};
use super::{RunFolder, WARM_START};
use crate::error::{At, Result, ensure};
use crate::files;

/// By this a page of keepfed's is known.
const TITLE_END: &str = " · keepfed</title>";

/// Each has a title, and the curves that it shows if the run has them. `/*` takes all below a name.
const LEARNING: &[(&str, &[&str])] = &[
    ("Reward", &["train/reward", "held_out/held_out_reward"]),
    ("Named rewards", &["train/rewards/*"]),
    ("Named rewards, held out", &["held_out/rewards/*"]),
    ("Elo", &["rating/elo"]),
    ("Loss", &["train/loss", "train/policy_loss", "train/value_loss", "train/ownership_loss"]),
    ("Warm start: loss", &["warm_start/loss"]),
    ("Entropy, in nats", &["train/entropy"]),
    ("Divergence from the reference", &["train/kl"]),
    ("Gradient norm", &["train/gradient_norm"]),
    ("Tokens clipped or capped", &["train/clip_share", "train/capped_share"]),
    ("Sampler and learner differ by", &["train/mismatch"]),
    ("Sampled tokens in an episode", &["train/sampled_tokens"]),
    ("Episodes cut short", &["train/cut_short_share", "held_out/cut_short_share"]),
    ("Games so far", &["train/games", "train/black_wins", "train/resignations"]),
];
const FEEDING: &[(&str, &[&str])] = &[
    ("Learner, in seconds", &["train/step_seconds", "train/learner_idle_seconds"]),
    ("Shares of time", &["train/learner_busy", "train/actor_idle"]),
    ("Staleness, in steps", &["train/staleness", "train/max_staleness"]),
    ("Groups dropped so far", &["train/dropped/*"]),
    ("Groups played again so far", &["train/replayed/*"]),
    ("Actors at work", &["train/actors"]),
    ("Episodes lost so far", &["train/failed_episodes/*"]),
    ("Records discarded so far", &["train/discarded_records"]),
    ("Groups waiting", &["train/waiting_groups"]),
    ("Examples in the window", &["train/window"]),
    ("Bytes in the ring", &["train/ring_bytes"]),
    ("Fill of the rows", &["train/fill"]),
    ("Compiles", &["train/compiles"]),
];

/// Writes the page of the run in the folder `run`, of either recipe, to `page`. It may still be training.
/// It replaces no file but an earlier page.
///
/// ```no_run
/// keepfed::run::report("runs/sums".as_ref(), "sums.html".as_ref())?;
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn report(run: &Path, page: &Path) -> Result<()> {
    ensure!(RunFolder::exists(run), "{} holds no run: it has no metrics.jsonl", run.display());
    let mut history = History::read(run, "train")?;
    if RunFolder::exists(&run.join(WARM_START)) {
        history.curves.append(&mut History::read(&run.join(WARM_START), WARM_START)?.curves);
    }
    let name = run.canonicalize().at(run.display())?;
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    let charts = |all: &[(&str, &[&str])]| -> String {
        all.iter().filter_map(|(title, tags)| chart::draw(title, &history.select(tags))).collect()
    };
    let section = |title: &str, class: &str, body: String| match body.is_empty() {
        true => body,
        false => format!("<h2>{title}</h2>\n<section class='{class}'>{body}</section>\n"),
    };
    let sections = section("Learning", "charts", charts(LEARNING))
        + &section("Who was busy", "activity", activity::draw(run)?)
        + &section("Feeding", "charts", charts(FEEDING))
        + &section("Sample episodes", "episodes", examples::episodes(run)?)
        + &section("Sample games", "games", examples::games(run));
    let name = Escaped(&name);
    let tiles = tiles(&history);
    let unread = match history.unreadable {
        0 => String::new(),
        count => format!("<p>Lines of metrics.jsonl that could not be read: {count}</p>"),
    };
    let html = format!(
        "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <title>{name}{TITLE_END}\n<style>{}</style></head>\n\
         <body><h1>{name}</h1>\n<dl>{tiles}</dl>{unread}\n{sections}</body></html>\n",
        include_str!("page.css"),
    );
    let write = |out: &mut dyn Write| out.write_all(html.as_bytes()).at(page.display());
    if is_replaceable(page) { files::replace(page, write) } else { files::create(page, write) }
}

/// Whether `path` is an earlier page, or an empty file such as `mktemp` makes.
fn is_replaceable(path: &Path) -> bool {
    let mut head = Vec::new();
    let is_read = path.is_file()
        && File::open(path).and_then(|file| file.take(4096).read_to_end(&mut head)).is_ok();
    is_read && (head.is_empty() || String::from_utf8_lossy(&head).contains(TITLE_END))
}

fn tiles(history: &History) -> String {
    let last = |tag| history.curves.get(tag)?.last().map(|point| f64::from(point.value));
    let progress = |series: &chart::Curve<'_>| {
        let ends = series.points.iter().take(1).chain(series.points[1..].last());
        ends.map(|point| figure(point.value.into())).collect::<Vec<_>>().join(" → ")
    };
    let held_out = history.select(&["held_out/held_out_reward"]);
    let held_out = held_out.iter().map(progress).reduce(|all, next| format!("{all}; {next}"));
    let total = |tag| {
        let counts = history.select(&[tag]).into_iter().filter_map(|curve| curve.points.last());
        counts.map(|point| point.value).reduce(|sum, count| sum + count).map(|sum| sum.to_string())
    };
    let tiles = [
        ("steps", Some(history.step.to_string())),
        ("reward, last 20 steps", last("train/recent_reward").map(figure)),
        ("held-out reward", held_out),
        ("games", total("train/games")),
        ("Elo", last("rating/elo").map(|elo| format!("{elo:.0}"))),
        ("learner busy", last("train/learner_busy").map(|share| format!("{:.1}%", 100.0 * share))),
        ("groups dropped", total("train/dropped/*")),
        ("episodes lost", total("train/failed_episodes/*")),
        ("resumes", (history.restart > 0).then(|| history.restart.to_string())),
    ];
    let tile = |name, value| format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
    tiles.into_iter().filter_map(|(name, value)| Some(tile(name, value?))).collect()
}
