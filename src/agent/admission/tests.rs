use super::*;
use crate::agent::testing::episode;
use crate::random::Random;

fn settings(groups: usize, bound: u64, late: Late) -> Settings {
    let mut settings = Settings::default();
    (settings.batch.groups, settings.staleness.bound) = (groups, bound);
    settings.staleness.late = late;
    settings
}

fn admit_all(admission: &mut Admission, published: u64) -> Vec<u64> {
    let admit = || {
        let prompt = admission.next_prompt(published)?;
        admission.admit(prompt, published);
        Some(prompt)
    };
    std::iter::from_fn(admit).collect()
}

/// Episodes of `length` whose tokens are the prompt's number, one from each of `versions`.
fn group(prompt: u64, length: usize, versions: &[u64]) -> Vec<Trajectory> {
    let mask: Vec<_> = (0..length).map(|at| u8::from(at > 0)).collect();
    versions.iter().map(|&it| episode(&vec![prompt as u32; length], &mask, 1.0, it)).collect()
}

fn prompt_of(group: &Scored) -> u64 {
    group.episodes[0].tokens[0].into()
}

fn dropped(admission: &Admission) -> Vec<(&str, u64)> {
    admission.ledger().dropped.iter().map(|(reason, &count)| (reason.as_str(), count)).collect()
}

/// Plays to the end in ticks, each of which has room for one step. A prompt takes `ticks(prompt)`,
/// and its episodes have ten tokens for each. A step is published `lag` ticks late. It returns
/// each trained prompt with its staleness.
fn simulate(
    admission: &mut Admission,
    lag: usize,
    mut ticks: impl FnMut(u64) -> u64,
) -> Vec<(u64, u64)> {
    let (mut playing, mut trained) = (Vec::new(), Vec::new());
    let mut versions = vec![admission.version; lag];
    for now in 0..100_000 {
        if admission.is_done() {
            return trained;
        }
        versions.push(admission.version);
        let version = versions[now as usize];
        for prompt in admit_all(admission, version) {
            let ticks = ticks(prompt);
            playing.push((
                now + ticks - 1,
                prompt,
                group(prompt, 10 * ticks as usize, &[version; 2]),
            ));
        }
        for (_, prompt, episodes) in playing.extract_if(.., |(end, ..)| *end <= now) {
            admission.settle(prompt, episodes);
        }
        let batch = admission.take_batch().unwrap_or_default();
        trained.extend(batch.iter().map(|group| (prompt_of(group), group.staleness)));
    }
    panic!("the run hangs");
}

fn every_fourth_is_slow(prompt: u64) -> u64 {
    if prompt % 4 == 3 { 5 } else { 1 }
}

#[test]
fn waiting_trains_every_slow_prompt_within_the_bound() {
    let mut admission = Admission::new(&settings(2, 2, Late::Wait), 40, 0, Ledger::default());
    let mut trained = simulate(&mut admission, 0, every_fourth_is_slow);
    assert_eq!(trained.iter().map(|it| it.1).max(), Some(2));
    trained.sort_unstable();
    assert!(trained.iter().map(|it| it.0).eq(0..40));
    assert_eq!(dropped(&admission), []);
}

#[test]
fn dropping_counts_its_drops_by_length() {
    let mut admission = Admission::new(&settings(2, 2, Late::Drop), 40, 0, Ledger::default());
    let trained = simulate(&mut admission, 0, every_fourth_is_slow);
    let missing: Vec<_> = (0..40).filter(|&it| trained.iter().all(|done| done.0 != it)).collect();
    assert!(!missing.is_empty() && missing.iter().all(|prompt| prompt % 4 == 3), "{missing:?}");
    assert_eq!(dropped(&admission), [("stale", missing.len() as u64)]);
    assert_eq!(admission.ledger().stale_by_length, [(64, missing.len() as u64)].into());
}

#[test]
fn under_any_delays_each_prompt_is_settled_once_and_the_bound_holds() {
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let (groups, bound, prompts) = (1 + random.below(4), random.below(4), 1 + random.below(40));
        let late = if seed % 2 == 0 { Late::Wait } else { Late::Drop };
        let settings = settings(groups, bound as u64, late);
        let mut admission = Admission::new(&settings, prompts, 0, Ledger::default());
        let trained =
            simulate(&mut admission, seed as usize % 3, |_| 1 + random.below(3).pow(3) as u64);
        let distinct: BTreeSet<_> = trained.iter().map(|it| it.0).collect();
        let drops: u64 = admission.ledger().dropped.values().sum();
        assert_eq!((distinct.len(), trained.len() + drops as usize), (trained.len(), prompts));
        assert!(trained.iter().all(|it| it.1 <= bound as u64), "seed {seed}");
        assert!(drops == 0 || late == Late::Drop && bound > 0, "seed {seed}");
    }
}

#[test]
fn a_group_of_mixed_versions_gets_one_verdict_and_gives_its_admission_back() {
    for (version, is_trained) in [(9, true), (10, false)] {
        let mut admission =
            Admission::new(&settings(1, 2, Late::Drop), 9, version, Ledger::default());
        assert_eq!(admit_all(&mut admission, version), [0, 1, 2]);
        admission.settle(0, group(0, 2, &[7, 7, 9, 9]));
        let batch = admission.take_batch().map(|it| (it[0].staleness, it[0].episodes.len()));
        assert_eq!(batch, is_trained.then_some((2, 4)));
        assert_eq!(admission.ledger().dropped.len(), usize::from(!is_trained));
        assert_eq!(admit_all(&mut admission, 10), [3]);
    }
}

#[test]
fn a_bound_of_zero_admits_nothing_until_the_step_is_published() {
    let mut admission = Admission::new(&settings(2, 0, Late::Drop), 9, 0, Ledger::default());
    for prompt in admit_all(&mut admission, 0) {
        assert!(admission.take_batch().is_none());
        admission.settle(prompt, group(prompt, 2, &[0, 0]));
    }
    assert_eq!(admission.take_batch().unwrap().len(), 2);
    assert!(admit_all(&mut admission, 0).is_empty());
    assert_eq!(admit_all(&mut admission, 1), [2, 3]);
}

#[test]
fn unscored_episodes_are_left_out_and_one_scored_gives_no_update() {
    let mut admission = Admission::new(&settings(1, 2, Late::Drop), 9, 0, Ledger::default());
    admit_all(&mut admission, 0);
    for (prompt, unscored, is_useful) in [(0, 2, false), (1, 1, true)] {
        let mut episodes = group(prompt, 2, &[0; 3]);
        episodes[..unscored].iter_mut().for_each(|episode| episode.reward = None);
        assert_eq!(admission.settle(prompt, episodes), is_useful);
    }
    assert!(!admission.settle(2, group(2, 2, &[0])));
    assert_eq!(admission.take_batch().unwrap()[0].episodes, group(1, 2, &[0; 2]));
    assert_eq!(dropped(&admission), [("lost", 1), ("unscored", 1)]);
}

#[test]
fn dynamic_sampling_drops_groups_of_equal_reward_and_refills_the_batch() {
    let mut settings = settings(2, 0, Late::Drop);
    settings.loss.preset = crate::agent::Preset::Dapo;
    let mut admission = Admission::new(&settings, 9, 0, Ledger::default());
    let mixed = |prompt| {
        let mut episodes = group(prompt, 2, &[0, 0]);
        episodes[0].reward = Some(0.0);
        episodes
    };
    assert_eq!(admit_all(&mut admission, 0), [0, 1]);
    assert!(!admission.settle(0, group(0, 2, &[0, 0])) && admission.settle(1, mixed(1)));
    assert!(admission.take_batch().is_none());
    assert_eq!(admit_all(&mut admission, 0), [2]);
    admission.settle(2, mixed(2));
    assert!(admission.take_batch().unwrap().iter().map(prompt_of).eq([1, 2]));
    let (verdicts, rewards) = admission.take_news();
    assert_eq!(verdicts, [("trained".into(), vec![1, 2]), ("uniform".into(), vec![0])].into());
    assert_eq!(rewards.total, (2.0, 2));
}

#[test]
fn with_a_value_head_one_episode_is_enough() {
    let mut settings = settings(1, 0, Late::Drop);
    settings.loss.preset = crate::agent::Preset::Ppo;
    let mut admission = Admission::new(&settings, 9, 0, Ledger::default());
    admit_all(&mut admission, 0);
    assert!(admission.settle(0, group(0, 2, &[0])));
}

#[test]
fn an_episode_past_the_largest_bucket_is_a_counted_drop() {
    let mut settings = settings(1, 2, Late::Drop);
    settings.batch.buckets = vec![4, 8];
    let mut admission = Admission::new(&settings, 2, 0, Ledger::default());
    admit_all(&mut admission, 0);
    admission.settle(0, group(0, 11, &[0, 0]));
    admission.settle(1, group(1, 8, &[0, 0]));
    assert_eq!(admission.take_batch().unwrap()[0].episodes, group(1, 8, &[0, 0]));
    assert_eq!(dropped(&admission), [("too_long", 1)]);
}

#[test]
fn a_resumed_run_admits_by_its_own_version() {
    let mut admission = Admission::new(&settings(4, 2, Late::Drop), 999, 100, Ledger::default());
    assert_eq!(admit_all(&mut admission, 100).len(), 12);
}

#[test]
fn a_resumed_run_trains_each_unsettled_prompt_once() {
    let ledger = Ledger { next: 6, pending: [2, 4, 5].into(), trained: 3, ..Ledger::default() };
    let mut admission = Admission::new(&settings(2, 2, Late::Drop), 8, 3, ledger);
    let trained = simulate(&mut admission, 0, |_| 1);
    assert!(trained.iter().map(|it| it.0).eq([2, 4, 5, 6, 7]));
    assert_eq!(admission.ledger().trained, 8);
}
