//! The sampler's side on the devices: its cache, and the programs that update it in place.
//!
//! Heads and vocabulary are split over `tp`, and the weights over `fsdp` too. Every device works
//! on every row.

use super::SamplerSettings;
use crate::DType;
use crate::device_kernels::{Distribution, cached_attention, likeliest, sample};
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::model::transformer::{Heads, Transformer};
use crate::model::{Architecture, Weights};
use crate::pjrt::as_bytes;
use crate::shard::{Mesh, Spec, TP};
use crate::spmd::{Array, Compiled, Devices, Layout, Program, ShardMap};

/// A row's words before its tokens: slot, first position, token count, and two random ones.
const HEADER: usize = 5;

/// One sequence's part in a call.
pub(super) struct Row {
    pub(super) slot: usize,
    pub(super) start: usize,
    pub(super) key: u64,
    pub(super) tokens: Vec<u32>,
}

pub(super) struct Programs {
    pub(super) devices: Devices,
    slots: usize,
    /// Rows, tokens and program: a small and a full one for decoding, then the same for prefill.
    extenders: Vec<(usize, usize, Compiled)>,
    copier: (usize, Compiled),
    /// Keys and values.
    cache: Vec<Array>,
}

impl Programs {
    pub(super) fn new(devices: &Devices, recipe: &Recipe<'_>) -> Result<Self> {
        let settings = recipe.settings;
        let mut extenders = Vec::new();
        for (rows, tokens) in recipe.shapes() {
            extenders.push((
                rows,
                tokens,
                devices.compile(&recipe.extend(
                    &ShardMap::for_devices(devices),
                    rows,
                    tokens,
                )?)?,
            ));
        }
        Ok(Self {
            devices: devices.clone(),
            slots: settings.slots,
            extenders,
            copier: (recipe.copied_slots(), devices.compile(&recipe.copy()?)?),
            cache: vec![devices.zeros(&recipe.cache())?, devices.zeros(&recipe.cache())?],
        })
    }

    /// The number, rows and tokens of the program for `waiting` sequences.
    pub(super) fn choose(&self, prefill: bool, waiting: usize) -> (usize, usize, usize) {
        let small = 2 * usize::from(prefill);
        let program = small + usize::from(waiting > self.extenders[small].0);
        (program, self.extenders[program].0, self.extenders[program].1)
    }

    /// Adds each row's tokens to its slot, and returns the token drawn after them with its
    /// log-probability.
    pub(super) fn extend(
        &mut self,
        program: usize,
        weights: &Weights,
        rows: &[Row],
    ) -> Result<Vec<(u32, f32)>> {
        let (capacity, tokens, program) = &self.extenders[program];
        let mut words = vec![0; capacity * (HEADER + tokens)];
        for (number, words) in words.chunks_mut(HEADER + tokens).enumerate() {
            // An unused row names a slot past the end, so its writes are skipped.
            let unused = Row { slot: self.slots, start: 0, key: 0, tokens: Vec::new() };
            let Row { slot, start, key, tokens } = rows.get(number).unwrap_or(&unused);
            let count = tokens.len() as u32;
            words[..HEADER].copy_from_slice(&[
                *slot as u32,
                *start as u32,
                count,
                *key as u32,
                (key >> 32) as u32,
            ]);
            words[HEADER..HEADER + tokens.len()].copy_from_slice(tokens);
        }
        let words =
            self.devices.scatter(&words_layout(*capacity, HEADER + tokens), as_bytes(&words))?;
        let mut arguments: Vec<_> = self.cache.drain(..).map(Array::donate).collect();
        arguments.extend(weights.arrays().chain([&words]).map(Array::lend));
        self.cache = program.run(arguments)?.0;
        let draws = self.cache.pop().expect("the draws").to_vec::<f32>()?;
        Ok(draws.chunks(2).map(|draw| (draw[0] as u32, draw[1])).collect())
    }

    /// Copies the first slot of each pair over the second.
    pub(super) fn copy(&mut self, pairs: &[[usize; 2]]) -> Result<()> {
        let (capacity, program) = &self.copier;
        for pairs in pairs.chunks(*capacity) {
            let mut words: Vec<_> = pairs.iter().flatten().map(|&slot| slot as u32).collect();
            words.resize(2 * capacity, self.slots as u32);
            let words = self.devices.scatter(&words_layout(*capacity, 2), as_bytes(&words))?;
            let arguments = self.cache.drain(..).map(Array::donate).chain([words.lend()]);
            self.cache = program.run(arguments.collect())?.0;
        }
        Ok(())
    }
}

fn words_layout(rows: usize, words: usize) -> Layout {
    Layout::replicated(DType::U32, &[rows, words])
}

/// All that decides the programs' text.
pub(super) struct Recipe<'a> {
    pub(super) mesh: &'a Mesh,
    pub(super) architecture: &'a Architecture,
    pub(super) settings: &'a SamplerSettings,
    pub(super) max_tokens: usize,
    pub(super) temperature: f64,
}

impl Recipe<'_> {
    /// A quarter-size program beside each full one keeps the last stragglers cheap.
    pub(super) fn shapes(&self) -> impl Iterator<Item = (usize, usize)> {
        let SamplerSettings { slots, decode_rows, prefill_rows, prefill_tokens, .. } =
            *self.settings;
        [
            (decode_rows.min(slots), 1),
            (prefill_rows.min(slots), prefill_tokens.min(self.max_tokens)),
        ]
        .into_iter()
        .flat_map(|(rows, tokens)| [(rows.div_ceil(4), tokens), (rows, tokens)])
    }

    /// `[slots, layers, kv_heads, max_tokens, size]`. A head that several devices use is cached on each.
    fn cache(&self) -> Layout {
        let shape = self.architecture.shape();
        let heads = shape.kv_heads.max(self.mesh.size(&[TP]));
        let dims = [self.settings.slots, shape.layers, heads, self.max_tokens, shape.head_size];
        Layout::new(self.settings.precision.dtype(), &dims, Spec::new(&[&[], &[], &[TP]]))
    }

    pub(super) fn extend(&self, map: &ShardMap, rows: usize, tokens: usize) -> Result<Program> {
        let architecture = self.architecture;
        let cache = map.inputs(&[self.cache(), self.cache()])?;
        let parameters = architecture.parameters(self.mesh)?.all();
        let weights = &map.inputs(&self.settings.precision.layouts(&parameters))?;
        let words = map.input(&words_layout(rows, HEADER + tokens))?;
        let [slots, starts, counts] = [0, 1, 2].map(|word| words.slice(1, word..word + 1));
        let count_to = |size: usize| map.graph().iota(DType::U32, &[size], 0);
        let positions = starts + count_to(tokens);

        let model = Transformer::new(map, architecture, self.settings.precision, weights);
        let rotation = model.rotation(positions);
        let is_real = (count_to(tokens) + 1.0).at_most(counts);
        let first =
            [model.embed(words.slice(1, HEADER..HEADER + tokens), is_real), cache[0], cache[1]];
        let stacks = [model.layers(), &[count_to(architecture.shape().layers)]].concat();
        let last = map.graph().scan(&first, &stacks, Keep::Nothing, |carried, layer| {
            let (mut next, number) = (carried.to_vec(), layer[layer.len() - 1]);
            next[0] =
                model.layer(carried[0], layer, rotation, |Heads { queries, keys, values }| {
                    // A short row's padding lands past its tokens, unseen until they overwrite it.
                    let heads = count_to(keys.dims()[2]);
                    let places =
                        Tensor::stack([slots.unsqueeze(2), number, heads, positions.unsqueeze(2)]);
                    (next[1], next[2]) =
                        (carried[1].put(places, keys), carried[2].put(places, values));
                    cached_attention([queries, next[1], next[2]], words.slice(1, 0..3), number)
                });
            next
        });
        map.update(cache[0], last[1]);
        map.update(cache[1], last[2]);

        let ends = last[0].take(Tensor::stack([
            count_to(rows).unsqueeze(1),
            counts.maximum(counts.constant(1.0)) - 1.0,
        ]));
        let [hidden, table] = model.logit_factors(ends);
        let logits = hidden.reshape(&[rows, table.dims()[1]]).dot(table, "rw,vw->rv");
        let is_greedy = self.temperature == 0.0;
        let temperature = if is_greedy { 1.0 } else { self.temperature };
        let distribution = Distribution::new(map, logits, temperature);
        let drawn = match is_greedy {
            true => likeliest(&distribution),
            false => sample(&distribution, words.slice(1, 3..HEADER)),
        };
        map.output(
            Tensor::stack([drawn.convert(DType::F32), distribution.log_probability(drawn)]),
            Spec::default(),
        );
        Ok(map.program())
    }

    /// The most in one call.
    fn copied_slots(&self) -> usize {
        self.settings.decode_rows.min(self.settings.slots.div_ceil(8))
    }

    pub(super) fn copy(&self) -> Result<Program> {
        let map = ShardMap::new(self.mesh);
        let cache = map.inputs(&[self.cache(), self.cache()])?;
        let pairs = map.input(&words_layout(self.copied_slots(), 2))?;
        // A layer at a time, since what is copied is held twice on its way.
        let layers = self.architecture.shape().layers;
        let copied = map.graph().count_to(layers, [cache[0], cache[1]], |layer, cache| {
            let [from, to] = [0, 1].map(|at| {
                Tensor::stack([pairs.slice(1, at..at + 1).reshape(&[self.copied_slots()]), layer])
            });
            cache.map(|entries| entries.put(to, entries.take(from)))
        });
        cache.iter().zip(copied).for_each(|(&old, new)| map.update(old, new));
        Ok(map.program())
    }
}
