//! The parameters of a Llama-family transformer, and how each is split over a mesh.

use super::{FSDP, Mesh, Spec, TP};
use crate::error::{At, Error, Result, ensure};

/// No dimension of a real model comes near this, and products of two cannot overflow.
const MAX_DIMENSION: usize = 1 << 22;
const MAX_LAYERS: usize = 4096;

/// The side of attention's tiles in a row of `tokens`. A row that is only two of the smallest has
/// none and is taken whole, since a loop would cost it more than skipping saves.
pub(crate) fn attention_tile(tokens: usize) -> Option<usize> {
    (tokens > 256).then(|| (tokens / 16).next_power_of_two().clamp(128, 512))
}

/// The positions and the tokens of the vocabulary whose logits exist at one time.
pub(crate) fn logits_tile(positions: usize, vocabulary: usize) -> (usize, usize) {
    let tokens = vocabulary.div_ceil(vocabulary.div_ceil(4096)).next_multiple_of(128);
    ((positions / 8).next_power_of_two().clamp(256, 1024).min(positions), tokens.min(vocabulary))
}

/// The sizes of a Llama-family transformer. Start from the default, a tiny model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransformerShape {
    /// Tokens in the vocabulary.
    pub vocabulary: usize,
    /// Width of the residual stream.
    pub hidden: usize,
    /// Width of the feed-forward layer.
    pub intermediate: usize,
    /// Number of layers.
    pub layers: usize,
    /// Query heads.
    pub heads: usize,
    /// Key-value heads.
    pub kv_heads: usize,
    /// Width of one head.
    pub head_size: usize,
    /// Whether the embedding also turns the last layer's output into logits.
    pub tied: bool,
    /// Whether queries, keys and values have biases, as in Qwen 2.
    pub head_biases: bool,
    /// Whether each head of the queries and keys is normalised, as in Qwen 3.
    pub head_norms: bool,
}

/// One parameter. Those of the layers are stacked along a first dimension.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in a Hugging Face checkpoint, with `*` for the layer's number.
    pub name: String,
    /// Its whole dimensions. A matrix is `[outputs, inputs]`.
    pub dims: Vec<usize>,
    /// How it is split.
    pub spec: Spec,
}

impl Parameter {
    /// Whether the first dimension counts layers.
    pub fn is_stacked(&self) -> bool {
        self.name.contains('*')
    }

    /// Whether it is a matrix or a convolution's filters, as opposed to a scale or a bias.
    pub fn is_matrix(&self) -> bool {
        self.dims.len() - usize::from(self.is_stacked()) >= 2
    }

    /// Whether it is a running statistic of a normalisation, which is measured and not trained.
    #[cfg(feature = "pjrt")]
    pub(crate) fn is_statistic(&self) -> bool {
        self.name.contains(".running_")
    }
}

impl Default for TransformerShape {
    fn default() -> Self {
        Self {
            vocabulary: 24,
            hidden: 64,
            intermediate: 128,
            layers: 2,
            heads: 4,
            kv_heads: 2,
            head_size: 16,
            tied: false,
            head_biases: false,
            head_norms: false,
        }
    }
}

impl TransformerShape {
    /// The number of trained values.
    pub fn parameter_count(&self) -> u64 {
        let count = |parameter: &Parameter| parameter.dims.iter().product::<usize>() as u64;
        self.split(true).iter().map(count).sum()
    }

    /// Every parameter as it lies on `mesh`: the layers' first, then the final normalisation,
    /// the embedding and, unless tied, the output matrix. An error names the tensor that does
    /// not divide, and the nearest mesh that does.
    pub fn parameters(&self, mesh: &Mesh) -> Result<Vec<Parameter>> {
        self.check()?;
        let mesh = mesh.for_model()?;
        self.divide(&mesh).map_err(|error| {
            let dividing =
                Mesh::all(mesh.devices()).into_iter().filter(|it| self.divide(it).is_ok());
            let nearest =
                dividing.min_by_key(|it| it.distance(&mesh)).expect("`data` divides anything");
            Error::invalid(format!("{error}; the nearest mesh that divides is {nearest}"))
        })
    }

    /// [`TransformerShape::parameters`], for a shape and a mesh that have been checked.
    pub(super) fn divide(&self, mesh: &Mesh) -> Result<Vec<Parameter>> {
        let (tp, heads, kv_heads) = (mesh.size(&[TP]), self.heads, self.kv_heads);
        ensure!(
            kv_heads.is_multiple_of(tp) || tp.is_multiple_of(kv_heads),
            "k_proj: its {kv_heads} heads can be neither split over tp={tp} nor copied evenly"
        );
        ensure!(heads.is_multiple_of(tp), "q_proj: its {heads} heads do not divide by tp={tp}");
        let hidden = self.hidden;
        ensure!(
            hidden.is_multiple_of(tp),
            "activations: their width {hidden} does not divide by tp={tp}"
        );
        let parameters = self.split(tp <= kv_heads);
        for parameter in &parameters {
            parameter.spec.shard_dims(mesh, &parameter.dims).at(&parameter.name)?;
        }
        Ok(parameters)
    }

    pub(super) fn check(&self) -> Result<()> {
        for (name, size, limit) in [
            ("vocabulary", self.vocabulary, MAX_DIMENSION),
            ("hidden size", self.hidden, MAX_DIMENSION),
            ("intermediate size", self.intermediate, MAX_DIMENSION),
            ("number of layers", self.layers, MAX_LAYERS),
            ("number of heads", self.heads, 2048),
            ("number of key-value heads", self.kv_heads, 2048),
            ("head size", self.head_size, 2048),
        ] {
            ensure!((1..=limit).contains(&size), "the {name} is {size}: it must be 1 to {limit}");
        }
        ensure!(
            self.heads.is_multiple_of(self.kv_heads),
            "{} heads do not divide among {} key-value heads",
            self.heads,
            self.kv_heads
        );
        ensure!(self.head_size.is_multiple_of(2), "rotary positions need an even head size");
        Ok(())
    }

    /// A head is never cut: with more `tp` devices than key-value heads, each holds them all.
    fn split(&self, split_kv_heads: bool) -> Vec<Parameter> {
        let Self { vocabulary, hidden, intermediate, layers, .. } = *self;
        let (queries, keys) = (self.heads * self.head_size, self.kv_heads * self.head_size);
        let kv_axes: &[&str] = if split_kv_heads { &[TP] } else { &[] };
        let of = |name: &str, dims: &[usize], spec: &[&[&str]]| Parameter {
            name: name.to_owned(),
            dims: dims.to_vec(),
            spec: Spec::new(spec),
        };
        let scale = |name| of(name, &[layers, hidden], &[]);
        let up = |name, width, axes| of(name, &[layers, width, hidden], &[&[], axes, &[FSDP]]);
        let down = |name, width| of(name, &[layers, hidden, width], &[&[], &[FSDP], &[TP]]);
        let table = |name| of(name, &[vocabulary, hidden], &[&[TP], &[FSDP]]);
        let mut parameters = vec![
            scale("model.layers.*.input_layernorm.weight"),
            up("model.layers.*.self_attn.q_proj.weight", queries, &[TP]),
            up("model.layers.*.self_attn.k_proj.weight", keys, kv_axes),
            up("model.layers.*.self_attn.v_proj.weight", keys, kv_axes),
            down("model.layers.*.self_attn.o_proj.weight", queries),
            scale("model.layers.*.post_attention_layernorm.weight"),
            up("model.layers.*.mlp.gate_proj.weight", intermediate, &[TP]),
            up("model.layers.*.mlp.up_proj.weight", intermediate, &[TP]),
            down("model.layers.*.mlp.down_proj.weight", intermediate),
        ];
        if self.head_biases {
            let bias = |name, width, axes| of(name, &[layers, width], &[&[], axes]);
            parameters.extend([
                bias("model.layers.*.self_attn.q_proj.bias", queries, &[TP]),
                bias("model.layers.*.self_attn.k_proj.bias", keys, kv_axes),
                bias("model.layers.*.self_attn.v_proj.bias", keys, kv_axes),
            ]);
        }
        if self.head_norms {
            let names = [
                "model.layers.*.self_attn.q_norm.weight",
                "model.layers.*.self_attn.k_norm.weight",
            ];
            parameters.extend(names.map(|name| of(name, &[layers, self.head_size], &[])));
        }
        parameters
            .extend([of("model.norm.weight", &[hidden], &[]), table("model.embed_tokens.weight")]);
        parameters.extend((!self.tied).then(|| table("lm_head.weight")));
        parameters
    }
}
