//! Fills a buffer from front to back, and past the cache if it is large.
//!
//! An ordinary store first reads its cache line from memory, which doubles the traffic. A
//! non-temporal store does not, as long as such stores write the whole line one after another.

#[cfg(target_arch = "x86_64")]
mod lines;

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::slice_from_raw_parts;

use super::Path;
use lines::Lines;

const WORD_BYTES: usize = 4;
const STAGE_BYTES: usize = 2048;
/// A buffer of this size would not stay in a core's own cache anyway.
const LARGE_BYTES: usize = 2 << 20;

#[repr(align(64))]
struct Stage([MaybeUninit<u8>; STAGE_BYTES]);

/// What is left to write of a buffer.
pub(crate) enum Appender<'a, T> {
    Plain(&'a mut [T]),
    /// Computed elements are collected in the stage first.
    Streamed {
        stream: Stream<'a, T>,
        stage: &'a mut [T],
    },
}

/// `T` is made of whole words.
pub(crate) struct Stream<'a, T> {
    lines: Lines,
    room: usize,
    buffer: PhantomData<&'a mut [T]>,
}

impl<T: Copy> Appender<'_, T> {
    /// Lets `body` append to `out`. `any` is a value to initialise the stage with.
    #[inline]
    pub(crate) fn fill<R>(out: &mut [T], any: T, body: impl FnOnce(&mut Appender<T>) -> R) -> R {
        let path = (size_of_val(out) >= LARGE_BYTES).then(Path::fastest);
        Self::fill_on(path, out, any, body)
    }

    /// With no path, stores are ordinary.
    #[inline]
    pub(crate) fn fill_on<R>(
        path: Option<Path>,
        out: &mut [T],
        any: T,
        body: impl FnOnce(&mut Appender<T>) -> R,
    ) -> R {
        let suits = align_of::<T>() >= WORD_BYTES && (1..=64).contains(&size_of::<T>());
        let (room, mut bytes) = (out.len(), Stage([MaybeUninit::uninit(); STAGE_BYTES]));
        let lines = path.filter(|_| suits).and_then(|it| Lines::new(it, out.as_mut_ptr().cast()));
        let mut appender = match lines {
            None => Appender::Plain(out),
            Some(lines) => {
                let (first, len) = (bytes.0.as_mut_ptr().cast::<T>(), STAGE_BYTES / size_of::<T>());
                // SAFETY: `T` is no larger than the stage's alignment, so it needs no more. The
                // stage has room for `len` of them, and each is written before the slice is made.
                let stage = unsafe {
                    (0..len).for_each(|index| first.add(index).write(any));
                    std::slice::from_raw_parts_mut(first, len)
                };
                Appender::Streamed { stream: Stream { lines, room, buffer: PhantomData }, stage }
            }
        };
        body(&mut appender)
    }

    /// Appends `values`. `upcoming` is a hint of what a later call will copy.
    #[inline]
    pub(crate) fn copy(&mut self, values: &[T], upcoming: &[T]) {
        match self {
            Self::Plain(out) => next(out, values.len()).copy_from_slice(values),
            Self::Streamed { stream, .. } => stream.copy(values, upcoming),
        }
    }

    #[inline]
    pub(crate) fn repeat(&mut self, value: T, len: usize) {
        match self {
            _ if len == 0 => {}
            Self::Streamed { stream, .. } if size_of::<T>() == WORD_BYTES => {
                // SAFETY: the value is one word, and so is each element that there is room for.
                unsafe { stream.take(len).ramp((&raw const value).cast(), 0, len) }
            }
            _ => self.append(len, |_, piece| piece.fill(value)),
        }
    }

    /// Appends `len` elements. `write` sets them in order, a piece at a time, and is told how many
    /// came before the piece.
    #[inline]
    pub(crate) fn append(&mut self, len: usize, mut write: impl FnMut(usize, &mut [T])) {
        match self {
            Self::Plain(out) => write(0, next(out, len)),
            Self::Streamed { stream, stage } => {
                let most = stage.len();
                for done in (0..len).step_by(most) {
                    let piece = &mut stage[..most.min(len - done)];
                    write(done, piece);
                    stream.copy(piece, &[]);
                }
            }
        }
    }
}

impl Appender<'_, u32> {
    /// Appends `numbers`, in order.
    #[inline]
    pub(crate) fn count(&mut self, numbers: Range<u32>) {
        let len = numbers.len();
        match self {
            Self::Plain(out) => next(out, len).iter_mut().zip(numbers).for_each(|it| *it.0 = it.1),
            // SAFETY: there is room for that many words.
            Self::Streamed { stream, .. } => unsafe {
                stream.take(len).ramp(&numbers.start, 1, len)
            },
        }
    }
}

#[inline]
fn next<'a, T>(out: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    out.split_off_mut(..len).expect("the buffer has room")
}

impl<T> Stream<'_, T> {
    #[inline]
    fn take(&mut self, len: usize) -> &mut Lines {
        self.room = self.room.checked_sub(len).expect("the buffer has room");
        &mut self.lines
    }

    #[inline]
    fn copy(&mut self, values: &[T], upcoming: &[T]) {
        let words = slice_from_raw_parts(values.as_ptr().cast(), size_of_val(values) / WORD_BYTES);
        let upcoming = slice_from_raw_parts(upcoming.as_ptr().cast(), size_of_val(upcoming));
        // SAFETY: there is room for the values, and the buffer stays borrowed as long as the lines.
        unsafe { self.take(values.len()).copy(words, upcoming) }
    }
}

/// Arm's cores stop reading first by themselves, once whole lines are written one after another.
#[cfg(not(target_arch = "x86_64"))]
mod lines {
    pub(super) enum Lines {}

    impl Lines {
        pub(super) fn new(_: super::Path, _: *mut u32) -> Option<Self> {
            None
        }

        pub(super) unsafe fn copy(&mut self, _: *const [u32], _: *const [u8]) {
            match *self {}
        }

        pub(super) unsafe fn ramp(&mut self, _: *const u32, _: u32, _: usize) {
            match *self {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    /// Random pieces at every alignment, with elements on both sides that must stay.
    fn check<T: Copy + PartialEq>(
        value: impl Fn(usize) -> T,
        count_to: impl Fn(&mut Appender<T>, usize),
    ) {
        let mut random = Random::new(1);
        for (path, start) in
            Path::available().into_iter().flat_map(|it| (0..65).map(move |at| (it, at)))
        {
            let len = random.below(3 * STAGE_BYTES) >> random.below(11);
            let (mut buffer, mut numbers) = (vec![value(9); start + len + 64], vec![9; start]);
            Appender::fill_on(Some(path), &mut buffer[start..][..len], value(7), |appender| {
                while numbers.len() < start + len {
                    let (done, kind) = (numbers.len(), random.below(4));
                    let more = (random.below(5000) >> random.below(13)).min(start + len - done);
                    numbers.extend((0..more).map(|at| [done + at, done + at, done, at][kind]));
                    let values = Vec::from_iter(numbers[done..].iter().map(|&it| value(it)));
                    match kind {
                        0 => appender.copy(&values, &values[random.below(more + 1)..]),
                        1 => appender.append(more, |before, piece| {
                            piece.copy_from_slice(&values[before..][..piece.len()]);
                        }),
                        2 => appender.repeat(value(done), more),
                        _ => count_to(appender, more),
                    }
                }
            });
            let expected = numbers.into_iter().chain([9; 64]).map(&value);
            assert!(buffer.into_iter().eq(expected), "{path:?}, {len} from {start}");
        }
    }

    fn check_any<T: Copy + PartialEq>(value: impl Fn(usize) -> T) {
        check(&value, |appender, end| (0..end).for_each(|at| appender.repeat(value(at), 1)));
    }

    #[test]
    fn every_path_writes_exactly_the_buffer_for_any_element() {
        check(|number| number as u32, |appender, end| appender.count(0..end as u32));
        check_any(|number| number as u8);
        check_any(|number| (number as u8, number as u64));
        check_any(|number| [number as u8; 4]);
        check_any(|number| [number as u32; 3]);
        check_any(|number| [number; 300]);
        check_any(|_| ());
    }
}
