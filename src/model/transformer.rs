//! The transformer, as one device of a mesh computes it.
//!
//! Rows are split over `data` and `fsdp`. Between layers the residual stream is split over `tp`
//! along its width; inside a layer heads and feed-forward width are. A matrix is gathered over
//! `fsdp` where it is used, so a device holds one layer's at a time.

use std::collections::BTreeMap;
use std::f64::consts::FRAC_2_PI;

use super::{Architecture, Precision};
use crate::DType;
use crate::device_kernels::embed;
use crate::hlo::Tensor;
use crate::shard::{Activation, FSDP, Module, Role, TP};
use crate::spmd::ShardMap;

pub(crate) struct Transformer<'a, 'g> {
    pub(crate) map: &'g ShardMap,
    architecture: &'a Architecture,
    precision: Precision,
    /// What a loop slices for [`Transformer::layer`]: a stack for each of `stack_keys`. With a
    /// sliding window one more follows them, which is 1 for the layers that have it.
    pub(super) stacks: Vec<Tensor<'g>>,
    stack_keys: Vec<(Module, Role)>,
    others: ByRole<'g>,
}

type ByRole<'g> = BTreeMap<(Module, Role), Tensor<'g>>;

/// What a layer hands to its attention.
pub(super) struct Heads<'g> {
    /// `[rows, tokens, kv_heads, group, size]`
    pub(super) queries: Tensor<'g>,
    /// `[rows, tokens, kv_heads, size]`, like `values`.
    pub(super) keys: Tensor<'g>,
    pub(super) values: Tensor<'g>,
    /// How many tokens each sees in this layer, if the model has a sliding window.
    pub(super) window: Option<Tensor<'g>>,
}

/// The cosine and sine of each token's angles, `[rows, tokens, 1, size / 2]`.
#[derive(Clone, Copy)]
struct Rotation<'g> {
    cos: Tensor<'g>,
    sin: Tensor<'g>,
}

/// The rotary positions of all layers.
#[derive(Clone, Copy)]
pub(super) struct Rotations<'g> {
    usual: Rotation<'g>,
    /// Those of the layers with a sliding window, where they differ.
    local: Option<Rotation<'g>>,
}

impl<'a, 'g> Transformer<'a, 'g> {
    /// `weights` are all the parameters of `architecture`, which must divide over the mesh.
    pub(crate) fn new(
        map: &'g ShardMap,
        architecture: &'a Architecture,
        precision: Precision,
        weights: &[Tensor<'g>],
    ) -> Self {
        let parameters = architecture.parameters(map.mesh()).expect("a mesh that divides").all();
        assert_eq!(parameters.len(), weights.len(), "a tensor for each parameter");
        let select = |is_stacked: bool| {
            let all = parameters.iter().zip(weights);
            let chosen = all.filter(move |(parameter, _)| parameter.is_stacked() == is_stacked);
            chosen.map(|(parameter, &weight)| ((parameter.module, parameter.role), weight))
        };
        let (stack_keys, mut stacks): (_, Vec<_>) = select(true).unzip();
        if let Some(window) = &architecture.shape().sliding_window {
            let slides = Vec::from_iter(window.layers.iter().map(|&slides| f64::from(slides)));
            stacks.push(map.graph().vector(DType::U32, &slides));
        }
        Self { map, architecture, precision, stacks, stack_keys, others: select(false).collect() }
    }

    /// What the sides of a product with a matrix are rounded to.
    pub(super) fn factors(&self) -> DType {
        self.precision.dtype()
    }

    fn activations(&self) -> DType {
        self.precision.activations(self.map.graph())
    }

    /// Padding gets zeros, and most models keep it so. The host's product skips such rows.
    pub(super) fn embed(&self, tokens: Tensor<'g>, is_real: Tensor<'g>) -> Tensor<'g> {
        // A trained table is float32, so that the gradients of a frequent token add up without loss.
        let table = self.others[&(Module::Embedding, Role::Weight)];
        let mut found =
            embed(self.map, table, tokens).dithered(self.factors()).convert(self.activations());
        let shape = self.architecture.shape();
        if shape.family.scales_embeddings {
            // With activations in bfloat16 the factor is rounded too, as it is in transformers.
            found = found * (shape.hidden as f64).sqrt();
        }
        is_real.unsqueeze(2).select(found, found.constant(0.0))
    }

    pub(super) fn rotations(&self, positions: Tensor<'g>) -> Rotations<'g> {
        let rotation = |frequencies: &[f64]| {
            let frequencies = self.map.graph().vector(DType::F32, frequencies);
            let angles = positions.convert(DType::F32).unsqueeze(2).unsqueeze(3) * frequencies;
            let dtype = self.activations();
            Rotation { cos: angles.cos().convert(dtype), sin: angles.sin().convert(dtype) }
        };
        let Architecture { frequencies, local_frequencies, .. } = self.architecture;
        Rotations {
            usual: rotation(frequencies),
            local: local_frequencies.as_deref().map(rotation),
        }
    }

    /// The rotation and the window of the layer with these `slices`.
    fn positions_in(
        &self,
        slices: &[Tensor<'g>],
        Rotations { usual, local }: Rotations<'g>,
    ) -> (Rotation<'g>, Option<Tensor<'g>>) {
        let Some(window) = &self.architecture.shape().sliding_window else { return (usual, None) };
        let flag = slices[self.stack_keys.len()];
        let slides = flag.equals(flag.constant(1.0));
        let rotation = local.map_or(usual, |local| Rotation {
            cos: slides.select(local.cos, usual.cos),
            sin: slides.select(local.sin, usual.sin),
        });
        let unlimited = flag.constant(u32::MAX.into());
        (rotation, Some(slides.select(flag.constant(window.tokens as f64), unlimited)))
    }

    /// One layer on `stream` `[rows, tokens, hidden / tp]`.
    pub(super) fn layer(
        &self,
        stream: Tensor<'g>,
        slices: &[Tensor<'g>],
        rotations: Rotations<'g>,
        attend: impl FnOnce(Heads<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let layer: &ByRole<'g> = &self.stack_keys.iter().copied().zip(slices.to_vec()).collect();
        let [rows, tokens, _] = stream.sizes();
        let size = self.architecture.shape().head_size;
        let (rotation, window) = self.positions_in(slices, rotations);

        let normal = self.normalize(stream, layer, Module::AttentionNorm);
        let heads = |module, norm: Option<Module>| {
            let flat = self.widen(normal, layer, module);
            let heads = flat.reshape(&[rows, tokens, flat.dims()[2] / size, size]);
            let scale = norm.and_then(|norm| layer.get(&(norm, Role::Scale)));
            scale.map_or(heads, |&scale| self.rms_norm(heads, scale, &[]))
        };
        let mut queries = rotation.apply(heads(Module::Query, Some(Module::QueryNorm)));
        if let Some(factor) = self.architecture.query_factor {
            queries = (queries.convert(DType::F32) * factor).convert(queries.dtype());
        }
        let keys = rotation.apply(heads(Module::Key, Some(Module::KeyNorm)));
        let values = heads(Module::Value, None);
        let [query_heads, kv_heads] = [queries, keys].map(|it| it.dims()[2]);
        let queries = queries.reshape(&[rows, tokens, kv_heads, query_heads / kv_heads, size]);
        let attended = attend(Heads { queries, keys, values, window });
        let attended = attended.reshape(&[rows, tokens, query_heads * size]);
        let added = self.narrow(attended, layer, Module::Output);
        let stream = stream + self.normalize_part(added, layer, Module::AfterAttentionNorm);

        let normal = self.normalize(stream, layer, Module::FeedForwardNorm);
        let [gate, up] = [Module::Gate, Module::Up].map(|it| self.widen(normal, layer, it));
        let added = self.narrow(self.activate(gate) * up, layer, Module::Down);
        stream + self.normalize_part(added, layer, Module::AfterFeedForwardNorm)
    }

    fn activate(&self, gate: Tensor<'g>) -> Tensor<'g> {
        match self.architecture.shape().family.activation {
            Activation::Silu => gate * gate.sigmoid(),
            Activation::GeluTanh => {
                let wide = gate.convert(DType::F32);
                let inner = (wide + wide * wide * wide * 0.044715) * FRAC_2_PI.sqrt();
                (wide * 0.5 * (inner.tanh() + 1.0)).convert(gate.dtype())
            }
        }
    }

    /// The two factors of the logits: the last layer's output `[rows, tokens, hidden]`, normalised,
    /// and a table `[vocabulary / tp, hidden]`.
    pub(super) fn logit_factors(&self, stream: Tensor<'g>) -> [Tensor<'g>; 2] {
        let module =
            if self.architecture.shape().tied { Module::Embedding } else { Module::Unembedding };
        let shard = self.others[&(module, Role::Weight)].as_factor(self.factors());
        // The host's product must know the whole table for weights too.
        let table = self.map.all_gather(shard, &[FSDP], 1).as_factor(self.factors());
        [self.normalize(stream, &self.others, Module::FinalNorm), table]
    }

    /// The value head's estimates `[rows, tokens]` from the last layer's output.
    pub(crate) fn values(&self, stream: Tensor<'g>) -> Tensor<'g> {
        let normal = self.normalize(stream, &self.others, Module::FinalNorm).convert(DType::F32);
        let head = |role| self.others[&(Module::ValueHead, role)];
        (normal * head(Role::Weight)).sum(&[2]) + head(Role::Bias)
    }

    /// RMSNorm of the whole width.
    fn normalize(&self, stream: Tensor<'g>, weights: &ByRole<'g>, norm: Module) -> Tensor<'g> {
        self.rms_norm(self.map.all_gather(stream, &[TP], 2), weights[&(norm, Role::Scale)], &[])
    }

    /// RMSNorm of this device's `part` of the width, if the layer has that `norm`.
    fn normalize_part(&self, part: Tensor<'g>, layer: &ByRole<'g>, norm: Module) -> Tensor<'g> {
        layer.get(&(norm, Role::Scale)).map_or(part, |&scale| self.rms_norm(part, scale, &[TP]))
    }

    /// The last dimension of `values` is split over `axes`, and so is `scale`.
    fn rms_norm(&self, values: Tensor<'g>, scale: Tensor<'g>, axes: &[&str]) -> Tensor<'g> {
        let wide = values.convert(DType::F32);
        let width = scale.dims()[0] * self.map.mesh().size(axes);
        let mean_square = self.map.all_sum(wide.row_squares(), axes) * (1.0 / width as f64);
        let scale =
            if self.architecture.shape().family.norms_add_one { scale + 1.0 } else { scale };
        (wide * (mean_square + self.architecture.norm_epsilon).rsqrt() * scale)
            .convert(values.dtype())
    }

    /// From the whole residual width to this device's outputs.
    fn widen(&self, normal: Tensor<'g>, layer: &ByRole<'g>, module: Module) -> Tensor<'g> {
        let part = |role| layer.get(&(module, role)).copied();
        let own = |outputs| self.own_outputs(outputs, module);
        let matrix = self.gather_inputs(own(part(Role::Weight).expect("a matrix")));
        let pair = part(Role::LoraA).zip(part(Role::LoraB).map(own));
        let product = self.product(normal, matrix, pair);
        part(Role::Bias).map_or(product, |bias| product + own(bias).convert(product.dtype()))
    }

    /// Joins the shards `[outputs, inputs / fsdp]` of a matrix. A GPU gathers only along an outermost
    /// dimension. Asked for another, its compiler would keep a transposed copy of the whole stack.
    fn gather_inputs(&self, shard: Tensor<'g>) -> Tensor<'g> {
        let [outputs, inputs] = shard.sizes();
        let shards = self.map.mesh().size(&[FSDP]);
        if shards == 1 {
            return shard;
        }
        let stacked = self.map.all_gather(shard, &[FSDP], 0).reshape(&[shards, outputs, inputs]);
        stacked.transpose(&[1, 0, 2]).reshape(&[outputs, shards * inputs])
    }

    /// From this device's inputs to its part of the residual width.
    fn narrow(&self, inner: Tensor<'g>, layer: &ByRole<'g>, module: Module) -> Tensor<'g> {
        let part = |role| layer.get(&(module, role)).copied();
        let matrix = self.map.all_gather(part(Role::Weight).expect("a matrix"), &[FSDP], 0);
        let pair = part(Role::LoraA).zip(part(Role::LoraB));
        self.map.reduce_scatter(self.product(inner, matrix, pair), &[TP], 2)
    }

    /// `inputs` through `matrix`, and through the adapter's `pair` beside it.
    fn product(
        &self,
        inputs: Tensor<'g>,
        matrix: Tensor<'g>,
        pair: Option<(Tensor<'g>, Tensor<'g>)>,
    ) -> Tensor<'g> {
        let through = |inputs: Tensor<'g>, matrix: Tensor<'g>| {
            inputs.dot_in(self.factors(), matrix.as_factor(self.factors()), "rti,oi->rto")
        };
        let plain = through(inputs, matrix);
        let Some(((down, up), lora)) = pair.zip(self.architecture.lora.as_ref()) else {
            return plain;
        };
        plain.plus_product(through(through(inputs, down) * lora.scale(), up))
    }

    /// With more `tp` devices than key-value heads each holds all of them, and uses only one.
    fn own_outputs(&self, outputs: Tensor<'g>, module: Module) -> Tensor<'g> {
        let shape = self.architecture.shape();
        let tp = self.map.mesh().size(&[TP]);
        if tp <= shape.kv_heads || !matches!(module, Module::Key | Module::Value) {
            return outputs;
        }
        let head = self.map.axis_index(TP) / (tp / shape.kv_heads) as f64;
        let by_head = [&[shape.kv_heads, shape.head_size], &outputs.dims()[1..]].concat();
        outputs.reshape(&by_head).take(head.reshape(&[1]))
    }
}

impl<'g> Rotation<'g> {
    /// Turns `heads` `[rows, tokens, heads, size]`; element `i` pairs with `i + size / 2`.
    fn apply(self, heads: Tensor<'g>) -> Tensor<'g> {
        let Self { cos, sin } = self;
        let half = heads.dims()[3] / 2;
        let [first, second] = [0..half, half..2 * half].map(|range| heads.slice(3, range));
        Tensor::concatenate(&[first * cos - second * sin, second * cos + first * sin], 3)
    }
}
