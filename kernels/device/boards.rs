//! The heavy operations on `[boards, height, width, channels]`: XLA's own, or the host's kernels.

use crate::DType;
use crate::hlo::{Graph, Tensor};
use crate::host_kernels::winograd::{
    self, CONVOLVE, CONVOLVE_BITS, CORRELATE, NORMALIZE_AND_CONVOLVE, PANEL, SUM_ROWS,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BoardKernels {
    /// With convolutions in this type.
    Compiler(DType),
    Host,
}

impl BoardKernels {
    /// Convolutions take their input channels in multiples of this.
    pub(crate) const CHANNEL_STEP: usize = PANEL / 2;

    /// The fastest that `graph` may use for a tower of `filters` channels.
    pub(crate) fn choose(graph: &Graph, filters: usize, dtype: DType) -> Self {
        let fits = filters.is_multiple_of(PANEL) && dtype == DType::F32;
        if fits && graph.has_host_kernels && winograd::calls().is_some() {
            Self::Host
        } else {
            Self::Compiler(dtype)
        }
    }

    /// `filters` is `[3, 3, inputs, outputs]`.
    pub(crate) fn convolve<'g>(self, boards: Tensor<'g>, filters: Tensor<'g>) -> Tensor<'g> {
        let [_, height, width, _] = boards.sizes();
        let convolved = self.convolve_prepared(boards, self.prepare(filters, [height, width]));
        if self != Self::Host {
            return convolved;
        }
        convolved.with_gradient(&[boards, filters], move |at| {
            let [boards, filters] = at.inputs[..] else { unreachable!("two inputs") };
            if at.wanted == 0 {
                return Self::Host.convolve(at.cotangent, filters.adjoint_filters());
            }
            let [.., inputs, outputs] = filters.sizes::<4>();
            let transform = filter_transform(filters, [height, width]);
            let dims = [transform.dims()[0], outputs / PANEL, inputs, PANEL];
            let transformed = Tensor::call(CORRELATE, &[boards, at.cotangent], &dims);
            transform.dot(transformed, "pt,pnil->tinl").reshape(&filters.dims())
        })
    }

    /// `filters` in the form that [`BoardKernels::convolve_prepared`] takes, for a `board` of this
    /// height and width.
    pub(crate) fn prepare(self, filters: Tensor<'_>, board: [usize; 2]) -> Tensor<'_> {
        if let Self::Compiler(dtype) = self {
            return filters.convert(dtype);
        }
        let [.., inputs, outputs] = filters.sizes::<4>();
        let panels = filters.reshape(&[9, inputs, outputs / PANEL, PANEL]).transpose(&[0, 2, 1, 3]);
        filter_transform(filters, board).dot(panels, "pt,tnil->pnil")
    }

    /// For inference.
    pub(crate) fn convolve_prepared<'g>(
        self,
        boards: Tensor<'g>,
        filters: Tensor<'g>,
    ) -> Tensor<'g> {
        match self {
            Self::Compiler(dtype) => {
                boards.convert(dtype).convolve(filters).convert(boards.dtype())
            }
            Self::Host => host_convolve(CONVOLVE, &[boards, filters]),
        }
    }

    /// `relu(convolution + bias + skip)` with prepared filters, for inference.
    pub(crate) fn convolve_and_rectify<'g>(
        self,
        [boards, filters, bias]: [Tensor<'g>; 3],
        skip: Option<Tensor<'g>>,
    ) -> Tensor<'g> {
        if self == Self::Host {
            return host_convolve(CONVOLVE, &[&[boards, filters, bias], skip.as_slice()].concat());
        }
        let sum = self.convolve_prepared(boards, filters) + bias;
        skip.map_or(sum, |skip| sum + skip).relu()
    }

    /// The convolution of `relu(boards × scale + shift)` with prepared filters, plus `skip`, for
    /// inference. The shift is `[1, channels]` or `[boards, channels]`.
    pub(crate) fn normalize_and_convolve<'g>(
        self,
        [boards, filters, scale, shift]: [Tensor<'g>; 4],
        skip: Option<Tensor<'g>>,
    ) -> Tensor<'g> {
        if self == Self::Host {
            let operands = [&[boards, filters, scale, shift], skip.as_slice()].concat();
            return host_convolve(NORMALIZE_AND_CONVOLVE, &operands);
        }
        let normalized = (boards * scale + self.repeat(shift, &boards.dims())).relu();
        let convolved = self.convolve_prepared(normalized, filters);
        skip.map_or(convolved, |skip| convolved + skip)
    }

    /// The convolution of [`unpack_bits`] with `filters` of any odd side, plus a `bias` of
    /// `[boards, outputs]`, for inference. It suits words in which few bits are set.
    pub(crate) fn convolve_bits<'g>(
        self,
        [words, filters, bias]: [Tensor<'g>; 3],
        [height, width]: [usize; 2],
    ) -> Tensor<'g> {
        let [count, outputs] = bias.sizes();
        let dims = [count, height, width, outputs];
        if self == Self::Host && outputs.is_multiple_of(PANEL) {
            return Tensor::call(CONVOLVE_BITS, &[filters, words.reshape(&dims[..3]), bias], &dims);
        }
        let planes = unpack_bits(words, [height, width], filters.dims()[2]);
        planes.convolve(filters) + self.repeat(bias, &dims)
    }

    /// Sums over the points of each board, or with `groups` of 1 over all boards too, which gives
    /// `[groups, channels]`.
    pub(crate) fn sum(self, boards: Tensor<'_>, groups: usize) -> Tensor<'_> {
        let channels = boards.sizes::<4>()[3];
        let rows = boards.shape().elements() / groups / channels;
        let grouped = boards.reshape(&[groups, rows, channels]);
        if self != Self::Host || !channels.is_multiple_of(PANEL) {
            return grouped.sum(&[1]);
        }
        Tensor::call(SUM_ROWS, &[grouped], &[groups, channels])
            .with_gradient(&[boards], |at| Self::Host.repeat(at.cotangent, &at.inputs[0].dims()))
    }

    /// The transpose of [`BoardKernels::sum`]: it repeats `[groups, channels]` over `dims`.
    pub(crate) fn repeat<'g>(self, values: Tensor<'g>, dims: &[usize]) -> Tensor<'g> {
        let [groups, channels] = values.sizes();
        (values.reshape(&[groups, 1, 1, channels]).broadcast(dims))
            .with_gradient(&[values], move |at| self.sum(at.cotangent, groups))
    }
}

/// From a word at each point of `[positions, height, width]` to its lowest bits, as `planes` floats.
pub(crate) fn unpack_bits<'g>(words: Tensor<'g>, board: [usize; 2], planes: usize) -> Tensor<'g> {
    let bits = words.graph().iota(DType::U32, &[planes], 0);
    let planes = (words.reshape(&[words.dims()[0], board[0], board[1], 1]) >> bits) & 1.0;
    planes.convert(DType::I32).convert(DType::F32)
}

fn host_convolve<'g>(kernel: &str, operands: &[Tensor<'g>]) -> Tensor<'g> {
    let mut dims = operands[0].dims();
    dims[3] = operands[1].dims()[1] * PANEL;
    Tensor::call(kernel, operands, &dims)
}

/// From a filter's 9 taps to a tile's transformed points: `[points, taps]`.
fn filter_transform(like: Tensor<'_>, board: [usize; 2]) -> Tensor<'_> {
    let line = winograd::filter_transform(winograd::tile_side(board));
    let pairs = line.iter().flat_map(|row| line.iter().map(move |column| (row, column)));
    let entries: Vec<_> =
        pairs.flat_map(|(row, column)| (0..9).map(|tap| row[tap / 3] * column[tap % 3])).collect();
    like.graph().vector(like.dtype(), &entries).reshape(&[entries.len() / 9, 9])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device_kernels::testing::assert_twins_agree;
    use crate::shard::Spec;
    use crate::spmd::{DeviceSettings, Layout, ShardMap};

    /// Both tile sides, whole and cut tiles, short chunks, and each height of a block of rows.
    #[test]
    fn the_hosts_kernels_agree_with_xlas_convolution() {
        let devices = DeviceSettings::default().open().unwrap();
        let has_host_kernels = devices.client().has_host_kernels();
        assert_eq!(has_host_kernels, !crate::host_kernels::Path::fastest().is_scalar());
        let fastest =
            BoardKernels::choose(ShardMap::for_devices(&devices).graph(), PANEL, DType::F32);
        for (count, [height, width], inputs, outputs) in [
            (1, [2, 2], 16, 16),
            (5, [9, 9], 48, 32),
            (7, [5, 5], 32, 16),
            (2, [19, 19], 16, 48),
            (3, [6, 7], 16, 16),
            (2, [11, 1], 16, 16),
        ] {
            let dims = [
                &[count, height, width, inputs][..],
                &[3, 3, inputs, outputs],
                &[outputs],
                &[count, height, width, outputs],
            ];
            let (map, layouts) =
                (&ShardMap::new(devices.mesh()), dims.map(|it| Layout::replicated(DType::F32, it)));
            let [boards, filters, bias, other] = map.inputs(&layouts).unwrap()[..] else {
                unreachable!()
            };
            for kernels in [fastest, BoardKernels::Compiler(DType::F32)] {
                let convolved = kernels.convolve(boards, filters);
                let prepared = kernels.prepare(filters, [height, width]);
                let fused = kernels.convolve_and_rectify([boards, prepared, bias], Some(other));
                let gradients = (convolved * other).total().gradients(&[boards, filters]);
                let scale = bias.slice(0, 0..1).broadcast(&[inputs]);
                let shift = kernels.sum(boards, count) / (height * width) as f64;
                let normalized =
                    kernels.normalize_and_convolve([boards, prepared, scale, shift], Some(other));
                let sums = kernels.sum(other, count);
                let words = map.graph().iota(DType::U32, &[count, height * width], 1);
                let of_bits =
                    kernels.convolve_bits([words, filters.slice(2, 0..9), sums], [height, width]);
                for tensor in
                    [convolved, fused, gradients[0], gradients[1], normalized, sums, of_bits]
                {
                    map.output(tensor, Spec::default());
                }
            }
            assert_twins_agree(&devices, map, &layouts, &format!("{height}x{width}"));
        }
    }
}
