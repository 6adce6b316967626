//! The metrics of a run, without the steps that a resume has undone.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::chart::{Curve, Point};
use crate::error::Result;
use crate::run::events::for_each_number;
use crate::run::folder::{METRICS, series_of, series_section};
use crate::run::json_lines::read_lines;

#[derive(Default)]
pub(super) struct History {
    /// By TensorBoard's tag.
    pub(super) curves: BTreeMap<String, Vec<Point>>,
    pub(super) step: u32,
    pub(super) restart: u64,
    pub(super) unreadable: usize,
}

impl History {
    /// The lines of steps go under `section`.
    pub(super) fn read(run: &Path, section: &str) -> Result<Self> {
        let mut history = Self::default();
        let mut first_series = None;
        history.unreadable = read_lines(&run.join(METRICS), |line: Value| {
            let Some(step) = line["step"].as_u64().and_then(|it| u32::try_from(it).ok()) else {
                return;
            };
            let kind = match series_of(&line) {
                Some(series) => {
                    let first = first_series.get_or_insert_with(|| series.to_owned());
                    Some(series_section("held_out", series, first))
                }
                None => line.get("elo").map(|_| "rating".to_owned()),
            };
            if kind.is_none() {
                if std::mem::replace(&mut history.step, step) >= step {
                    history.curves.values_mut().for_each(|points| cut(points, step));
                }
                history.restart = line["restart"].as_u64().unwrap_or(0);
            }
            for_each_number(kind.as_deref().unwrap_or(section), &line, &mut |tag, value| {
                let points = history.curves.entry(tag).or_default();
                cut(points, step);
                let value = value as f32;
                points.extend(value.is_finite().then_some(Point { step, value }));
            });
        })?;
        Ok(history)
    }

    /// The curves with these `tags` that have a point: one for each series, the run's first first.
    pub(super) fn select(&self, tags: &[&str]) -> Vec<Curve<'_>> {
        let mut curves = Vec::new();
        for wanted in tags {
            let mut found = Vec::new();
            for (tag, points) in self.curves.iter().filter(|(_, points)| !points.is_empty()) {
                let (section, field) = tag.split_once('/').unwrap_or_default();
                let (section, series) = section.split_once('-').unwrap_or((section, ""));
                let tag = format!("{section}/{field}");
                let name = match wanted.strip_suffix('*') {
                    Some(prefix) => tag.strip_prefix(prefix).map(String::from),
                    None if tag != *wanted => None,
                    None if section == "held_out" => Some("held out".into()),
                    None => Some(field.replace('_', " ")),
                };
                let Some(name) = name else { continue };
                let later_start = (!series.is_empty()).then_some(points[0].step);
                let name =
                    if series.is_empty() { name } else { format!("{name}, series {series}") };
                found.push((later_start, Curve { name, points }));
            }
            found.sort_by_key(|(later_start, _)| *later_start);
            curves.extend(found.into_iter().map(|(_, curve)| curve));
        }
        curves
    }
}

fn cut(points: &mut Vec<Point>, from: u32) {
    while points.pop_if(|point| point.step >= from).is_some() {}
}
