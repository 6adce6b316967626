//! How many episodes a cache of pages keeps in flight, when their lengths are mixed.

use keepfed::model::{Architecture, Sampler, SamplerSettings, Weights};
use keepfed::pack::Histogram;
use keepfed::shard::TransformerShape;

use crate::support::shared;

const MAX_TOKENS: usize = 1024;
/// The cache has the bytes of so many sequences at their full length.
const FULL_LENGTH_SLOTS: usize = 8;
const SLOTS: usize = 64;
/// The first calls are not counted, since all replies are still short in them.
const UNCOUNTED_CALLS: usize = MAX_TOKENS;
const COUNTED_CALLS: usize = 3 * MAX_TOKENS;

/// Plays replies of `lengths` in a shuffled order, with the longest scaled to [`MAX_TOKENS`]. An
/// episode is in flight in a call only if it draws a token, so one that waits for pages or computes
/// them again counts for nothing. Without pages at most [`FULL_LENGTH_SLOTS`] could draw.
fn assert_three_times_as_many_are_in_flight(lengths: &[usize]) {
    let longest = *lengths.iter().max().unwrap();
    let mut order =
        (0..).map(|at| (lengths[at * 7919 % lengths.len()] * MAX_TOKENS).div_ceil(longest));
    let mut shape = TransformerShape::default();
    (shape.vocabulary, shape.layers, shape.hidden, shape.intermediate) = (4, 1, 16, 16);
    (shape.heads, shape.kv_heads, shape.head_size) = (1, 1, 16);
    let devices = crate::devices("data=1,fsdp=1,tp=1");
    let architecture = Architecture::new(&shape).unwrap();
    let weights = Weights::random(&devices, &architecture, 1).unwrap();
    let mut settings = SamplerSettings::default();
    settings.slots = SLOTS;
    settings.cache_tokens = FULL_LENGTH_SLOTS * MAX_TOKENS;
    let mut sampler = Sampler::new(&devices, &architecture, &settings, MAX_TOKENS, 1.0).unwrap();

    let mut tokens_left = [0; SLOTS];
    let mut seeds = 0..;
    let mut counted = 0;
    for call in 0..UNCOUNTED_CALLS + COUNTED_CALLS {
        while sampler.free_slots() > 0 {
            // A prompt of one token shares nothing, so the gain is that of the lengths alone.
            let slot = sampler.start(&[1], &[seeds.next().unwrap()]).unwrap()[0];
            tokens_left[slot.index()] = order.next().unwrap();
        }
        for drawn in sampler.step(&weights).unwrap() {
            counted += usize::from(call >= UNCOUNTED_CALLS);
            tokens_left[drawn.slot.index()] -= 1;
            match tokens_left[drawn.slot.index()] {
                0 => sampler.release(drawn.slot).unwrap(),
                _ => sampler.feed(drawn.slot, &[drawn.token]).unwrap(),
            }
        }
    }
    let in_flight = counted as f64 / COUNTED_CALLS as f64;
    println!("{in_flight:.1} episodes in flight, in the cache of {FULL_LENGTH_SLOTS}");
    assert!(in_flight >= 3.0 * FULL_LENGTH_SLOTS as f64, "{in_flight}");
}

#[test]
fn replies_with_a_heavy_tail_are_three_times_as_many_in_the_same_cache() {
    // By Zipf's law.
    assert_three_times_as_many_are_in_flight(&Vec::from_iter((1..=200).map(|rank| 10_000 / rank)));
}

#[test]
#[ignore = "needs KEEPFED_SHARED_DIR"]
fn shared_agent_rollouts_are_three_times_as_many_in_the_same_cache() {
    let histogram = Histogram::read(shared("data/lengths/agent_rollouts.tsv")).unwrap();
    let lengths = histogram.iter().flat_map(|(length, count)| vec![length; count as usize]);
    assert_three_times_as_many_are_in_flight(&Vec::from_iter(lengths));
}
