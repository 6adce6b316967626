//! PUCT: the child with the highest `Q + U`, under virtual loss.

use super::path::{BLOCK, Path};

/// With fewer children, or narrower registers, gathering them costs more than the divisions save.
const FEWEST_FOR_BLOCKS: usize = 3 * BLOCK;
const GATHERED: usize = 4 * BLOCK;

/// What all children of a node are scored by.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// `c_puct × sqrt(N)`
    pub(crate) reach: f32,
    /// `Q` without any visit.
    pub(crate) first_play: f32,
    /// What a simulation in flight takes from `W`.
    pub(crate) loss: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct Child {
    pub(crate) visits: f32,
    pub(crate) in_flight: f32,
    pub(crate) value_sum: f32,
    pub(crate) prior: f32,
    /// The caller's name for it.
    pub(crate) id: u32,
}

impl Rule {
    /// The last of the best `children`, of which there are `count`, if it scores at least `floor`.
    /// Every path gives the same one.
    #[inline]
    pub(crate) fn best(
        self,
        path: Path,
        floor: f32,
        count: usize,
        mut children: impl Iterator<Item = Child>,
    ) -> Option<u32> {
        let mut best = (floor, None);
        if count >= FEWEST_FOR_BLOCKS && path.is_wide() {
            path.compiled(
                #[inline(always)]
                || {
                    for _ in 0..(count + GATHERED - FEWEST_FOR_BLOCKS) / GATHERED {
                        self.choose_among(&mut children, &mut best);
                    }
                },
            );
        }
        for Child { visits, in_flight, value_sum, prior, id } in children {
            let score = self.score([visits, in_flight, value_sum, prior]);
            if score >= best.0 {
                best = (score, Some(id));
            }
        }
        best.1
    }

    #[inline(always)]
    fn score(self, [visits, in_flight, value_sum, prior]: [f32; 4]) -> f32 {
        let count = visits + in_flight;
        let mean = (value_sum - self.loss * in_flight) / count;
        (if count > 0.0 { mean } else { self.first_play }) + self.reach * prior / (1.0 + count)
    }

    /// Takes up to [`GATHERED`] children. All are gathered first, since a vector cannot be loaded
    /// from stores that are still under way.
    #[inline(always)]
    fn choose_among(
        self,
        children: &mut impl Iterator<Item = Child>,
        best: &mut (f32, Option<u32>),
    ) {
        let (mut columns, mut ids, mut filled) = ([[0.0; GATHERED]; 4], [0; GATHERED], 0);
        for (at, child) in (0..GATHERED).zip(children) {
            (columns[0][at], columns[1][at]) = (child.visits, child.in_flight);
            (columns[2][at], columns[3][at]) = (child.value_sum, child.prior);
            (ids[at], filled) = (child.id, at + 1);
        }
        // A score's rank in the high half, and its place in the low one.
        let mut highest = i64::MIN;
        #[allow(clippy::needless_range_loop, reason = "it goes along all four columns")]
        for at in 0..filled.next_multiple_of(BLOCK).min(GATHERED) {
            let score =
                self.score([columns[0][at], columns[1][at], columns[2][at], columns[3][at]]);
            let bits = (score + 0.0).to_bits() as i32;
            let rank = i64::from(bits ^ (bits >> 31 & i32::MAX)) << 32 | at as i64;
            highest = highest.max(if at < filled && score >= best.0 { rank } else { i64::MIN });
        }
        if highest > i64::MIN {
            let at = highest as u32 as usize;
            *best = (self.score(columns.each_ref().map(|column| column[at])), Some(ids[at]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    /// Few distinct values, so that ties are common.
    #[test]
    fn every_path_picks_the_last_of_the_best() {
        let rule = Rule { reach: 3.0, first_play: -0.25, loss: 1.0 };
        for_every_path(|path, length, random| {
            let children = Vec::from_iter((0..length as u32).map(|id| {
                let [visits, in_flight, wins, prior] =
                    [3, 2, 2, 2].map(|it| random.below(it) as f32);
                Child {
                    visits,
                    in_flight,
                    value_sum: visits * (wins - 0.5),
                    prior: prior / 8.0,
                    id,
                }
            }));
            let score = |it: &Child| match it.visits + it.in_flight {
                0.0 => -0.25 + 3.0 * it.prior,
                count => (it.value_sum - it.in_flight) / count + 3.0 * it.prior / (1.0 + count),
            };
            let best = children.iter().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap();
            let pick = |floor| rule.best(path, floor, length, children.iter().copied());
            let found = [f32::MIN, score(best), score(best).next_up()].map(pick);
            assert_eq!(found, [Some(best.id), Some(best.id), None], "{path:?}, {length}");
        });
    }
}
