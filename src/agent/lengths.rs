//! The lengths that the user did not set follow from the prompts, the model and each other.

use super::{Settings, Task};
use crate::error::{Result, ensure};

/// Room to work a word problem through.
const TEXT_REPLY_TOKENS: usize = 512;
/// In a task on bare tokens, a turn may end only by its length.
const BARE_REPLY_TOKENS: usize = 64;
/// The buckets and the sampler's default cache follow the longest episode, so one outlier costs much.
pub(super) const MOST_PROMPT_TOKENS: usize = 2048;
/// For tasks in which prompts and observations are not known beforehand.
const UNKNOWN_TOKENS: usize = 384;
/// An agent brings its own instructions and tools, which only its calls show.
const AGENT_CONTEXT_TOKENS: usize = 1024;
const MOST_TOKENS: usize = 1 << 24;
const BUCKET_STEP: usize = 64;
const LEAST_BUCKET: usize = 128;
/// A step's memory grows with its rows, so one for groups is at most as long as this many episodes,
/// or as a micro-batch is anyway.
const GROUP_BUCKET_EPISODES: usize = 3;

/// The limits that hold before any prompt has been read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Lengths {
    /// The most tokens in one turn of the model.
    reply: usize,
    /// A longer prompt leaves the reply too little room.
    pub(super) prompt: usize,
    /// No episode or demonstration may be longer.
    pub(super) ceiling: usize,
    /// Whether the user has set them.
    has_buckets: bool,
}

/// The tokens of each episode in a group.
#[derive(Clone, Copy)]
pub(super) struct GroupShape {
    shared: usize,
    own: usize,
}

impl GroupShape {
    /// Buckets beyond those of `settings`, of which a run takes the first that it has memory for. A
    /// step's rows are shared out among so many `devices`.
    pub(super) fn buckets(self, settings: &Settings, devices: usize) -> Vec<usize> {
        let device_tokens = settings.batch.micro_batch_tokens / devices;
        let groups = settings.batch.groups.div_ceil(devices);
        let mut buckets = Vec::from_iter(
            [device_tokens, 0]
                .into_iter()
                .filter_map(|tokens| self.bucket(settings, tokens, groups)),
        );
        buckets.dedup();
        buckets
    }

    /// For a device that takes `device_tokens` at once anyway, and `groups` in a step. A bucket costs
    /// a compile, so there is none unless it saves a quarter of the episodes' tokens.
    fn bucket(self, settings: &Settings, device_tokens: usize, groups: usize) -> Option<usize> {
        let Self { shared, own } = self;
        let group_size = settings.batch.group_size;
        let episode = shared + own;
        let room = (GROUP_BUCKET_EPISODES * episode).max(device_tokens);
        let members = ((room - shared) / own).min(group_size);
        let trie = shared + members * own;
        // Several groups in a row also share what their prompts have in common.
        let row =
            if members == group_size { device_tokens.clamp(trie, groups * trie) } else { trie };
        let bucket = row.next_multiple_of(BUCKET_STEP);
        let pays = 4 * trie <= 3 * members * episode;
        (pays && bucket > settings.longest_row()).then_some(bucket)
    }
}

impl Lengths {
    /// `positions` is the most that the model takes, if it says.
    pub(super) fn new(settings: &Settings, positions: Option<usize>) -> Result<Self> {
        let positions = positions.unwrap_or(MOST_TOKENS);
        let asked_reply = Some(settings.sampling.max_new_tokens).filter(|&it| it > 0);
        let asked_episode = Some(settings.sampling.max_tokens).filter(|&it| it > 0);
        let largest_bucket = settings.batch.buckets.iter().copied().max();
        let has_buckets = largest_bucket.is_some();
        let is_text = matches!(settings.task(), Task::Answers | Task::Environment | Task::Agent);
        let reply =
            asked_reply.unwrap_or(if is_text { TEXT_REPLY_TOKENS } else { BARE_REPLY_TOKENS });
        if let Some(episode) = asked_episode {
            ensure!(
                episode <= positions,
                "sampling.max_tokens is {episode}, and the model has only {positions} positions"
            );
            ensure!(
                asked_reply.is_none_or(|reply| reply < episode),
                "sampling.max_new_tokens is {reply}, which does not fit behind a prompt in \
                 sampling.max_tokens, {episode}"
            );
            return Ok(Self { reply, prompt: episode - 1, ceiling: episode, has_buckets });
        }
        let room = asked_reply.unwrap_or(1);
        ensure!(
            room < positions,
            "sampling.max_new_tokens is {room}, and the model has only {positions} positions"
        );
        let ceiling = largest_bucket.map_or(positions, |bucket| bucket.min(positions));
        ensure!(
            room < ceiling,
            "sampling.max_new_tokens is {room}, which does not fit behind a prompt in the largest \
             of batch.buckets, {ceiling}: add a larger bucket, or leave batch.buckets out"
        );
        let most_prompt = if has_buckets { usize::MAX } else { MOST_PROMPT_TOKENS };
        Ok(Self { reply, prompt: most_prompt.min(ceiling - room), ceiling, has_buckets })
    }

    /// Gives every length in `settings` its value, from the longest prompt and demonstration.
    pub(super) fn settle(&self, settings: &mut Settings, prompt: usize, demonstration: usize) {
        let needed = expected_prompt(settings, prompt) + self.after_the_prompt(settings);
        let Settings { sampling, batch, .. } = settings;
        let is_free = sampling.max_tokens == 0 && batch.buckets.is_empty();
        sampling.max_new_tokens = self.reply;
        sampling.max_tokens =
            if is_free { needed.max(demonstration).min(self.ceiling) } else { self.ceiling };
        if batch.buckets.is_empty() {
            let bucket = |part| sampling.max_tokens.div_ceil(part).next_multiple_of(BUCKET_STEP);
            batch.buckets.extend([4, 2].map(bucket).into_iter().filter(|&it| it >= LEAST_BUCKET));
            batch.buckets.push(bucket(1));
            batch.buckets.dedup();
        }
    }

    /// The episodes of the settled `settings` behind the longest `prompt`, if they may get a bucket to share it in.
    pub(super) fn group_shape(&self, settings: &Settings, prompt: usize) -> Option<GroupShape> {
        if self.has_buckets || !settings.batch.share_prefixes {
            return None;
        }
        let prompt = expected_prompt(settings, prompt);
        if prompt >= settings.max_tokens() {
            return None;
        }
        let episode = (prompt + self.after_the_prompt(settings)).min(settings.max_tokens());
        // Each episode has the prompt's last token for itself.
        let shared = prompt.saturating_sub(1);
        Some(GroupShape { shared, own: episode - shared })
    }

    /// The tokens that an episode is expected to need.
    fn after_the_prompt(&self, settings: &Settings) -> usize {
        match settings.task() {
            Task::Answers => self.reply,
            Task::Agent => 2 * self.reply,
            _ => UNKNOWN_TOKENS + 2 * self.reply,
        }
    }
}

/// What an episode begins with, when the longest in the files is `prompt`.
fn expected_prompt(settings: &Settings, prompt: usize) -> usize {
    if settings.task() == Task::Agent { AGENT_CONTEXT_TOKENS } else { prompt }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(max_new_tokens: usize, max_tokens: usize, buckets: &[usize]) -> Settings {
        let mut settings = Settings::default();
        settings.sampling.max_new_tokens = max_new_tokens;
        settings.sampling.max_tokens = max_tokens;
        settings.batch.buckets = buckets.into();
        settings
    }

    #[test]
    #[cfg(feature = "text")]
    fn an_evaluation_takes_every_prompt_that_its_run_took() {
        for (bucket, longest_prompt) in [(1024, 2048), (8192, 7680)] {
            let settings = settings(512, 0, &[bucket]).for_sampling().unwrap();
            assert_eq!(Lengths::new(&settings, None).unwrap().prompt, longest_prompt);
        }
    }

    #[test]
    fn what_the_user_did_not_set_follows_from_the_rest() {
        for (mut given, positions, longest_prompt, expected) in [
            (settings(0, 0, &[]), 8192, 2048, settings(512, 612, &[192, 320, 640])),
            (settings(1024, 0, &[]), 8192, 2048, settings(1024, 1124, &[320, 576, 1152])),
            (settings(12, 0, &[]), 8192, 2048, settings(12, 112, &[128])),
            (settings(0, 0, &[]), 200, 199, settings(512, 200, &[128, 256])),
            (settings(0, 5000, &[]), 8192, 4999, settings(512, 5000, &[1280, 2560, 5056])),
            (settings(0, 0, &[128]), 8192, 127, settings(512, 128, &[128])),
            (settings(28, 0, &[64, 4096]), 8192, 4068, settings(28, 4096, &[64, 4096])),
        ] {
            let lengths = Lengths::new(&given, Some(positions)).unwrap();
            assert_eq!(lengths.prompt, longest_prompt, "{:?}", expected.batch);
            lengths.settle(&mut given, 100, 0);
            assert_eq!(given, expected);
        }
    }

    #[test]
    fn a_group_gets_a_bucket_where_that_pays_and_the_user_set_none() {
        let mut plain = settings(64, 0, &[]);
        plain.batch.share_prefixes = false;
        for (mut given, prompt, expected) in [
            // 255 places are shared, and each of the eight has 65.
            (settings(64, 0, &[]), 256, Some(832)),
            // Four of them are as many as three episodes' length holds.
            (settings(512, 0, &[]), 400, Some(2496)),
            // Short groups share a row of a whole micro-batch.
            (settings(12, 0, &[]), 27, Some(512)),
            (settings(512, 0, &[]), 100, None),
            (settings(64, 1000, &[]), 256, None),
            (settings(64, 0, &[320]), 256, None),
            (plain, 256, None),
            (Settings { task: Task::Agent, ..settings(0, 0, &[]) }, 0, Some(5184)),
            (Settings { task: Task::Agent, ..settings(0, 600, &[]) }, 0, None),
        ] {
            let lengths = Lengths::new(&given, None).unwrap();
            lengths.settle(&mut given, prompt, 0);
            let buckets = lengths.group_shape(&given, prompt).map(|it| it.buckets(&given, 1));
            assert_eq!(
                buckets.unwrap_or_default().first().copied(),
                expected,
                "{:?}",
                given.sampling
            );
        }
    }

    #[test]
    fn a_groups_bucket_is_within_one_devices_share_and_has_a_smaller_one_behind_it() {
        let mut given = settings(64, 0, &[]);
        given.batch.groups = 64;
        given.batch.micro_batch_tokens = 32_768;
        let lengths = Lengths::new(&given, None).unwrap();
        lengths.settle(&mut given, 256, 0);
        assert_eq!(lengths.group_shape(&given, 256).unwrap().buckets(&given, 8), [4096, 832]);
    }

    #[test]
    fn a_length_that_the_user_set_is_never_cut_in_silence() {
        for (given, words) in [
            (settings(1024, 0, &[128, 512]), "batch.buckets, 512"),
            (settings(1024, 256, &[]), "sampling.max_tokens, 256"),
            (settings(4096, 0, &[]), "2048 positions"),
            (settings(0, 4096, &[]), "2048 positions"),
        ] {
            let error = Lengths::new(&given, Some(2048)).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
