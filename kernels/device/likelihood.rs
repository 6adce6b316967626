//! Log-probabilities of targets, and their gradient, without the full logits.
//!
//! The positions that count are moved to the front, and a loop stops after them. The vocabulary goes
//! in chunks, of which only three numbers a position are kept. Chunks are then joined just as the
//! devices along `tp` are, so no collective lies in a loop whose length differs between devices.

use super::segments::sums_to_the_end;
use crate::DType;
use crate::hlo::Tensor;
use crate::shard::{TP, logits_tile};
use crate::spmd::ShardMap;

/// Its exponential is zero, and unlike infinity it can be multiplied by that.
const EXCLUDED: f64 = -1e30;

/// Of the softmax of `logits / temperature` at each position, and zero at those that do not count.
pub(crate) struct Likelihood<'g> {
    /// That of the position's target.
    pub(crate) log_probability: Tensor<'g>,
    /// In nats.
    pub(crate) entropy: Tensor<'g>,
}

impl<'g> Likelihood<'g> {
    /// For the logits of `hidden` `[rows, tokens, width]` and `table` `[vocabulary / tp, width]`,
    /// where `counts` `[rows, tokens]` is true. The sides of products are rounded to `factors`.
    pub(crate) fn new(
        map: &'g ShardMap,
        [hidden, table, targets, counts]: [Tensor<'g>; 4],
        factors: DType,
        temperature: f64,
    ) -> Self {
        let (graph, [rows, tokens, width], [owned, _]) =
            (map.graph(), hidden.sizes(), table.sizes());
        let (all, (height, breadth)) = (rows * tokens, logits_tile(rows * tokens, owned));
        let room = all.next_multiple_of(height);
        let (counts, number) =
            (counts.reshape(&[all, 1]), |it: usize| graph.scalar(DType::U32, it as f64));
        let ranks =
            sums_to_the_end(counts.convert(DType::U32).reshape(&[1, all])).reshape(&[all, 1]);
        let places = counts.select(ranks - 1.0, number(room));
        let origins = graph.iota(DType::U32, &[all], 0);
        let sources = number(all).broadcast(&[room]).put(places, origins).unsqueeze(1);
        let chunks = Chunks {
            hidden: hidden.reshape(&[all, width]).take(sources),
            table,
            // A target of an earlier device wraps around to a large one.
            targets: targets.reshape(&[all]).take(sources) - map.axis_index(TP) * owned as f64,
            turns: (ranks.slice(0, 0..1).reshape(&[]) + (height - 1) as f64) / height as f64,
            sizes: Sizes { height, breadth, factors, temperature },
        };

        let summaries = chunks.summaries();
        let [normalizers, entropies, logits] = [0, 1, 2].map(|at| {
            summaries.slice(0, at..at + 1).reshape(&summaries.dims()[1..]).transpose(&[1, 0])
        });
        let sum = |terms: Tensor<'g>| map.all_sum(terms.row_sum(), &[TP]);
        let highest = map.all_max(normalizers.stop_gradient().row_max(), &[TP]);
        let rest = sum((normalizers - highest).exp()).log();
        let log_shares = normalizers - highest - rest;
        let [log_probability, entropy] =
            [sum(logits) - highest - rest, sum(log_shares.exp() * (entropies - log_shares))].map(
                |it| counts.select(it.take(places), it.constant(0.0)).reshape(&[rows, tokens]),
            );
        Self { log_probability, entropy }
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    /// A tile's positions.
    height: usize,
    /// A tile's tokens.
    breadth: usize,
    factors: DType,
    temperature: f64,
}

#[derive(Clone, Copy)]
struct Chunks<'g> {
    /// `[positions, width]`
    hidden: Tensor<'g>,
    table: Tensor<'g>,
    targets: Tensor<'g>,
    /// How many tiles of positions hold any that count.
    turns: Tensor<'g>,
    sizes: Sizes,
}

/// Some positions and one chunk of the vocabulary.
struct Tile<'g> {
    hidden: Tensor<'g>,
    /// Its first position.
    start: Tensor<'g>,
    /// Where its summaries lie, by chunk and position.
    entry: Tensor<'g>,
    /// Divided by the temperature.
    logits: Tensor<'g>,
    is_target: Tensor<'g>,
}

impl<'g> Chunks<'g> {
    /// `[3, chunks, positions]`: each chunk's log-sum-exp, its entropy, and the target's logit or zero.
    fn summaries(self) -> Tensor<'g> {
        let (graph, dims) = (self.table.graph(), [3, self.count(), self.targets.dims()[0]]);
        let zeros = graph.scalar(DType::F32, 0.0).broadcast(&[dims[1] * dims[2]]);
        let summaries = graph.count_to(self.count(), [zeros; 3], |chunk, done| {
            self.over_positions(chunk, done, |Tile { entry, logits, is_target, .. }, _, done| {
                let highest = logits.row_max();
                let odds = (logits - highest).exp();
                let total = odds.row_sum();
                let found = [
                    highest + total.log(),
                    total.log() - (odds * (logits - highest)).row_sum() / total,
                    is_target.select(logits, logits.constant(0.0)).row_sum(),
                ];
                [0, 1, 2]
                    .map(|at| done[at].with_window(entry, found[at].reshape(&[self.sizes.height])))
            })
        });
        let Self { hidden, table, targets, turns, sizes } = self;
        let [normalizers, entropies] = [0, 1].map(|at| summaries[at].stop_gradient());
        let inputs = [hidden, table, targets, turns, normalizers, entropies];
        Tensor::concatenate(&summaries, 0).reshape(&dims).with_gradients(&inputs, move |at| {
            let [hidden, table, targets, turns, normalizers, entropies] = at.inputs[..] else {
                unreachable!("six inputs")
            };
            let slopes = [0, 1, 2]
                .map(|kind| at.cotangent.slice(0, kind..kind + 1).reshape(&entropies.dims()));
            let chunks = Chunks { hidden, table, targets, turns, sizes };
            chunks.gradients([normalizers, entropies], slopes, at.wanted[1])
        })
    }

    /// Those of `hidden`, and of `table` if it is trained. It computes the logits again.
    fn gradients(
        self,
        found: [Tensor<'g>; 2],
        slopes: [Tensor<'g>; 3],
        is_trained: bool,
    ) -> Vec<Option<Tensor<'g>>> {
        let (graph, dtype, [_, width]) =
            (self.table.graph(), self.hidden.dtype(), self.table.sizes());
        let dtypes = [self.sizes.factors, DType::F32];
        let zero = graph.scalar(DType::F32, 0.0);
        let (of_table, of_chunk) = match is_trained {
            true => (self.table.full_like(0.0), zero.broadcast(&[self.sizes.breadth, width])),
            false => (zero, zero),
        };
        let first = [zero.broadcast(&self.hidden.dims()), of_table];
        let over_chunk = |chunk: Tensor<'g>, [of_hidden, of_table]: [Tensor<'g>; 2]| {
            let over_tile = |tile: Tile<'g>, part, [of_hidden, of_chunk]: [Tensor<'g>; 2]| {
                let column = |it: Tensor<'g>| it.window(tile.entry, self.sizes.height).unsqueeze(1);
                let [normalizer, entropy] = found.map(column);
                let slopes = slopes.map(column);
                let logs = tile.logits - normalizer;
                let of_logits = logs.exp() * (slopes[0] - slopes[1] * (logs + entropy))
                    + tile.is_target.select(slopes[2], zero);
                let of_logits = (of_logits * (1.0 / self.sizes.temperature)).convert(dtype);
                let of_tile = of_logits.dot_as(dtypes, part, "pv,vw->pw");
                let of_hidden = of_hidden.add_to_window(tile.start, of_tile);
                let of_part = || {
                    let term = of_logits.dot_as(dtypes, tile.hidden, "pv,pw->vw");
                    of_chunk.add_to_window(chunk.constant(0.0), term)
                };
                [of_hidden, if is_trained { of_part() } else { of_chunk }]
            };
            let sums = self.over_positions(chunk, [of_hidden, of_chunk], over_tile);
            let added = || of_table.add_to_window(self.first_token(chunk), sums[1].convert(dtype));
            [sums[0], if is_trained { added() } else { of_table }]
        };
        let [of_hidden, of_table] = graph.count_to(self.count(), first, over_chunk);
        vec![Some(of_hidden.convert(dtype)), is_trained.then_some(of_table)]
    }

    fn count(self) -> usize {
        self.table.dims()[0].div_ceil(self.sizes.breadth)
    }

    /// The last chunk is moved back to end with the table, and leaves out what the one before has.
    fn first_token(self, chunk: Tensor<'g>) -> Tensor<'g> {
        let last = self.table.dims()[0] - self.sizes.breadth;
        (chunk * self.sizes.breadth as f64).minimum(chunk.constant(last as f64))
    }

    /// Calls `body` with each tile of `chunk` that counts, and with the chunk's part of the table.
    fn over_positions<const N: usize>(
        self,
        chunk: Tensor<'g>,
        first: [Tensor<'g>; N],
        body: impl FnOnce(Tile<'g>, Tensor<'g>, [Tensor<'g>; N]) -> [Tensor<'g>; N],
    ) -> [Tensor<'g>; N] {
        let (Sizes { height, breadth, factors, temperature }, [positions]) =
            (self.sizes, self.targets.sizes());
        let part = self.table.window(self.first_token(chunk), breadth);
        let tokens = chunk.graph().iota(DType::U32, &[breadth], 0) + self.first_token(chunk);
        let is_new = (chunk * breadth as f64).at_most(tokens);
        chunk.graph().repeat((self.turns, positions / height), first, |turn, carried| {
            let start = turn * height as f64;
            let hidden = self.hidden.window(start, height);
            let logits =
                hidden.dot_in(factors, part, "pw,vw->pv").convert(DType::F32) * (1.0 / temperature);
            let tile = Tile {
                hidden,
                start,
                entry: chunk * positions as f64 + start,
                logits: is_new.select(logits, logits.constant(EXCLUDED)),
                is_target: self.targets.window(start, height).unsqueeze(1).equals(tokens) & is_new,
            };
            body(tile, part, carried)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device_kernels::testing::assert_twins_agree;
    use crate::random::Random;
    use crate::shard::Spec;
    use crate::spmd::{DeviceSettings, Layout};

    /// Several tiles each way, a last chunk that overlaps, and a split vocabulary.
    #[test]
    fn chunks_agree_with_the_full_logits() {
        const WIDTH: usize = 8;
        for (mesh, vocabulary, tokens, one_in) in
            [("", 8500, 350, 2), ("tp=2", 8402, 150, 1), ("", 7, 5, 3)]
        {
            let devices =
                DeviceSettings { mesh: mesh.into(), ..Default::default() }.open().unwrap();
            let (map, mut random) = (&ShardMap::new(devices.mesh()), Random::new(1));
            let layouts = [
                Layout::replicated(DType::F32, &[2, tokens, WIDTH]),
                Layout::new(DType::F32, &[vocabulary, WIDTH], Spec::new(&[&[TP]])),
                Layout::replicated(DType::F32, &[2, tokens]),
            ];
            let [hidden, table, weights] = map.inputs(&layouts).unwrap()[..] else {
                unreachable!()
            };
            let mut column = |dtype, below: usize| {
                let values = Vec::from_iter((0..2 * tokens).map(|_| random.below(below) as f64));
                map.graph().vector(dtype, &values).reshape(&[2, tokens])
            };
            let (targets, draws) = (column(DType::U32, vocabulary), column(DType::F32, one_in));
            let counts = draws.equals(draws.constant(0.0));

            let chunked = Likelihood::new(map, [hidden, table, targets, counts], DType::F32, 0.7);
            let logits = hidden.dot(map.all_gather(table, &[TP], 0), "rtw,vw->rtv");
            let logs = (logits * (1.0 / 0.7)).log_softmax();
            let is_target =
                targets.unsqueeze(2).equals(map.graph().iota(DType::U32, &[vocabulary], 0));
            let full = [is_target.select(logs, logs.constant(0.0)), -logs.exp() * logs]
                .map(|terms| terms.sum(&[2]) * counts.convert(DType::F32));
            for [log_probability, entropy] in [[chunked.log_probability, chunked.entropy], full] {
                let loss = ((log_probability + entropy * weights) * weights).total();
                let frozen = map.all_sum(loss.gradients(&[hidden])[0], &[TP]);
                let trained = loss.gradients(&[hidden, table]);
                for tensor in [log_probability, entropy, frozen, map.all_sum(trained[0], &[TP])] {
                    map.output(tensor, Spec::default());
                }
                map.output(trained[1], layouts[1].spec().clone());
            }
            assert_twins_agree(&devices, map, &layouts, &format!("{vocabulary} tokens"));
        }
    }
}
