//! The sampler's side on the devices: its cache, and the programs that update it in place.
//!
//! Heads and vocabulary are split over `tp`, and the weights over `fsdp` too. Every device works
//! on every row.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draw, SamplerSettings};
use crate::DType;
use crate::device_kernels::{Distribution, PagedRows, likeliest, sample, sample_among_likeliest};
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::model::transformer::{Heads, Transformer};
use crate::model::{Architecture, Weights};
use crate::pjrt::as_bytes;
use crate::shard::{PAGE_TOKENS, Spec, TP, cache_pages};
use crate::spmd::{Array, Compiled, Devices, Layout, Program, ShardMap};

/// A row's first words: its first position, its count of tokens, and two random ones. Its tokens
/// follow, and then its page table.
const HEADER: usize = 4;

/// What the devices do in one step.
pub(super) struct Call<'a> {
    /// These come first, in this order.
    pub(super) copies: Vec<PageCopy>,
    pub(super) size: CallSize,
    pub(super) chunks: Vec<Chunk<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct PageCopy {
    pub(super) source: usize,
    pub(super) target: usize,
}

/// One sequence's part in a call.
#[derive(Default)]
pub(super) struct Chunk<'a> {
    pub(super) start: usize,
    pub(super) tokens: &'a [u32],
    pub(super) pages: &'a [usize],
    pub(super) key: u64,
    pub(super) draw: Draw,
}

/// The token that was drawn after a chunk.
pub(super) struct Choice {
    pub(super) token: u32,
    pub(super) log_probability: f32,
}

/// The most that one call takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallSize {
    pub(super) rows: usize,
    pub(super) tokens: usize,
}

pub(super) struct CachePrograms {
    pub(super) devices: Devices,
    pages: usize,
    table_pages: usize,
    copied_pages: usize,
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
            pages: spec.pages(),
            table_pages: spec.table_pages(),
            copied_pages: spec.copied_pages(),
            extenders,
            copier: devices.compile(&spec.copy(&ShardMap::for_devices(devices))?)?,
            takes_draws: spec.temperature.is_none(),
            cache: vec![devices.zeros(&cache)?, devices.zeros(&cache)?],
        })
    }

    /// Adds each chunk's tokens to its pages, and returns the token drawn after them.
    pub(super) fn run(&mut self, weights: &Weights, call: &Call<'_>) -> Result<Vec<Choice>> {
        let Call { copies, size, chunks } = call;
        self.copy(copies)?;
        let width = HEADER + size.tokens + self.table_pages;
        let mut words = vec![0; size.rows * width];
        let unused = Chunk::default();
        let mut limits = Vec::with_capacity(size.rows * Draw::NUMBERS);
        for (number, words) in words.chunks_mut(width).enumerate() {
            let Chunk { start, tokens, pages, key, draw } = chunks.get(number).unwrap_or(&unused);
            limits.extend(draw.numbers());
            let header = [*start as u64, tokens.len() as u64, *key, key >> 32];
            words[..HEADER].copy_from_slice(&header.map(|word| word as u32));
            words[HEADER..HEADER + tokens.len()].copy_from_slice(tokens);
            for (word, &page) in words[HEADER + size.tokens..].iter_mut().zip(*pages) {
                *word = page as u32;
            }
        }
        let words = self.devices.scatter(&words_layout(size.rows, width), as_bytes(&words))?;
        let upload_limits = || self.devices.scatter(&limits_layout(size.rows), as_bytes(&limits));
        let limits = self.takes_draws.then(upload_limits).transpose()?;
        let mut arguments: Vec<_> = self.cache.drain(..).map(Array::donate).collect();
        arguments.extend(weights.arrays().chain([&words]).chain(&limits).map(Array::lend));
        self.cache = self.extenders[size].run(arguments)?.0;
        let draws = self.cache.pop().expect("the draws").to_vec::<f32>()?;
        let choice =
            |&[token, log_probability]: &[f32; 2]| Choice { token: token as u32, log_probability };
        Ok(draws.as_chunks().0[..chunks.len()].iter().map(choice).collect())
    }

    fn copy(&mut self, copies: &[PageCopy]) -> Result<()> {
        let capacity = self.copied_pages;
        for batch in batches(copies, capacity) {
            let pages = batch.iter().flat_map(|copy| [copy.source, copy.target]);
            let mut words = Vec::from_iter(pages.map(|page| page as u32));
            // An unused pair names a page past the end, so it is skipped.
            words.resize(2 * capacity, self.pages as u32);
            let words = self.devices.scatter(&words_layout(capacity, 2), as_bytes(&words))?;
            let arguments = self.cache.drain(..).map(Array::donate).chain([words.lend()]);
            self.cache = self.copier.run(arguments.collect())?.0;
        }
        Ok(())
    }
}

/// Runs of up to `capacity` copies. Those in one run all read before any writes, so none may touch
/// an earlier one's target.
pub(super) fn batches(
    mut copies: &[PageCopy],
    capacity: usize,
) -> impl Iterator<Item = &[PageCopy]> {
    std::iter::from_fn(move || {
        let mut targets = BTreeSet::new();
        let is_apart = |it: &&PageCopy| !targets.contains(&it.source) && targets.insert(it.target);
        let count = copies.iter().take(capacity).take_while(is_apart).count();
        copies.split_off(..count).filter(|batch| !batch.is_empty())
    })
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

    pub(super) fn pages(&self) -> usize {
        cache_pages(self.settings.cache_size(), self.settings.slots, self.max_tokens)
    }

    fn table_pages(&self) -> usize {
        self.max_tokens.div_ceil(PAGE_TOKENS)
    }

    /// The most pages that one call copies.
    fn copied_pages(&self) -> usize {
        self.settings.decode_rows.min(self.settings.slots.div_ceil(8))
    }

    /// `[pages, layers, kv_heads, PAGE_TOKENS, size]`. A head that several devices use is cached on each.
    fn cache(&self, map: &ShardMap) -> Layout {
        let shape = self.architecture.shape();
        let heads = shape.kv_heads.max(map.mesh().size(&[TP]));
        let dims = [self.pages(), shape.layers, heads, PAGE_TOKENS, shape.head_size];
        let dtype = self.settings.precision.activations(map.graph());
        Layout::new(dtype, &dims, Spec::new(&[&[], &[], &[TP]]))
    }

    pub(super) fn extend(&self, map: &ShardMap, size: CallSize) -> Result<Program> {
        let CallSize { rows, tokens } = size;
        let architecture = self.architecture;
        let cache = map.inputs(&vec![self.cache(map); 2])?;
        let parameters = architecture.parameters(map.mesh())?.all();
        let weights = &map.inputs(&self.settings.precision.layouts(&parameters))?;
        let width = HEADER + tokens + self.table_pages();
        let words = map.input(&words_layout(rows, width))?;
        let [starts, counts] = [0, 1].map(|word| words.slice(1, word..word + 1));
        let paged = PagedRows { starts, counts, tables: words.slice(1, HEADER + tokens..width) };
        let count_to = |size: usize| map.graph().iota(DType::U32, &[size], 0);

        let model = Transformer::new(map, architecture, self.settings.precision, weights);
        let rotations = model.rotations(paged.positions(tokens));
        let embedded = model.embed(words.slice(1, HEADER..HEADER + tokens), paged.is_real(tokens));
        let first = [embedded, cache[0], cache[1]];
        let stacks = [&model.stacks[..], &[count_to(architecture.shape().layers)]].concat();
        let last = map.graph().scan(&first, &stacks, Keep::Nothing, |carried, layer| {
            let number = layer[layer.len() - 1];
            let mut next = carried.to_vec();
            let attend = |Heads { queries, keys, values, window }| {
                next[1] = paged.write(carried[1], number, keys);
                next[2] = paged.write(carried[2], number, values);
                paged.attend([queries, next[1], next[2]], number, window)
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
        let keys = words.slice(1, 2..HEADER);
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
        let count = self.copied_pages();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_touches_an_earlier_ones_target_begins_a_new_batch() {
        let copies = [[0, 1], [0, 2], [0, 3], [0, 4], [4, 5], [0, 5], [6, 0]]
            .map(|[source, target]| PageCopy { source, target });
        assert_eq!(Vec::from_iter(batches(&copies, 3).map(<[_]>::len)), [3, 1, 1, 2]);
    }
}
