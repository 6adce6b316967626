//! The form of a kernel that programs on the CPU plugin call.

use std::sync::LazyLock;

use super::{Path, adamw, cached_attention, packed_attention, product, reduction, winograd};

/// Fills or updates the results from the operands. It panics if their shapes do not fit together.
pub(crate) type Call = fn(&[Operand<'_>], &mut [&mut [f32]], Threads<'_>);

/// A row-major array of floats, of the bits of integers, or of bfloat16 in pairs.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) dims: &'a [i64],
    pub(crate) values: &'a [f32],
}

pub(crate) type Task<'t> = &'t (dyn Fn(usize) + Sync);

/// Those that a kernel may use.
#[derive(Clone, Copy)]
pub(crate) struct Threads<'a> {
    pub(crate) count: usize,
    /// Calls a task once with each number below the given one, and returns when all have ended.
    pub(crate) run: &'a dyn Fn(usize, Task<'_>),
}

impl Threads<'_> {
    pub(crate) const ONE: Self = Self { count: 1, run: &|tasks, task| (0..tasks).for_each(task) };
}

impl Operand<'_> {
    pub(super) fn sizes<const RANK: usize>(&self) -> [usize; RANK] {
        <[i64; RANK]>::try_from(self.dims).expect("an operand's rank").map(|size| size as usize)
    }

    /// Whether its elements are bfloat16.
    pub(super) fn is_narrow(&self) -> bool {
        self.dims.iter().product::<i64>() as usize > self.values.len()
    }

    pub(super) fn integer(&self, at: usize) -> usize {
        self.values[at].to_bits() as usize
    }
}

/// A result of which each task writes its own elements.
#[derive(Clone, Copy)]
pub(super) struct Shared(pub(super) *mut f32);

// SAFETY: writing through it is itself unsafe, and says there why tasks do not meet.
unsafe impl Sync for Shared {}

const OWN_CALLS: usize = 8;
/// The most that [`calls`] has.
pub(crate) const MOST_CALLS: usize = OWN_CALLS + winograd::CALLS;

/// By name, the kernels that beat XLA's own on this processor.
pub(crate) fn calls() -> &'static [(&'static str, Call)] {
    static CALLS: LazyLock<Vec<(&str, Call)>> = LazyLock::new(|| {
        macro_rules! on_the_fastest_path {
            ($kernel:path) => {
                |operands, results, threads| $kernel(Path::fastest(), operands, results[0], threads)
            };
            ($kernel:path, with_all_results) => {
                |operands, results, threads| $kernel(Path::fastest(), operands, results, threads)
            };
        }
        let own: [(&str, Call); OWN_CALLS] = [
            (product::NAME, on_the_fastest_path!(product::run)),
            (cached_attention::NAME, on_the_fastest_path!(cached_attention::run)),
            (reduction::SUM, on_the_fastest_path!(reduction::sum)),
            (reduction::MAXIMUM, on_the_fastest_path!(reduction::maximum)),
            (reduction::SQUARES, on_the_fastest_path!(reduction::squares)),
            (adamw::NAME, on_the_fastest_path!(adamw::run, with_all_results)),
            (
                packed_attention::FORWARD,
                on_the_fastest_path!(packed_attention::forward, with_all_results),
            ),
            (
                packed_attention::BACKWARD,
                on_the_fastest_path!(packed_attention::backward, with_all_results),
            ),
        ];
        let own = own.into_iter().filter(|_| !Path::fastest().is_scalar());
        own.chain(winograd::calls().into_iter().flatten().copied()).collect()
    });
    &CALLS
}
