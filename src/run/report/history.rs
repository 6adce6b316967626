//! The metrics of a run, without the steps that a resume has undone.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::chart::Curve;
use crate::error::Result;
use crate::run::events::for_each_number;
use crate::run::folder::{METRICS, read_lines};

#[derive(Default)]
pub(super) struct History {
    /// Steps and values, by TensorBoard's tag.
    pub(super) curves: BTreeMap<String, Vec<(u32, f32)>>,
    pub(super) step: u32,
    pub(super) restart: u64,
    pub(super) unreadable: usize,
}

impl History {
    /// The lines of steps go under `section`.
    pub(super) fn read(run: &Path, section: &str) -> Result<Self> {
        let mut history = Self::default();
        history.unreadable = read_lines(&run.join(METRICS), |line: Value| {
            let Some(step) = line["step"].as_u64().and_then(|it| u32::try_from(it).ok()) else {
                return;
            };
            let kinds = [("held_out_reward", "held_out"), ("elo", "rating")];
            let kind = kinds.into_iter().find(|it| line.get(it.0).is_some()).map(|it| it.1);
            if kind.is_none() {
                if std::mem::replace(&mut history.step, step) >= step {
                    history.curves.values_mut().for_each(|points| cut(points, step));
                }
                history.restart = line["restart"].as_u64().unwrap_or(0);
            }
            for_each_number(kind.unwrap_or(section), &line, &mut |tag, value| {
                let points = history.curves.entry(tag).or_default();
                cut(points, step);
                points.extend((value as f32).is_finite().then_some((step, value as f32)));
            });
        })?;
        Ok(history)
    }

    /// The curves with these `tags` that have a point.
    pub(super) fn select(&self, tags: &[&str]) -> Vec<Curve<'_>> {
        let mut curves = Vec::new();
        for wanted in tags {
            for (tag, points) in self.curves.iter().filter(|(_, points)| !points.is_empty()) {
                let name = match (wanted.strip_suffix('*'), tag.split_once('/')) {
                    (Some(prefix), _) => tag.strip_prefix(prefix).map(String::from),
                    _ if tag != wanted => None,
                    (None, Some(("held_out", _))) => Some("held out".into()),
                    (None, parts) => parts.map(|it| it.1.replace('_', " ")),
                };
                curves.extend(name.map(|name| Curve { name, points }));
            }
        }
        curves
    }
}

fn cut(points: &mut Vec<(u32, f32)>, from: u32) {
    while points.pop_if(|point| point.0 >= from).is_some() {}
}
