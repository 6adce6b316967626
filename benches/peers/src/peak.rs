//! The rate of AVX-512's multiplying instructions on registers alone, which no product can pass.

use std::arch::asm;
use std::time::Instant;

const TURNS: u64 = 20_000_000;
/// Enough independent sums to hide the instruction's latency.
const SUMS: u64 = 16;
const LANES: u64 = 16;

macro_rules! repeated {
    ($instruction:literal) => {
        // SAFETY: the caller has found the instruction, which touches only registers that a call may change.
        || unsafe {
            asm!(
                ".irp register, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16",
                r"vpxord zmm\register, zmm\register, zmm\register",
                ".endr",
                "2:",
                ".irp register, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                concat!($instruction, r" zmm\register, zmm16, zmm16"),
                ".endr",
                "dec rax",
                "jnz 2b",
                "vzeroupper",
                inout("rax") TURNS => _,
                clobber_abi("C"),
            )
        }
    };
}

/// Operations a second on all cores, if the processor has the instruction.
pub fn float32() -> Option<f64> {
    is_x86_feature_detected!("avx512f").then(|| rate(2, repeated!("vfmadd231ps")))
}

/// Likewise.
pub fn bfloat16() -> Option<f64> {
    is_x86_feature_detected!("avx512bf16").then(|| rate(4, repeated!("vdpbf16ps")))
}

fn rate(operations_a_lane: u64, work: fn()) -> f64 {
    let cores = std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
    let seconds = (0..15).map(|_| {
        let started = Instant::now();
        std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        started.elapsed().as_secs_f64()
    });
    (cores * TURNS * SUMS * LANES * operations_a_lane) as f64 / seconds.fold(f64::MAX, f64::min)
}
