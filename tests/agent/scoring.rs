//! `keepfed score`, and the example that pays with Math-Verify.

use std::fs::File;
use std::process::Command;

use serde_json::json;

use crate::support::{self, assert_fails, json_lines, keepfed, parse_lines};
use crate::{Project, number};

#[test]
fn every_sample_answer_gets_its_reward() {
    let path = "tests/data/answers.jsonl";
    let samples = parse_lines(&std::fs::read_to_string(path).unwrap());
    let verdicts = json_lines(keepfed().args(["score", path, "--json"])).unwrap();
    assert_eq!(verdicts.len(), samples.len());
    for (sample, verdict) in samples.iter().zip(&verdicts) {
        assert_eq!(number(&verdict["reward"]), number(&sample["reward"]), "{sample}: {verdict}");
    }
}

#[test]
fn the_question_the_limit_and_the_rule_all_count() {
    let project = Project::new();
    let records = [
        json!({"answer": 7, "reply": "3 + 4 = 7", "question": "3 + 4?", "cut_short": true}),
        json!({"answer": [7, "8"], "reply": "3 + 4 = 7"}),
    ];
    project.write("replies.jsonl", format!("{}\n{}\n", records[0], records[1]));
    let rewards = |words| -> Vec<_> {
        project.keepfed(words).unwrap().iter().map(|it| number(&it["reward"])).collect()
    };
    assert_eq!(rewards("score replies.jsonl"), [0.0, 1.0]);
    assert_eq!(rewards("score replies.jsonl --reward only_number"), [1.0, 0.0]);
    assert_fails(project.keepfed("score replies.jsonl --reward best"), &["best", "last_number"]);
}

#[test]
fn the_table_shows_what_was_read_as_text() {
    let project = Project::new();
    let records = [
        json!({"answer": "#### 5", "reply": "So 10/2"}),
        json!({"answer": "Lima", "reply": "\x1b[2J"}),
    ];
    project.write("replies.jsonl", format!("{}\n{}\n", records[0], records[1]));
    let input = File::open(project.path("replies.jsonl")).unwrap();
    let output = keepfed().args(["score", "-"]).stdin(input).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.contains("10/2") && table.contains("mean reward 0.500 (1 of 2)"), "{table}");
    assert!(!table.contains('\x1b'), "{table:?}");
}

#[test]
fn a_bad_record_is_named() {
    let project = Project::new();
    for (record, cause) in [
        (r#"{"answer": 5, "text": "5"}"#, "line 1: no `reply` field"),
        (r#"{"reply": "5"}"#, "line 1: no `answer` field"),
        (r#"{"answer": 5, "reply": null}"#, "line 1: `reply` must be text"),
        (r#"{"answer": 5, "reply": "5", "cut_short": "no"}"#, "line 1: `cut_short`"),
        (r#"{"answer": "\\boxed{}", "reply": "5"}"#, "no final answer"),
        ("", "no replies"),
    ] {
        project.write("replies.jsonl", record);
        assert_fails(project.keepfed("score replies.jsonl"), &["replies.jsonl", cause]);
    }
}

#[test]
#[ignore = "installs Math-Verify"]
fn long_math_verify_pays_for_an_equal_expression() {
    let project = Project::new();
    let python = support::python_with("math");
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--quiet", "./ffi/python", "--target"]);
    pip.arg(project.path("site")).env("KEEPFED_ARCHIVE", support::archive());
    assert!(pip.status().unwrap().success());

    let turns = [
        (r"So $\boxed{\frac{1}{\sqrt{2}}}$.", false, 1.0),
        (r"So $\boxed{\sqrt{2}}$.", false, 0.0),
        (r"So $\frac{1}{\sqrt{2}}$ times", true, 0.0),
        (r"<think>$\boxed{\frac{1}{\sqrt{2}}}$</think>No idea.", false, 0.0),
    ];
    let requests = turns.iter().enumerate().map(|(episode, (text, is_cut_short, _))| {
        let reset = json!({
            "type": "reset", "episode": episode, "seed": 0, "member": 0, "held_out": false,
            "messages": [], "answer": r"\frac{\sqrt{2}}{2}", "data": {},
        });
        let step = json!({
            "type": "step", "episode": episode, "cut_short": is_cut_short, "last": true, "text": text,
        });
        format!("{reset}\n{step}\n")
    });
    project.write("requests.jsonl", requests.collect::<String>());
    let mut example = Command::new(python);
    example.arg("examples/math_verify/symbolic.py").env("PYTHONPATH", project.path("site"));
    let output =
        example.stdin(File::open(project.path("requests.jsonl")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let replies = parse_lines(String::from_utf8(output.stdout).unwrap().trim());
    let rewards: Vec<_> =
        replies.iter().filter_map(|it| it["reward"]["correct"].as_f64()).collect();
    assert_eq!(rewards, turns.map(|(_, _, reward)| reward));
}
