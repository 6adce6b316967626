//! A sampler whose slots outlive their sequences, so that a new one starts from the longest
//! prefix that any slot holds.

use std::collections::VecDeque;

use super::{Draw, Sampler, SamplerSettings, Sequence, Slot};
use crate::error::Result;
use crate::model::{Architecture, Weights};
use crate::spmd::Devices;

/// A copy moves a whole slot, which pays only for this part of its length,
const COPIED_PART: usize = 128;
/// and never for fewer tokens than this.
const LEAST_COPIED: usize = 4;

/// A sequence to draw tokens after.
pub(crate) struct Continuation {
    /// What its draws are called.
    pub(crate) number: u64,
    /// Its episode. What older weights have computed serves only the episode that they served
    /// before, whose staleness counts them.
    pub(crate) owner: Option<u64>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) seed: u64,
    pub(crate) draw: Draw,
}

/// A token that was drawn. Its sequence rests until it goes on or is ended.
pub(crate) struct Drawn {
    pub(crate) number: u64,
    pub(crate) token: u32,
    pub(crate) log_probability: f32,
}

#[derive(Clone, Default)]
struct Holding {
    /// Those in the slot, and those on their way there.
    tokens: Vec<u32>,
    /// Of the weights that computed the first of them.
    version: u64,
    owner: Option<u64>,
    /// The continuation that is under way in it.
    number: Option<u64>,
    last_use: u64,
}

/// The start of a slot's tokens.
#[derive(Clone, Copy)]
struct Prefix {
    slot: usize,
    length: usize,
}

pub(crate) struct PrefixSampler {
    sampler: Sampler,
    holdings: Vec<Holding>,
    /// For a slot, or for a prefix that another is computing.
    waiting: VecDeque<Continuation>,
    /// From and to. They are made together, before the model runs.
    copies: Vec<[usize; 2]>,
    least_copied: usize,
    uses: u64,
}

impl PrefixSampler {
    /// As [`Sampler::new`]. Without a `temperature`, each continuation's [`Draw`] holds.
    pub(crate) fn new(
        devices: &Devices,
        architecture: &Architecture,
        settings: &SamplerSettings,
        max_tokens: usize,
        temperature: Option<f64>,
    ) -> Result<Self> {
        Ok(Self {
            sampler: Sampler::compile(devices, architecture, settings, max_tokens, temperature)?,
            holdings: vec![Holding::default(); settings.slots],
            waiting: VecDeque::new(),
            copies: Vec::new(),
            least_copied: (max_tokens / COPIED_PART).max(LEAST_COPIED),
            uses: 0,
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.sampler.is_idle()
    }

    pub(crate) fn start(&mut self, continuation: Continuation) -> Result<()> {
        self.sampler.check_tokens(0, &continuation.tokens)?;
        self.waiting.push_back(continuation);
        Ok(())
    }

    /// Runs the model once. `started` hears of each continuation that has got a slot, with the
    /// count of its tokens that were computed already.
    pub(crate) fn step(
        &mut self,
        version: u64,
        weights: &Weights,
        mut started: impl FnMut(u64, usize),
    ) -> Result<Vec<Drawn>> {
        for continuation in std::mem::take(&mut self.waiting) {
            match self.find_place(&continuation, version) {
                Some((slot, prefix)) => {
                    started(continuation.number, prefix.map_or(0, |it| it.length));
                    self.place(continuation, slot, prefix, version)?;
                }
                None => self.waiting.push_back(continuation),
            }
        }
        self.make_copies()?;
        let named = |sampled: super::Sampled| Drawn {
            number: self.holdings[sampled.slot.0].number.expect("a continuation in the slot"),
            token: sampled.token,
            log_probability: sampled.log_probability,
        };
        Ok(self.sampler.step(weights)?.into_iter().map(named).collect())
    }

    /// Feeds back what a continuation has just drawn.
    pub(crate) fn go_on(&mut self, drawn: &Drawn) -> Result<()> {
        let slot = self.slot_of(drawn.number).expect("a continuation that has drawn");
        self.holdings[slot].tokens.push(drawn.token);
        self.sampler.feed(Slot(slot), &[drawn.token])
    }

    /// Ends a continuation, wherever it is. What has been computed of it stays.
    pub(crate) fn end(&mut self, number: u64) {
        let Some(slot) = self.slot_of(number) else {
            return self.waiting.retain(|continuation| continuation.number != number);
        };
        for queue in &mut self.sampler.queues {
            queue.waiting.retain(|_, &mut waiting| waiting != slot);
        }
        let holding = &mut self.holdings[slot];
        holding.tokens.truncate(self.sampler.sequence(slot).cached);
        holding.number = None;
    }

    /// The slots of `owner` are the first to be taken from now on.
    pub(crate) fn disown(&mut self, owner: u64) {
        for holding in &mut self.holdings {
            holding.owner.take_if(|it| *it == owner);
        }
    }

    fn slot_of(&self, number: u64) -> Option<usize> {
        self.holdings.iter().position(|holding| holding.number == Some(number))
    }

    /// The slot for `continuation` and what it starts from, unless it has to wait.
    fn find_place(
        &self,
        continuation: &Continuation,
        version: u64,
    ) -> Option<(usize, Option<Prefix>)> {
        let is_own =
            |holding: &Holding| holding.owner.is_some() && holding.owner == continuation.owner;
        let resting = self.holdings.iter().enumerate().filter(|(_, it)| it.number.is_none());
        let claim = |holding: &Holding| holding.owner.map(|_| !is_own(holding));
        let (spare, _) = resting.min_by_key(|(_, it)| (claim(it), it.last_use))?;
        let may_take = |slot: usize| {
            let holding = &self.holdings[slot];
            holding.number.is_none() && (holding.owner.is_none() || is_own(holding))
        };

        // The last token is left to go through the model, since that is what draws.
        let context = &continuation.tokens[..continuation.tokens.len() - 1];
        let mut coming = 0;
        let mut best: Option<Prefix> = None;
        for (slot, holding) in self.holdings.iter().enumerate() {
            let Some(sequence) = &self.sampler.sequences[slot] else { continue };
            if holding.version != version && !is_own(holding) {
                continue;
            }
            let common = holding.tokens.iter().zip(context).take_while(|(a, b)| a == b).count();
            coming = coming.max(common);
            let prefix = Prefix { slot, length: common.min(sequence.cached) };
            let rank = |it: Prefix| (it.length, may_take(it.slot));
            if prefix.length > 0 && best.is_none_or(|best| rank(best) < rank(prefix)) {
                best = Some(prefix);
            }
        }
        if coming >= best.map_or(0, |it| it.length) + self.least_copied {
            return None;
        }
        let Some(best) = best else { return Some((spare, None)) };
        let is_whole = best.length == self.holdings[best.slot].tokens.len();
        Some(match best.slot == spare || is_whole && may_take(best.slot) {
            true => (best.slot, Some(best)),
            false => (spare, Some(best).filter(|it| it.length >= self.least_copied)),
        })
    }

    fn place(
        &mut self,
        continuation: Continuation,
        slot: usize,
        prefix: Option<Prefix>,
        version: u64,
    ) -> Result<()> {
        let Continuation { number, owner, tokens, seed, draw } = continuation;
        if let Some(source) = prefix.map(|it| it.slot).filter(|&source| source != slot) {
            // Copies that are made together all read before any writes.
            if self.copies.iter().any(|&[_, target]| target == source) {
                self.make_copies()?;
            }
            self.copies.push([source, slot]);
        }
        let cached = prefix.map_or(0, |it| it.length);
        self.sampler.sequences[slot] = Some(Sequence { cached, draw, ..Sequence::new(seed) });
        self.sampler.enqueue(slot, &tokens[cached..]);
        self.uses += 1;
        self.holdings[slot] = Holding {
            version: prefix.map_or(version, |it| self.holdings[it.slot].version),
            number: Some(number),
            last_use: self.uses,
            tokens,
            owner,
        };
        Ok(())
    }

    fn make_copies(&mut self) -> Result<()> {
        self.sampler.programs.copy(&std::mem::take(&mut self.copies))
    }
}

#[cfg(test)]
mod tests;
