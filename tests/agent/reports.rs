//! The page and the event files, for both recipes.

use std::process::Command;

use serde_json::json;

use crate::support::{assert_fails, copy_folder, json_lines};
use crate::{Project, number, torch_python};

const HOSTILE: &str =
    "</pre><script>document.title='ran'</script><img src=x onerror='alert(1)'>&lt;";

/// A run whose names and texts are markup, and whose step 3 was undone by a resume.
fn hostile_page(project: &Project) -> String {
    let run = "<i>run";
    std::fs::create_dir(project.path(run)).unwrap();
    let step = |step, restart, loss| json!({ "step": step, "restart": restart, "loss": loss, "rewards": { HOSTILE: 1 } });
    let steps = [step(1, 0, 1.0), step(2, 0, 2.0), step(3, 0, 777.0), step(2, 1, 3.0)];
    let lines = steps.map(|line| format!("{line}\n")).concat();
    let stretch = json!({ "format": 1, "lane": HOSTILE, "start": 5, "seconds": 1, "busy": 0.5 });
    let sample = json!({ "format": 1, "step": 1, "restart": 0, "reward": 1, "rewards": { HOSTILE: 1 }, "parts": [HOSTILE, HOSTILE] });
    project.write(&format!("{run}/metrics.jsonl"), format!("{lines}{{\"step\": 3, \"lo"));
    project.write(&format!("{run}/timeline.jsonl"), stretch.to_string());
    project.write(&format!("{run}/samples.jsonl"), sample.to_string());
    assert_eq!(
        project.keepfed(&format!("report {run} -o page.html")).unwrap()[0]["report"],
        "page.html"
    );
    project.read("page.html")
}

#[test]
fn text_stays_text_and_undone_steps_are_left_out() {
    let project = Project::new();
    let page = hostile_page(&project);
    assert_eq!(page.matches("&#60;/pre&#62;&#60;script&#62;").count(), 5);
    for markup in ["<script", "<img", "<i>run", "&lt;", "777", "://"] {
        assert!(!page.contains(markup), "{markup}");
    }
    assert!(page.contains("step 2: 3<") && page.contains("could not be read: 1"));
    assert_fails(project.keepfed("report model"), &["model holds no run"]);
    project.write("<i>run/samples.jsonl", r#"{"format": 2}"#);
    assert_fails(project.keepfed("report <i>run"), &["samples.jsonl has format 2"]);
}

#[test]
fn stored_runs_of_both_recipes_have_a_page() {
    let project = Project::new();
    for (run, parts) in [
        ("agent/v1.run", &["Reward", "held-out reward", "Staleness"][..]),
        ("agent/v1.adapter.run", &["Warm start", "Divergence", "Who was busy", "saving", "<mark>"]),
        ("zero/v1.run", &["policy loss", "Sample games", "<circle cx"]),
    ] {
        copy_folder(format!("tests/data/{run}"), &project.path(run));
        project.keepfed(&format!("report {run}")).unwrap();
        let page = project.read(&format!("{run}/report.html"));
        assert!(parts.iter().all(|part| page.contains(part)) && !page.contains("NaN"), "{run}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn long_a_browser_shows_markup_in_a_run_as_text() {
    let project = Project::new();
    // Without its policy, the page has only its escaping to rely on.
    project.write("page.html", hostile_page(&project).replace("Content-Security-Policy", "x"));
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--dump-dom"]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    let is_root = std::os::unix::fs::MetadataExt::uid(&project.path("").metadata().unwrap()) == 0;
    browser.args(is_root.then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", project.path("profile").display()));
    let tree =
        String::from_utf8(browser.arg(project.path("page.html")).output().unwrap().stdout).unwrap();
    assert!(tree.contains("<title>&lt;i&gt;run · keepfed</title>"), "{tree}");
    assert_eq!(tree.matches("&lt;script&gt;").count(), 5);
}

#[test]
#[ignore = "needs KEEPFED_PYTHON"]
fn long_tensorboard_reads_the_metrics_that_survived_a_resume() {
    const READ: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[it.step, it.value] for it in events.Scalars(tag)] for tag in events.Tags()['scalars']}))";
    let project = Project::with_environment("");
    project.train("stop.steps=2").unwrap();
    project.train("--resume stop.steps=4").unwrap();
    std::fs::remove_dir_all(project.path("run/checkpoints/step-00000004")).unwrap();
    project.train("--resume stop.steps=3").unwrap();
    let found = json_lines(torch_python().args(["-c", READ]).arg(project.path("run/tensorboard")))
        .unwrap()
        .remove(0);
    let steps = project.steps();
    let expected = [0, 1, 4]
        .map(|at| json!([steps[at]["step"], f64::from(number(&steps[at]["entropy"]) as f32)]));
    assert_eq!(found["train/entropy"], json!(expected));
    assert_eq!(found["train/clip_share"][0], json!([1, 0.0]));
    // Each resume evaluates the step that it starts from.
    let evaluated = [0, 2, 2, 2, 3].map(|step| json!([step, 0.75]));
    assert_eq!(found["held_out/rewards/tool"], json!(evaluated));
}
