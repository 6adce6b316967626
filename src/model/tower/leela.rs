//! Leela Zero's weights: a line for the version, and then one for each tensor.

use std::io::Read;

use super::shape::LEELA_PLANES;
use super::{Network, TowerShape};
use crate::error::{Error, Result, ensure};
use crate::files::{Line, Lines};
use crate::shard::Role;

/// The lines after the version that belong to no block: the first unit's and the heads'.
const FIXED_LINES: usize = 18;
const MAX_LINES: usize = FIXED_LINES + 8 * 256;

pub(super) fn read(source: impl Read + Send + 'static) -> Result<Network> {
    let mut lines = Lines::new(source, "as Leela Zero's weights")?;
    let version = lines.next().transpose()?.map(|line| line.text);
    let version = version.as_deref().map(str::trim);
    ensure!(
        matches!(version, Some("1" | "2")),
        "it is neither a network of keepfed's or KataGo's nor Leela Zero's weights, whose first line is 1 or 2"
    );
    let tensors =
        lines.take(MAX_LINES + 1).map(|line| numbers(&line?)).collect::<Result<Vec<_>>>()?;
    let count = tensors.len();
    ensure!(count <= MAX_LINES, "it has more than the limit of 256 blocks");
    ensure!(
        count >= FIXED_LINES && (count - FIXED_LINES).is_multiple_of(8),
        "it has {} lines, and Leela Zero's weights have 19 and 8 more for each block; is it cut short?",
        count + 1
    );
    let shape = TowerShape {
        size: (tensors[count - 9].1.len() - 1).isqrt(),
        blocks: (count - FIXED_LINES) / 8,
        filters: tensors[1].1.len(),
        planes: LEELA_PLANES,
        pooling: false,
        ownership: false,
        value_is_blacks: version == Some("2"),
        game: None,
    };
    shape.check()?;

    let mut tensors = tensors.iter();
    let mut take = |length: usize| {
        let (line, numbers) = tensors.next().expect("lines that were counted");
        ensure!(numbers.len() == length, "line {line} has {} numbers, not {length}", numbers.len());
        Ok::<_, Error>(&numbers[..])
    };
    let mut values = Vec::new();
    for parameter in shape.parameters() {
        let length = parameter.elements();
        match (parameter.role, &parameter.dims[..]) {
            (_, &[_, _, inputs, outputs]) => {
                let filters = take(length)?;
                // Leela Zero has the mover's eight planes first; ours alternate with the opponent's.
                let is_history = |input| parameter.name == "stem.weight" && input < 16;
                values.extend((0..length).map(|at| {
                    let tap = at / outputs / inputs;
                    let input = at / outputs % inputs;
                    let input = if is_history(input) { input / 2 + input % 2 * 8 } else { input };
                    filters[(at % outputs * inputs + input) * 9 + tap]
                }));
            }
            (Role::Scale, _) => values.extend(vec![1.0; length]),
            (Role::Shift, _) => values.extend(vec![0.0; length]),
            (Role::RunningMean, _) => {
                let bias = take(length)?;
                let mean = take(length)?;
                values.extend(mean.iter().zip(bias).map(|(mean, bias)| mean - bias));
            }
            _ => values.extend(take(length)?),
        }
    }
    Ok(Network::new(shape, values))
}

fn numbers(line: &Line) -> Result<(usize, Vec<f32>)> {
    let number = |word: &str| {
        word.parse().ok().filter(|it: &f32| it.is_finite()).ok_or_else(|| {
            let shown: String = word.chars().take(20).collect();
            Error::invalid(format!("line {}: {shown:?} is no finite number", line.number))
        })
    };
    let numbers = line.text.split_whitespace().map(number).collect::<Result<Vec<_>>>()?;
    ensure!(!numbers.is_empty(), "line {} has no number", line.number);
    Ok((line.number, numbers))
}
