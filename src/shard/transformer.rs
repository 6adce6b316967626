//! The parameters of a transformer, and how each is split over a mesh.

use super::family::Declaration;
use super::{FSDP, Mesh, ModelFamily, Module, Parameter, Role, Spec, TP};
use crate::error::{At, Error, Result, ensure};
use crate::settings::check_range;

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

/// The family and the sizes of a transformer. Start from the default, a tiny Llama.
///
/// ```
/// let mut shape = keepfed::shard::TransformerShape::default();
/// shape.family = keepfed::shard::ModelFamily::QWEN3;
/// assert_eq!(shape.parameters(&"tp=2".parse()?)?[1].spec.to_string(), "_,tp,fsdp");
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransformerShape {
    /// What each layer is made of.
    pub family: &'static ModelFamily,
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
    /// Where attention sees only the latest tokens.
    pub sliding_window: Option<SlidingWindow>,
}

/// The layers of a transformer whose attention sees only the latest tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlidingWindow {
    /// How many a token sees, itself included.
    pub tokens: usize,
    /// For each layer, whether it has the window.
    pub layers: Vec<bool>,
}

impl Default for TransformerShape {
    fn default() -> Self {
        Self {
            family: ModelFamily::LLAMA,
            vocabulary: 24,
            hidden: 64,
            intermediate: 128,
            layers: 2,
            heads: 4,
            kv_heads: 2,
            head_size: 16,
            tied: false,
            sliding_window: None,
        }
    }
}

impl TransformerShape {
    /// The number of trained values.
    pub fn parameter_count(&self) -> u64 {
        self.split(true).iter().map(|parameter| parameter.elements() as u64).sum()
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
        let Self { hidden, heads, kv_heads, .. } = *self;
        let tp = mesh.size(&[TP]);
        ensure!(
            kv_heads.is_multiple_of(tp) || tp.is_multiple_of(kv_heads),
            "k_proj: its {kv_heads} heads can be neither split over tp={tp} nor copied evenly"
        );
        ensure!(heads.is_multiple_of(tp), "q_proj: its {heads} heads do not divide by tp={tp}");
        let is_even = hidden.is_multiple_of(tp);
        ensure!(is_even, "activations: their width {hidden} does not divide by tp={tp}");
        let parameters = self.split(tp <= kv_heads);
        for parameter in &parameters {
            parameter.spec.shard_dims(mesh, &parameter.dims).at(&parameter.name)?;
        }
        Ok(parameters)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { heads, kv_heads, .. } = *self;
        check_range("the vocabulary", self.vocabulary, 1..=MAX_DIMENSION)?;
        check_range("the hidden size", self.hidden, 1..=MAX_DIMENSION)?;
        check_range("the intermediate size", self.intermediate, 1..=MAX_DIMENSION)?;
        check_range("the number of layers", self.layers, 1..=MAX_LAYERS)?;
        check_range("the number of heads", heads, 1..=2048)?;
        check_range("the number of key-value heads", kv_heads, 1..=2048)?;
        check_range("the head size", self.head_size, 1..=2048)?;
        let is_even = heads.is_multiple_of(kv_heads);
        ensure!(is_even, "{heads} heads do not divide among {kv_heads} key-value heads");
        ensure!(self.head_size.is_multiple_of(2), "rotary positions need an even head size");
        if let Some(SlidingWindow { tokens, layers }) = &self.sliding_window {
            ensure!(*tokens > 0, "a sliding window needs a token");
            let [listed, all] = [layers.len(), self.layers];
            ensure!(listed == all, "the sliding window lists {listed} layers, and there are {all}");
        }
        Ok(())
    }

    /// The elements of a token that `module` makes on one of `tp` devices; or that it takes there,
    /// if it writes to the residual stream.
    pub(super) fn width(&self, module: Module, tp: usize) -> usize {
        match module {
            Module::Embedding | Module::Unembedding => self.vocabulary / tp,
            Module::Query | Module::Output => self.heads / tp * self.head_size,
            Module::Key | Module::Value => self.kv_heads.div_ceil(tp) * self.head_size,
            Module::QueryNorm | Module::KeyNorm => self.head_size,
            Module::Gate | Module::Up | Module::Down => self.intermediate / tp,
            Module::AttentionNorm | Module::FeedForwardNorm | Module::FinalNorm => self.hidden,
            Module::AfterAttentionNorm | Module::AfterFeedForwardNorm => self.hidden / tp,
            Module::ValueHead | Module::Tower => unreachable!("no family declares {module:?}"),
        }
    }

    /// The tokens that attention goes over, as a mean over the layers. That is `full` without a
    /// window, and with one at most `margin` more than it shows.
    pub(super) fn mean_context(&self, full: f64, margin: f64) -> f64 {
        let Some(SlidingWindow { tokens, layers }) = &self.sliding_window else { return full };
        let context =
            |&slides: &bool| if slides { full.min(*tokens as f64 + margin) } else { full };
        layers.iter().map(context).sum::<f64>() / layers.len() as f64
    }

    /// A head is never cut: with more `tp` devices than key-value heads, each holds them all.
    fn split(&self, split_kv_heads: bool) -> Vec<Parameter> {
        let declared = |(module, role, name): Declaration, is_stacked: bool| {
            let width = self.width(module, 1);
            let is_whole = matches!(module, Module::Key | Module::Value) && !split_kv_heads;
            let tp: &[&str] = if is_whole { &[] } else { &[TP] };
            let (mut dims, mut axes): (_, Vec<&[&str]>) = match (module, role) {
                (Module::AfterAttentionNorm | Module::AfterFeedForwardNorm, _) => {
                    (vec![width], vec![tp])
                }
                (_, Role::Scale) => (vec![width], vec![]),
                (_, Role::Bias) => (vec![width], vec![tp]),
                (Module::Output | Module::Down, _) => (vec![self.hidden, width], vec![&[FSDP], tp]),
                _ => (vec![width, self.hidden], vec![tp, &[FSDP]]),
            };
            let mut name = format!("{name}.{}", if role == Role::Bias { "bias" } else { "weight" });
            if is_stacked {
                name.insert_str(0, "model.layers.*.");
                dims.insert(0, self.layers);
                axes.splice(..0, (!axes.is_empty()).then_some(&[][..]));
            }
            Parameter { name, dims, spec: Spec::new(&axes), module, role }
        };
        let others = [
            (Module::FinalNorm, Role::Scale, "model.norm"),
            (Module::Embedding, Role::Weight, "model.embed_tokens"),
            (Module::Unembedding, Role::Weight, "lm_head"),
        ];
        let others = others.into_iter().filter(|&(it, ..)| it != Module::Unembedding || !self.tied);
        let block = self.family.block().map(|it| declared(it, true));
        block.chain(others.map(|it| declared(it, false))).collect()
    }
}
