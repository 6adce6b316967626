//! Rows of tries, read back as a model would read them.

use keepfed::pack::{Layout, MicroBatch, Options, Overlong, Packer, Plan, Rows, Sequence, Values};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::{assert_refused, options, plan};

const PADDING: u32 = 99;

#[derive(Clone, Debug)]
struct Episode {
    tokens: Vec<u32>,
    context: usize,
}

fn plan_tries(options: Options, episodes: &[Episode]) -> keepfed::Result<Plan> {
    let sequences = episodes.iter().map(|it| Sequence { tokens: &it.tokens, context: it.context });
    let mut plan = Plan::default();
    Packer::new(options)?.plan_tries(&Vec::from_iter(sequences), &mut plan)?;
    Ok(plan)
}

/// Replies to the prompt of `prompt` times `token`. Each differs from its first token on.
fn group(token: u32, prompt: usize, replies: &[usize]) -> Vec<Episode> {
    let episode = |(member, &reply): (usize, &usize)| Episode {
        tokens: [vec![token; prompt], vec![100 + member as u32; reply]].concat(),
        context: prompt,
    };
    replies.iter().enumerate().map(episode).collect()
}

/// Each episode continues some part of an earlier one. With three tokens, more match by chance.
fn forests() -> impl Strategy<Value = Vec<Episode>> {
    vec((any::<[Index; 3]>(), vec(0..3u32, 0..12)), 0..24).prop_map(|drawn| {
        let mut episodes = vec![Episode { tokens: Vec::new(), context: 0 }];
        for ([parent, fork, context], added) in drawn {
            let parent = &parent.get(&episodes).tokens;
            let tokens = [&parent[..fork.index(parent.len() + 1)], &added].concat();
            episodes.push(Episode { context: context.index(tokens.len() + 1), tokens });
        }
        episodes
    })
}

fn settings() -> impl Strategy<Value = Options> {
    (vec(1..60usize, 1..4), 1..4usize, any::<bool>()).prop_map(|(buckets, devices, is_mixed)| {
        let mut options = options(&buckets);
        options.overlong = Overlong::Drop;
        options.devices = devices;
        options.micro_batch = MicroBatch::Rows(devices);
        options.mix_buckets = is_mixed;
        options
    })
}

fn layouts(plan: &Plan) -> impl Iterator<Item = Layout> {
    plan.row_lengths().map(|row_length| {
        let mut layout = Layout::default();
        layout.arrange_bucket(plan, row_length).unwrap();
        layout
    })
}

fn column(rows: Rows<'_>, write: impl FnOnce(&mut [u32]) -> keepfed::Result<()>) -> Vec<u32> {
    let mut column = vec![u32::MAX; rows.elements()];
    write(&mut column).unwrap();
    column
}

/// The pairs of episode and token that `row` has loss for. Each must see just the tokens before it.
fn trained_in(row: Rows<'_>, episodes: &[Episode]) -> Vec<(usize, usize)> {
    let tokens_of = |episode: usize| &episodes[episode].tokens[..];
    let tokens = column(row, |out| row.write_tokens(out, PADDING, tokens_of));
    let targets = column(row, |out| row.write_targets(out, PADDING, tokens_of));
    let positions = column(row, |out| row.write_positions(out));
    let ends = column(row, |out| row.write_subtree_ends(out));
    let copied = column(row, |out| row.write_column(out, |it| Values::PerToken(tokens_of(it))));
    let mut losses = vec![None; row.elements()];
    let loss = |episode: usize, at| (at >= episodes[episode].context).then_some((episode, at));
    row.write_column_with(&mut losses, loss).unwrap();

    for (place, &loss) in losses.iter().enumerate() {
        let seen = Vec::from_iter((0..=place).filter(|&key| place < ends[key] as usize));
        assert_eq!(seen.last(), Some(&place));
        assert!(seen.iter().map(|&key| positions[key] as usize).eq(0..seen.len()));
        if let Some((episode, at)) = loss {
            let history = Vec::from_iter(seen.iter().map(|&key| tokens[key]));
            assert_eq!(history, tokens_of(episode)[..at]);
            assert_eq!([targets[place], copied[place]], [tokens_of(episode)[at]; 2]);
        }
    }
    losses.into_iter().flatten().collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_loss_has_one_place_that_sees_its_own_history(
        options in settings(),
        episodes in forests(),
    ) {
        let tries = plan_tries(options.clone(), &episodes).unwrap();
        let mut trained = Vec::new();
        let mut places = 0;
        for layout in layouts(&tries) {
            let [count, _] = layout.rows().shape();
            for row in 0..count {
                trained.extend(trained_in(layout.rows_from(row, 1).unwrap(), &episodes));
            }
            places += layout.rows().iter().flatten().map(|it| it.length() as u64).sum::<u64>();
        }
        trained.sort();
        let mut expected = Vec::new();
        for (number, Episode { tokens, context }) in episodes.iter().enumerate() {
            if tokens.len() <= options.buckets.largest() {
                expected.extend((*context.max(&1)..tokens.len()).map(|at| (number, at)));
            }
        }
        prop_assert_eq!(trained, expected);

        for (row, members) in tries.rows().enumerate() {
            prop_assert!(members.iter().all(|&it| tries.row_of(it as usize) == Some(row)));
        }
        let plain = plan(options, &Vec::from_iter(episodes.iter().map(|it| it.tokens.len())));
        prop_assert!(tries.left_out().eq(plain.left_out()));
        prop_assert_eq!(tries.summary().tokens, places);
        prop_assert_eq!(places + tries.summary().shared_tokens, plain.summary().tokens);
        let computed = |plan| layouts(plan).map(|it| it.rows().elements()).sum::<usize>();
        prop_assert!(computed(&tries) <= computed(&plain));
    }

    #[test]
    fn in_a_row_with_room_no_context_is_there_twice(mut episodes in forests()) {
        episodes.iter_mut().for_each(|episode| episode.context = episode.tokens.len());
        // A place stands for its history and its target. Each last token has one with no target.
        let mut places = std::collections::BTreeSet::new();
        for Episode { tokens, .. } in &episodes {
            places.extend((2..=tokens.len()).map(|end| &tokens[..end]));
        }
        let summary = plan_tries(options(&[4096]), &episodes).unwrap().summary();
        prop_assert_eq!(summary.tokens, places.len() as u64 + summary.episodes);
    }
}

#[test]
fn equal_replies_keep_their_own_places_and_a_branch_shares_its_trunks() {
    let trunk = Episode { tokens: vec![1, 2, 3, 4, 5, 6], context: 3 };
    let branch = Episode { tokens: vec![1, 2, 3, 4, 5, 0, 7], context: 6 };
    let plan = plan_tries(options(&[16]), &[branch, trunk.clone(), trunk]).unwrap();
    let layout = layouts(&plan).next().unwrap();
    let segments = layout.rows().iter().flatten().map(|it| (it.episode(), it.shared()));
    assert_eq!(Vec::from_iter(segments), [(1, 0), (2, 2), (0, 4)]);
}

#[test]
fn a_trie_that_is_too_large_is_split_at_its_shortest_prefix() {
    let mut episodes = [group(1, 40, &[10; 4]), group(2, 40, &[10; 4])].concat();
    episodes.iter_mut().for_each(|episode| episode.tokens[..5].fill(0));
    let whole_group = 39 + 4 * 11;
    let half_group = 39 + 2 * 11;
    for (bucket, rows, tokens) in
        [(200, 1, 2 * whole_group - 4), (150, 2, 2 * whole_group), (70, 4, 4 * half_group)]
    {
        let summary = plan_tries(options(&[bucket]), &episodes).unwrap().summary();
        assert_eq!((summary.rows, summary.tokens), (rows, tokens), "rows of {bucket}");
    }
    let plan = plan_tries(options(&[50, 70, 90, 200]), &episodes).unwrap();
    assert_eq!(plan.row_length(), 90);
}

#[test]
fn what_tries_cannot_do_is_refused() {
    let episodes = group(1, 4, &[2, 2]);
    assert_refused(plan_tries(options(&[5]), &episodes), "episode 0: 6 tokens do not fit");
    let beyond = Episode { tokens: vec![1], context: 2 };
    assert_refused(plan_tries(options(&[16]), &[beyond]), "episode 0 has a context of 2");
    let mut limited = options(&[16]);
    limited.max_segments = Some(2);
    assert_refused(plan_tries(limited, &episodes), "max_segments");

    let layout = layouts(&plan_tries(options(&[16]), &episodes).unwrap()).next().unwrap();
    assert_refused(layout.rows().write_cumulative_lengths(&mut [0; 8]), "subtree ends");
    assert_refused(layout.rows().write_subtree_ends(&mut [0; 15]), "need 16");
    assert_refused(layout.rows().write_tokens(&mut [0; 16], 0, |_| &[0; 3]), "planned with 6");
}
