//! Live progress on standard error: a line of status, or the bar of a download.

use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use keepfed::files::Progress;

use crate::output;

const DOWNLOAD_LOG_INTERVAL: Duration = Duration::from_secs(10);
const DOWNLOAD_TEMPLATE: &str =
    "{wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec}, {eta} left";

/// Redraws its line on a terminal. In a log it prints a new one every few seconds.
pub struct StatusLine {
    bar: ProgressBar,
    shown: Instant,
}

impl StatusLine {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").expect("a valid template");
        Self { bar: ProgressBar::no_length().with_style(style), shown: Instant::now() }
    }

    pub fn show(&mut self, line: impl FnOnce() -> String) {
        let is_log = self.bar.is_hidden();
        if self.shown.elapsed() >= Duration::from_millis(if is_log { 5000 } else { 100 }) {
            self.shown = Instant::now();
            if is_log { output::note(line()) } else { self.bar.set_message(output::shown(&line())) }
        }
    }

    /// Prints a note above the line.
    pub fn note(&self, text: impl std::fmt::Display) {
        self.suspend(|| output::note(text));
    }

    /// Lets `print` write without tearing the line.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Shows a bar on a terminal, and a line now and then in a log. Silent if nothing is fetched.
pub fn download_bar() -> impl FnMut(Progress<'_>) {
    let mut current: Option<(ProgressBar, Instant)> = None;
    move |progress| {
        let Progress::Receiving { file, done_bytes, total_bytes, .. } = progress else {
            current = None;
            match progress {
                Progress::Waiting => output::note("Waiting for another keepfed's download"),
                Progress::Retrying(error) => output::note(format_args!("{error}; trying again")),
                _ => {}
            }
            return;
        };
        let (bar, logged) = current.get_or_insert_with(|| {
            let size = total_bytes.map(|total| format!(" ({})", DecimalBytes(total)));
            output::note(format_args!("Downloading {file}{}", size.unwrap_or_default()));
            let bar = total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
            let style = ProgressStyle::with_template(DOWNLOAD_TEMPLATE).expect("a fixed template");
            let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
            // What an earlier run fetched must not count towards the speed.
            bar.update(|state| state.set_pos(done_bytes));
            bar.reset_eta();
            (bar, Instant::now())
        });
        bar.set_position(done_bytes);
        if bar.is_hidden() && logged.elapsed() >= DOWNLOAD_LOG_INTERVAL {
            *logged = Instant::now();
            output::note(format_args!("  {} so far", DecimalBytes(done_bytes)));
        }
    }
}
