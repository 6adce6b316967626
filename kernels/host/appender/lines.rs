//! Joins runs of words into whole cache lines, and writes those past the cache.
//!
//! A line that is written in parts may leave the core in parts, which costs more than reading it
//! would have. Memory is read in assembly, which may copy the uninitialised padding of an element.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::Range;

use crate::host_kernels::path::{BLOCK, Path};

/// Past this much of a run, the processor's own prefetcher has caught on.
const HEAD_START_BYTES: usize = 2048;

type Line = [u32; BLOCK];

#[repr(C, align(64))]
pub(super) struct Lines {
    /// The first `used` words of the line at `target`, and zeros.
    pending: Line,
    used: usize,
    target: *mut u32,
    is_wide: bool,
}

impl Lines {
    pub(super) fn new(path: Path, target: *mut u32) -> Option<Self> {
        let is_wide = path.is_wide();
        (!path.is_scalar()).then_some(Self { pending: [0; BLOCK], used: 0, target, is_wide })
    }

    /// Appends `words`, and meanwhile asks for as much of `upcoming`.
    ///
    /// # Safety
    /// `words` can be read. The target has room for them, and nobody uses it until this is dropped.
    #[inline]
    pub(super) unsafe fn copy(&mut self, words: *const [u32], upcoming: *const [u8]) {
        let wanted = upcoming.len().min(HEAD_START_BYTES.max(4 * words.len()));
        let ahead = upcoming.cast::<i8>()..upcoming.cast::<i8>().wrapping_add(wanted);
        // SAFETY: the caller's promise.
        unsafe { self.append(Copied { words: words.cast(), ahead }, words.len()) }
    }

    /// Appends `len` words that start with the one at `first` and rise by `step`.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline]
    pub(super) unsafe fn ramp(&mut self, first: *const u32, step: u32, len: usize) {
        let word: u32;
        // SAFETY: the caller's promise.
        unsafe {
            asm!("mov {:e}, [{}]", out(reg) word, in(reg) first, options(pure, readonly, nostack));
            self.append(Ramp { first: word, step }, len);
        }
    }

    #[inline]
    unsafe fn append(&mut self, run: impl Run, len: usize) {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        unsafe fn wide(lines: &mut Lines, run: impl Run, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { lines.append_with::<__m512i>(run, len) }
        }
        #[target_feature(enable = "avx2")]
        unsafe fn narrow(lines: &mut Lines, run: impl Run, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { lines.append_with::<[__m256i; 2]>(run, len) }
        }
        // SAFETY: a path that is not the scalar one has found these features.
        unsafe { if self.is_wide { wide(self, run, len) } else { narrow(self, run, len) } }
    }

    #[inline(always)]
    unsafe fn append_with<R: Registers>(&mut self, mut run: impl Run, len: usize) {
        let (mut target, mut used, mut done) = (self.target, self.used, 0);
        // SAFETY: only the run's first `len` words are read, and a line is written only once all
        // its words have been appended.
        unsafe {
            // The buffer's first line may also hold what lies before it.
            while !target.addr().is_multiple_of(size_of::<Line>()) && done < len {
                target.write(run.part::<R>(done, 0..1)[0]);
                (target, done) = (target.add(1), done + 1);
            }
            let head = (len - done).min(BLOCK - used);
            let words = run.part::<R>(done.wrapping_sub(used), used..used + head);
            let mut line = std::array::from_fn(|lane| self.pending[lane] | words[lane]);
            (used, done) = (used + head, done + head);
            if used == BLOCK {
                loop {
                    R::stream(line, target);
                    target = target.add(BLOCK);
                    if len - done < BLOCK {
                        break;
                    }
                    line = run.whole::<R>(done);
                    done += BLOCK;
                }
                used = len - done;
                line = run.part::<R>(done, 0..used);
            }
            (self.pending, self.used, self.target) = (line, used, target);
        }
        run.finish();
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // SAFETY: these words were appended, and every x86-64 processor has the fence.
        unsafe {
            self.target.copy_from_nonoverlapping(self.pending.as_ptr(), self.used);
            _mm_sfence();
        }
    }
}

/// Words to append. `at` is the number of the one in lane 0, and may have wrapped below zero.
trait Run {
    unsafe fn whole<R: Registers>(&mut self, at: usize) -> Line;
    /// The other lanes are zero.
    unsafe fn part<R: Registers>(&self, at: usize, lanes: Range<usize>) -> Line;
    #[inline(always)]
    fn finish(&mut self) {}
}

struct Copied {
    words: *const u32,
    /// What is still to be asked for.
    ahead: Range<*const i8>,
}

impl Copied {
    #[inline(always)]
    fn ask(&mut self) {
        // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(self.ahead.start) };
        self.ahead.start = self.ahead.start.wrapping_add(size_of::<Line>());
    }
}

// Each method is nothing but intrinsics, for which its caller vouches.
#[allow(unsafe_op_in_unsafe_fn)]
impl Run for Copied {
    #[inline(always)]
    unsafe fn whole<R: Registers>(&mut self, at: usize) -> Line {
        // One request for each line written: a burst of them would stall the stores.
        if !self.ahead.is_empty() {
            self.ask();
        }
        R::load(self.words.add(at))
    }

    #[inline(always)]
    unsafe fn part<R: Registers>(&self, at: usize, lanes: Range<usize>) -> Line {
        R::load_lanes(self.words.wrapping_add(at), lanes)
    }

    #[inline(always)]
    fn finish(&mut self) {
        while !self.ahead.is_empty() {
            self.ask();
        }
    }
}

struct Ramp {
    first: u32,
    step: u32,
}

impl Ramp {
    #[inline(always)]
    fn line(&self, at: usize) -> Line {
        let first = self.first.wrapping_add(self.step.wrapping_mul(at as u32));
        std::array::from_fn(|lane| first.wrapping_add(self.step.wrapping_mul(lane as u32)))
    }
}

impl Run for Ramp {
    #[inline(always)]
    unsafe fn whole<R: Registers>(&mut self, at: usize) -> Line {
        self.line(at)
    }

    #[inline(always)]
    unsafe fn part<R: Registers>(&self, at: usize, lanes: Range<usize>) -> Line {
        let (line, mask) = (self.line(at), mask(lanes));
        std::array::from_fn(|lane| line[lane] & mask[lane])
    }
}

#[inline(always)]
fn mask(lanes: Range<usize>) -> Line {
    let (start, count) = (lanes.start as u32, (lanes.end - lanes.start) as u32);
    std::array::from_fn(|lane| if (lane as u32).wrapping_sub(start) < count { u32::MAX } else { 0 })
}

/// What holds a line. Every method needs the processor to have it.
trait Registers {
    unsafe fn load(source: *const u32) -> Line;
    /// The other lanes are not read, and are zero.
    unsafe fn load_lanes(source: *const u32, lanes: Range<usize>) -> Line;
    /// `target` is aligned to a line.
    unsafe fn stream(line: Line, target: *mut u32);
}

#[allow(unsafe_op_in_unsafe_fn)]
impl Registers for __m512i {
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load(source: *const u32) -> Line {
        let line: Self;
        asm!("vmovdqu32 {}, [{}]", out(zmm_reg) line, in(reg) source, options(pure, readonly, nostack));
        transmute(line)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load_lanes(source: *const u32, lanes: Range<usize>) -> Line {
        let (mut line, bits) = (_mm512_setzero_si512(), (1u32 << lanes.end) - (1 << lanes.start));
        asm!("vmovdqu32 {} {{{}}}, [{}]", inout(zmm_reg) line, in(kreg) bits as u16, in(reg) source,
            options(pure, readonly, nostack));
        transmute(line)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn stream(line: Line, target: *mut u32) {
        _mm512_stream_si512(target.cast(), transmute::<Line, Self>(line));
    }
}

#[allow(unsafe_op_in_unsafe_fn)]
impl Registers for [__m256i; 2] {
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(source: *const u32) -> Line {
        let (low, high): (__m256i, __m256i);
        asm!("vmovdqu {0}, [{2}]", "vmovdqu {1}, [{2} + 32]", out(ymm_reg) low, out(ymm_reg) high,
            in(reg) source, options(pure, readonly, nostack));
        transmute([low, high])
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load_lanes(source: *const u32, lanes: Range<usize>) -> Line {
        let [mut low, mut high] = transmute::<Line, Self>(mask(lanes));
        asm!("vpmaskmovd {0}, {0}, [{2}]", "vpmaskmovd {1}, {1}, [{2} + 32]", inout(ymm_reg) low,
            inout(ymm_reg) high, in(reg) source, options(pure, readonly, nostack));
        transmute([low, high])
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn stream(line: Line, target: *mut u32) {
        let [low, high] = transmute::<Line, Self>(line);
        _mm256_stream_si256(target.cast(), low);
        _mm256_stream_si256(target.add(BLOCK / 2).cast(), high);
    }
}
