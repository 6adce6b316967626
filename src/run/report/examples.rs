//! Episodes and games from the start of a run to its end.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::html::{Escaped, figure};
use crate::error::Result;
use crate::go::Color;
use crate::go::sgf::{self, Record};
use crate::run::folder::{GAMES, SAMPLES, SampleLine};
use crate::run::json_lines::read_versioned_lines;

const MAX_PART_CHARACTERS: usize = 4000;

/// The episodes of the last sampled step, and of three before it.
pub(super) fn episodes(run: &Path) -> Result<String> {
    let mut samples: Vec<SampleLine> = Vec::new();
    read_versioned_lines(&run.join(SAMPLES), |new: SampleLine| {
        while samples.pop_if(|old| old.restart < new.restart && old.step >= new.step).is_some() {}
        samples.push(new);
    })?;
    let steps: Vec<_> = samples.chunk_by(|a, b| a.step == b.step).collect();
    Ok(spread(steps.len(), 4).flat_map(|at| steps[at].iter().take(2)).map(episode).collect())
}

/// A line of the games of any game but Go.
#[derive(Deserialize)]
struct GameLine {
    moves: Vec<usize>,
    result: f32,
    step: u64,
}

/// Games from the first file and from the last: in Go their final positions, and else their moves.
pub(super) fn games(run: &Path) -> String {
    let entries = fs::read_dir(run.join(GAMES)).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort();
    let ends = spread(files.len(), 2).rev().map(|at| &files[at]);
    if files.iter().any(|path| path.extension().is_some_and(|it| it == "sgf")) {
        let records = ends.flat_map(|path| sgf::read(path).unwrap_or_default()).flatten();
        return draw_some(records, board);
    }
    let texts = Vec::from_iter(ends.map(|path| fs::read_to_string(path).unwrap_or_default()));
    let lines = texts.iter().flat_map(|text| text.lines());
    draw_some(lines.filter_map(|line| serde_json::from_str(line).ok()), move_list)
}

fn draw_some<T>(games: impl Iterator<Item = T>, draw: fn(&T) -> String) -> String {
    let games = Vec::from_iter(games);
    spread(games.len(), 6).map(|at| draw(&games[at])).collect()
}

fn move_list(GameLine { moves, result, step }: &GameLine) -> String {
    format!(
        "<figure><figcaption>keepfed step {step}</figcaption><p>{}</p>\
         <span>{result:+} for the first player after {} moves</span></figure>\n",
        Vec::from_iter(moves.iter().take(200).map(usize::to_string)).join(" "),
        moves.len(),
    )
}

/// At most `count` evenly spaced places below `length`, from the last to the first.
fn spread(length: usize, count: usize) -> impl DoubleEndedIterator<Item = usize> {
    let count = count.min(length);
    (0..count).rev().map(move |at| at * (length - 1) / (count - 1).max(1))
}

fn episode(SampleLine { step, reward, rewards, parts, .. }: &SampleLine) -> String {
    let named =
        rewards.iter().map(|(name, &it)| format!(" · {} {}", Escaped(name), figure(it.into())));
    let part = |(at, text): (usize, &String)| {
        let text = match text.char_indices().nth(MAX_PART_CHARACTERS) {
            Some((end, _)) => format!("{}…", Escaped(&text[..end])),
            None => Escaped(text).to_string(),
        };
        if at % 2 == 1 { format!("<mark>{text}</mark>") } else { format!("<span>{text}</span>") }
    };
    format!(
        "<figure><figcaption>Step {step} · reward {}<span>{}</span></figcaption><pre>{}</pre></figure>\n",
        reward.map_or("none".into(), |reward| figure(reward.into())),
        named.collect::<String>(),
        parts.iter().enumerate().map(part).collect::<String>()
    )
}

fn board(Record { end, moves, outcome, players, .. }: &Record) -> String {
    let size = end.size();
    let mut body = String::new();
    for line in 1..=size {
        body += &format!("<path d='M1 {line}H{size}M{line} 1V{size}'/>");
    }
    for (point, color) in (0..end.pass()).filter_map(|point| Some((point, end.stone(point)?))) {
        let x = point % size + 1;
        let y = size - point / size;
        let fill = if color == Color::Black { "#111" } else { "#fff" };
        body += &format!("<circle cx='{x}' cy='{y}' r='.46' fill='{fill}'/>");
    }
    let result = outcome.as_ref().map_or("no result".into(), ToString::to_string);
    format!(
        "<figure><figcaption>{}</figcaption><svg viewBox='0 0 {edge} {edge}' role='img' \
         aria-label='Final position'>{body}</svg><span>{} after {} moves</span></figure>\n",
        Escaped(&players[0]),
        Escaped(&result),
        moves.len(),
        edge = size + 1,
    )
}
