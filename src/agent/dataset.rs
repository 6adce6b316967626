//! A run's prompts, and the order in which they are trained on.

use super::order::PreparedPrompt;
use crate::host_kernels::crc32c;
use crate::pjrt::as_bytes;
use crate::random::Random;

/// The prompts of a task.
pub(super) struct Dataset {
    pub(super) train: Vec<PreparedPrompt>,
    pub(super) held_out: Vec<PreparedPrompt>,
}

/// Passes over `count` items, each pass in its own order.
pub(super) struct Shuffle {
    count: usize,
    seed: u64,
    /// An epoch, and its order.
    shuffled: Option<(u64, Vec<usize>)>,
}

impl Shuffle {
    pub(super) fn new(count: usize, seed: u64) -> Self {
        Self { count, seed, shuffled: None }
    }

    /// The item of `number`, which counts on through the epochs.
    pub(super) fn index(&mut self, number: u64) -> usize {
        let count = self.count;
        let epoch = number / self.count as u64;
        self.shuffled.take_if(|(shuffled, _)| *shuffled != epoch);
        let (_, order) = self.shuffled.get_or_insert_with(|| {
            let mut order = Vec::from_iter(0..count);
            let mut random = Random::stream(self.seed, !epoch);
            (1..count).rev().for_each(|last| order.swap(last, random.below(last + 1)));
            (epoch, order)
        });
        order[(number % count as u64) as usize]
    }
}

pub(super) fn fingerprint<'a>(parts: impl Iterator<Item = &'a [u8]>) -> u32 {
    crc32c(as_bytes(&parts.map(crc32c).collect::<Vec<_>>()))
}

impl Dataset {
    /// Tells these training prompts from others.
    pub(super) fn fingerprint(&self) -> u32 {
        let checksums = self.train.iter().flat_map(|it| {
            let data = (!it.data.is_empty()).then(|| crc32c(it.data.as_bytes()));
            let prompt = [crc32c(as_bytes(&it.tokens)), crc32c(it.answer.as_bytes())];
            prompt.into_iter().chain(it.record_crc32c.or(data))
        });
        crc32c(as_bytes(&checksums.collect::<Vec<_>>()))
    }

    /// The size of the largest order's example.
    pub(super) fn largest_bytes(&self) -> usize {
        let bytes = |it: &PreparedPrompt| serde_json::to_vec(it).expect("text and numbers").len();
        self.train.iter().chain(&self.held_out).map(bytes).max().unwrap_or(0)
    }

    /// How many held-out prompts are training prompts too.
    pub(super) fn leaked(&self) -> usize {
        let trained: std::collections::HashSet<_> =
            self.train.iter().map(|it| (&it.tokens, &it.data)).collect();
        self.held_out.iter().filter(|it| trained.contains(&(&it.tokens, &it.data))).count()
    }
}
