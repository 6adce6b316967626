//! What the planner knows of an accelerator.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, ensure};

const GIB: f64 = (1 << 30) as f64;
const TPU_SOURCE: &str = "Austin et al., How To Scale Your Model (Google DeepMind), \"TPU specs\"; \
                          usable memory as libtpu 0.0.55 reports it";
const GPU_SOURCE: &str = "NVIDIA's data sheets for the SXM card in a DGX host; nine tenths of the \
                          memory that CUDA reports";
/// The part of a GPU's memory that programs get. CUDA's contexts and NCCL need the rest.
pub(crate) const GPU_MEMORY_SHARE: f64 = 0.9;
/// A TPU's float32 product at full precision takes this many bfloat16 passes.
const FLOAT32_PASSES: f64 = 6.0;
const MOST_CHIPS: usize = 1 << 16;

/// The kinds of accelerator that have a compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// NVIDIA's GPUs.
    Gpu,
    /// Google's TPUs.
    Tpu,
}

/// Which dimensions of a slice close into rings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rings {
    Never,
    Always,
    /// Those that span a whole pod of 16 by 16.
    WholePod,
    /// All of them, in a slice made of cubes of 4 by 4 by 4.
    WholeCubes,
}

/// One chip. The figures are for the whole chip, and its devices share them equally.
///
/// A user's own parses from `tflops=989,memory_gb=80,memory_gbps=3350,link_gbps=450`, in decimal
/// units of bytes. `rings=1` after that says that each dimension of a slice closes into a ring, and
/// `network_gbps=50` that the chips are in hosts, as GPUs are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Chip {
    /// As in a topology's name.
    pub name: &'static str,
    /// The devices that PJRT shows for it.
    pub devices: usize,
    /// Peak bfloat16 operations a second.
    pub flops: f64,
    /// The memory that programs can use.
    pub memory_bytes: f64,
    /// Bytes a second to and from that memory.
    pub memory_bandwidth: f64,
    /// Bytes a second to one neighbour, one way. For a GPU, to all the others in its host.
    pub link_bandwidth: f64,
    /// For a chip of a cluster: bytes a second that it can send to other hosts.
    pub network_bandwidth: Option<f64>,
    /// Where these figures come from.
    pub source: &'static str,
    platform: Option<Platform>,
    /// Peak operations a second in float32, at full precision.
    pub(super) float32_flops: f64,
    /// The dimensions of its torus or its cluster, or 0 for any number.
    pub(crate) dimensions: usize,
    pub(super) rings: Rings,
    /// The chips in the largest slice.
    pub(super) pod: usize,
}

/// The figures of a chip, in decimal units unless they say otherwise.
#[derive(Clone, Copy)]
struct Sheet {
    name: &'static str,
    tflops: f64,
    memory_gbps: f64,
    link_gbps: f64,
    design: Design,
}

#[derive(Clone, Copy)]
enum Design {
    Tpu { devices: usize, usable_gib: f64, dimensions: usize, pod: usize },
    Gpu { bytes: u64, float32_tflops: f64, network_gbps: f64 },
}

const A100: Sheet = Sheet {
    name: "a100",
    tflops: 312.0,
    memory_gbps: 2039.0,
    link_gbps: 300.0,
    design: Design::Gpu { bytes: 85_100_068_864, float32_tflops: 19.5, network_gbps: 25.0 },
};
const H100: Sheet = Sheet {
    name: "h100",
    tflops: 989.0,
    memory_gbps: 3352.0,
    link_gbps: 450.0,
    design: Design::Gpu { bytes: 84_942_979_072, float32_tflops: 67.0, network_gbps: 50.0 },
};
const SHEETS: [Sheet; 10] = [
    Sheet {
        name: "v4",
        tflops: 275.0,
        memory_gbps: 1200.0,
        link_gbps: 45.0,
        design: Design::Tpu { devices: 1, usable_gib: 30.5, dimensions: 3, pod: 4096 },
    },
    Sheet {
        name: "v5e",
        tflops: 197.0,
        memory_gbps: 820.0,
        link_gbps: 45.0,
        design: Design::Tpu { devices: 1, usable_gib: 15.75, dimensions: 2, pod: 256 },
    },
    Sheet {
        name: "v5p",
        tflops: 459.0,
        memory_gbps: 2800.0,
        link_gbps: 90.0,
        design: Design::Tpu { devices: 1, usable_gib: 95.73, dimensions: 3, pod: 8960 },
    },
    Sheet {
        name: "v6e",
        tflops: 920.0,
        memory_gbps: 1600.0,
        link_gbps: 90.0,
        design: Design::Tpu { devices: 1, usable_gib: 31.24, dimensions: 2, pod: 256 },
    },
    Sheet {
        name: "tpu7x",
        tflops: 2300.0,
        memory_gbps: 7400.0,
        link_gbps: 90.0,
        design: Design::Tpu { devices: 2, usable_gib: 189.48, dimensions: 3, pod: 9216 },
    },
    A100,
    Sheet {
        name: "a100-40gb",
        memory_gbps: 1555.0,
        design: Design::Gpu { bytes: 42_298_834_944, float32_tflops: 19.5, network_gbps: 25.0 },
        ..A100
    },
    H100,
    Sheet {
        name: "h200",
        memory_gbps: 4800.0,
        // What nvidia-smi shows, less as much as the driver keeps of an H100.
        design: Design::Gpu { bytes: 150_176_000_000, float32_tflops: 67.0, network_gbps: 50.0 },
        ..H100
    },
    Sheet {
        name: "b200",
        tflops: 2250.0,
        memory_gbps: 7672.0,
        link_gbps: 900.0,
        design: Design::Gpu { bytes: 191_502_876_672, float32_tflops: 75.0, network_gbps: 50.0 },
    },
];

/// Other names that chips are rented by.
const ALIASES: [(&str, &str); 4] =
    [("v5litepod", "v5e"), ("a100-80gb", "a100"), ("h100-80gb", "h100"), ("h200-141gb", "h200")];

impl Chip {
    /// A TPU, `v4`, `v5e`, `v5p`, `v6e` or `tpu7x`; or a GPU, `a100`, `a100-40gb`, `h100`, `h200`
    /// or `b200`.
    pub fn named(name: &str) -> Result<Self> {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, own)| own);
        let found = SHEETS.into_iter().find(|sheet| sheet.name.eq_ignore_ascii_case(name));
        let Some(Sheet { name, tflops, memory_gbps, link_gbps, design }) = found else {
            let known = SHEETS.map(|sheet| sheet.name).join(", ");
            let advice = format!("use {known}, or describe your own with `keepfed plan --chip`");
            return Err(Error::invalid(format!("unknown chip {name:?}: {advice}")));
        };
        let common = Self { name, ..Self::with_speeds(tflops, memory_gbps, link_gbps) };
        Ok(match design {
            Design::Tpu { devices, usable_gib, dimensions, pod } => Self {
                devices,
                memory_bytes: usable_gib * GIB,
                source: TPU_SOURCE,
                platform: Some(Platform::Tpu),
                float32_flops: common.flops / FLOAT32_PASSES,
                dimensions,
                rings: if dimensions == 2 { Rings::WholePod } else { Rings::WholeCubes },
                pod,
                ..common
            },
            Design::Gpu { bytes, float32_tflops, network_gbps } => Self {
                memory_bytes: bytes as f64 * GPU_MEMORY_SHARE,
                network_bandwidth: Some(network_gbps * 1e9),
                source: GPU_SOURCE,
                platform: Some(Platform::Gpu),
                float32_flops: float32_tflops * 1e12,
                dimensions: 2,
                ..common
            },
        })
    }

    /// `None` for a user's own chip.
    pub fn platform(&self) -> Option<Platform> {
        self.platform
    }

    /// A user's chip, so far without memory.
    fn with_speeds(tflops: f64, memory_gbps: f64, link_gbps: f64) -> Self {
        Self {
            name: "custom",
            devices: 1,
            flops: tflops * 1e12,
            memory_bytes: 0.0,
            memory_bandwidth: memory_gbps * 1e9,
            link_bandwidth: link_gbps * 1e9,
            network_bandwidth: None,
            source: "the user",
            platform: None,
            float32_flops: tflops * 1e12,
            dimensions: 0,
            rings: Rings::Never,
            pod: MOST_CHIPS,
        }
    }
}

impl Platform {
    /// The name of the PJRT plugin that drives it.
    pub fn plugin(self) -> &'static str {
        match self {
            Self::Gpu => "cuda",
            Self::Tpu => "tpu",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Gpu => "GPU",
            Self::Tpu => "TPU",
        })
    }
}

impl FromStr for Chip {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const KEYS: [&str; 6] =
            ["tflops", "memory_gb", "memory_gbps", "link_gbps", "rings", "network_gbps"];
        const EXAMPLE: &str = "tflops=989,memory_gb=80,memory_gbps=3350,link_gbps=450";
        let mut values = [None; 6];
        for part in text.split(',') {
            let entry = part.split_once('=').and_then(|(key, value)| {
                let value =
                    value.trim().parse::<f64>().ok().filter(|it| (0.0..1e9).contains(it))?;
                Some((KEYS.iter().position(|&known| known == key.trim())?, value))
            });
            let fault = || format!("{part:?} is no figure of a chip: write them like {EXAMPLE}");
            let (key, value) = entry.ok_or_else(|| Error::invalid(fault()))?;
            ensure!(values[key].replace(value).is_none(), "{} is given twice", KEYS[key]);
        }
        let figure = |key: usize| {
            values[key].filter(|&value| value > 1e-9).ok_or_else(|| {
                Error::invalid(format!("the chip needs {} above 0, as in {EXAMPLE}", KEYS[key]))
            })
        };
        let speeds = Self::with_speeds(figure(0)?, figure(2)?, figure(3)?);
        let network_gbps = values[5].map(|_| figure(5)).transpose()?;
        Ok(Self {
            memory_bytes: figure(1)? * 1e9,
            network_bandwidth: network_gbps.map(|gbps| gbps * 1e9),
            dimensions: if network_gbps.is_some() { 2 } else { 0 },
            rings: if values[4] > Some(0.0) { Rings::Always } else { Rings::Never },
            ..speeds
        })
    }
}
