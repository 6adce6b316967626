//! `keepfed eval` and `keepfed chat`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{assert_fails, json_lines, keepfed};
use crate::{Project, number};

fn chat(project: &Project, arguments: &str, lines: &str) -> Result<Vec<Value>, String> {
    project.write("typed", lines);
    let typed = std::fs::File::open(project.path("typed")).unwrap();
    let mut command = keepfed();
    command.current_dir(&project.0).args(["chat", "--json"]).args(arguments.split(' '));
    json_lines(command.stdin(Stdio::from(typed)))
}

#[test]
fn eval_and_chat_show_what_a_run_has_learnt() {
    let project = Project::new();
    let summary = project.train("stop.steps=30 held_out.samples=24 data.system=1").unwrap();
    let [before, after] = [0, 1].map(|at| &summary["held_out"][at]["held_out_reward"]);

    // The run's own evaluations went through its actors, its ring and other batches.
    let settings = "--config train.toml --set data.system=1";
    for (model, expected) in [(&*format!("model {settings}"), before), ("run", after)] {
        let score = project.keepfed(&format!("eval held_out.jsonl --samples 24 --model {model}"));
        let score = score.unwrap().remove(0);
        assert!((number(&score["reward"]) - number(expected)).abs() < 1e-9, "{score} {expected}");
        assert_eq!((&score["episodes"], &score["pass_at"]["1"]), (&json!(48), &score["reward"]));
    }

    let lines = project.keepfed("eval --model run held_out.jsonl --per-prompt").unwrap();
    let attempts = json!([{ "reward": 1.0, "reply": "7", "cut_short": true }]);
    assert_eq!((&lines[0]["prompt"], &lines[1]["prompt"]), (&json!("4+3"), &json!("5+2")));
    assert_eq!((&lines[0]["attempts"], &lines[1]["attempts"]), (&attempts, &attempts));
    let found = ["reward", "standard_error", "episodes"].map(|field| number(&lines[2][field]));
    assert_eq!(found, [1.0, 0.0, 2.0]);

    let replies =
        chat(&project, "--model run --temperature 0 --max-new-tokens 1", "4+3\r\n").unwrap();
    assert_eq!(replies, [json!({ "reply": "7", "cut_short": true })]);
}

#[test]
fn a_chat_goes_on_as_a_prompt_with_its_history_would() {
    let project = Project::new();
    let greedy = "--model model --temperature 0 --max-new-tokens 4";
    let replies = chat(&project, greedy, "1+2\n\n3\n/clear\n1+2\n").unwrap();
    assert_eq!((replies.len(), &replies[0]), (3, &replies[2]));
    let turn = |role, content: &Value| json!({ "role": role, "content": content });
    let history = [
        turn("user", &json!("1+2")),
        turn("assistant", &replies[0]["reply"]),
        turn("user", &json!("3")),
    ];
    project.write("history.jsonl", json!({ "messages": history, "answer": 1 }).to_string());
    let lines = project.keepfed(&format!("eval history.jsonl --per-prompt {greedy}")).unwrap();
    assert_eq!(lines[0]["attempts"][0]["reply"], replies[1]["reply"]);
    assert_fails(chat(&project, greedy, &"1".repeat(99)), &["holds at most 64"]);
}

#[test]
fn a_runs_environment_is_started_only_when_it_is_named() {
    let project = Project::with_environment("");
    project.train("stop.steps=1").unwrap();
    // The run's bucket of 40 tokens has no room for a fourth turn.
    let endless = "--set environment.command=python3,environment.py,endless";
    let score = project.keepfed(&format!("eval --model run held_out.jsonl {endless}")).unwrap();
    assert_eq!((number(&score[0]["reward"]), number(&score[0]["cut_short_share"])), (1.5, 1.0));
    let command = "eval --model run held_out.jsonl --samples 2";
    assert_fails(project.keepfed(command), &["has an environment", "--config"]);
    let score = project.keepfed(&format!("{command} --config train.toml")).unwrap().remove(0);
    assert_eq!((number(&score["reward"]), number(&score["pass_at"]["2"])), (1.25, 1.0));
}
