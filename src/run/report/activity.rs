//! The timeline of the learner, its actors and its saves.

use std::collections::BTreeMap;
use std::path::Path;

use super::html::{Escaped, figure, ticks};
use crate::error::Result;
use crate::run::json_lines::read_versioned_lines;
use crate::run::timeline::{self, Stretch, TimelineEntry};

const LEFT: usize = 70;
const COLUMNS: usize = 1080;
const ROW: usize = 26;
const MAX_LANES: usize = 34;
/// A time in which nothing at all was noted is left out if it is longer than this.
const PAUSE_SECONDS: f64 = 5.0;

/// The shares of one column of a lane that were noted at all, and that were work.
#[derive(Clone, Copy, Default)]
struct Column {
    noted: f64,
    busy: f64,
}

/// Empty if the run has no timeline.
pub(super) fn draw(run: &Path) -> Result<String> {
    let mut entries = Vec::new();
    read_versioned_lines(&run.join(timeline::FILE), |entry: TimelineEntry| entries.push(entry))?;
    entries.sort_by(|a, b| a.stretch.start.total_cmp(&b.stretch.start));
    let (seconds, pauses) = close_pauses(&mut entries);
    if !(seconds > 0.0 && seconds.is_finite()) {
        return Ok(String::new());
    }
    let scale = COLUMNS as f64 / seconds;

    let mut lanes = BTreeMap::new();
    for TimelineEntry { lane, stretch: Stretch { start, seconds, busy } } in &entries {
        let order = (lane != "learner", lane != "saving", lane.len(), lane);
        let columns = lanes.entry(order).or_insert_with(|| vec![Column::default(); COLUMNS]);
        let from = start * scale;
        let to = (start + f64::from(*seconds)) * scale;
        for (at, sums) in columns.iter_mut().enumerate().take(to as usize + 1).skip(from as usize) {
            let share = to.min(at as f64 + 1.0) - from.max(at as f64);
            sums.noted += share;
            sums.busy += share * f64::from(*busy);
        }
    }
    let mut body = String::new();
    let bottom = ROW * lanes.len().min(MAX_LANES);
    for (row, (&(.., name), columns)) in lanes.iter().take(MAX_LANES).enumerate() {
        let base = ROW * row + ROW - 4;
        let colour = if name == "saving" { 2 } else { row.min(1) };
        let label = Escaped(name);
        body += &format!("<text class='end' x='{}' y='{}'>{label}</text>", LEFT - 8, base - 7);
        for (is_work, opacity) in [(false, 0.2), (true, 1.0)] {
            let top = |column: &Column| {
                let share = if is_work { column.busy } else { column.noted };
                // A save is often far shorter than a column.
                let height = if name == "saving" { share.ceil() } else { share };
                base - (height.clamp(0.0, 1.0) * (ROW - 5) as f64).round() as usize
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
    let fitting = units.into_iter().find(|(unit, _)| seconds > 4.0 * unit);
    let (unit, name) = fitting.unwrap_or((1.0, "s"));
    for time in ticks(0.0, seconds / unit, 10.0, 0.0) {
        let place = format!("x='{:.1}' y='{}'", x(time * unit), bottom + 11);
        body += &format!("<text {place}>{} {name}</text>", figure(time));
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
fn close_pauses(entries: &mut [TimelineEntry]) -> (f64, Vec<f64>) {
    let mut skipped = entries.first().map_or(0.0, |first| first.stretch.start);
    let mut end = 0.0;
    let mut pauses = Vec::new();
    for TimelineEntry { stretch, .. } in entries {
        if stretch.start - skipped > end + PAUSE_SECONDS {
            skipped = stretch.start - end;
            pauses.push(end);
        }
        stretch.start -= skipped;
        end = f64::max(end, stretch.start + f64::from(stretch.seconds));
    }
    (end, pauses)
}
