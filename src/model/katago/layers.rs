//! How a network's layers are arranged. Each is the place of its weights among the tensors.

pub(super) type TensorId = usize;

/// Filters are `[rows, columns, inputs, outputs]` with the board's lowest row first, and matrices,
/// those of 1x1 convolutions too, `[inputs, outputs]`.
pub(super) struct StoredTensor {
    pub(super) dims: Vec<usize>,
    pub(super) values: Vec<f32>,
}

impl StoredTensor {
    pub(super) fn outputs(&self) -> usize {
        self.dims[self.dims.len() - 1]
    }
}

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Identity,
    Relu,
    Mish,
}

/// A batch normalisation, as a scale and a bias for each channel, and the activation after it.
pub(super) struct Norm {
    pub(super) scale: TensorId,
    pub(super) bias: TensorId,
    pub(super) activation: Activation,
}

/// Channels that are pooled over the board, to become a bias for other channels.
pub(super) struct Pooling {
    pub(super) convolution: TensorId,
    pub(super) norm: Norm,
    pub(super) to_bias: TensorId,
}

/// It adds to its input what two convolutions make of it, each after a norm.
pub(super) struct Block {
    pub(super) first_norm: Norm,
    pub(super) first: TensorId,
    pub(super) pooling: Option<Pooling>,
    /// Those that a nested bottleneck has between its convolutions.
    pub(super) inner: Vec<Block>,
    pub(super) second_norm: Norm,
    pub(super) second: TensorId,
}

pub(super) struct Dense {
    pub(super) matrix: TensorId,
    pub(super) bias: TensorId,
    pub(super) activation: Activation,
}

pub(super) struct PolicyHead {
    pub(super) convolution: TensorId,
    pub(super) pooling: Pooling,
    pub(super) norm: Norm,
    /// The first channel of these two is the policy. Any other is an optimistic one.
    pub(super) to_points: TensorId,
    pub(super) to_pass: TensorId,
    /// From version 15 on, between the pooled channels and `to_pass`.
    pub(super) pass_hidden: Option<Dense>,
}

pub(super) struct ValueHead {
    pub(super) convolution: TensorId,
    pub(super) norm: Norm,
    pub(super) hidden: Dense,
    /// The logits of a win, a loss and no result.
    pub(super) results: Dense,
    /// The third is the lead, in units of `lead_points`.
    pub(super) scores: Dense,
    pub(super) lead_points: f32,
    pub(super) to_ownership: TensorId,
}

pub(super) struct Layers {
    pub(super) stem: TensorId,
    pub(super) from_globals: TensorId,
    pub(super) blocks: Vec<Block>,
    pub(super) last_norm: Norm,
    pub(super) policy: PolicyHead,
    pub(super) value: ValueHead,
}
