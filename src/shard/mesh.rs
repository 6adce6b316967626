//! A grid of devices with named axes.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, ensure};

/// The axis that splits a batch and copies the parameters.
pub const DATA: &str = "data";
/// The axis that splits a batch, the parameters and the optimiser's state.
pub const FSDP: &str = "fsdp";
/// The axis that splits heads, feed-forward width and vocabulary.
pub const TP: &str = "tp";

const MAX_DEVICES: usize = 1 << 20;

/// Named axes with their sizes. Devices are numbered row-major: the last axis moves fastest.
///
/// It parses from, and prints as, `fsdp=2,tp=3`. The empty text is one device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mesh {
    axes: Vec<(String, usize)>,
}

impl Mesh {
    /// A mesh of `axes`, outermost first.
    pub fn new(axes: &[(&str, usize)]) -> Result<Self> {
        let mut devices = 1usize;
        for (index, &(name, size)) in axes.iter().enumerate() {
            ensure!(
                name.starts_with(|first: char| first.is_ascii_alphabetic())
                    && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
                "{name:?} is not an axis name: use a letter, then letters, digits or _"
            );
            ensure!(size > 0, "axis {name} has size 0: the least is 1");
            ensure!(axes[..index].iter().all(|axis| axis.0 != name), "axis {name} is named twice");
            devices = devices.saturating_mul(size);
        }
        ensure!(devices <= MAX_DEVICES, "a mesh holds at most {MAX_DEVICES} devices");
        Ok(Self { axes: axes.iter().map(|&(name, size)| (name.to_owned(), size)).collect() })
    }

    /// This mesh with exactly the axes [`DATA`], [`FSDP`] and [`TP`], in that order, so that
    /// tensor parallelism falls on neighbouring devices. One that is left out gets size 1.
    pub fn for_model(&self) -> Result<Self> {
        let known = [DATA, FSDP, TP];
        for (name, _) in self.axes() {
            ensure!(known.contains(&name), "a model has no mesh axis {name}: use data, fsdp or tp");
        }
        Self::new(&known.map(|name| (name, self.size(&[name]))))
    }

    /// Every model's mesh of `devices`, the most fully sharded first.
    pub(crate) fn all(devices: usize) -> Vec<Self> {
        let with_data = |data: usize| {
            let mesh =
                move |tp| Self::new(&[(DATA, data), (FSDP, devices / data / tp), (TP, tp)]).ok();
            divisors(devices / data).filter_map(mesh)
        };
        divisors(devices).flat_map(with_data).collect()
    }

    /// By what factors a model's axes differ, in millionths of their logarithms.
    pub(super) fn distance(&self, other: &Self) -> u64 {
        let apart = |axis| (self.size(&[axis]) as f64 / other.size(&[axis]) as f64).ln().abs();
        ([DATA, FSDP, TP].map(apart).iter().sum::<f64>() * 1e6).round() as u64
    }

    /// Each axis and its size, outermost first.
    pub fn axes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.axes.iter().map(|(name, size)| (name.as_str(), *size))
    }

    /// The number of devices.
    pub fn devices(&self) -> usize {
        self.axes().map(|(_, size)| size).product()
    }

    /// The number of devices along `axes` together. An axis that the mesh lacks counts as 1.
    pub fn size(&self, axes: &[impl AsRef<str>]) -> usize {
        axes.iter().map(|axis| self.stride_and_size(axis.as_ref()).1).product()
    }

    /// The place of `device` along `axes`, of which the first is the most significant.
    pub fn index(&self, device: usize, axes: &[impl AsRef<str>]) -> usize {
        axes.iter().fold(0, |index, axis| {
            let (stride, size) = self.stride_and_size(axis.as_ref());
            index * size + device / stride % size
        })
    }

    /// The sets of devices that differ only along `axes`, each in the order of [`Mesh::index`].
    pub fn groups(&self, axes: &[&str]) -> Vec<Vec<usize>> {
        let is_new = |at: usize| !axes[..at].contains(&axes[at]);
        assert!((1..axes.len()).all(is_new), "{axes:?} repeats an axis");
        let others: Vec<_> =
            self.axes().map(|(name, _)| name).filter(|name| !axes.contains(name)).collect();
        let mut groups = vec![vec![0; self.size(axes)]; self.size(&others)];
        for device in 0..self.devices() {
            groups[self.index(device, &others)][self.index(device, axes)] = device;
        }
        groups
    }

    fn stride_and_size(&self, axis: &str) -> (usize, usize) {
        let mut stride = 1;
        for (name, size) in self.axes.iter().rev() {
            if name == axis {
                return (stride, *size);
            }
            stride *= size;
        }
        (1, 1)
    }
}

pub(super) fn divisors(number: usize) -> impl Iterator<Item = usize> {
    (1..=number).filter(move |&divisor| number.is_multiple_of(divisor))
}

impl FromStr for Mesh {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let axes = parts.map(|part| {
            let fault = || format!("{part:?} is not a mesh axis: write it like fsdp=2");
            let (name, size) = part.split_once('=').unwrap_or_default();
            Ok((name.trim(), size.trim().parse().map_err(|_| Error::invalid(fault()))?))
        });
        Self::new(&axes.collect::<Result<Vec<_>>>()?)
    }
}

impl fmt::Display for Mesh {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<_> = self.axes().map(|(name, size)| format!("{name}={size}")).collect();
        formatter.write_str(&axes.join(","))
    }
}
