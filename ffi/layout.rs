use std::slice;

use super::boundary::{Result, free, guard, kf_status};
use super::pointers::{give, list, set};
use crate::ensure;
use crate::pack::{Layout, Rows, Values};

/// Packed rows as an array [micro_batches, micro_batch_rows, row_length]. Device d of n has the
/// d-th of n equal runs of rows in each micro-batch. Reuse a layout, and nothing is allocated.
///
/// A kf_layout_write call fills all `length` elements of `out` with whole rows, from `first_row` on.
/// Its `episodes` are indexed by their numbers, and have the lengths that were packed.
pub struct kf_layout(pub(super) Layout);

#[repr(C)]
pub struct kf_layout_info {
    pub size: usize,
    pub micro_batches: usize,
    pub micro_batch_rows: usize,
    pub row_length: usize,
}

/// One episode in a row. In a trie, `length` leaves out the leading tokens that it shares.
#[repr(C)]
pub struct kf_segment {
    pub episode: u32,
    pub length: u32,
}

#[repr(C)]
pub struct kf_tokens {
    pub data: *const u32,
    pub length: usize,
}

#[repr(C)]
pub struct kf_floats {
    pub data: *const f32,
    pub length: usize,
}

/// The rows that fill `length` elements.
fn filling(layout: &kf_layout, first: usize, length: usize) -> Result<Rows<'_>> {
    let [_, _, row_length] = layout.0.shape();
    ensure!(
        length.is_multiple_of(row_length),
        "{length} elements are not whole rows of {row_length}"
    );
    Ok(layout.0.rows_from(first, length / row_length.max(1))?)
}

/// Checks every episode of `rows` before anything is written, and then finds each by its number.
unsafe fn lookup<'a, Episode, T: 'a>(
    rows: &Rows<'_>,
    episodes: &'a [Episode],
    parts: impl Fn(&Episode) -> (*const T, usize),
) -> Result<impl Fn(usize) -> &'a [T]> {
    for segment in rows.iter().flatten() {
        let number = segment.episode();
        let packed = segment.shared() + segment.length();
        let (data, length) = parts(episode(episodes, number)?);
        ensure!(length == packed, "episode {number} has {length} values, and {packed} were packed");
        let is_usable = !data.is_null() && data.is_aligned();
        ensure!(is_usable, "episode {number} has NULL or unaligned data");
    }
    Ok(move |number: usize| {
        let (data, length) = parts(&episodes[number]);
        slice::from_raw_parts(data, length)
    })
}

#[inline]
fn episode<T>(episodes: &[T], number: usize) -> Result<&T> {
    ensure!(number < episodes.len(), "episode {number} is not among the {} given", episodes.len());
    Ok(&episodes[number])
}

/// An empty layout, for kf_packer_arrange or kf_stream_pop to fill.
/// Ownership: gives `layout`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_new(layout: *mut *mut kf_layout) -> kf_status {
    guard(|| give(output!(layout), kf_layout(Layout::default())))
}

/// Ownership: takes `layout`. Threads: one per layout.
#[unsafe(no_mangle)]
pub extern "C" fn kf_layout_free(layout: Option<Box<kf_layout>>) {
    free(layout);
}

/// Appends micro-batches of padding until there are `micro_batches`.
/// Ownership: borrows. Threads: one per layout.
#[unsafe(no_mangle)]
pub extern "C" fn kf_layout_pad(layout: Option<&mut kf_layout>, micro_batches: usize) -> kf_status {
    with!(|layout| Ok(layout.0.pad_to(micro_batches)?))
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_get_info(
    layout: Option<&kf_layout>,
    info: *mut kf_layout_info,
) -> kf_status {
    with!(|layout| {
        let [micro_batches, micro_batch_rows, row_length] = layout.0.shape();
        report!(info => kf_layout_info { micro_batches, micro_batch_rows, row_length })
    })
}

/// The episodes of `row`, from left to right. A capacity of row_length is always enough.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_get_row(
    layout: Option<&kf_layout>,
    row: usize,
    segments: *mut kf_segment,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|layout| {
        let count = output!(count);
        let row = layout.0.rows_from(row, 1)?.iter().next().unwrap_or_default().iter();
        let row =
            row.map(|it| kf_segment { episode: it.episode() as u32, length: it.length() as u32 });
        set(count, list(arg!(array_mut(segments, capacity)), row)?)
    })
}

/// Writes the tokens, and `padding` after them.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_tokens(
    layout: Option<&kf_layout>,
    first_row: usize,
    episodes: *const kf_tokens,
    count: usize,
    padding: u32,
    out: *mut u32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        let tokens = lookup(&rows, arg!(array(episodes, count)), |it| (it.data, it.length))?;
        Ok(rows.write_tokens(arg!(array_mut(out, length)), padding, tokens)?)
    })
}

/// Writes the token that each position predicts. An episode's last position gets `padding`.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_targets(
    layout: Option<&kf_layout>,
    first_row: usize,
    episodes: *const kf_tokens,
    count: usize,
    padding: u32,
    out: *mut u32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        let tokens = lookup(&rows, arg!(array(episodes, count)), |it| (it.data, it.length))?;
        Ok(rows.write_targets(arg!(array_mut(out, length)), padding, tokens)?)
    })
}

/// Writes a column that belongs to the targets, such as loss weights: position p gets the value of
/// token p + 1. An episode's last position and the padding get zero.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_values(
    layout: Option<&kf_layout>,
    first_row: usize,
    episodes: *const kf_floats,
    count: usize,
    out: *mut f32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        let values = lookup(&rows, arg!(array(episodes, count)), |it| (it.data, it.length))?;
        Ok(rows.write_column(arg!(array_mut(out, length)), |it| Values::PerToken(values(it)))?)
    })
}

/// As kf_layout_write_values, from one value for each episode, such as its advantage.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_constants(
    layout: Option<&kf_layout>,
    first_row: usize,
    episodes: *const f32,
    count: usize,
    out: *mut f32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        let values = arg!(array(episodes, count));
        rows.iter().flatten().try_for_each(|it| episode(values, it.episode()).map(drop))?;
        Ok(rows.write_column(arg!(array_mut(out, length)), |it| Values::Constant(values[it]))?)
    })
}

/// Writes segment ids: 1, 2, ... within each row, and 0 for padding.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_segments(
    layout: Option<&kf_layout>,
    first_row: usize,
    out: *mut u32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        Ok(rows.write_segments(arg!(array_mut(out, length)))?)
    })
}

/// Writes each token's position in its episode, and 0 for padding.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_positions(
    layout: Option<&kf_layout>,
    first_row: usize,
    out: *mut u32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        Ok(rows.write_positions(arg!(array_mut(out, length)))?)
    })
}

/// Writes, for each place of a row, the place after the last token that continues it. Token i
/// attends to token j when j <= i < out[j]. Padding attends only to itself.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_write_subtree_ends(
    layout: Option<&kf_layout>,
    first_row: usize,
    out: *mut u32,
    length: usize,
) -> kf_status {
    with!(|layout| {
        let rows = filling(layout, first_row, length)?;
        Ok(rows.write_subtree_ends(arg!(array_mut(out, length)))?)
    })
}

/// The cu_seqlens of `row_count` rows: 0, then where each segment and each row's padding ends. The
/// `offsets` after the first `*count` repeat the last. Rows in which a prefix is shared are refused.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_layout_get_offsets(
    layout: Option<&kf_layout>,
    first_row: usize,
    row_count: usize,
    offsets: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|layout| {
        let count = output!(count);
        let rows = layout.0.rows_from(first_row, row_count)?;
        set(count, rows.write_cumulative_lengths(arg!(array_mut(offsets, capacity)))?)
    })
}
