//! The transformer, as one device of a mesh computes it.
//!
//! Rows are split over `data` and `fsdp`. Between layers the residual stream is split over `tp`
//! along its width; inside a layer heads and feed-forward width are. A matrix is gathered over
//! `fsdp` where it is used, so a device holds one layer's at a time.

use std::collections::BTreeMap;

use super::{Architecture, Precision};
use crate::DType;
use crate::device_kernels::{Attention, embed};
use crate::hlo::{Keep, Tensor};
use crate::shard::{ADAPTER_PREFIX, FSDP, TP};
use crate::spmd::ShardMap;

const EMBEDDING: &str = "model.embed_tokens.weight";

pub(crate) struct Transformer<'a, 'g> {
    pub(crate) map: &'g ShardMap,
    architecture: &'a Architecture,
    precision: Precision,
    /// The parameters that are stacked over the layers, and their names within a layer.
    layers: Vec<Tensor<'g>>,
    layer_names: Vec<String>,
    others: Named<'g>,
}

type Named<'g> = BTreeMap<String, Tensor<'g>>;

/// What a layer hands to its attention.
pub(super) struct Heads<'g> {
    /// `[rows, tokens, kv_heads, group, size]`
    pub(super) queries: Tensor<'g>,
    /// `[rows, tokens, kv_heads, size]`, like `values`.
    pub(super) keys: Tensor<'g>,
    pub(super) values: Tensor<'g>,
}

/// The cosine and sine of each token's angles, `[rows, tokens, 1, size / 2]`.
#[derive(Clone, Copy)]
pub(super) struct Rotation<'g>(Tensor<'g>, Tensor<'g>);

impl<'a, 'g> Transformer<'a, 'g> {
    /// `weights` are all the parameters of `architecture`, which must divide over the mesh.
    pub(crate) fn new(
        map: &'g ShardMap,
        architecture: &'a Architecture,
        precision: Precision,
        weights: &[Tensor<'g>],
    ) -> Self {
        let (layers, layer_names, others) = Default::default();
        let mut model = Self { map, architecture, precision, layers, layer_names, others };
        let parameters = architecture.parameters(map.mesh()).expect("a mesh that divides").all();
        assert_eq!(parameters.len(), weights.len(), "a tensor for each parameter");
        for (parameter, &weight) in parameters.into_iter().zip(weights) {
            match parameter.name.trim_start_matches(ADAPTER_PREFIX).split_once("*.") {
                Some((_, name)) => {
                    model.layer_names.push(name.to_owned());
                    model.layers.push(weight);
                }
                None => drop(model.others.insert(parameter.name, weight)),
            }
        }
        model
    }

    /// The last layer's output for packed rows, of which the `is_real` tokens are not padding.
    pub(crate) fn packed_stream(
        &self,
        [tokens, is_real, positions]: [Tensor<'g>; 3],
        attention: Attention,
        keep: Keep,
    ) -> Tensor<'g> {
        let (rotation, first) = (self.rotation(positions), self.embed(tokens, is_real));
        self.map.graph().scan(&[first], self.layers(), keep, |carried, layer| {
            vec![self.layer(carried[0], layer, rotation, |Heads { queries, keys, values }| {
                attention.packed([queries, keys, values], positions)
            })]
        })[0]
    }

    /// The stacked parameters of the layers.
    pub(super) fn layers(&self) -> &[Tensor<'g>] {
        &self.layers
    }

    /// Padding gets zeros, and most models keep it so. The host's product skips such rows.
    pub(super) fn embed(&self, tokens: Tensor<'g>, is_real: Tensor<'g>) -> Tensor<'g> {
        // A trained table is float32, so that the gradients of a frequent token add up without loss.
        let found = embed(self.map, self.others[EMBEDDING], tokens).convert(self.precision.dtype());
        is_real.unsqueeze(2).select(found, found.constant(0.0))
    }

    pub(super) fn rotation(&self, positions: Tensor<'g>) -> Rotation<'g> {
        let frequencies = self.map.graph().vector(DType::F32, &self.architecture.frequencies);
        let angles = positions.convert(DType::F32).unsqueeze(2).unsqueeze(3) * frequencies;
        let dtype = self.precision.dtype();
        Rotation(angles.cos().convert(dtype), angles.sin().convert(dtype))
    }

    /// One layer on `stream` `[rows, tokens, hidden / tp]`.
    pub(super) fn layer(
        &self,
        stream: Tensor<'g>,
        weights: &[Tensor<'g>],
        rotation: Rotation<'g>,
        attend: impl FnOnce(Heads<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let layer: &Named<'g> = &self.layer_names.iter().cloned().zip(weights.to_vec()).collect();
        let ([rows, tokens, _], size) = (stream.sizes(), self.architecture.shape().head_size);

        let normal = self.normalize(stream, layer["input_layernorm.weight"]);
        let heads = |kind: &str| {
            let own = |outputs| if kind == "q" { outputs } else { self.own_kv_heads(outputs) };
            let flat = self.widen(normal, layer, &format!("self_attn.{kind}_proj"), own);
            let heads = flat.reshape(&[rows, tokens, flat.dims()[2] / size, size]);
            let scale = layer.get(&format!("self_attn.{kind}_norm.weight"));
            scale.map_or(heads, |&scale| self.rms_norm(heads, scale))
        };
        let (queries, keys, values) =
            (rotation.apply(heads("q")), rotation.apply(heads("k")), heads("v"));
        let (query_heads, kv_heads) = (queries.dims()[2], keys.dims()[2]);
        let queries = queries.reshape(&[rows, tokens, kv_heads, query_heads / kv_heads, size]);
        let attended = attend(Heads { queries, keys, values });
        let attended = attended.reshape(&[rows, tokens, query_heads * size]);
        let stream = stream + self.narrow(attended, layer, "self_attn.o_proj");

        let normal = self.normalize(stream, layer["post_attention_layernorm.weight"]);
        let [gate, up] =
            ["mlp.gate_proj", "mlp.up_proj"].map(|name| self.widen(normal, layer, name, |it| it));
        stream + self.narrow(gate * gate.sigmoid() * up, layer, "mlp.down_proj")
    }

    /// The two factors of the logits: the last layer's output `[rows, tokens, hidden]`, normalised,
    /// and a table `[vocabulary / tp, hidden]`.
    pub(super) fn logit_factors(&self, stream: Tensor<'g>) -> [Tensor<'g>; 2] {
        let name = if self.architecture.shape().tied { EMBEDDING } else { "lm_head.weight" };
        let table = self.map.all_gather(self.others[name].convert(stream.dtype()), &[FSDP], 1);
        [self.normalize(stream, self.others["model.norm.weight"]), table]
    }

    /// The value head's estimates `[rows, tokens]` from the last layer's output.
    pub(crate) fn values(&self, stream: Tensor<'g>) -> Tensor<'g> {
        let normal = self.normalize(stream, self.others["model.norm.weight"]).convert(DType::F32);
        (normal * self.others["value_head.weight"]).sum(&[2]) + self.others["value_head.bias"]
    }

    /// RMSNorm of the whole width.
    fn normalize(&self, stream: Tensor<'g>, scale: Tensor<'g>) -> Tensor<'g> {
        self.rms_norm(self.map.all_gather(stream, &[TP], 2), scale)
    }

    fn rms_norm(&self, values: Tensor<'g>, scale: Tensor<'g>) -> Tensor<'g> {
        let (wide, [size]) = (values.convert(DType::F32), scale.sizes());
        let mean_square = (wide * wide).row_sum() * (1.0 / size as f64);
        (wide * (mean_square + self.architecture.norm_epsilon).rsqrt() * scale)
            .convert(values.dtype())
    }

    /// From the whole residual width to this device's outputs, which `own` picks from those it holds.
    fn widen(
        &self,
        normal: Tensor<'g>,
        weights: &Named<'g>,
        module: &str,
        own: impl Fn(Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let part = |name| Some(weights.get(&format!("{module}.{name}"))?.convert(normal.dtype()));
        let matrix = self.gather_inputs(own(part("weight").expect("a matrix")));
        let pair = part("lora_A.weight").zip(part("lora_B.weight").map(&own));
        let product = self.product(normal, matrix, pair);
        part("bias").map_or(product, |bias| product + own(bias))
    }

    /// Joins the shards `[outputs, inputs / fsdp]` of a matrix. A GPU gathers only along an outermost
    /// dimension. Asked for another, its compiler would keep a transposed copy of the whole stack.
    fn gather_inputs(&self, shard: Tensor<'g>) -> Tensor<'g> {
        let ([outputs, inputs], shards) = (shard.sizes(), self.map.mesh().size(&[FSDP]));
        if shards == 1 {
            return shard;
        }
        let stacked = self.map.all_gather(shard, &[FSDP], 0).reshape(&[shards, outputs, inputs]);
        stacked.transpose(&[1, 0, 2]).reshape(&[outputs, shards * inputs])
    }

    /// From this device's inputs to its part of the residual width.
    fn narrow(&self, inner: Tensor<'g>, weights: &Named<'g>, module: &str) -> Tensor<'g> {
        let part = |name| Some(weights.get(&format!("{module}.{name}"))?.convert(inner.dtype()));
        let matrix = self.map.all_gather(part("weight").expect("a matrix"), &[FSDP], 0);
        let pair = part("lora_A.weight").zip(part("lora_B.weight"));
        self.map.reduce_scatter(self.product(inner, matrix, pair), &[TP], 2)
    }

    /// `inputs` through `matrix`, and through the adapter's `pair` beside it.
    fn product(
        &self,
        inputs: Tensor<'g>,
        matrix: Tensor<'g>,
        pair: Option<(Tensor<'g>, Tensor<'g>)>,
    ) -> Tensor<'g> {
        let through = |inputs: Tensor<'g>, matrix| inputs.dot(matrix, "rti,oi->rto");
        let plain = through(inputs, matrix);
        match pair.zip(self.architecture.lora.as_ref()) {
            Some(((down, up), lora)) => {
                plain.plus_product(through(through(inputs, down) * lora.scale(), up))
            }
            None => plain,
        }
    }

    /// With more `tp` devices than key-value heads each holds all of them, and uses only one.
    fn own_kv_heads(&self, outputs: Tensor<'g>) -> Tensor<'g> {
        let (shape, tp) = (self.architecture.shape(), self.map.mesh().size(&[TP]));
        if tp <= shape.kv_heads {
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
        let (Self(cos, sin), [.., size]) = (self, heads.sizes::<4>());
        let (first, second) = (heads.slice(3, 0..size / 2), heads.slice(3, size / 2..size));
        Tensor::concatenate(&[first * cos - second * sin, second * cos + first * sin], 3)
    }
}
