//! Kernels that run on the device: StableHLO, calls of the host's kernels, and Mosaic for TPUs.

mod attention;
mod boards;
mod likelihood;
mod mosaic;
mod probes;
mod sampling;
mod segments;
#[cfg(test)]
pub(crate) mod testing;
mod vocabulary;

pub(crate) use attention::{Attention, PagedRows, Visibility};
pub(crate) use boards::{BoardKernels, unpack_bits};
pub(crate) use likelihood::Likelihood;
pub(crate) use probes::{Form, MOSAIC_PROBE, PROBES, Probe};
pub(crate) use sampling::{likeliest, sample, sample_among_likeliest};
pub(crate) use segments::{advantage_estimates, segment_sums};
pub(crate) use vocabulary::{Distribution, embed};
