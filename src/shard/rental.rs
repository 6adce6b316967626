//! The names by which machines are rented, such as `v5p-128` and `8xH100`.

use super::mesh::divisors;
use super::{Chip, Platform, Topology};
use crate::error::{Error, Result, ensure};

/// The GPUs in one host of a cluster.
pub(super) const HOST_GPUS: usize = 8;

/// `None` if `text` has the form of no such name.
pub(super) fn topology(text: &str) -> Option<Result<Topology>> {
    let text = text.trim().to_lowercase().replace('×', "x");
    let number = |text: &str| text.trim().parse::<usize>().ok();
    if let Some((count, name)) =
        text.split_once('x').and_then(|(count, name)| Some((number(count)?, name)))
    {
        let is_name = name.trim().starts_with(|first: char| first.is_ascii_alphabetic());
        return is_name.then(|| gpus(Chip::named(name.trim())?, count));
    }
    match text.rsplit_once('-').and_then(|(name, size)| Some((name, number(size)?))) {
        Some((name, size)) => Some(Chip::named(name).and_then(|chip| slice(chip, size))),
        None if text.starts_with(|first: char| first.is_ascii_alphabetic()) => {
            Some(Chip::named(&text).and_then(|chip| gpus(chip, 1)))
        }
        None => None,
    }
}

fn gpus(chip: Chip, count: usize) -> Result<Topology> {
    let name = chip.name;
    ensure!(chip.platform() == Some(Platform::Gpu), "a slice of {name} has a size, as in {name}-8");
    ensure!(
        count <= HOST_GPUS || count.is_multiple_of(HOST_GPUS),
        "{count} GPUs do not fill hosts of {HOST_GPUS}: write hosts and GPUs, like {name}:4x8"
    );
    Topology::new(chip, &[count.div_ceil(HOST_GPUS), count.min(HOST_GPUS)])
}

fn slice(chip: Chip, count: usize) -> Result<Topology> {
    let name = chip.name;
    // After a GPU's name the number could as well be its gigabytes.
    ensure!(
        chip.platform() == Some(Platform::Tpu),
        "{name}-{count} is unclear: write 8x{name} for a count, or a100-40gb for the smaller card"
    );
    // The names of the chips with three dimensions count cores, of which each has two.
    let dims = match chip.dimensions {
        2 => flat_slice(count),
        _ => (count.is_multiple_of(2) && count / 2 <= chip.pod)
            .then(|| solid_slice(count / 2))
            .flatten(),
    };
    let dims = dims.ok_or_else(|| {
        let (usual, slice) = if chip.dimensions == 2 { (32, "4x8") } else { (256, "4x4x8") };
        Error::invalid(format!(
            "there is no {name}-{count} to rent: take a size such as {name}-{usual}, or write the \
             slice, like {name}:{slice}"
        ))
    })?;
    Topology::new(chip, &dims)
}

fn flat_slice(chips: usize) -> Option<Vec<usize>> {
    let short = 1 << (chips.checked_ilog2()? / 2);
    (chips.is_power_of_two() && chips != 2).then(|| vec![short, chips / short])
}

/// From 64 chips on, a slice is the most even box of cubes of 4 by 4 by 4.
fn solid_slice(chips: usize) -> Option<Vec<usize>> {
    match chips {
        4 => Some(vec![2, 2, 1]),
        8 => Some(vec![2, 2, 2]),
        16 => Some(vec![2, 2, 4]),
        32 => Some(vec![2, 4, 4]),
        _ if !chips.is_multiple_of(64) => None,
        _ => {
            let cubes = chips / 64;
            let boxes = divisors(cubes).flat_map(|first| {
                divisors(cubes / first).map(move |second| [first, second, cubes / first / second])
            });
            let even = boxes.min_by_key(|sides| sides.iter().sum::<usize>())?;
            Some(even.map(|side| 4 * side).into())
        }
    }
}
