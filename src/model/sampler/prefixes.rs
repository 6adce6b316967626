//! The sampler as an endpoint uses it: each call brings all of its tokens, any number may wait, and
//! an episode's pages outlive its calls.

use std::collections::{BTreeMap, VecDeque};

use super::sequence::{Continuation, Drawn, SequenceId};
use super::{Sampler, SamplerSettings};
use crate::error::Result;
use crate::model::{Architecture, Weights};
use crate::spmd::Devices;

pub(crate) struct PrefixSampler {
    sampler: Sampler,
    slots: usize,
    /// For a slot.
    waiting: VecDeque<Continuation>,
    /// By the number of their continuation.
    under_way: BTreeMap<u64, SequenceId>,
}

impl PrefixSampler {
    /// As [`Sampler::new`]. Without a `temperature`, each continuation's own `draw` holds.
    pub(crate) fn new(
        devices: &Devices,
        architecture: &Architecture,
        settings: &SamplerSettings,
        max_tokens: usize,
        temperature: Option<f64>,
    ) -> Result<Self> {
        Ok(Self {
            sampler: Sampler::compile(devices, architecture, settings, max_tokens, temperature)?,
            slots: settings.slots,
            waiting: VecDeque::new(),
            under_way: BTreeMap::new(),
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

    /// Runs the model once.
    pub(crate) fn step(&mut self, weights: &Weights) -> Result<Vec<Drawn>> {
        while let Some(next) = self.waiting.pop_front_if(|_| self.under_way.len() < self.slots) {
            self.under_way.insert(next.number, self.sampler.scheduler.start(next));
        }
        self.sampler.draw(weights)
    }

    /// Feeds back what a continuation has just drawn.
    pub(crate) fn go_on(&mut self, drawn: &Drawn) -> Result<()> {
        let id = self.under_way[&drawn.number];
        let length = self.sampler.scheduler.resting_length(id).expect("a sequence that has drawn");
        self.sampler.check_tokens(length, &[drawn.token])?;
        self.sampler.scheduler.feed(id, &[drawn.token]);
        Ok(())
    }

    /// Ends a continuation, wherever it is. What has been computed of it stays.
    pub(crate) fn end(&mut self, number: u64) {
        match self.under_way.remove(&number) {
            Some(id) => self.sampler.scheduler.keep(id),
            None => self.waiting.retain(|continuation| continuation.number != number),
        }
    }

    /// The pages that were kept for `owner` are like any others from now on.
    pub(crate) fn disown(&mut self, owner: u64) {
        self.sampler.scheduler.disown(owner);
    }
}

#[cfg(test)]
mod tests;
