use super::boundary::{Result, free, guard, kf_status};
use super::layout::{kf_layout, kf_tokens};
use super::pointers::{flag, give, given, list, set};
use crate::ensure;
use crate::pack::{Buckets, MicroBatch, Options, Overlong, Packer, Plan, Sequence, Summary};

/// The row of an episode that was dropped or is empty.
pub const KF_NO_ROW: u32 = 4294967295;

/// The most row lengths.
pub const KF_MAX_BUCKETS: usize = 256;
const _: () = assert!(KF_MAX_BUCKETS == Buckets::MAX_COUNT);

/// Plans rows for episodes whose lengths are all known, and holds the latest plan.
pub struct kf_packer {
    packer: Packer,
    plan: Plan,
}

#[repr(C)]
pub struct kf_pack_config {
    pub size: usize,
    /// The row lengths that may come out. Required.
    pub buckets: *const usize,
    pub bucket_count: usize,
    /// The data-parallel devices that share each micro-batch. Default: 1.
    pub devices: usize,
    /// A micro-batch over all devices, by at most one of these. Default: one row a device.
    pub micro_batch_rows: usize,
    pub micro_batch_tokens: usize,
    /// The most episodes in a row. Default: no limit.
    pub max_segments: usize,
    /// The row length at which attention costs as much as the rest. Default: it costs nothing.
    pub attention_parity: usize,
    /// 1 leaves out and counts an episode that fits no bucket. By default that is an error.
    pub drop_overlong: u32,
    /// 1 shrinks each row of a plan to the shortest bucket that holds it.
    pub mix_buckets: u32,
}

/// Every episode that went in is packed, dropped or empty.
#[repr(C)]
pub struct kf_pack_summary {
    pub size: usize,
    pub episodes: u64,
    pub tokens: u64,
    /// Rows that hold an episode, and their summed length.
    pub rows: u64,
    pub capacity: u64,
    pub dropped_episodes: u64,
    pub dropped_tokens: u64,
    pub empty_episodes: u64,
}

pub(super) unsafe fn summarize(of: Summary, summary: *mut kf_pack_summary) -> Result<()> {
    report!(summary => kf_pack_summary {
        episodes: of.episodes,
        tokens: of.tokens,
        rows: of.rows,
        capacity: of.capacity,
        dropped_episodes: of.dropped_episodes,
        dropped_tokens: of.dropped_tokens,
        empty_episodes: of.empty_episodes,
    })
}

pub(super) unsafe fn options(config: *const kf_pack_config) -> Result<Options> {
    let config = arg!(settings(config));
    let buckets = arg!(array(config.buckets, config.bucket_count));
    let mut options = Options::new(Buckets::new(buckets.iter().copied())?);
    let rows = given(config.micro_batch_rows);
    let tokens = given(config.micro_batch_tokens);
    ensure!(rows.and(tokens).is_none(), "set only one of micro_batch_rows and micro_batch_tokens");
    let micro_batch = rows.map(MicroBatch::Rows).or(tokens.map(MicroBatch::Tokens));
    options.micro_batch = micro_batch.unwrap_or(options.micro_batch);
    options.devices = given(config.devices).unwrap_or(options.devices);
    options.max_segments = given(config.max_segments);
    options.attention_parity = given(config.attention_parity);
    options.mix_buckets = flag(config.mix_buckets, "mix_buckets")?;
    if flag(config.drop_overlong, "drop_overlong")? {
        options.overlong = Overlong::Drop;
    }
    Ok(options)
}

/// Ownership: gives `packer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_new(
    config: *const kf_pack_config,
    packer: *mut *mut kf_packer,
) -> kf_status {
    guard(|| {
        let packer = output!(packer);
        give(packer, kf_packer { packer: Packer::new(options(config)?)?, plan: Plan::default() })
    })
}

/// Ownership: takes `packer`. Threads: one per packer.
#[unsafe(no_mangle)]
pub extern "C" fn kf_packer_free(packer: Option<Box<kf_packer>>) {
    free(packer);
}

/// Packs episodes of these lengths, numbered from 0, into the bucket that costs least. An episode
/// that is refused leaves the plan empty.
/// Ownership: borrows. Threads: one per packer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_plan(
    packer: Option<&mut kf_packer>,
    lengths: *const u32,
    count: usize,
) -> kf_status {
    with!(|packer| {
        let lengths = arg!(array(lengths, count)).iter().map(|&length| length as usize);
        Ok(packer.packer.plan(lengths, &mut packer.plan)?)
    })
}

/// As kf_packer_plan, with episodes that begin alike laid out as a trie, which a model reads by
/// kf_layout_write_subtree_ends. `contexts` has, for each episode, how many tokens come before the
/// first that carries loss. Only those are shared, and a summary counts a shared token once.
/// Ownership: borrows. Threads: one per packer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_plan_tries(
    packer: Option<&mut kf_packer>,
    episodes: *const kf_tokens,
    contexts: *const u32,
    count: usize,
) -> kf_status {
    with!(|packer| {
        let mut sequences = Vec::new();
        for (episode, &context) in
            arg!(array(episodes, count)).iter().zip(arg!(array(contexts, count)))
        {
            let tokens = arg!(array(episode.data, episode.length));
            sequences.push(Sequence { tokens, context: context as usize });
        }
        Ok(packer.packer.plan_tries(&sequences, &mut packer.plan)?)
    })
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_get_summary(
    packer: Option<&kf_packer>,
    summary: *mut kf_pack_summary,
) -> kf_status {
    with!(|packer| summarize(packer.plan.summary(), summary))
}

/// The plan's row, or KF_NO_ROW, for each of the first `count` episodes. A layout orders them anew.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_get_rows(
    packer: Option<&kf_packer>,
    rows: *mut u32,
    count: usize,
) -> kf_status {
    with!(|packer| {
        let row = |episode| packer.plan.row_of(episode).map_or(KF_NO_ROW, |row| row as u32);
        list(arg!(array_mut(rows, count)), (0..count).map(row)).map(drop)
    })
}

/// The buckets that the plan uses, ascending: one, unless they are mixed.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_packer_get_row_lengths(
    packer: Option<&kf_packer>,
    row_lengths: *mut usize,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|packer| {
        let used = Vec::from_iter(packer.plan.row_lengths());
        set(output!(count), list(arg!(array_mut(row_lengths, capacity)), used.into_iter())?)
    })
}

/// Deals the plan's rows of `row_length`, or with 0 all of them, to micro-batches and devices.
/// Ownership: borrows. Threads: one per layout.
#[unsafe(no_mangle)]
pub extern "C" fn kf_packer_arrange(
    packer: Option<&kf_packer>,
    row_length: usize,
    layout: Option<&mut kf_layout>,
) -> kf_status {
    with!(|packer, layout| {
        match row_length {
            0 => layout.0.arrange(&packer.plan),
            _ => layout.0.arrange_bucket(&packer.plan, row_length)?,
        }
        Ok(())
    })
}
