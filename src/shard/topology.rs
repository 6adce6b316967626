//! A slice of TPUs or a cluster of GPUs, and how a mesh lies on it.

use std::fmt;
use std::str::FromStr;

use super::chip::Rings;
use super::mesh::divisors;
use super::rental::{self, HOST_GPUS};
use super::{Chip, DATA, FSDP, Mesh, Platform, TP};
use crate::error::{Error, Result, ensure};

/// What crossing from one host to another adds to a collective, in hops within a host. Assumed.
const NETWORK_HOPS: usize = 5;

/// A box of chips, each linked to its neighbours, as in `v5p:4x4x8`; or hosts and the GPUs in each,
/// as in `h100:4x8`. It also parses from the names that are rented by: `v5p-256`, `32xH100`.
///
/// Its devices are numbered row-major by their chip's coordinates and then by core.
///
/// ```
/// assert_eq!("32xH100".parse::<keepfed::shard::Topology>()?.hosts(), 4);
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    chip: Chip,
    dims: Vec<usize>,
}

/// The devices of one mesh axis: in each dimension, and last among a chip's cores, how many there
/// are and how far apart.
#[derive(Clone, Debug)]
pub(super) struct AxisBox {
    extents: Vec<usize>,
    strides: Vec<usize>,
}

/// What a collective over one axis gets from the links.
#[derive(Clone, Copy, Debug)]
pub(super) struct Links {
    /// Bytes a second into each device.
    pub(super) bandwidth: f64,
    /// Links between the two devices that are furthest apart.
    pub(super) hops: usize,
}

impl Topology {
    /// A box of `chip` with `dims`.
    pub fn new(chip: Chip, dims: &[usize]) -> Result<Self> {
        let (name, rank, pod) = (chip.name, chip.dimensions, chip.pod);
        let is_cluster = chip.network_bandwidth.is_some();
        let dims = &match dims {
            &[gpus] if is_cluster && gpus <= HOST_GPUS => vec![1, gpus],
            _ => dims.to_vec(),
        };
        let has_rank = if rank > 0 { dims.len() == rank } else { (1..=3).contains(&dims.len()) };
        ensure!(
            has_rank || !is_cluster,
            "a cluster of {name} is written as hosts and the GPUs in each, like {name}:4x8"
        );
        ensure!(
            has_rank,
            "a slice of {name} is written like {name}:{}",
            if rank == 2 { "4x8" } else { "4x4x8" }
        );
        let chips = dims.iter().fold(1usize, |chips, &size| chips.saturating_mul(size));
        ensure!((1..=pod).contains(&chips), "a slice of {name} has 1 to {pod} chips, not {chips}");
        ensure!((1..=2).contains(&chip.devices), "a chip has one or two devices");
        Ok(Self { chip, dims: dims.to_vec() })
    }

    /// The slice `text`, such as `2x4` or `mine:2x4`, of a chip that the user describes.
    pub fn of_chip(chip: Chip, text: &str) -> Result<Self> {
        let sizes = text.split_once(':').map_or(text, |(_, sizes)| sizes).split(['x', 'X', '×']);
        let dims = sizes.map(|size| size.trim().parse().ok()).collect::<Option<Vec<_>>>();
        Self::new(chip, &dims.ok_or_else(|| not_a_topology(text))?)
    }

    /// The chip.
    pub fn chip(&self) -> &Chip {
        &self.chip
    }

    /// The number of devices.
    pub fn devices(&self) -> usize {
        self.sizes().iter().product()
    }

    /// The number of hosts. A user's chips are in one, unless they form a cluster.
    pub fn hosts(&self) -> usize {
        let chips: usize = self.dims.iter().product();
        match self.chip.platform() {
            _ if self.chip.network_bandwidth.is_some() => self.dims[0],
            // Up to eight chips of a flat slice come in one host.
            Some(Platform::Tpu) if self.dims.len() == 3 || chips > 8 => chips.div_ceil(4),
            _ => 1,
        }
    }

    /// The bytes that programs can use on one device.
    pub fn device_bytes(&self) -> u64 {
        (self.chip.memory_bytes / self.chip.devices as f64) as u64
    }

    /// For each place in a model's `mesh`, its device. A `tp` group is a box of neighbours, an
    /// `fsdp` group a box of those, and each step along an axis is the shortest that there is.
    pub fn place(&self, mesh: &Mesh) -> Result<Vec<usize>> {
        let (blocks, sizes) = (self.blocks(mesh)?, self.sizes());
        let is_torus = self.chip.network_bandwidth.is_none();
        let device = |place: usize| {
            let mut at = vec![0; sizes.len()];
            for (axis, block) in [DATA, FSDP, TP].into_iter().zip(&blocks) {
                block.walk(mesh.index(place, &[axis]), is_torus, &mut at);
            }
            at.iter().zip(&sizes).fold(0, |device, (at, size)| device * size + at)
        };
        Ok((0..mesh.devices()).map(device).collect())
    }

    /// The blocks of `data`, `fsdp` and `tp`. The busiest axis chooses first.
    pub(super) fn blocks(&self, mesh: &Mesh) -> Result<[AxisBox; 3]> {
        let (mesh, sizes) = (mesh.for_model()?, self.sizes());
        let (needed, present) = (mesh.devices(), self.devices());
        ensure!(needed == present, "mesh {mesh} has {needed} devices, and {self} has {present}");
        let mut strides = vec![1; sizes.len()];
        let [tp, fsdp, data] = [TP, FSDP, DATA].map(|axis| {
            let room: Vec<_> = sizes.iter().zip(&strides).map(|(size, it)| size / it).collect();
            let boxes = boxes(mesh.size(&[axis]), &room).into_iter();
            let rank = |block: &AxisBox| {
                let links = self.links(block);
                (links.bandwidth as u64, std::cmp::Reverse(links.hops))
            };
            let blocks = boxes.map(|extents| AxisBox { extents, strides: strides.clone() });
            let best = blocks.max_by_key(rank).expect("a divisor of a product splits over it");
            strides.iter_mut().zip(&best.extents).for_each(|(stride, extent)| *stride *= extent);
            best
        });
        Ok([data, fsdp, tp])
    }

    /// A collective uses the links of every dimension that it spans, and both directions of a
    /// ring. Groups that are interleaved share them.
    pub(super) fn links(&self, block: &AxisBox) -> Links {
        if let Some(network) = self.chip.network_bandwidth {
            return self.cluster_links(block, network);
        }
        let (chip, cores) = (&self.chip, block.extents[self.dims.len()]);
        let (mut links, mut hops) = (0.0, 0);
        for ((&size, &extent), &stride) in self.dims.iter().zip(&block.extents).zip(&block.strides)
        {
            if extent > 1 {
                let is_ring = self.is_ring(size) && extent * stride == size;
                links += if is_ring { 2.0 } else { 1.0 } / stride as f64;
                hops += if is_ring { size / 2 } else { (extent - 1) * stride };
            }
        }
        let bandwidth = match hops {
            // Within a chip it is taken as a copy: one read and one write.
            0 => chip.memory_bandwidth / chip.devices as f64 / 2.0,
            _ => links * chip.link_bandwidth * cores as f64 / chip.devices as f64,
        };
        Links { bandwidth, hops }
    }

    /// A switch joins the GPUs of a host. Between hosts, each member brings its own `network` card.
    fn cluster_links(&self, block: &AxisBox, network: f64) -> Links {
        let [hosts, in_each] = [block.extents[0], block.extents[1]];
        let inside = self.chip.link_bandwidth;
        Links {
            bandwidth: if hosts > 1 { inside.min(network * in_each as f64) } else { inside },
            hops: in_each - 1 + NETWORK_HOPS * (hosts - 1),
        }
    }

    /// The usual slices or clusters of this chip, smallest first.
    pub(super) fn usual_slices(&self) -> impl Iterator<Item = Self> {
        let mut dims = vec![1; self.chip.dimensions.max(1)];
        if dims.len() == 3 {
            dims = vec![2, 2, 1];
        }
        std::iter::from_fn(move || {
            let slice = Self::new(self.chip.clone(), &dims).ok()?;
            match dims[..] {
                [_, gpus] if self.chip.network_bandwidth.is_some() => {
                    dims[usize::from(gpus < HOST_GPUS)] *= 2;
                }
                // There is no slice of two v5e or v6e chips.
                [1, 1] => dims = vec![2, 2],
                _ => *dims.iter_mut().rev().min()? *= 2,
            }
            Some(slice)
        })
    }

    fn is_ring(&self, size: usize) -> bool {
        match self.chip.rings {
            Rings::Never => false,
            Rings::Always => size > 2,
            Rings::WholePod => size == 16,
            Rings::WholeCubes => self.dims.iter().all(|size| size.is_multiple_of(4)),
        }
    }

    fn sizes(&self) -> Vec<usize> {
        [&self.dims[..], &[self.chip.devices]].concat()
    }
}

impl AxisBox {
    /// Moves `at` to member `index`. On a torus the members follow a snake through the box.
    fn walk(&self, mut index: usize, is_torus: bool, at: &mut [usize]) {
        for dim in (0..at.len()).rev() {
            let (extent, step) = (self.extents[dim], index % self.extents[dim]);
            index /= extent;
            let goes_back = is_torus && index % 2 == 1;
            at[dim] += self.strides[dim] * if goes_back { extent - 1 - step } else { step };
        }
    }
}

/// Every box of `count` devices whose sides divide those of `room`.
fn boxes(count: usize, room: &[usize]) -> Vec<Vec<usize>> {
    let Some((&first, rest)) = room.split_first() else {
        return if count == 1 { vec![Vec::new()] } else { Vec::new() };
    };
    let starting_with = |side: usize| {
        boxes(count / side, rest).into_iter().map(move |others| [&[side], &others[..]].concat())
    };
    divisors(first).filter(|&side| count.is_multiple_of(side)).flat_map(starting_with).collect()
}

fn not_a_topology(text: &str) -> Error {
    Error::invalid(format!(
        "{text:?} is not a topology: write it like v5p:4x4x8, v5p-256 or h100:4x8"
    ))
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((name, _)) => Self::of_chip(Chip::named(name.trim())?, text),
            None => rental::topology(text).ok_or_else(|| not_a_topology(text))?,
        }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(usize::to_string).collect();
        write!(formatter, "{}:{}", self.chip.name, dims.join("x"))
    }
}
