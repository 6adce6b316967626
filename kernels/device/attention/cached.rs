//! Attention over the sampler's cache, which is a pool of pages.

use super::first_in_window;
use super::tile::Pair;
use crate::DType;
use crate::hlo::Tensor;
use crate::host_kernels::cached_attention::{self as host, NAME, SIZE_STEP};
use crate::shard::{PAGE_TOKENS, cache_block_pages};

const _: () = assert!(PAGE_TOKENS == host::PAGE_TOKENS);

/// More than any sequence has, and small enough to add to a position.
const UNLIMITED_WINDOW: f64 = (1 << 30) as f64;

/// Where the rows of a call have their tokens.
#[derive(Clone, Copy)]
pub(crate) struct PagedRows<'g> {
    /// `[rows, 1]`: the position of each row's first token in this call.
    pub(crate) starts: Tensor<'g>,
    /// `[rows, 1]`: its tokens in this call. The rest of the row is padding.
    pub(crate) counts: Tensor<'g>,
    /// `[rows, pages]`: its page table.
    pub(crate) tables: Tensor<'g>,
}

impl<'g> PagedRows<'g> {
    /// `[rows, tokens]`, like [`PagedRows::is_real`].
    pub(crate) fn positions(self, tokens: usize) -> Tensor<'g> {
        self.starts + self.count_to(tokens)
    }

    pub(crate) fn is_real(self, tokens: usize) -> Tensor<'g> {
        (self.count_to(tokens) + 1.0).at_most(self.counts)
    }

    /// `cache` `[pages, layers, kv_heads, PAGE_TOKENS, size]` with `entries`
    /// `[rows, tokens, kv_heads, size]` in its `layer`.
    pub(crate) fn write(
        self,
        cache: Tensor<'g>,
        layer: Tensor<'g>,
        entries: Tensor<'g>,
    ) -> Tensor<'g> {
        let [_, tokens, heads, _] = entries.sizes();
        let positions = self.positions(tokens);
        let numbers = positions / PAGE_TOKENS as f64;
        let offsets = positions - numbers * PAGE_TOKENS as f64;
        // Padding names a page past the end, so it is skipped.
        let nowhere = positions.constant(cache.dims()[0] as f64);
        let pages = self.is_real(tokens).select(self.pages(numbers), nowhere);
        let places = [pages.unsqueeze(2), layer, self.count_to(heads), offsets.unsqueeze(2)];
        cache.put(Tensor::stack(places), entries)
    }

    /// Attention of `queries` `[rows, tokens, kv_heads, group, size]` over `layer` of the caches.
    /// A token sees the last `window` places, its own included. Padding gets zeros.
    pub(crate) fn attend(
        self,
        [queries, keys, values]: [Tensor<'g>; 3],
        layer: Tensor<'g>,
        window: Option<Tensor<'g>>,
    ) -> Tensor<'g> {
        let unlimited = layer.constant(UNLIMITED_WINDOW);
        let window = window.map_or(unlimited, |window| window.minimum(unlimited));
        let [.., size] = queries.sizes::<5>();
        let suits_the_host = queries.dtype() == DType::F32 && size.is_multiple_of(SIZE_STEP);
        if !(queries.graph().has_host_kernels && suits_the_host) {
            return self.attend_in_blocks([queries, keys, values], layer, window);
        }
        let Self { starts, counts, tables } = self;
        let operands = [queries, keys, values, starts, counts, tables, layer, window];
        Tensor::call(NAME, &operands, &queries.dims())
    }

    /// A loop over blocks of pages, with an online softmax. Each row begins at its own window, and
    /// the loop ends with the row that sees most.
    fn attend_in_blocks(
        self,
        [queries, keys, values]: [Tensor<'g>; 3],
        layer: Tensor<'g>,
        window: Tensor<'g>,
    ) -> Tensor<'g> {
        let graph = queries.graph();
        let [rows, tokens, heads, group, size] = queries.sizes();
        let table_pages = self.tables.dims()[1];
        let block_pages = cache_block_pages(table_pages);
        let block_tokens = block_pages * PAGE_TOKENS;
        // One product serves the queries that share a key.
        let [count, height] = [rows * heads, tokens * group];
        let stacked = queries.transpose(&[0, 2, 1, 3, 4]).reshape(&[count, height, size]);
        let for_each_head = |of_rows: Tensor<'g>| {
            let width = of_rows.dims()[1];
            of_rows.unsqueeze(1).broadcast(&[rows, heads, width]).reshape(&[count, width])
        };
        let past_every_window = layer.constant(u32::MAX.into());
        let places = self.is_real(tokens).select(self.positions(tokens), past_every_window);
        let places = places.unsqueeze(2).broadcast(&[rows, tokens, group]).reshape(&[rows, height]);
        let places = for_each_head(places).unsqueeze(2);

        let first_pages = first_in_window(self.starts, window) / PAGE_TOKENS as f64;
        let add_block = |turn: Tensor<'g>, sums| {
            let first = first_pages + turn * block_pages as f64;
            let pages = self.pages(first + self.count_to(block_pages)).unsqueeze(1);
            let wanted = Tensor::stack([pages, layer, self.count_to(heads).unsqueeze(1)]);
            let [keys, values] =
                [keys, values].map(|it| it.take(wanted).reshape(&[count, block_tokens, size]));
            let positions = first * PAGE_TOKENS as f64 + self.count_to(block_tokens);
            let positions = for_each_head(positions).unsqueeze(1);
            let seen_by = [positions, positions + (window - 1.0)];
            Pair { queries: stacked, keys, values, places, seen_by, window: None, size }
                .attend(sums)
        };
        // A query may see nothing in a block, so its highest score starts finite.
        let empty = [(f32::MIN.into(), 1), (0.0, 1), (0.0, size)].map(|(value, width)| {
            graph.scalar(DType::F32, value).broadcast(&[count, height, width])
        });
        let [_, total, sum] = match table_pages.div_ceil(block_pages) {
            1 => add_block(layer.constant(0.0), empty),
            most => {
                let seen = self.starts + self.counts - first_pages * PAGE_TOKENS as f64;
                let blocks = (seen + (block_tokens - 1) as f64) / block_tokens as f64;
                let turns = blocks.convert(DType::F32).reshape(&[rows]).row_max().reshape(&[]);
                graph.repeat((turns, most), empty, add_block)
            }
        };
        // The highest score's odds are 1, so only padding has a lower total.
        let attended = (sum / total.maximum(total.constant(1.0))).convert(queries.dtype());
        attended.reshape(&[rows, heads, tokens, group, size]).transpose(&[0, 2, 1, 3, 4])
    }

    /// The pages at the places `numbers` `[rows, count]` of the tables.
    fn pages(self, numbers: Tensor<'g>) -> Tensor<'g> {
        let rows = self.count_to(numbers.dims()[0]).unsqueeze(1);
        self.tables.take(Tensor::stack([rows, numbers]))
    }

    fn count_to(self, size: usize) -> Tensor<'g> {
        self.tables.graph().iota(DType::U32, &[size], 0)
    }
}

#[cfg(test)]
mod tests {
    use super::super::attention;
    use super::*;
    use crate::device_kernels::testing::assert_twins_agree;
    use crate::shard::Spec;
    use crate::spmd::{DeviceSettings, Layout, ShardMap};

    #[test]
    fn blocks_and_the_host_agree_with_attention_over_the_whole_context() {
        const PAGES: usize = 40;
        const LENGTH: usize = PAGES * PAGE_TOKENS;
        let devices = DeviceSettings::default().open().unwrap();
        // The second row ends with the table, and the last is unused.
        for (tokens, starts, counts, window) in [
            (1, [256, LENGTH - 1, 0], [1, 1, 0], None),
            (5, [254, LENGTH - 2, 0], [5, 2, 0], Some(300)),
            (300, [3, LENGTH - 300, 0], [280, 300, 0], Some(7)),
        ] {
            let inputs = [[3, tokens, 2, 3, 16], [PAGES, 2, 2, PAGE_TOKENS, 16]]
                .map(|dims| Layout::replicated(DType::F32, &dims));
            let inputs = [0, 1, 1].map(|at| inputs[at].clone());
            let map = ShardMap::for_devices(&devices);
            let heads: [_; 3] = map.inputs(&inputs).unwrap().try_into().ok().unwrap();
            let [queries, keys, values] = heads;
            let matrix = |numbers: &[usize]| {
                let numbers = Vec::from_iter(numbers.iter().map(|&it| it as f64));
                map.graph().vector(DType::U32, &numbers).reshape(&[3, numbers.len() / 3])
            };
            let tables = Vec::from_iter((0..3 * PAGES).map(|at| (7 * at + at / PAGES) % PAGES));
            let rows = PagedRows {
                starts: matrix(&starts),
                counts: matrix(&counts),
                tables: matrix(&tables),
            };
            let layer = map.graph().scalar(DType::U32, 1.0);
            let window = window.map(|tokens: u32| layer.constant(tokens.into()));
            let reach = window.unwrap_or(layer.constant(UNLIMITED_WINDOW));

            let [keys, values] = [keys, values].map(|cache| {
                let pages = cache.take(Tensor::stack([rows.tables, layer]));
                pages.transpose(&[0, 2, 1, 3, 4]).reshape(&[3, 2, LENGTH, 16])
            });
            let positions = rows.positions(tokens).unsqueeze(2);
            let places = rows.count_to(LENGTH);
            let visible = places.at_most(positions) & positions.at_most(places + (reach - 1.0));
            let whole = attention([queries, keys, values], visible);
            let is_real = rows.is_real(tokens).reshape(&[3, tokens, 1, 1, 1]);
            let twin = is_real.select(whole, whole.constant(0.0));
            let found =
                [rows.attend(heads, layer, window), rows.attend_in_blocks(heads, layer, reach)];
            for result in [found, [twin; 2]].concat() {
                map.output(result, Spec::default());
            }
            assert_twins_agree(&devices, &map, &inputs, &format!("{tokens} tokens"));
        }
    }
}
