//! Meshes and partition specs with JAX's meaning, and the planner that chooses them. Pure
//! arithmetic: no device is needed.
//!
//! ```
//! use keepfed::shard::{Mesh, Spec};
//!
//! let mesh: Mesh = "fsdp=2,tp=3".parse()?;
//! let spec: Spec = "fsdp,tp".parse()?;
//! assert_eq!(spec.slice(&mesh, &[4, 6], 5)?, [2..4, 4..6]);
//! # Ok::<(), keepfed::Error>(())
//! ```

mod adapter;
mod cache;
mod chip;
mod family;
mod memory;
mod mesh;
mod parameter;
mod planner;
mod rental;
mod spec;
mod time;
mod topology;
mod transformer;

pub use adapter::Adapter;
#[cfg(feature = "pjrt")]
pub(crate) use cache::{PAGE_TOKENS, cache_block_pages, cache_pages, check_cache};
pub use chip::{Chip, Platform};
pub use family::ModelFamily;
#[cfg(feature = "pjrt")]
pub(crate) use family::{Activation, SlidingLayers};
pub use memory::Memory;
pub use mesh::{DATA, FSDP, Mesh, TP};
pub use parameter::Parameter;
pub(crate) use parameter::{Module, Role};
pub use planner::{Job, Plan, Workload};
pub use spec::Spec;
pub use time::{Collective, Limit, Time};
pub use topology::Topology;
pub use transformer::{SlidingWindow, TransformerShape};
#[cfg(feature = "pjrt")]
pub(crate) use transformer::{attention_tile, logits_tile};
#[cfg(feature = "pjrt")]
pub(crate) use {adapter::Parameters, chip::GPU_MEMORY_SHARE};
