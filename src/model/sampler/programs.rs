//! The sampler's side on the devices: its cache, and the programs that update it in place.
//!
//! Heads and vocabulary are split over `tp`, and the weights over `fsdp` too. Every device works
//! on every row.

use std::collections::BTreeMap;

use super::{Draw, Sampled, SamplerSettings, Slot};
use crate::DType;
use crate::device_kernels::{
    Distribution, cached_attention, likeliest, sample, sample_among_likeliest,
};
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::model::transformer::{Heads, Transformer};
use crate::model::{Architecture, Weights};
use crate::pjrt::as_bytes;
use crate::shard::{Spec, TP};
use crate::spmd::{Array, Compiled, Devices, Layout, Program, ShardMap};

/// A row's words before its tokens: slot, first position, token count, and two random ones.
const HEADER: usize = 5;

/// One sequence's part in a call.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) slot: usize,
    pub(super) start: usize,
    pub(super) key: u64,
    pub(super) draw: Draw,
    pub(super) tokens: Vec<u32>,
}

/// The most that one call takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallSize {
    pub(super) rows: usize,
    pub(super) tokens: usize,
}

pub(super) struct CachePrograms {
    pub(super) devices: Devices,
    settings: SamplerSettings,
    extenders: BTreeMap<CallSize, Compiled>,
    copier: Compiled,
    takes_draws: bool,
    /// Keys and values.
    cache: Vec<Array>,
}

impl CachePrograms {
    pub(super) fn new(devices: &Devices, spec: &SamplerSpec<'_>) -> Result<Self> {
        let mut extenders = BTreeMap::new();
        for &size in spec.call_sizes().as_flattened() {
            let program = spec.extend(&ShardMap::for_devices(devices), size)?;
            extenders.insert(size, devices.compile(&program)?);
        }
        let cache = spec.cache(&ShardMap::for_devices(devices));
        Ok(Self {
            devices: devices.clone(),
            settings: spec.settings.clone(),
            extenders,
            copier: devices.compile(&spec.copy(&ShardMap::for_devices(devices))?)?,
            takes_draws: spec.temperature.is_none(),
            cache: vec![devices.zeros(&cache)?, devices.zeros(&cache)?],
        })
    }

    /// Adds each chunk's tokens to its slot, and returns the token drawn after them.
    pub(super) fn extend(
        &mut self,
        size: CallSize,
        weights: &Weights,
        chunks: &[Chunk],
    ) -> Result<Vec<Sampled>> {
        let width = HEADER + size.tokens;
        let mut words = vec![0; size.rows * width];
        // An unused row names a slot past the end, so its writes are skipped.
        let unused = Chunk { slot: self.settings.slots, ..Chunk::default() };
        let mut limits = Vec::with_capacity(size.rows * Draw::NUMBERS);
        for (number, words) in words.chunks_mut(width).enumerate() {
            let Chunk { slot, start, key, draw, tokens } = chunks.get(number).unwrap_or(&unused);
            limits.extend(draw.numbers());
            let header = [*slot as u64, *start as u64, tokens.len() as u64, *key, key >> 32];
            words[..HEADER].copy_from_slice(&header.map(|word| word as u32));
            words[HEADER..HEADER + tokens.len()].copy_from_slice(tokens);
        }
        let words = self.devices.scatter(&words_layout(size.rows, width), as_bytes(&words))?;
        let upload_limits = || self.devices.scatter(&limits_layout(size.rows), as_bytes(&limits));
        let limits = self.takes_draws.then(upload_limits).transpose()?;
        let mut arguments: Vec<_> = self.cache.drain(..).map(Array::donate).collect();
        arguments.extend(weights.arrays().chain([&words]).chain(&limits).map(Array::lend));
        self.cache = self.extenders[&size].run(arguments)?.0;
        let draws = self.cache.pop().expect("the draws").to_vec::<f32>()?;
        let sampled = |(chunk, &[token, log_probability]): (&Chunk, &[f32; 2])| Sampled {
            slot: Slot(chunk.slot),
            token: token as u32,
            log_probability,
        };
        Ok(chunks.iter().zip(draws.as_chunks().0).map(sampled).collect())
    }

    /// Copies the first slot of each pair over the second.
    pub(super) fn copy(&mut self, pairs: &[[usize; 2]]) -> Result<()> {
        let capacity = self.settings.copied_slots();
        for pairs in pairs.chunks(capacity) {
            let mut words: Vec<_> = pairs.iter().flatten().map(|&slot| slot as u32).collect();
            words.resize(2 * capacity, self.settings.slots as u32);
            let words = self.devices.scatter(&words_layout(capacity, 2), as_bytes(&words))?;
            let arguments = self.cache.drain(..).map(Array::donate).chain([words.lend()]);
            self.cache = self.copier.run(arguments.collect())?.0;
        }
        Ok(())
    }
}

fn words_layout(rows: usize, words: usize) -> Layout {
    Layout::replicated(DType::U32, &[rows, words])
}

fn limits_layout(rows: usize) -> Layout {
    Layout::replicated(DType::F32, &[rows, Draw::NUMBERS])
}

/// All that decides the programs' text, apart from the mesh.
pub(super) struct SamplerSpec<'a> {
    pub(super) architecture: &'a Architecture,
    pub(super) settings: &'a SamplerSettings,
    pub(super) max_tokens: usize,
    /// Without one, each sequence brings a [`Draw`] of its own.
    pub(super) temperature: Option<f64>,
}

impl SamplerSpec<'_> {
    /// A small and a full call for decoding, then the same for prompts. The small one keeps the
    /// last stragglers cheap.
    pub(super) fn call_sizes(&self) -> [[CallSize; 2]; 2] {
        let SamplerSettings { slots, decode_rows, prefill_rows, prefill_tokens, .. } =
            *self.settings;
        let both =
            |rows: usize, tokens| [rows.div_ceil(4), rows].map(|rows| CallSize { rows, tokens });
        let prefill_tokens = prefill_tokens.min(self.max_tokens);
        [both(decode_rows.min(slots), 1), both(prefill_rows.min(slots), prefill_tokens)]
    }

    /// `[slots, layers, kv_heads, max_tokens, size]`. A head that several devices use is cached on each.
    fn cache(&self, map: &ShardMap) -> Layout {
        let mesh = map.mesh();
        let shape = self.architecture.shape();
        let heads = shape.kv_heads.max(mesh.size(&[TP]));
        let dims = [self.settings.slots, shape.layers, heads, self.max_tokens, shape.head_size];
        Layout::new(
            self.settings.precision.activations(map.graph()),
            &dims,
            Spec::new(&[&[], &[], &[TP]]),
        )
    }

    pub(super) fn extend(&self, map: &ShardMap, size: CallSize) -> Result<Program> {
        let CallSize { rows, tokens } = size;
        let architecture = self.architecture;
        let cache = map.inputs(&vec![self.cache(map); 2])?;
        let parameters = architecture.parameters(map.mesh())?.all();
        let weights = &map.inputs(&self.settings.precision.layouts(&parameters))?;
        let words = map.input(&words_layout(rows, HEADER + tokens))?;
        let [slots, starts, counts] = [0, 1, 2].map(|word| words.slice(1, word..word + 1));
        let count_to = |size: usize| map.graph().iota(DType::U32, &[size], 0);
        let positions = starts + count_to(tokens);

        let model = Transformer::new(map, architecture, self.settings.precision, weights);
        let rotations = model.rotations(positions);
        let is_real = (count_to(tokens) + 1.0).at_most(counts);
        let first =
            [model.embed(words.slice(1, HEADER..HEADER + tokens), is_real), cache[0], cache[1]];
        let stacks = [&model.stacks[..], &[count_to(architecture.shape().layers)]].concat();
        let last = map.graph().scan(&first, &stacks, Keep::Nothing, |carried, layer| {
            let number = layer[layer.len() - 1];
            let mut next = carried.to_vec();
            let attend = |Heads { queries, keys, values, window }| {
                // A short row's padding lands past its tokens, unseen until they overwrite it.
                let heads = count_to(keys.dims()[2]);
                let places =
                    Tensor::stack([slots.unsqueeze(2), number, heads, positions.unsqueeze(2)]);
                next[1] = carried[1].put(places, keys);
                next[2] = carried[2].put(places, values);
                cached_attention([queries, next[1], next[2]], words.slice(1, 0..3), number, window)
            };
            next[0] = model.layer(carried[0], layer, rotations, attend);
            next
        });
        map.update(cache[0], last[1]);
        map.update(cache[1], last[2]);

        let last_places = counts.maximum(counts.constant(1.0)) - 1.0;
        let ends = last[0].take(Tensor::stack([count_to(rows).unsqueeze(1), last_places]));
        let [hidden, table] = model.logit_factors(ends);
        let logits =
            hidden.reshape(&[rows, table.dims()[1]]).dot_in(model.factors(), table, "rw,vw->rv");
        let keys = words.slice(1, 3..HEADER);
        let distribution;
        let drawn = match self.temperature {
            Some(0.0) => {
                distribution = Distribution::new(map, logits, 1.0);
                likeliest(&distribution)
            }
            Some(temperature) => {
                distribution = Distribution::new(map, logits, temperature);
                sample(&distribution, keys)
            }
            None => {
                let numbers = map.input(&limits_layout(rows))?;
                let [temperature, limits @ ..] =
                    [0, 1, 2, 3].map(|at| numbers.slice(1, at..at + 1));
                distribution =
                    Distribution::new(map, logits.convert(DType::F32) / temperature, 1.0);
                sample_among_likeliest(&distribution, keys, limits)
            }
        };
        let draws = Tensor::stack([drawn.convert(DType::F32), distribution.log_probability(drawn)]);
        map.output(draws, Spec::default());
        Ok(map.program())
    }

    pub(super) fn copy(&self, map: &ShardMap) -> Result<Program> {
        let cache = map.inputs(&vec![self.cache(map); 2])?;
        let count = self.settings.copied_slots();
        let pairs = map.input(&words_layout(count, 2))?;
        // A layer at a time, since what is copied is held twice on its way.
        let layers = self.architecture.shape().layers;
        let copied = map.graph().count_to(layers, [cache[0], cache[1]], |layer, cache| {
            let column = |at: usize| pairs.slice(1, at..at + 1).reshape(&[count]);
            let [from, to] = [0, 1].map(|at| Tensor::stack([column(at), layer]));
            cache.map(|entries| entries.put(to, entries.take(from)))
        });
        cache.iter().zip(copied).for_each(|(&old, new)| map.update(old, new));
        Ok(map.program())
    }
}
