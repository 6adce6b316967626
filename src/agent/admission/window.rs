//! How many groups may be under way: as few as keep the learner busy.
//!
//! A group counts from its admission until the step on it has ended. By Little's law, each one
//! more than is needed only adds to the wait of all, and so to their staleness. What is needed
//! shows when a step ends, in the groups that are on hand beyond those of the next step.

/// The spare groups are watched for at least this many steps before any is given up.
const LEAST_WATCH: usize = 8;

pub(super) struct AdmissionWindow {
    pub(super) groups: usize,
    groups_per_step: usize,
    /// The steps since the last change, and the fewest spare groups at the end of any.
    watched: usize,
    least_spare: usize,
}

impl AdmissionWindow {
    /// Nothing is known of the times at first, so it starts with all that the actors can take.
    pub(super) fn new(groups_per_step: usize, actors_capacity: usize) -> Self {
        Self {
            groups: actors_capacity + 2 * groups_per_step,
            groups_per_step,
            watched: 0,
            least_spare: usize::MAX,
        }
    }

    /// A step has ended with `on_hand` groups queued or ready, and `playing` more to come.
    pub(super) fn adjust(&mut self, on_hand: usize, playing: usize) {
        let under_way = self.groups_per_step + on_hand + playing;
        // Groups come back independently, so their number swings by about its root.
        let reserve = self.groups_per_step.div_ceil(2) + 2 * playing.isqrt();
        let Some(spare) = on_hand.checked_sub(self.groups_per_step) else {
            // Where the actors or the bound held admission back, a wider window would not have helped.
            self.resize(self.groups.max(2 * self.groups_per_step + playing + reserve));
            return;
        };
        self.watched += 1;
        self.least_spare = self.least_spare.min(spare);
        // A change shows only once the groups before it have passed through.
        if self.watched >= LEAST_WATCH.max(under_way / self.groups_per_step) {
            let surplus = self.least_spare.saturating_sub(reserve);
            self.resize(self.groups.min(under_way).saturating_sub(surplus - surplus / 4));
        }
    }

    fn resize(&mut self, groups: usize) {
        self.groups = groups.max(2 * self.groups_per_step);
        self.watched = 0;
        self.least_spare = usize::MAX;
    }
}
