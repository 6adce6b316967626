//! The timeline of the learner, its actors and its saves.

use std::collections::BTreeMap;
use std::path::Path;

use super::html::{Text, figure, ticks};
use crate::error::Result;
use crate::run::folder::read_versioned_lines;
use crate::run::timeline::{self, Entry, Stretch};

const LEFT: usize = 70;
const COLUMNS: usize = 1080;
const ROW: usize = 26;
const MAX_LANES: usize = 34;
/// A time in which nothing at all was noted is left out if it is longer than this.
const PAUSE_SECONDS: f64 = 5.0;

/// Empty if the run has no timeline.
pub(super) fn draw(run: &Path) -> Result<String> {
    let mut entries = Vec::new();
    read_versioned_lines(&run.join(timeline::FILE), |entry: Entry| entries.push(entry))?;
    entries.sort_by(|a, b| a.stretch.start.total_cmp(&b.stretch.start));
    let (seconds, pauses) = close_pauses(&mut entries);
    if !(seconds > 0.0 && seconds.is_finite()) {
        return Ok(String::new());
    }
    let scale = COLUMNS as f64 / seconds;

    // For each column of each lane: how much of it was noted, and how much was work.
    let mut lanes = BTreeMap::new();
    for Entry { lane, stretch: Stretch { start, seconds, busy } } in &entries {
        let order = (lane != "learner", lane != "saving", lane.len(), lane);
        let columns = lanes.entry(order).or_insert_with(|| vec![[0.0; 2]; COLUMNS]);
        let from = start * scale;
        let to = (start + f64::from(*seconds)) * scale;
        for (at, sums) in columns.iter_mut().enumerate().take(to as usize + 1).skip(from as usize) {
            let share = to.min(at as f64 + 1.0) - from.max(at as f64);
            *sums = [sums[0] + share, sums[1] + share * f64::from(*busy)];
        }
    }
    let mut body = String::new();
    let bottom = ROW * lanes.len().min(MAX_LANES);
    for (row, (&(.., name), columns)) in lanes.iter().take(MAX_LANES).enumerate() {
        let base = ROW * row + ROW - 4;
        let colour = if name == "saving" { 2 } else { row.min(1) };
        body +=
            &format!("<text class='end' x='{}' y='{}'>{}</text>", LEFT - 8, base - 7, Text(name));
        for (kind, opacity) in [0.2, 1.0].into_iter().enumerate() {
            // A save is often far shorter than a column.
            let height =
                |sums: &[f64; 2]| if name == "saving" { sums[kind].ceil() } else { sums[kind] };
            let top = |sums: &_| {
                base - (height(sums).clamp(0.0, 1.0) * (ROW - 5) as f64).round() as usize
            };
            let runs = columns.chunk_by(|a, b| top(a) == top(b));
            let outline: String =
                runs.map(|run| format!("V{}h{}", top(&run[0]), run.len())).collect();
            body += &format!(
                "<path class='c{colour}' opacity='{opacity}' d='M{LEFT} {base}{outline}V{base}z'/>"
            );
        }
    }
    let x = |time: f64| LEFT as f64 + time * scale;
    for pause in pauses {
        body += &format!("<path class='pause' d='M{:.1} 0V{bottom}'/>", x(pause));
    }
    let units = [(3600.0, "h"), (60.0, "min")];
    let (unit, name) = units.into_iter().find(|it| seconds > 4.0 * it.0).unwrap_or((1.0, "s"));
    for time in ticks(0.0, seconds / unit, 10.0, 0.0) {
        body += &format!(
            "<text x='{:.1}' y='{}'>{} {name}</text>",
            x(time * unit),
            bottom + 11,
            figure(time)
        );
    }
    let hidden = match lanes.len().saturating_sub(MAX_LANES) {
        0 => String::new(),
        count => format!(" {count} more rows are not shown."),
    };
    Ok(format!(
        "<figure><svg viewBox='0 0 {} {}' role='img' aria-label='Busy time of each process'>{body}</svg>\
         <span>Solid is work and pale is waiting. A dashed line stands for a time when the run was down.{hidden}</span></figure>",
        LEFT + COLUMNS + 20,
        bottom + 16
    ))
}

/// Moves the sorted `entries` to start at zero and leave out pauses. It returns their length in
/// all, and where the pauses were.
fn close_pauses(entries: &mut [Entry]) -> (f64, Vec<f64>) {
    let mut skipped = entries.first().map_or(0.0, |first| first.stretch.start);
    let mut end = 0.0;
    let mut pauses = Vec::new();
    for Entry { stretch, .. } in entries {
        if stretch.start - skipped > end + PAUSE_SECONDS {
            skipped = stretch.start - end;
            pauses.push(end);
        }
        stretch.start -= skipped;
        end = f64::max(end, stretch.start + f64::from(stretch.seconds));
    }
    (end, pauses)
}
