//! The transformer of each [family](crate::shard::ModelFamily) with its sampler and scorer, the networks for board games, and their optimisers.

pub(crate) mod adapter;
mod architecture;
mod config;
pub(crate) mod evaluator;
pub(crate) mod export;
pub(crate) mod feed;
pub(crate) mod katago;
pub(crate) mod manifest;
mod optimizer;
pub(crate) mod packed;
mod precision;
pub mod pretrained;
mod sampler;
pub(crate) mod scorer;
pub(crate) mod step;
pub(crate) mod tensor_file;
pub(crate) mod tower;
pub(crate) mod transformer;
pub(crate) mod weights;

pub use adapter::Lora;
pub use architecture::Architecture;
pub(crate) use optimizer::Optimizer;
pub use optimizer::{AdamW, Decay};
pub use precision::Precision;
#[cfg(feature = "serve")]
pub(crate) use sampler::{Continuation, Draw, PrefixSampler};
pub use sampler::{Sampled, Sampler, SamplerSettings, Slot};
pub use scorer::Scorer;
pub use tower::{Network, TowerShape};
pub use weights::Weights;
