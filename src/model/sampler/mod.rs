//! A batched sampler with a key-value cache.
//!
//! Each sequence has a slot in the cache, and each call of the device takes whichever sequences
//! are ready. One that waits for a tool keeps its slot and costs no time.

#[cfg(feature = "serve")]
mod prefixes;
mod programs;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

#[cfg(feature = "serve")]
pub(crate) use self::prefixes::{Continuation, PrefixSampler};
use self::programs::{CachePrograms, CallSize, Chunk, SamplerSpec};
use super::{Architecture, Precision, Weights};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::random::Random;
use crate::settings::{check_range, section};
use crate::shard::{Mesh, Parameters};
use crate::spmd::{Array, Devices, Program, ShardMap};

section! {
    /// The sampler's sizes. They trade memory for speed, and never change what is sampled.
    SamplerSettings {
        /// Sequences in flight.
        slots: usize = 64,
        /// The most sequences that advance by one token in one call of the device.
        decode_rows: usize = 64,
        /// The most sequences that take in a prompt or a tool's reply in one call.
        prefill_rows: usize = 8,
        /// The most tokens that each of those takes in.
        prefill_tokens: usize = 32,
        /// The type of activations, of the cache and of the matrices.
        precision: Precision = Precision::Auto,
    }
}

impl SamplerSettings {
    pub(crate) fn check(&self) -> Result<()> {
        check_range("sampler.slots", self.slots, 1..=1 << 16)?;
        check_range("sampler.decode_rows", self.decode_rows, 1..=1 << 16)?;
        check_range("sampler.prefill_rows", self.prefill_rows, 1..=1 << 16)?;
        check_range("sampler.prefill_tokens", self.prefill_tokens, 1..=1 << 16)
    }

    /// The most slots that get a copy of their group's prompt in one call.
    fn copied_slots(&self) -> usize {
        self.decode_rows.min(self.slots.div_ceil(8))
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

/// How one sequence draws, in a sampler that has no temperature of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Draw {
    /// Zero takes the likeliest token.
    pub(crate) temperature: f32,
    /// Zero is all tokens.
    pub(crate) top_k: u32,
    pub(crate) top_p: f32,
}

impl Default for Draw {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: 0, top_p: 1.0 }
    }
}

impl Draw {
    const NUMBERS: usize = 4;
    /// Logits over a lower temperature could overflow.
    const COLDEST: f32 = 1e-5;

    /// The temperature, and then the limits of the kernel that draws.
    fn numbers(self) -> [f32; Self::NUMBERS] {
        match self.temperature < Self::COLDEST {
            true => [1.0, 0.0, 0.0, 1.0],
            false => [self.temperature, 1.0, self.top_k as f32, self.top_p],
        }
    }
}

struct Sequence {
    /// Tokens that are in the cache.
    cached: usize,
    /// Tokens that are yet to go through the model.
    pending: Vec<u32>,
    random: Random,
    draw: Draw,
    /// Set for the one that computes a group's prompt.
    group: Option<SharedPrompt>,
    resting: bool,
}

impl Sequence {
    fn new(seed: u64) -> Self {
        let random = Random::new(seed);
        let draw = Draw::default();
        Self { cached: 0, pending: Vec::new(), random, draw, group: None, resting: false }
    }
}

/// What is left to do once all of a group's prompt but its `last_token` is in one member's slot.
struct SharedPrompt {
    last_token: u32,
    other_slots: Vec<usize>,
}

/// The sequences that wait for one kind of call, and a small and a full size of that call.
struct CallQueue {
    sizes: [CallSize; 2],
    /// Slots, by the number of their turn.
    waiting: BTreeMap<u64, usize>,
}

struct Rounded {
    /// It tells those weights from others, and does not keep them on the devices.
    origin: Weak<Vec<Array>>,
    weights: Weights,
}

/// Samples many sequences at once. It compiles all of its programs when it is made.
///
/// ```no_run
/// # use keepfed::{model::{Architecture, Sampler, Weights}, spmd::Devices};
/// # fn sample(devices: &Devices, model: &Architecture, weights: &Weights) -> keepfed::Result<()> {
/// let mut sampler = Sampler::new(devices, model, &Default::default(), 256, 1.0)?;
/// sampler.start(&[3, 1, 4], &[1, 2])?;
/// while !sampler.is_idle() {
///     for drawn in sampler.step(weights)? {
///         match drawn.token {
///             0 => sampler.release(drawn.slot)?,
///             token => sampler.feed(drawn.slot, &[token])?,
///         }
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Sampler {
    architecture: Architecture,
    parameters: Parameters,
    precision: Precision,
    programs: CachePrograms,
    /// The last weights that were given in float32 though the programs take less.
    rounded: Option<Rounded>,
    max_tokens: usize,
    sequences: Vec<Option<Sequence>>,
    free: Vec<usize>,
    /// For the sequences with one pending token, and for those with more.
    queues: [CallQueue; 2],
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
        Self::compile(devices, architecture, settings, max_tokens, Some(temperature))
    }

    fn compile(
        devices: &Devices,
        architecture: &Architecture,
        settings: &SamplerSettings,
        max_tokens: usize,
        temperature: Option<f64>,
    ) -> Result<Self> {
        settings.check()?;
        let is_valid = temperature.is_none_or(|it| it >= 0.0 && it.is_finite());
        ensure!(is_valid, "the temperature must be 0 or more");
        ensure!((1..=1 << 24).contains(&max_tokens), "sequences cannot have {max_tokens} tokens");
        let precision = settings.precision.on(devices);
        let settings = &SamplerSettings { precision, ..*settings };
        let spec = SamplerSpec { architecture, settings, max_tokens, temperature };
        Ok(Self {
            architecture: architecture.clone(),
            parameters: architecture.parameters(devices.mesh())?,
            precision,
            programs: CachePrograms::new(devices, &spec)?,
            rounded: None,
            max_tokens,
            sequences: (0..settings.slots).map(|_| None).collect(),
            free: (0..settings.slots).rev().collect(),
            queues: spec.call_sizes().map(|sizes| CallQueue { sizes, waiting: BTreeMap::new() }),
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
        temperature: Option<f64>,
    ) -> Result<Vec<Program>> {
        let spec = SamplerSpec { architecture, settings, max_tokens, temperature };
        let extend = |&size| spec.extend(&ShardMap::new(mesh), size);
        spec.call_sizes()
            .as_flattened()
            .iter()
            .map(extend)
            .chain([spec.copy(&ShardMap::new(mesh))])
            .collect()
    }

    /// How many more sequences can start.
    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// Whether [`Sampler::step`] has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(|queue| queue.waiting.is_empty())
    }

    /// Starts one sequence for each of `seeds`. The prompt goes through the model once for all.
    pub fn start(&mut self, prompt: &[u32], seeds: &[u64]) -> Result<Vec<Slot>> {
        self.check_tokens(0, prompt)?;
        let [wanted, free] = [seeds.len(), self.free.len()];
        let fits = (1..=free).contains(&wanted);
        ensure!(fits, "{wanted} sequences cannot start in {free} free slots");
        let slots = self.free.split_off(free - wanted);
        for (&slot, &seed) in slots.iter().zip(seeds) {
            self.sequences[slot] = Some(Sequence::new(seed));
        }
        // The last token is left for each member, since that is the one that draws.
        match prompt.split_last() {
            Some((&last_token, shared)) if wanted > 1 && !shared.is_empty() => {
                let other_slots = slots[1..].to_vec();
                self.sequence(slots[0]).group = Some(SharedPrompt { last_token, other_slots });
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
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let weights = &self.usable(weights)?;
        let first_turn = |queue: &&mut CallQueue| *queue.waiting.keys().next().unwrap_or(&u64::MAX);
        let CallQueue { sizes: [small, full], waiting } =
            self.queues.iter_mut().min_by_key(first_turn).expect("two queues");
        let size = if waiting.len() > small.rows { *full } else { *small };
        let slots = Vec::from_iter((0..size.rows).map_while(|_| waiting.pop_first()));
        let chunk = |(_, slot)| {
            let sequence = self.sequence(slot);
            let count = size.tokens.min(sequence.pending.len());
            let tokens: Vec<_> = sequence.pending.drain(..count).collect();
            let draws = sequence.pending.is_empty() && sequence.group.is_none();
            let key = if draws { sequence.random.next_u64() } else { 0 };
            sequence.cached += count;
            Chunk { slot, start: sequence.cached - count, key, draw: sequence.draw, tokens }
        };
        let chunks: Vec<_> = slots.into_iter().map(chunk).collect();

        let mut sampled = Vec::new();
        let mut copies = Vec::new();
        for drawn @ Sampled { slot: Slot(slot), .. } in
            self.programs.extend(size, weights, &chunks)?
        {
            let sequence = self.sequence(slot);
            let cached = sequence.cached;
            if !sequence.pending.is_empty() {
                self.enqueue(slot, &[]);
            } else if let Some(SharedPrompt { last_token, other_slots }) = sequence.group.take() {
                copies.extend(other_slots.iter().map(|&other| [slot, other]));
                for member in [slot].into_iter().chain(other_slots) {
                    self.sequence(member).cached = cached;
                    self.enqueue(member, &[last_token]);
                }
            } else if drawn.log_probability.is_finite() {
                sequence.resting = true;
                sampled.push(drawn);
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
        let length = cached + tokens.len();
        let limit = self.max_tokens;
        ensure!(length <= limit, "the sequence has {length} tokens, and the limit is {limit}");
        self.architecture.check_tokens(tokens)
    }

    fn enqueue(&mut self, slot: usize, tokens: &[u32]) {
        let sequence = self.sequence(slot);
        sequence.resting = false;
        sequence.pending.extend(tokens);
        let needs_prefill = sequence.pending.len() > 1;
        self.queues[usize::from(needs_prefill)].waiting.insert(self.turns, slot);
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
