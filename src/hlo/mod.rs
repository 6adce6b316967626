//! A small StableHLO builder with reverse-mode gradients. It prints text, and knows no device.
//!
//! Operands broadcast as in NumPy. Shapes that do not fit together are a bug in the caller, and
//! panic. [`spmd::ShardMap`](crate::spmd::ShardMap) turns a graph into a program.

mod collective;
mod constant;
mod convolution;
mod custom;
mod dot;
mod elementwise;
mod gradient;
mod graph;
mod host;
mod index;
mod layout;
mod print;
mod reduce;
mod rounding;
mod scan;

use gradient::{JointPullback, Pullback};
pub use graph::{Graph, Tensor};
pub(crate) use print::list;
pub use scan::Keep;
