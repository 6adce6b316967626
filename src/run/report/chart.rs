//! Curves over the steps, as SVG.

use super::html::{Escaped, figure, ticks};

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
    pub(super) points: &'a [Point],
}

pub(super) struct Point {
    pub(super) step: u32,
    pub(super) value: f32,
}

/// Neighbouring points, drawn as one.
struct Bin {
    step: f64,
    mean: f64,
    least: f64,
    most: f64,
}

/// `None` without a curve.
pub(super) fn draw(title: &str, all: &[Curve<'_>]) -> Option<String> {
    let curves = &all[..all.len().min(MAX_CURVES)];
    let points = || curves.iter().flat_map(|curve| curve.points);
    let last_step = f64::from(points().map(|point| point.step).max()?.max(1));
    let values = || points().map(|point| f64::from(point.value));
    let low = values().fold(0.0, f64::min);
    let high = values().fold(0.0, f64::max);
    let high = if high > low { high } else { 1.0 };
    let x = |step: f64| LEFT + (RIGHT - LEFT) * step / last_step;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low);

    let mut body = String::new();
    for value in ticks(low, high, 4.0, 0.0) {
        let y = y(value);
        let label = figure(value);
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
        let place = |bin: &Bin, value| format!("{:.1},{:.1} ", x(bin.step), y(value));
        let line: String = bins.iter().map(|bin| place(bin, bin.mean)).collect();
        body += &format!("<g class='c{colour}'><polyline points='{line}'/>");
        if points.len() > MAX_POINTS {
            let lower = bins.iter().map(|bin| place(bin, bin.least));
            let edges = lower.chain(bins.iter().rev().map(|bin| place(bin, bin.most)));
            body += &format!("<polygon points='{}'/>", edges.collect::<String>());
        }
        for Bin { step, mean, .. } in bins.iter().filter(|_| bins.len() <= 12) {
            let place = format!("cx='{:.1}' cy='{:.1}'", x(*step), y(*mean));
            let value = figure(*mean);
            body +=
                &format!("<circle {place} r='2.5'><title>step {step}: {value}</title></circle>");
        }
        body += "</g>";
        let last = figure(points[points.len() - 1].value.into());
        legend +=
            &format!("<span><i class='c{colour}'></i>{} <b>{last}</b></span> ", Escaped(name));
    }
    if all.len() > MAX_CURVES {
        legend += &format!("<span>and {} more</span>", all.len() - MAX_CURVES);
    }
    Some(format!(
        "<figure><figcaption>{title}</figcaption>\
         <svg viewBox='0 0 300 148' role='img' aria-label='{title}, by step'>{body}</svg>{legend}</figure>\n"
    ))
}

fn summarize(points: &[Point]) -> Bin {
    let values = || points.iter().map(|point| f64::from(point.value));
    let count = points.len() as f64;
    Bin {
        step: points.iter().map(|point| f64::from(point.step)).sum::<f64>() / count,
        mean: values().sum::<f64>() / count,
        least: values().fold(f64::INFINITY, f64::min),
        most: values().fold(f64::NEG_INFINITY, f64::max),
    }
}
