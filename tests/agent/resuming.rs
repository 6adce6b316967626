//! Pre-emption, a full disk, and settings that must not change.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{self, Running, assert_fails, copy_folder, signal, wait_for};
use crate::{Project, number};

/// All that an adapter's run can have: a warm start, a reference and a value head.
pub const ADAPTED: &str = "lora.rank=2 warm_start.data=train.jsonl warm_start.steps=2 \
    loss.preset=ppo loss.kl=0.1 data.held_out= batch.group_size=4";

/// Each of the first `prompts` has one verdict in the history that survived the resumes of `run`.
pub fn assert_each_settled_once(run: &Path, summary: &Value, prompts: u64) {
    let survivors = support::surviving_steps(run);
    let last = summary["checkpoint"].as_str().unwrap().rsplit('/').next().unwrap();
    let progress: Value =
        keepfed::files::read_json(run.join("checkpoints").join(last).join("progress.json"))
            .unwrap();
    let (mut all, mut counts) = (Vec::new(), BTreeMap::<_, usize>::new());
    for verdicts in
        survivors.iter().map(|it| &it["prompts"]).chain([&progress["ledger"]["unlisted"]])
    {
        for (verdict, numbers) in verdicts.as_object().unwrap() {
            all.extend(numbers.as_array().unwrap().iter().map(|it| it.as_u64().unwrap()));
            *counts.entry(verdict).or_default() += numbers.as_array().unwrap().len();
        }
    }
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..prompts));
    assert_eq!(summary["trained_groups"], counts.remove(&"trained".to_owned()).unwrap());
    assert_eq!(summary["dropped"], serde_json::json!(counts));
}

#[test]
#[ignore = "starts several runs"]
fn long_after_a_kill_and_a_sigterm_each_prompt_is_trained_once_or_counted() {
    let project = Project::with_environment("");
    let row = |id| format!("{id},{}\n", if id % 50 == 7 { "error" } else { "" });
    project.write("rows.csv", format!("prompt,fault\n{}", (0..600).map(row).collect::<String>()));
    let settings = "data.train=rows.csv data.held_out= stop.steps=0 batch.group_size=2 \
        staleness.bound=8 checkpoint.every_seconds=0.05";
    let saved = || project.read("said").matches("saved").count();
    for (name, flag, code) in [("KILL", "", None), ("TERM", "--resume", Some(130))] {
        let (mut command, steps) =
            (project.command(&format!("{settings} {flag}")), project.steps().len());
        command.stdout(Stdio::null()).stderr(std::fs::File::create(project.path("said")).unwrap());
        let mut learner = Running(command.spawn().unwrap());
        wait_for("a checkpoint", || {
            (saved() > 0 && project.steps().len() > steps + 9).then_some(())
        });
        signal(name, learner.0.id());
        assert_eq!(learner.0.wait().unwrap().code(), code, "{}", project.read("said"));
    }
    let last = number(&project.steps().last().unwrap()["step"]);
    assert_eq!(project.checkpoints().last(), Some(&format!("step-{last:08}")));
    let summary = project.train(&format!("{settings} --resume")).unwrap();
    assert_each_settled_once(&project.path("run"), &summary, 600);
    assert_eq!(summary["dropped"]["unscored"], 12);
    // A resume at a late version admits no more than one at the start.
    assert!(project.steps().iter().all(|it| number(&it["waiting_groups"]) <= 16.0));
}

/// `tests/data/agent/v1.adapter.run` is the folder of [`ADAPTED`] with `batch.groups = 1`, stopped at
/// step 2 with the groups of prompts 2 and 3 in its log.
#[test]
fn an_adapters_run_of_format_1_goes_on_from_its_log_and_refuses_what_would_spoil_it() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.adapter.run", &project.path("run"));
    copy_folder("tests/data/reference/untied", &project.path("other"));
    copy_folder("tests/data/files/tiny-tokenizer", &project.path("other"));
    let settings = format!("{ADAPTED} batch.groups=1 staleness.bound=4 data.reward=auto --resume");
    for (change, said) in [
        ("lora.rank=4", "lora.rank is 4, and was 2"),
        ("lora.rank=0", "lora.rank is 0, and was 2"),
        ("lora.alpha=1", "lora.alpha is 1"),
        ("lora.targets=q_proj", "lora.targets is"),
        ("loss.preset=grpo", "loss.preset"),
        ("model=other", "model is content with"),
        ("warm_start.data=", "warm_start.data is not set"),
        ("warm_start.steps=3", "warm_start.steps is 3"),
        ("data.train=held_out.jsonl", "restore data.train"),
    ] {
        assert_fails(project.train(&format!("{settings} {change}")), &[said]);
    }
    let output = project.command(&settings).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("took 2 groups"), "{said}");
    assert!(!said.contains("compiling the warm start"), "{said}");
    let steps = project.steps();
    assert_eq!(
        (&steps[2]["prompts"]["trained"][0], &steps[2]["staleness"]),
        (&2.into(), &2.0.into())
    );
    assert!(number(&steps[2]["kl"]) > 0.0);
}

#[test]
#[ignore = "needs unshare and mount, and leave to make user namespaces"]
fn outside_a_full_disk_loses_nothing_that_was_saved() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("saved"));
    // There is room for the metrics and the log, and for half a checkpoint.
    let script = "mkdir run && mount -t tmpfs -o size=1m tmpfs run && cp -r saved/* run && \
        head -c $(( ($(stat -f -c %a run) - 20) * 4096 )) /dev/zero > run/filler && \
        ! \"$@\" 2> said && ls -A run/checkpoints > left && diff -r saved/checkpoints run/checkpoints && \
        rm run/filler && \"$@\"";
    let (train, mut unshare) = (project.command("--resume"), Command::new("unshare"));
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]).arg(train.get_program());
    let summary = support::json_lines(unshare.args(train.get_args()).current_dir(project.path("")));
    assert_eq!(summary.unwrap()[0]["trained_groups"], 8);
    assert_eq!(project.read("left"), "step-00000002\n");
    assert_fails(
        Err::<(), _>(project.read("said")),
        &["saving run/checkpoints/step-00000004", "No space"],
    );
}

#[test]
#[ignore = "starts several runs"]
fn long_a_resume_keeps_its_date_and_outlives_a_damaged_log() {
    let project = Project::new();
    let template = "{{ strftime_now('%d') }}{% for it in messages %}{{ it.content }}{% endfor %}";
    project.write("model/chat_template.jinja", template);
    std::fs::create_dir(project.path("run")).unwrap();
    project.write("run/day", "16");
    project.train("data.held_out= stop.steps=1 loss.entropy_bonus=0.1").unwrap();
    assert!(
        project.read("run/samples.jsonl").contains("[\"17"),
        "{}",
        project.read("run/samples.jsonl")
    );
    project.write("run/log/0000000000000000000.kflog", [0; 4096]);
    assert_eq!(project.train("stop.steps=4 --resume").unwrap()["trained_groups"], 8);
}

#[test]
#[ignore = "starts several runs"]
fn long_a_completion_follows_a_history_and_a_new_run_inherits_no_other_warm_start() {
    let project = Project::new();
    let history = r#"[{"role":"user","content":"1"},{"role":"assistant","content":"2"},{"role":"user","content":"3"}]"#;
    project.write(
        "chat.jsonl",
        format!(r#"{{"prompt": {history}, "completion": "{}"}}"#, "4".repeat(99)),
    );
    assert_fails(
        project.train("warm_start.data=chat.jsonl batch.buckets=90"),
        &["chat.jsonl, line 1", "tokens"],
    );
    let warm = "warm_start.data=train.jsonl warm_start.steps=1";
    assert_fails(project.train(&format!("{warm} actors.command=./absent")), &["./absent"]);
    assert_fails(project.train(&format!("{warm} seed=2")), &["seed is 2, and was 1"]);
}
