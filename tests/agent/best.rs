//! Series of held-out scores, and the best checkpoint.

use std::fs;
use std::os::unix::fs::MetadataExt;

use keepfed::agent::Best;
use serde_json::{Value, json};

use crate::support::{self, assert_fails, copy_folder, files_below};
use crate::{CONFIG, Project};

/// Each evaluation is one episode, which gets the next of the rewards in the file `rewards`.
const SCRIPTED: &str = r#"
import json, sys
print(json.dumps({"ready": 1}), flush=True)
episodes = {}
for request in map(json.loads, sys.stdin):
    number, reply = request["episode"], {}
    if request["type"] == "close":
        continue
    if request["type"] == "reset":
        episodes[number] = request
    elif "held_out" in episodes[number]["data"]:
        first, *rest = open("rewards").read().split()
        with open("rewards", "w") as file:
            file.write(" ".join(rest))
        reply = {"reward": float(first), "done": True}
    else:
        reply = {"reward": episodes[number]["member"] % 2, "done": True}
    print(json.dumps({"episode": number, **reply}), flush=True)
"#;

fn best(summary: &Value) -> Value {
    json!([summary["best"]["step"], summary["best"]["reward"], summary["best"]["checkpoint"]])
}

#[test]
fn the_best_of_a_series_is_kept_over_resumes_and_never_compared_with_another() {
    let project = Project::new();
    project.write("scripted.py", SCRIPTED);
    project.write("held_out.jsonl", r#"{"prompt": "1", "held_out": 1}"#);
    let more = "environment.command = ['python3', 'scripted.py']\ncheckpoint.keep = 1\n\
        held_out = { samples = 1, every_steps = 2 }";
    project.write("train.toml", CONFIG.replace("group_size = 16", "group_size = 2") + more);

    // At steps 0, 2, 4 and 5.
    project.write("rewards", "0.25 0.75 0.5 0.75");
    let first = project.train("stop.steps=5 staleness.bound=8").unwrap();
    assert_eq!(best(&first), json!([2, 0.75, "run/best"]));
    assert_eq!(project.checkpoints(), ["step-00000005"]);
    assert_eq!(project.keepfed("export run/best exported").unwrap()[0]["step"], 2);
    // No step is made while one is evaluated.
    let lines = support::metrics(&project.path("run"), "step");
    let steps: Vec<_> = lines.iter().map(|line| line["step"].clone()).collect();
    assert_eq!(steps, [0, 1, 2, 2, 3, 4, 4, 5, 5]);

    // At steps 5, 6 and 7.
    project.write("rewards", "0.5 0.625 1");
    let said = support::said_by(&mut project.command("--resume stop.steps=7"));
    assert_eq!(said.matches("kept step").count(), 1, "{said}");
    let Best { step, reward, .. } = Best::of(project.path("run")).unwrap();
    assert_eq!((step, reward), (7, 1.0));
    let inode = |folder| project.path(folder).join("model.safetensors").metadata().unwrap().ino();
    assert_eq!(inode("run/best"), inode("run/checkpoints/step-00000007"));

    // At steps 7 and 8, on other prompts.
    project.write("held_out.jsonl", r#"{"prompt": "2", "held_out": 1}"#);
    project.write("rewards", "0.125 0");
    let mut command = support::keepfed();
    command.current_dir(project.path("")).env("XLA_FLAGS", support::QUICK_COMPILE);
    let output = command.args("train train.toml --resume --set stop.steps=8".split(' ')).output();
    let table = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_eq!(table.matches("held-out series").count(), 2, "{table}");
    assert!(table.contains("best, step 7") && table.contains("0.125 in run/best"), "{table}");
    assert!(project.read("run/best-1/checkpoint.json").contains("\"reward\": 1.0"));

    let series = Best::of(project.path("run")).unwrap().series;
    assert_ne!(first["held_out"][0]["series"], *series);
    let events = files_below(&project.path("run/tensorboard")).pop().unwrap();
    let events = String::from_utf8_lossy(&fs::read(events).unwrap()).into_owned();
    assert!(events.contains(&format!("held_out-{series}/held_out_reward")));
    assert!(!events.contains("held_out/held_out_reward"));
    project.keepfed("report run").unwrap();
    let page = project.read("run/report.html");
    assert!(page.contains(&format!("held out, series {series}")));
    assert!(page.contains("0.25 → 1; 0.125 → 0"));

    // At steps 8 and 9, on the first prompts again.
    project.write("held_out.jsonl", r#"{"prompt": "1", "held_out": 1}"#);
    project.write("rewards", "0.5 0.5");
    let last = project.train("--resume stop.steps=9").unwrap();
    assert_eq!(best(&last), json!([7, 1.0, "run/best"]));
    assert!(project.read("run/best-2/checkpoint.json").contains("\"reward\": 0.125"));
}

#[test]
fn nothing_is_kept_unless_it_beats_the_first_weights() {
    let project = Project::new();
    let summary =
        project.train("stop.steps=1 optimizer.learning_rate=0 loss.entropy_bonus=0.1").unwrap();
    assert!(summary["best"].is_null() && !project.path("run/best").exists(), "{summary}");
    // Another way to sample makes another series.
    let resumed = project.train("--resume sampling.temperature=0.5").unwrap();
    assert_ne!(resumed["held_out"][0]["series"], resumed["held_out"][1]["series"]);
}

#[test]
fn a_manifest_of_format_2_opens_and_guards_its_own_numbers() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run/checkpoints/step-00000002", &project.path("run/best"));
    let manifest = fs::read_to_string("tests/data/agent/v2.checkpoint.json").unwrap();
    project.write("run/best/checkpoint.json", &manifest);
    assert_eq!(Best::of(project.path("run")).unwrap().reward, 0.1);
    assert_eq!(project.keepfed("export run/best exported").unwrap()[0]["step"], 2);
    for (sound, damaged) in [("\"step\": 2", "\"step\": 3"), ("0.1", "0.9"), ("own_", "ovn_")] {
        project.write("run/best/checkpoint.json", manifest.replace(sound, damaged));
        assert_fails(project.keepfed("export run/best other"), &["checkpoint.json is damaged"]);
    }
}
