//! The user's own environment: as a program, and in Rust.

use std::collections::VecDeque;

use keepfed::agent::environment::{Environment, Reply, Turn};
use serde_json::{Value, json};

use crate::support::{assert_fails, json_lines, parent, parse_lines, wait_for};
use crate::{Project, number};

const ONE_PASS: &str = "stop.steps=0 data.held_out= staleness.bound=0";

fn requests(project: &Project, kind: &str) -> Vec<Value> {
    let mut requests = parse_lines(&project.read("requests.jsonl"));
    requests.retain(|request| request["type"] == kind);
    requests
}

fn assert_all_ended(project: &Project, started: std::ops::RangeInclusive<usize>) {
    let pids: Vec<u32> = project.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
    assert!(started.contains(&pids.len()), "{pids:?}");
    wait_for("their end", || pids.iter().all(|&pid| parent(pid).is_none()).then_some(()));
}

#[test]
fn a_program_gets_the_columns_plays_several_turns_and_gives_named_rewards() {
    let project = Project::with_environment("");
    project.write(
        "train.jsonl",
        "{\"prompt\": \"3+4\", \"answer\": 7.0, \"level\": [1, {}]}\n{\"id\": 1}",
    );
    project.write("held_out.csv", "Prompt;answer;level\r\n4+3;7;hard\r\n");
    let settings = "data.held_out=held_out.csv environment.weights.tool=2 loss.entropy_bonus=0.1";
    let summary = project.train(&format!("{ONE_PASS} {settings}")).unwrap();
    let (step, rewards) = (&project.steps()[0], json!({ "tool": 0.75, "<b>odd</b>": 0.5 }));
    assert_eq!((&step["rewards"], &summary["held_out"][1]["rewards"]), (&rewards, &rewards));
    assert_eq!((number(&step["reward"]), number(&step["sampled_tokens"])), (2.0, 2.0));
    assert!(number(&step["mismatch"]) < 1e-4, "the learner saw other tokens: {step}");

    let resets = requests(&project, "reset");
    let with = |data: Value| Vec::from_iter(resets.iter().filter(|it| it["data"] == data));
    let group = with(json!({ "prompt": "3+4", "answer": "7", "level": [1, {}] }));
    assert!(group.iter().map(|it| number(&it["member"])).eq([0.0, 1.0, 2.0, 3.0]));
    assert!(group.iter().all(|it| it["seed"] == group[0]["seed"] && it["held_out"] == false));
    assert_eq!(group[0]["messages"], json!([{ "role": "user", "content": "3+4" }]));
    assert_eq!(
        with(json!({ "prompt": "4+3", "answer": "7", "level": "hard" }))[0]["held_out"],
        true
    );
    assert_eq!(with(json!({ "id": 1 })).len(), 4);

    let sample = parse_lines(&project.read("run/samples.jsonl")).remove(0);
    let between = sample["parts"][2].as_str().unwrap();
    assert!(
        between.ends_with("\n<|im_start|>tool\n42<|im_end|>\n<|im_start|>assistant\n"),
        "{sample}"
    );
    assert_all_ended(&project, 1..=1);
}

#[test]
fn each_fault_costs_its_own_episodes_and_the_program_is_restarted() {
    let project = Project::with_environment("");
    let faults = ["crash", "hang", "rubbish", "silent", "error", "typo", "none"];
    project.write(
        "faults.csv",
        format!("prompt,fault\n{}", faults.map(|it| format!("1,{it}\n")).concat()),
    );
    let settings = "data.train=faults.csv batch.groups=1 environment.timeout_seconds=2 \
        environment.restarts=10";
    let output = project.command(&format!("{ONE_PASS} {settings}")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    let failed = json!({ "crashed": 12, "timeout": 13, "garbled": 12, "error": 2 });
    assert_eq!(summary["failed_episodes"], failed);
    assert_eq!(
        (&summary["trained_groups"], &summary["dropped"]),
        (&json!(4), &json!({ "unscored": 3 }))
    );
    for cause in ["exit status: 9", "Traceback, or so", "timeout_seconds", "banner"] {
        assert!(said.contains(cause), "{cause}: {said}");
    }
    assert_eq!(summary["replayed"], json!({ "unscored": 6 }));
    // The run may be over before the restart after the last fault.
    assert_all_ended(&project, 10..=11);
}

#[test]
fn an_episode_that_meets_a_limit_keeps_its_rewards_and_the_program_hears_of_it() {
    // The second has no room for a third turn.
    for limit in ["environment.max_turns=2", "sampling.max_tokens=32"] {
        let project = Project::with_environment("'endless'");
        project.train(&format!("{ONE_PASS} stop.steps=2 loss.entropy_bonus=0.1 {limit}")).unwrap();
        let step = &project.steps()[0];
        assert_eq!(
            (number(&step["reward"]), number(&step["cut_short_share"])),
            (1.0, 1.0),
            "{limit}"
        );
        assert!(requests(&project, "close").len() >= 8);
        let is_told = requests(&project, "step").iter().any(|it| it["last"] == true);
        assert_eq!(is_told, limit.contains("turns"));
    }
}

#[test]
fn an_episode_that_meets_a_limit_before_any_reward_earns_zero_and_is_trained_on() {
    let project = Project::with_environment("");
    project.write("faults.csv", "prompt,fault\n1,unpaid\n");
    project.train(&format!("{ONE_PASS} data.train=faults.csv environment.max_turns=2")).unwrap();
    let step = &project.steps()[0];
    assert_eq!((number(&step["episodes"]), number(&step["reward"])), (4.0, 4.25 / 4.0));
}

#[test]
#[ignore = "starts several runs"]
fn long_a_program_that_cannot_work_ends_the_run_with_its_cause() {
    for (mode, settings, said) in [
        ("", "environment.command=./absent", &["environment.command", "./absent"][..]),
        ("'exits'", "", &["could not start", "exit status: 3 before it printed"]),
        ("'mute'", "environment.start_seconds=0.5", &["flush", "environment.start_seconds"]),
        ("'future'", "", &["version 2"]),
        ("'crash'", "environment.restarts=1 actors.restarts=0 stop.steps=9", &["2 times in a row"]),
        ("'typo'", "stop.steps=9", &["the environment lost", "unknown field `rewards`"]),
        ("'error'", "", &["no such thing", "no group could be trained on"]),
    ] {
        assert_fails(
            Project::with_environment(mode).train(&format!("{ONE_PASS} {settings}")),
            said,
        );
    }
}

/// Pays for the answer, on the second turn.
#[derive(Default)]
struct Patient {
    has_spoken: std::collections::HashSet<u64>,
    replies: VecDeque<(u64, Reply)>,
}

impl Environment for Patient {
    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply> {
        if self.has_spoken.insert(episode) {
            return Some(Reply::new().observation("?"));
        }
        let reply = Reply::new().reward("right", (turn.text == turn.problem.answer).into()).done();
        self.replies.push_back((episode, reply));
        None
    }

    fn poll(&mut self) -> keepfed::Result<Option<(u64, Reply)>> {
        Ok(self.replies.pop_front())
    }
}

#[test]
fn an_environment_in_rust_is_learnt() {
    // This very test is the actor too.
    if std::env::var_os("KEEPFED_TEST_ACTOR").is_some() {
        return keepfed::agent::Actor::attach().unwrap().play(&mut Patient::default()).unwrap();
    }
    let (project, program) = (Project::new(), std::env::current_exe().unwrap());
    let actor = format!("actors.command={},an_environment_in_rust_is_learnt", program.display());
    let mut command =
        project.command("task=environment batch.buckets=24 stop.steps=400 stop.reward=0.8");
    let summary = json_lines(command.args(["--set", &actor]).env("KEEPFED_TEST_ACTOR", "1"));
    assert_eq!(summary.unwrap()[0]["stop"], "reward");
}

#[test]
fn the_corridor_example_learns_in_under_80_lines() {
    assert!(include_str!("../../examples/corridor.rs").lines().count() < 80);
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_keepfed")).with_file_name("examples/corridor");
    let output = std::process::Command::new(program).output().expect("`cargo test` builds it");
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let reward = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let rewards = Vec::from_iter(printed.lines().map(reward));
    assert!(rewards[0] < 0.6 && rewards[rewards.len() - 1] > 0.8, "{printed}");
}
