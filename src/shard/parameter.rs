//! A model's parameters, each with what it does and where.
#![cfg_attr(not(feature = "pjrt"), allow(dead_code))]

use super::Spec;

/// One parameter. Those of a transformer's layers are stacked along a first dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in a Hugging Face checkpoint, with `*` for the layer's number.
    pub name: String,
    /// Its whole dimensions. A matrix is `[outputs, inputs]`.
    pub dims: Vec<usize>,
    /// How it is split.
    pub spec: Spec,
    pub(crate) module: Module,
    pub(crate) role: Role,
}

/// Where in a model a parameter acts, in the order of the forward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Module {
    Embedding,
    AttentionNorm,
    Query,
    Key,
    Value,
    QueryNorm,
    KeyNorm,
    Output,
    AfterAttentionNorm,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
    AfterFeedForwardNorm,
    FinalNorm,
    Unembedding,
    ValueHead,
    /// Anywhere in a residual tower, whose layers differ and go by name.
    Tower,
}

/// What a parameter does in its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Weight,
    Bias,
    /// A normalisation's factor.
    Scale,
    /// A batch normalisation's term.
    Shift,
    /// A batch normalisation's statistics, which are measured and not trained.
    RunningMean,
    RunningVariance,
    /// An adapter's matrices beside the weight.
    LoraA,
    LoraB,
}

impl Parameter {
    /// One of which every device holds all.
    pub(crate) fn whole(module: Module, role: Role, name: &str, dims: &[usize]) -> Self {
        Self { name: name.into(), dims: dims.into(), spec: Spec::default(), module, role }
    }

    /// Whether the first dimension counts layers.
    pub fn is_stacked(&self) -> bool {
        Module::Embedding < self.module && self.module < Module::FinalNorm
    }

    /// Whether it is a matrix or a convolution's filters, as opposed to a scale or a bias.
    pub fn is_matrix(&self) -> bool {
        self.dims.len() - usize::from(self.is_stacked()) >= 2
    }

    pub(crate) fn is_statistic(&self) -> bool {
        matches!(self.role, Role::RunningMean | Role::RunningVariance)
    }

    pub(crate) fn elements(&self) -> usize {
        self.dims.iter().product()
    }
}
