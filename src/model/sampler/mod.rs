//! A batched sampler with a key-value cache.
//!
//! The cache is a pool of pages, and each call of the device takes whichever sequences are ready.
//! One that waits for a tool costs no time, and keeps its pages unless others need them.

mod pool;
#[cfg(feature = "serve")]
mod prefixes;
mod programs;
mod queue;
mod scheduler;
mod sequence;

use std::sync::{Arc, Weak};

#[cfg(feature = "serve")]
pub(crate) use self::prefixes::PrefixSampler;
use self::programs::{CachePrograms, SamplerSpec};
use self::scheduler::Scheduler;
pub(crate) use self::sequence::Continuation;
use self::sequence::{Drawn, SequenceId};
use super::{Architecture, Precision, Weights};
use crate::error::{Error, Result, ensure};
use crate::settings::{check_range, section};
use crate::shard::{Mesh, Parameters, cache_pages, check_cache};
use crate::spmd::{Array, Devices, Program, ShardMap};

section! {
    /// The sampler's sizes. They trade memory for speed, and never change what is sampled.
    SamplerSettings {
        /// Sequences in flight.
        slots: usize = 64,
        /// The tokens that the cache holds for all of them together. Zero is enough for every slot
        /// at its full length. With less, the youngest sequences wait when it is full.
        cache_tokens: usize = 0,
        /// The most sequences that advance by one token in one call of the device.
        decode_rows: usize = 64,
        /// The most sequences that take in a prompt or a tool's reply in one call.
        prefill_rows: usize = 8,
        /// The most tokens that each of those takes in.
        prefill_tokens: usize = 32,
        /// The type of the matrices and products; on an accelerator also of activations and the cache.
        precision: Precision = Precision::Auto,
    }
}

impl SamplerSettings {
    pub(crate) fn check(&self) -> Result<()> {
        check_range("sampler.slots", self.slots, 1..=1 << 16)?;
        check_range("sampler.cache_tokens", self.cache_tokens, 0..=1 << 32)?;
        check_range("sampler.decode_rows", self.decode_rows, 1..=1 << 16)?;
        check_range("sampler.prefill_rows", self.prefill_rows, 1..=1 << 16)?;
        check_range("sampler.prefill_tokens", self.prefill_tokens, 1..=1 << 16)
    }

    /// [`SamplerSettings::cache_tokens`], if it is set.
    pub(crate) fn cache_size(&self) -> Option<usize> {
        Some(self.cache_tokens).filter(|&tokens| tokens > 0)
    }
}

/// A sequence's place in the sampler.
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

/// The weights of the last call.
struct LastWeights {
    /// It tells those weights from others, and does not keep them on the devices.
    origin: Weak<Vec<Array>>,
    /// Their copy, if they were given in float32 though the programs take less.
    rounded: Option<Weights>,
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
    scheduler: Scheduler,
    last_weights: Option<LastWeights>,
    max_tokens: usize,
    /// By slot.
    sequences: Vec<Option<SequenceId>>,
    free: Vec<usize>,
    groups: u64,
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
        check_cache(settings.cache_size(), max_tokens)?;
        let precision = settings.precision.on(devices);
        let settings = &SamplerSettings { precision, ..*settings };
        let spec = SamplerSpec { architecture, settings, max_tokens, temperature };
        let most_pages = cache_pages(None, settings.slots, max_tokens);
        Ok(Self {
            architecture: architecture.clone(),
            parameters: architecture.parameters(devices.mesh())?,
            precision,
            programs: CachePrograms::new(devices, &spec)?,
            scheduler: Scheduler::new(spec.pages(), most_pages, spec.call_sizes()),
            last_weights: None,
            max_tokens,
            sequences: vec![None; settings.slots],
            free: (0..settings.slots).rev().collect(),
            groups: 0,
        })
    }

    /// The programs of such a sampler on an accelerator: two to decode, two for prompts, and the
    /// one that copies pages.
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
        self.scheduler.is_idle()
    }

    /// Starts one sequence for each of `seeds`. The prompt goes through the model once for all, and
    /// not as far as the same weights have computed it for earlier sequences.
    pub fn start(&mut self, prompt: &[u32], seeds: &[u64]) -> Result<Vec<Slot>> {
        self.check_tokens(0, prompt)?;
        let [wanted, free] = [seeds.len(), self.free.len()];
        let fits = (1..=free).contains(&wanted);
        ensure!(fits, "{wanted} sequences cannot start in {free} free slots");
        let slots = self.free.split_off(free - wanted);
        self.groups += 1;
        for (&slot, &seed) in slots.iter().zip(seeds) {
            self.sequences[slot] = Some(self.scheduler.start(Continuation {
                number: slot as u64,
                owner: Some(self.groups),
                tokens: prompt.into(),
                seed,
                draw: Draw::default(),
            }));
        }
        Ok(slots.into_iter().map(Slot).collect())
    }

    /// Continues a resting sequence with `tokens`: what it drew, and perhaps a tool's reply.
    pub fn feed(&mut self, slot: Slot, tokens: &[u32]) -> Result<()> {
        let (id, length) = self.resting(slot)?;
        self.check_tokens(length, tokens)?;
        self.scheduler.feed(id, tokens);
        Ok(())
    }

    /// Ends a resting sequence, and frees its slot.
    pub fn release(&mut self, slot: Slot) -> Result<()> {
        let (id, _) = self.resting(slot)?;
        self.scheduler.release(id);
        self.sequences[slot.0] = None;
        self.free.push(slot.0);
        Ok(())
    }

    /// Runs the model once on the sequences that have waited longest, and returns what they drew.
    /// `weights` may change from call to call. A sequence keeps what earlier ones computed for it,
    /// unless a full cache takes its pages.
    /// A sampler in bfloat16 keeps a copy of those that [`Weights::load_as`] did not make for it.
    pub fn step(&mut self, weights: &Weights) -> Result<Vec<Sampled>> {
        let in_its_slot = |Drawn { number, token, log_probability, .. }| Sampled {
            slot: Slot(number as usize),
            token,
            log_probability,
        };
        Ok(self.draw(weights)?.into_iter().map(in_its_slot).collect())
    }

    fn draw(&mut self, weights: &Weights) -> Result<Vec<Drawn>> {
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let weights = &self.usable(weights)?;
        self.scheduler.step(|call| self.programs.run(weights, call))
    }

    /// `given` as the programs take them.
    fn usable(&mut self, given: &Weights) -> Result<Weights> {
        let origin = Arc::downgrade(&given.trained);
        self.last_weights.take_if(|it| !it.origin.ptr_eq(&origin));
        if self.last_weights.is_none() {
            self.scheduler.change_weights();
            let round =
                || given.converted(self.precision, &self.programs.devices, &self.parameters);
            let are_too_wide = !given.are_in(self.precision, &self.parameters);
            let rounded = are_too_wide.then(round).transpose()?;
            self.last_weights = Some(LastWeights { origin, rounded });
        }
        Ok(self.last_weights.as_ref().and_then(|it| it.rounded.as_ref()).unwrap_or(given).clone())
    }

    fn check_tokens(&self, earlier: usize, tokens: &[u32]) -> Result<()> {
        ensure!(!tokens.is_empty(), "a sequence needs a token to go on from");
        let length = earlier + tokens.len();
        let limit = self.max_tokens;
        ensure!(length <= limit, "the sequence has {length} tokens, and the limit is {limit}");
        self.architecture.check_tokens(tokens)
    }

    /// The sequence that rests in `slot`, and its length.
    fn resting(&self, slot: Slot) -> Result<(SequenceId, usize)> {
        let id = self.sequences.get(slot.0).copied().flatten();
        id.and_then(|id| Some((id, self.scheduler.resting_length(id)?))).ok_or_else(|| {
            Error::invalid(format!("slot {} has no sequence that has just drawn a token", slot.0))
        })
    }
}
