use proptest::prelude::*;

use super::*;
use crate::ErrorKind;

const SAMPLE: &[u8] = include_bytes!("../../../tests/data/agent/v1.trajectory");

fn sample() -> Trajectory {
    let mut episode = Trajectory { restart: 2, group: 1 << 33, member: 3, ..Default::default() };
    episode.is_cut_short = true;
    episode.reward = Some(0.5);
    episode.observe(&[5]);
    episode.push(10, -0.25, 7);
    episode.push(11, -0.5, 7);
    episode.observe(&[20, 21, 22]);
    episode.push(12, -1.0, 7);
    episode.push(0, -2.0, 9);
    episode
}

#[test]
fn a_record_of_format_1_still_reads() {
    assert_eq!(Trajectory::decode(SAMPLE).unwrap(), sample());
    assert_eq!(sample().encode(), SAMPLE);
}

#[test]
fn a_record_of_format_2_has_its_notes_at_the_end() {
    let notes = br#"{"rewards":{"format":0.25},"failure":{"reason":"timeout","cause":"late"}}"#;
    let record = [&[2], &SAMPLE[1..], notes].concat();
    let mut episode = sample();
    episode.notes.rewards.insert("format".into(), 0.25);
    episode.notes.failure = Some(Failure { reason: Fault::Timeout, cause: "late".into() });
    assert_eq!((Trajectory::decode(&record).unwrap(), episode.encode()), (episode, record.clone()));
    assert!((0..record.len()).all(|length| Trajectory::decode(&record[..length]).is_err()));
}

#[test]
fn a_timed_record_of_format_2_still_reads() {
    let notes = br#"{"timing":{"queue":0.5,"sampling":1.0,"environment":2.0,"compute":0.25,"transit":4.0,"waiting":8.0}}"#;
    let episode = Trajectory::decode(&[&[2], &SAMPLE[1..], notes].concat()).unwrap();
    let EpisodeTiming { queue, sampling, environment, compute, transit, waiting } =
        episode.notes.timing.unwrap();
    assert_eq!(
        [queue, sampling, environment, compute, transit, waiting],
        [0.5, 1.0, 2.0, 0.25, 4.0, 8.0]
    );
}

#[test]
fn a_record_of_format_3_has_the_starts_of_its_sequences_before_its_notes() {
    let with_start = |start: u8, notes: &[u8]| {
        [&[3], &SAMPLE[1..], &[1, 0, 0, 0, start, 0, 0, 0], notes].concat()
    };
    let record = with_start(4, br#"{"calls":{"outcomes":{"trained":2},"overridden":{"top_p":2}}}"#);
    let episode = Trajectory::decode(&record).unwrap();
    assert_eq!(Vec::from_iter(episode.sequences()), [0..4, 4..8]);
    assert_eq!(episode.last_turn(), (&[21, 22][..], &[12, 0][..]));
    assert_eq!(episode.notes.calls.overridden["top_p"], 2);
    assert_eq!(episode.encode(), record);

    let is_refused = |start| Trajectory::decode(&with_start(start, b"")).is_err();
    assert_eq!(Vec::from_iter((0..10).filter(|&start| !is_refused(start))), [3, 4, 5]);
    let bare = with_start(4, b"");
    assert!((0..bare.len()).all(|length| Trajectory::decode(&bare[..length]).is_err()));
}

#[test]
fn spans_give_the_mask_and_the_versions() {
    let episode = sample();
    let mask: Vec<_> = (0..8).map(|at| u8::from(episode.is_sampled(at))).collect();
    assert_eq!(mask, [0, 1, 1, 0, 0, 0, 1, 1]);
    assert_eq!(episode.spans.iter().map(|span| span.version).collect::<Vec<_>>(), [7, 7, 9]);
    assert_eq!((episode.sampled_tokens(), episode.oldest_version()), (4, Some(7)));
}

#[test]
fn a_reward_that_is_missing_or_not_finite_is_no_zero() {
    for reward in [None, Some(f32::NAN), Some(f32::INFINITY)] {
        let record = Trajectory { reward, ..sample() }.encode();
        assert_eq!(Trajectory::decode(&record).unwrap().reward, None);
    }
}

#[test]
fn a_record_cut_anywhere_is_refused() {
    for length in 0..SAMPLE.len() {
        assert_eq!(Trajectory::decode(&SAMPLE[..length]).unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn whatever_decodes_is_safe_to_pack(at in 0..SAMPLE.len(), byte: u8) {
        let mut record = SAMPLE.to_vec();
        record[at] = byte;
        if let Ok(episode) = Trajectory::decode(&record) {
            let masked = (0..episode.tokens.len()).filter(|&at| episode.is_sampled(at)).count();
            prop_assert_eq!(masked, episode.sampled_tokens());
            prop_assert!(!episode.is_sampled(0));
            prop_assert_eq!(episode.log_probabilities.len(), episode.tokens.len());
            prop_assert!(record.len() <= Trajectory::max_record_bytes(episode.tokens.len()));
        }
    }
}
