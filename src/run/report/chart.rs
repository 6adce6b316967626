//! Curves over the steps, as SVG.

use super::html::{Text, figure, ticks};

/// The plot's corners within the picture.
const LEFT: f64 = 44.0;
const RIGHT: f64 = 290.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 128.0;
/// A longer curve shows the mean and the range of neighbouring steps.
const MAX_POINTS: usize = 120;
/// As many as the style sheet has colours.
const MAX_CURVES: usize = 8;

pub(super) struct Curve<'a> {
    pub(super) name: String,
    /// At least one, by rising step.
    pub(super) points: &'a [(u32, f32)],
}

/// `None` without a curve.
pub(super) fn draw(title: &str, all: &[Curve<'_>]) -> Option<String> {
    let curves = &all[..all.len().min(MAX_CURVES)];
    let points = || curves.iter().flat_map(|curve| curve.points);
    let last_step = f64::from(points().map(|point| point.0).max()?.max(1));
    let values = || points().map(|point| f64::from(point.1));
    let (low, high) = (values().fold(0.0, f64::min), values().fold(0.0, f64::max));
    let high = if high > low { high } else { 1.0 };
    let x = |step: f64| LEFT + (RIGHT - LEFT) * step / last_step;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low);

    let mut body = String::new();
    for value in ticks(low, high, 4.0, 0.0) {
        let (y, label) = (y(value), figure(value));
        body += &format!("<path class='grid' d='M{LEFT} {y:.1}H{RIGHT}'/>");
        body += &format!("<text class='end' x='{}' y='{:.1}'>{label}</text>", LEFT - 5.0, y + 3.5);
    }
    for step in ticks(0.0, last_step, 5.0, 1.0) {
        body += &format!("<text x='{:.1}' y='{}'>{}</text>", x(step), BOTTOM + 15.0, figure(step));
    }
    let mut legend = String::new();
    for (colour, Curve { name, points }) in curves.iter().enumerate() {
        let bins: Vec<_> =
            points.chunks(points.len().div_ceil(MAX_POINTS)).map(summarize).collect();
        let place = |bin: &[f64; 4], at: usize| format!("{:.1},{:.1} ", x(bin[0]), y(bin[at]));
        let line: String = bins.iter().map(|bin| place(bin, 1)).collect();
        body += &format!("<g class='c{colour}'><polyline points='{line}'/>");
        if points.len() > MAX_POINTS {
            let edges = bins
                .iter()
                .map(|bin| place(bin, 2))
                .chain(bins.iter().rev().map(|bin| place(bin, 3)));
            body += &format!("<polygon points='{}'/>", edges.collect::<String>());
        }
        for [step, value, ..] in bins.iter().filter(|_| bins.len() <= 12) {
            let (place, value) =
                (format!("cx='{:.1}' cy='{:.1}'", x(*step), y(*value)), figure(*value));
            body +=
                &format!("<circle {place} r='2.5'><title>step {step}: {value}</title></circle>");
        }
        body += "</g>";
        let last = figure(points[points.len() - 1].1.into());
        legend += &format!("<span><i class='c{colour}'></i>{} <b>{last}</b></span> ", Text(name));
    }
    if all.len() > MAX_CURVES {
        legend += &format!("<span>and {} more</span>", all.len() - MAX_CURVES);
    }
    Some(format!(
        "<figure><figcaption>{title}</figcaption>\
         <svg viewBox='0 0 300 148' role='img' aria-label='{title}, by step'>{body}</svg>{legend}</figure>\n"
    ))
}

/// The mean step, and the mean, the least and the largest value.
fn summarize(points: &[(u32, f32)]) -> [f64; 4] {
    let (values, count) = (|| points.iter().map(|point| f64::from(point.1)), points.len() as f64);
    [
        points.iter().map(|point| f64::from(point.0)).sum::<f64>() / count,
        values().sum::<f64>() / count,
        values().fold(f64::INFINITY, f64::min),
        values().fold(f64::NEG_INFINITY, f64::max),
    ]
}
