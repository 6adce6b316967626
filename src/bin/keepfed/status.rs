//! One line of live progress on standard error.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::output;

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
