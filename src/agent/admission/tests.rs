use super::*;
use crate::agent::testing::episode;
use crate::random::Random;

fn settings(groups: usize, bound: u64, late: Late) -> Settings {
    let mut settings = Settings::default();
    settings.batch.groups = groups;
    settings.staleness.bound = bound;
    settings.staleness.late = late;
    settings.sampling.max_tokens = 512;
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

fn prompt_of(group: &ScoredGroup) -> u64 {
    group.episodes[0].tokens[0].into()
}

fn dropped(admission: &Admission) -> Vec<(&str, u64)> {
    admission.ledger.dropped.iter().map(|(reason, &count)| (reason.as_str(), count)).collect()
}

/// Plays to the end in ticks, each of which has room for one step. A prompt takes `ticks(prompt)`,
/// and its episodes have ten tokens for each. A step is published `lag` ticks late. It returns
/// each trained prompt with its staleness, and the ticks that it took.
fn simulate(
    admission: &mut Admission,
    lag: usize,
    mut ticks: impl FnMut(u64) -> u64,
) -> (Vec<(u64, u64)>, u64) {
    let mut playing = Vec::new();
    let mut trained = Vec::new();
    let mut versions = vec![admission.version; lag];
    for now in 0..100_000 {
        if admission.is_done() {
            return (trained, now);
        }
        versions.push(admission.version);
        let version = versions[now as usize];
        while admission.version - (admission.running_steps as u64) < version {
            admission.step_ended();
        }
        for prompt in admit_all(admission, version) {
            let ticks = ticks(prompt);
            let episodes = group(prompt, 10 * ticks as usize, &[version; 2]);
            playing.push((now + ticks - 1, prompt, episodes));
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
    let (mut trained, _) = simulate(&mut admission, 0, every_fourth_is_slow);
    assert_eq!(trained.iter().map(|it| it.1).max(), Some(2));
    trained.sort_unstable();
    assert!(trained.iter().map(|it| it.0).eq(0..40));
    assert_eq!(dropped(&admission), []);
}

#[test]
fn a_stale_group_is_counted_by_its_length_and_its_slow_prompt_is_not_starved() {
    let mut admission = Admission::new(&settings(2, 2, Late::Drop), 40, 0, Ledger::default());
    let mut plays = [0; 40];
    let (trained, _) = simulate(&mut admission, 0, |prompt| {
        plays[prompt as usize] += 1;
        every_fourth_is_slow(prompt)
    });
    assert!(BTreeSet::from_iter(trained.iter().map(|it| it.0)).into_iter().eq(0..40));
    assert!((0..40).all(|prompt| plays[prompt] <= 1 + usize::from(prompt % 4 == 3)), "{plays:?}");
    let stale = (plays.iter().sum::<usize>() - 40) as u64;
    assert_eq!(admission.ledger.replayed, [("stale".to_owned(), stale)].into());
    assert_eq!(admission.ledger.stale_by_length, [(64, stale)].into());
    assert_eq!(dropped(&admission), []);
}

#[test]
fn a_rare_slow_group_holds_the_learner_up_only_if_its_prompt_is_always_slow() {
    for (slow_plays, expected_plays, waits) in [(2, 3, false), (9, 4, true)] {
        let mut admission = Admission::new(&settings(2, 4, Late::Drop), 400, 0, Ledger::default());
        let mut plays = 0;
        let (trained, ticks) = simulate(&mut admission, 0, |prompt| {
            plays += u32::from(prompt == 99);
            if prompt == 99 && plays <= slow_plays { 20 } else { 1 }
        });
        assert_eq!((trained.len(), plays, ticks > 205), (400, expected_plays, waits));
    }
}

#[test]
fn under_any_delays_each_prompt_is_trained_once_and_the_bound_holds() {
    for seed in 0..600 {
        let mut random = Random::new(seed);
        let groups = 1 + random.below(4);
        let bound = random.below(8);
        let prompts = 1 + random.below(99);
        let late = if seed % 2 == 0 { Late::Wait } else { Late::Drop };
        let settings = settings(groups, bound as u64, late);
        let mut admission = Admission::new(&settings, prompts, 0, Ledger::default());
        let (mut trained, _) =
            simulate(&mut admission, seed as usize % 3, |_| 1 + random.below(3).pow(3) as u64);
        trained.sort_unstable();
        assert!(trained.iter().map(|it| it.0).eq(0..prompts as u64), "seed {seed}");
        assert!(trained.iter().all(|it| it.1 <= bound as u64), "seed {seed}");
        let has_replays = !admission.ledger.replayed.is_empty();
        assert!(!has_replays || late == Late::Drop && bound > 0, "seed {seed}");
    }
}

#[test]
fn staleness_follows_what_the_actors_need_and_not_the_bound() {
    const STEPS: u64 = 900;
    // The actors are quick, then slow for a third of the run, then quick again.
    let ticks = |prompt: u64| if prompt / 4 * 3 / STEPS == 1 { 20 } else { 1 };
    let run = |admit| {
        let mut settings = settings(4, 32, Late::Drop);
        settings.staleness.admit = admit;
        let mut admission = Admission::new(&settings, 4 * STEPS as usize, 0, Ledger::default());
        let (trained, ticks) = simulate(&mut admission, 1, ticks);
        let staleness_at = |step: usize| trained[4 * step].1;
        ([250, 550, 850].map(staleness_at), ticks)
    };
    let (staleness, ticks) = run(Admit::Needed);
    assert!(matches!(staleness, [1..=4, 20..=28, 1..=4]), "{staleness:?}");
    assert!(ticks < STEPS * 11 / 10, "the learner idled: {ticks} ticks");
    assert_eq!(run(Admit::All).0, [32; 3]);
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
        assert_eq!(admission.ledger.replayed.len(), usize::from(!is_trained));
        assert_eq!(admit_all(&mut admission, 10), [if is_trained { 3 } else { 0 }]);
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
    for (prompt, unscored, reason) in [(0, 2, Some(Reason::Unscored)), (1, 1, None)] {
        let mut episodes = group(prompt, 2, &[0; 3]);
        episodes[..unscored].iter_mut().for_each(|episode| episode.reward = None);
        assert_eq!(admission.settle(prompt, episodes), reason);
    }
    assert_eq!(admission.settle(2, group(2, 2, &[0])), Some(Reason::Lost));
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
    assert_eq!(admission.settle(0, group(0, 2, &[0, 0])), Some(Reason::Uniform));
    assert_eq!(admission.settle(1, mixed(1)), None);
    assert!(admission.take_batch().is_none());
    assert_eq!(admit_all(&mut admission, 0), [2]);
    admission.settle(2, mixed(2));
    assert!(admission.take_batch().unwrap().iter().map(prompt_of).eq([1, 2]));
    let verdicts = admission.ledger.unlisted;
    let rewards = admission.interval.rewards;
    assert_eq!(verdicts, [("trained".into(), vec![1, 2]), ("uniform".into(), vec![0])].into());
    assert_eq!((rewards.total.sum, rewards.total.count), (2.0, 2));
}

#[test]
fn dynamic_sampling_goes_on_with_groups_of_equal_reward_when_there_are_no_others() {
    let mut settings = settings(2, 0, Late::Drop);
    settings.loss.preset = crate::agent::Preset::Dapo;
    let mut admission = Admission::new(&settings, 30, 0, Ledger::default());
    let (trained, _) = simulate(&mut admission, 0, |_| 1);
    assert!(trained.iter().map(|it| it.0).eq([8, 9, 18, 19, 28, 29]));
}

#[test]
fn with_a_value_head_one_episode_is_enough() {
    let mut settings = settings(1, 0, Late::Drop);
    settings.loss.preset = crate::agent::Preset::Ppo;
    let mut admission = Admission::new(&settings, 9, 0, Ledger::default());
    admit_all(&mut admission, 0);
    assert_eq!(admission.settle(0, group(0, 2, &[0])), None);
}

#[test]
fn an_episode_past_the_largest_bucket_is_a_counted_drop() {
    let mut settings = settings(1, 2, Late::Drop);
    settings.sampling.max_tokens = 8;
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
    let (trained, _) = simulate(&mut admission, 0, |_| 1);
    assert!(trained.iter().map(|it| it.0).eq([2, 4, 5, 6, 7]));
    assert_eq!(admission.ledger.trained, 8);
}
