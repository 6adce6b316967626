//! A batched sampler with a key-value cache.
//!
//! Each sequence has a slot in the cache, and each call of the device takes whichever sequences
//! are ready. One that waits for a tool keeps its slot and costs no time.

mod programs;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use self::programs::{Programs, Recipe, Row};
use super::{Architecture, Precision, Weights};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::random::Random;
use crate::shard::{Mesh, Parameters};
use crate::spmd::{Array, Devices, Program, ShardMap};

/// The sampler's sizes. They trade memory for speed, and never change what is sampled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SamplerSettings {
    /// Sequences in flight.
    pub slots: usize,
    /// The most sequences that advance by one token in one call of the device.
    pub decode_rows: usize,
    /// The most sequences that take in a prompt or a tool's reply in one call.
    pub prefill_rows: usize,
    /// The most tokens that each of those takes in.
    pub prefill_tokens: usize,
    /// The type of activations, of the cache and of the matrices.
    pub precision: Precision,
}

impl Default for SamplerSettings {
    fn default() -> Self {
        Self {
            slots: 64,
            decode_rows: 64,
            prefill_rows: 8,
            prefill_tokens: 32,
            precision: Precision::Auto,
        }
    }
}

impl SamplerSettings {
    pub(crate) fn check(&self) -> Result<()> {
        for (name, value) in [
            ("slots", self.slots),
            ("decode_rows", self.decode_rows),
            ("prefill_rows", self.prefill_rows),
            ("prefill_tokens", self.prefill_tokens),
        ] {
            ensure!(
                (1..=1 << 16).contains(&value),
                "sampler.{name} is {value}: it must be 1 to 65536"
            );
        }
        Ok(())
    }
}

/// A sequence's place in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub(crate) usize);

impl Slot {
    /// Its number, below [`SamplerSettings::slots`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// A token that was drawn. Its sequence rests until it is fed or released.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampled {
    /// The sequence.
    pub slot: Slot,
    /// The token. It is not part of the sequence until it is fed back.
    pub token: u32,
    /// Its log-probability at the sampling temperature.
    pub log_probability: f32,
}

struct Sequence {
    /// Tokens that are in the cache.
    cached: usize,
    /// Tokens that are yet to go through the model.
    pending: Vec<u32>,
    random: Random,
    /// For the one that computes a group's prompt: the prompt's last token, and the others.
    group: Option<(u32, Vec<usize>)>,
    resting: bool,
}

struct Rounded {
    /// It tells those weights from others, and does not keep them on the devices.
    origin: Weak<Vec<Array>>,
    weights: Weights,
}

/// Samples many sequences at once. It compiles all of its programs when it is made.
pub struct Sampler {
    architecture: Architecture,
    parameters: Parameters,
    precision: Precision,
    programs: Programs,
    /// The last weights that were given in float32 though the programs take less.
    rounded: Option<Rounded>,
    max_tokens: usize,
    sequences: Vec<Option<Sequence>>,
    free: Vec<usize>,
    /// The slots with one pending token, and those with more, each with its turn's number.
    queues: [VecDeque<(u64, usize)>; 2],
    turns: u64,
}

impl Sampler {
    /// A sampler for sequences of up to `max_tokens`, from the softmax of `logits / temperature`.
    /// At a temperature of 0 it takes the likeliest token, and gives its log-probability at 1.
    pub fn new(
        devices: &Devices,
        architecture: &Architecture,
        settings: &SamplerSettings,
        max_tokens: usize,
        temperature: f64,
    ) -> Result<Self> {
        settings.check()?;
        ensure!(temperature >= 0.0 && temperature.is_finite(), "the temperature must be 0 or more");
        ensure!((1..=1 << 24).contains(&max_tokens), "sequences cannot have {max_tokens} tokens");
        let precision = settings.precision.on(devices);
        let settings = &SamplerSettings { precision, ..*settings };
        let recipe =
            Recipe { mesh: devices.mesh(), architecture, settings, max_tokens, temperature };
        Ok(Self {
            architecture: architecture.clone(),
            parameters: architecture.parameters(devices.mesh())?,
            precision,
            programs: Programs::new(devices, &recipe)?,
            rounded: None,
            max_tokens,
            sequences: (0..settings.slots).map(|_| None).collect(),
            free: (0..settings.slots).rev().collect(),
            queues: Default::default(),
            turns: 0,
        })
    }

    /// The programs of such a sampler on an accelerator: two to decode, two for prompts, and the
    /// one that copies a prompt for its group.
    pub(crate) fn programs(
        mesh: &Mesh,
        architecture: &Architecture,
        settings: &SamplerSettings,
        max_tokens: usize,
        temperature: f64,
    ) -> Result<Vec<Program>> {
        let recipe = Recipe { mesh, architecture, settings, max_tokens, temperature };
        let extend = |(rows, tokens)| recipe.extend(&ShardMap::new(mesh), rows, tokens);
        recipe.shapes().map(extend).chain([recipe.copy()]).collect()
    }

    /// How many more sequences can start.
    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Whether [`Sampler::step`] has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    /// Starts one sequence for each of `seeds`. The prompt goes through the model once for all.
    pub fn start(&mut self, prompt: &[u32], seeds: &[u64]) -> Result<Vec<Slot>> {
        self.check_tokens(0, prompt)?;
        let (wanted, free) = (seeds.len(), self.free.len());
        ensure!(
            (1..=free).contains(&wanted),
            "{wanted} sequences cannot start in {free} free slots"
        );
        let slots = self.free.split_off(free - wanted);
        for (&slot, &seed) in slots.iter().zip(seeds) {
            let random = Random::new(seed);
            self.sequences[slot] = Some(Sequence {
                cached: 0,
                pending: Vec::new(),
                random,
                group: None,
                resting: false,
            });
        }
        // The last token is left for each member, since that is the one that draws.
        match prompt.split_last() {
            Some((&last, shared)) if wanted > 1 && !shared.is_empty() => {
                self.sequence(slots[0]).group = Some((last, slots[1..].to_vec()));
                self.enqueue(slots[0], shared);
            }
            _ => slots.iter().for_each(|&slot| self.enqueue(slot, prompt)),
        }
        Ok(slots.into_iter().map(Slot).collect())
    }

    /// Continues a resting sequence with `tokens`: what it drew, and perhaps a tool's reply.
    pub fn feed(&mut self, slot: Slot, tokens: &[u32]) -> Result<()> {
        let cached = self.resting(slot)?.cached;
        self.check_tokens(cached, tokens)?;
        self.enqueue(slot.0, tokens);
        Ok(())
    }

    /// Ends a resting sequence, and frees its slot.
    pub fn release(&mut self, slot: Slot) -> Result<()> {
        self.resting(slot)?;
        self.sequences[slot.0] = None;
        self.free.push(slot.0);
        Ok(())
    }

    /// Runs the model once on the sequences that have waited longest, and returns what they drew.
    /// `weights` may change from call to call; the cache keeps what earlier ones computed.
    /// A sampler in bfloat16 keeps a copy of those that [`Weights::load_as`] did not make for it.
    pub fn step(&mut self, weights: &Weights) -> Result<Vec<Sampled>> {
        let waiting = (0..2).filter_map(|kind| Some((self.queues[kind].front()?.0, kind)));
        let Some((_, kind)) = waiting.min() else { return Ok(Vec::new()) };
        let weights = &self.usable(weights)?;
        let (program, rows, tokens) = self.programs.choose(kind == 1, self.queues[kind].len());
        let taken = rows.min(self.queues[kind].len());
        let slots: Vec<_> = self.queues[kind].drain(..taken).map(|(_, slot)| slot).collect();
        let mut row = |&slot: &usize| {
            let sequence = self.sequence(slot);
            let count = tokens.min(sequence.pending.len());
            let tokens: Vec<_> = sequence.pending.drain(..count).collect();
            let draws = sequence.pending.is_empty() && sequence.group.is_none();
            let key = if draws { sequence.random.next_u64() } else { 0 };
            sequence.cached += count;
            Row { slot, start: sequence.cached - count, key, tokens }
        };
        let rows: Vec<_> = slots.iter().map(&mut row).collect();
        let draws = self.programs.extend(program, weights, &rows)?;

        let (mut sampled, mut copies) = (Vec::new(), Vec::new());
        for (slot, (token, log_probability)) in slots.into_iter().zip(draws) {
            let sequence = self.sequence(slot);
            let cached = sequence.cached;
            if !sequence.pending.is_empty() {
                self.enqueue(slot, &[]);
            } else if let Some((last, others)) = sequence.group.take() {
                copies.extend(others.iter().map(|&other| [slot, other]));
                for member in [slot].into_iter().chain(others) {
                    self.sequence(member).cached = cached;
                    self.enqueue(member, &[last]);
                }
            } else if log_probability.is_finite() {
                sequence.resting = true;
                sampled.push(Sampled { slot: Slot(slot), token, log_probability });
            } else {
                return Err(Error::new(ErrorKind::NotFinite, "the model's logits are not finite"));
            }
        }
        self.programs.copy(&copies)?;
        Ok(sampled)
    }

    /// `given` as the programs take them.
    fn usable(&mut self, given: &Weights) -> Result<Weights> {
        let origin = Arc::downgrade(&given.trained);
        self.rounded.take_if(|it| !it.origin.ptr_eq(&origin));
        if let Some(rounded) = &self.rounded {
            return Ok(rounded.weights.clone());
        } else if given.are_in(self.precision, &self.parameters) {
            return Ok(given.clone());
        }
        let weights = given.converted(self.precision, &self.programs.devices, &self.parameters)?;
        Ok(self.rounded.insert(Rounded { origin, weights }).weights.clone())
    }

    fn check_tokens(&self, cached: usize, tokens: &[u32]) -> Result<()> {
        ensure!(!tokens.is_empty(), "a sequence needs a token to go on from");
        let (length, limit) = (cached + tokens.len(), self.max_tokens);
        ensure!(length <= limit, "the sequence has {length} tokens, and the limit is {limit}");
        self.architecture.check_tokens(tokens)
    }

    fn enqueue(&mut self, slot: usize, tokens: &[u32]) {
        let sequence = self.sequence(slot);
        sequence.resting = false;
        sequence.pending.extend(tokens);
        let kind = usize::from(sequence.pending.len() > 1);
        self.queues[kind].push_back((self.turns, slot));
        self.turns += 1;
    }

    fn sequence(&mut self, slot: usize) -> &mut Sequence {
        self.sequences[slot].as_mut().expect("a slot in use")
    }

    fn resting(&self, slot: Slot) -> Result<&Sequence> {
        let sequence = self.sequences.get(slot.0).and_then(Option::as_ref);
        sequence.filter(|sequence| sequence.resting).ok_or_else(|| {
            Error::invalid(format!("slot {} has no sequence that has just drawn a token", slot.0))
        })
    }
}
