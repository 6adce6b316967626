//! Groups in a row whose rewards give nothing to learn from.

use super::objective::has_signal;
use super::trajectory::Trajectory;
use super::{Advantage, Settings};

/// The steps' worth after which the user hears of it: in a run that has had no signal yet,
const FIRST_WARNING_STEPS: usize = 3;
/// and in one that has. Each later warning takes ten times as long.
const LATER_WARNING_STEPS: usize = 10;

/// What the groups since the last signal were like.
#[derive(Clone, Default)]
pub(super) struct Streak {
    pub(super) groups: usize,
    pub(super) episodes: usize,
    pub(super) cut_short: usize,
    /// The last of them, and one of its episodes.
    pub(super) prompt: u64,
    pub(super) episode: Trajectory,
}

pub(super) struct SignalWatch {
    advantage: Advantage,
    groups_per_step: usize,
    pub(super) streak: Option<Streak>,
    warn_at: usize,
}

impl SignalWatch {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            advantage: settings.loss.method().advantage,
            groups_per_step: settings.batch.groups,
            streak: None,
            warn_at: FIRST_WARNING_STEPS * settings.batch.groups,
        }
    }

    pub(super) fn observe(&mut self, prompt: u64, episodes: &[Trajectory]) {
        if has_signal(self.advantage, episodes) {
            self.streak = None;
            self.warn_at = self.warn_at.max(LATER_WARNING_STEPS * self.groups_per_step);
        } else if let Some(episode) = episodes.iter().find(|it| it.reward.is_some()) {
            let streak = self.streak.get_or_insert_default();
            streak.groups += 1;
            streak.episodes += episodes.len();
            streak.cut_short += episodes.iter().filter(|it| it.is_cut_short).count();
            streak.prompt = prompt;
            streak.episode = episode.clone();
        }
    }

    /// The streak, if it has become long enough for the next warning.
    pub(super) fn take_warning(&mut self) -> Option<Streak> {
        let streak = self.streak.as_ref().filter(|streak| streak.groups >= self.warn_at)?;
        self.warn_at = 10 * streak.groups;
        Some(streak.clone())
    }
}
