//! What is learnt stays learnt, and a run that learns nothing, or unlearns, says so.

use serde_json::{Value, json};

use crate::support::{self, Watched, assert_fails, json_lines, keepfed, parse_lines};
use crate::{Project, number};

/// The steps of the demo's task with a quick tool, left to run on.
fn lookup_steps(settings: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = keepfed();
    command.args(["train", "examples/lookup.toml", "--json"]);
    command.arg(format!("--set=run_dir={}", folder.path().display()));
    let settings = format!("stop.reward=0 lookup.median_ms=0.5 {settings}");
    json_lines(command.args(settings.split(' ').map(|it| format!("--set={it}")))).unwrap();
    support::metrics(folder.path(), "loss")
}

fn mean(steps: &[Value], field: &str) -> f64 {
    steps.iter().map(|step| number(&step[field])).sum::<f64>() / steps.len() as f64
}

#[track_caller]
fn assert_stays_learnt(steps: &[Value], last: f64) {
    let recent = Vec::from_iter(steps.iter().map(|step| number(&step["recent_reward"])));
    let learnt = 19 + recent[19..].iter().position(|&reward| reward >= 0.9).expect("0.9");
    let lowest = recent[learnt + 100..].iter().copied().fold(1.0, f64::min);
    let end = mean(&steps[steps.len() * 5 / 6..], "reward");
    assert!(lowest >= 0.85 && end >= last, "the lowest is {lowest}, and the last {end}");
}

/// Twice the demo's rate brings the collapse forward: with `loss.anchor=0` it ends near 0.5.
#[test]
#[ignore = "takes a minute"]
fn long_stale_data_does_not_undo_what_was_learnt() {
    let steps = lookup_steps(
        "stop.steps=600 optimizer.learning_rate=2e-3 staleness.admit=all staleness.late=wait",
    );
    assert_stays_learnt(&steps, 0.95);
}

#[test]
#[ignore = "takes a minute"]
fn long_the_demos_task_stays_learnt_at_the_default_bound() {
    assert_stays_learnt(&lookup_steps("stop.steps=3000 staleness.bound=2"), 0.97);
}

#[test]
#[ignore = "takes minutes"]
fn long_each_other_preset_learns_the_demos_task_and_keeps_it() {
    for preset in ["dr_grpo", "rloo", "dapo", "gspo", "ppo"] {
        let stale = "staleness.bound=8 staleness.admit=all";
        assert_stays_learnt(
            &lookup_steps(&format!("stop.steps=600 {stale} loss.preset={preset}")),
            0.97,
        );
    }
}

#[test]
fn adam_forgets_sooner_under_dynamic_sampling_unless_it_is_told_otherwise() {
    let weights = |settings: &str| {
        let project = Project::new();
        // With one group at a time, the order of arrival cannot decide which is dropped.
        let in_turn = "data.held_out= stop.steps=2 staleness.bound=0 batch.groups=1";
        let loss = "loss.preset=dapo loss.entropy_bonus=0.1";
        project.train(&format!("{in_turn} {loss} {settings}")).unwrap();
        std::fs::read(project.path("run/checkpoints/step-00000002/model.safetensors")).unwrap()
    };
    let default = weights("");
    assert!(
        default == weights("optimizer.beta2=0.95") && default != weights("optimizer.beta2=0.999")
    );
}

#[test]
fn quick_actors_are_not_let_run_ahead_to_the_bound() {
    // Six updates make the learner the slower side on any machine.
    let steps = lookup_steps("stop.steps=60 loss.updates=6 staleness.bound=32");
    let staleness = mean(&steps[40..], "staleness");
    assert!((0.5..=5.0).contains(&staleness), "{staleness}");
}

#[test]
fn a_reward_that_collapses_is_told() {
    let project = Project::with_environment("'fading'");
    let mut run = Watched::start(&mut project.command("stop.steps=70 data.held_out="));
    let collapse = &run.ends_with(0)["collapse"];
    assert_eq!(
        (&collapse["peak"]["reward"], &collapse["now"]["reward"]),
        (&json!(0.75), &json!(0.25))
    );
    assert_eq!(run.said().matches("the reward has collapsed, from 0.750").count(), 1);
}

#[test]
fn a_run_without_signal_shows_a_reply_and_fails() {
    let project = Project::new();
    project.write("train.jsonl", r#"{"prompt": "3+4", "answer": "3 + 4 is\n#### 72"}"#);
    let first_warning = "nothing to learn from: in ";
    let failure = "no step had a gradient";
    let said = [first_warning, failure, "were cut off", "reply:   \"", "#### 72", "verdict: "];
    assert_fails(project.train("stop.steps=10"), &said);
    assert!(project.steps().iter().all(|step| step["gradient_norm"] == 0.0));
    assert_fails(project.train("--resume stop.steps=11"), &[failure]);
}

#[test]
fn every_episode_is_written_and_the_rate_decays_to_the_runs_end() {
    let project = Project::with_environment("");
    let settings = "log.episodes=true optimizer.decay=linear stop.steps=0 stop.epochs=4";
    let summary = project.train(settings).unwrap();
    let rates =
        Vec::from_iter(project.steps().iter().map(|it| number(&it["learning_rate"]) as f32));
    support::assert_near(
        &rates,
        &[10., 9., 8., 7., 6., 5., 4., 3., 2., 1.].map(|it| it / 1e3),
        1e-8,
    );

    let episodes = parse_lines(&project.read("run/episodes.jsonl"));
    assert_eq!(episodes.len() as u64, support::sum_of_values(&summary["records"]));
    assert_eq!(episodes.iter().filter(|it| it["held_out"] == true).count(), 16);
    let last = episodes.iter().find(|it| it["prompt"] == 19 && it["member"] == 1).unwrap();
    assert_eq!((&last["format"], &last["answer"]), (&json!(1), &json!("7")));
    assert_eq!((&last["reward"], &last["rewards"]["tool"]), (&json!(1.75), &json!(0.75)));
    assert!(last["parts"][2].as_str().unwrap().contains("tool\n42"), "{last}");
}

#[test]
fn buckets_follow_the_lengths_unless_they_were_set() {
    let project = Project::with_environment("");
    assert_fails(
        project.train("sampling.max_new_tokens=50"),
        &["max_new_tokens", "batch.buckets, 40"],
    );
    let summary = project.train("sampling.max_new_tokens=5 batch.buckets=[] stop.steps=1").unwrap();
    assert_eq!(summary["trained_groups"], 2);
}

#[test]
fn a_long_prompt_gets_a_bucket_in_which_its_group_shares_it() {
    let project = Project::new();
    project.write("train.jsonl", json!({"prompt": "1".repeat(42), "answer": 7}).to_string());
    let settings = "batch.buckets=[] batch.groups=1 data.held_out= loss.entropy_bonus=0.1";
    project.train(&format!("{settings} stop.steps=1 batch.micro_batch_tokens=128")).unwrap();
    // Of a prompt of 50 tokens, each of the 16 episodes has only the last for itself.
    let step = &project.steps()[0];
    assert_eq!((&step["tokens"], &step["shared_tokens"]), (&json!(49 + 16 * 2), &json!(15 * 49)));
    assert!(number(&step["mismatch"]) < 1e-4, "{step}");
}

#[test]
fn a_resume_with_other_lengths_keeps_the_runs_prompts() {
    let project = Project::with_environment("");
    let prompts = [1, 20, 40].map(|digits| format!("{}\n", "1".repeat(digits)));
    project.write("train.csv", format!("prompt\n{}", prompts.concat()));
    project.train("data.train=train.csv stop.steps=1").unwrap();
    // The third prompt would now fit, and the second no longer leaves room for a whole reply.
    let other = "--resume batch.buckets=60 sampling.max_new_tokens=35 stop.steps=0 stop.epochs=2";
    assert_eq!(project.train(other).unwrap()["trained_groups"], 4);
}
