//! `docs/tutorial.md`, command by command, on a few prompts.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::resuming::assert_each_settled_once;
use crate::serving::Served;
use crate::support::{self, Running, assert_near, copy_folder, json_lines, signal};
use crate::torch_python;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
/// So short a run earns no reward, and takes its gradient from the entropy.
const SHORTER: &str = "--json --set warm_start.steps=2 --set stop.steps=0 --set data.held_out= \
    --set batch.groups=2 --set batch.group_size=2 --set checkpoint.every_seconds=0 --set loss.kl=0.1 \
    --set loss.entropy_bonus=0.01";

/// The tutorial's command that starts with `start`, as a shell in `home` would run it.
fn command(home: &Path, start: &str, more: &str) -> Command {
    let line = TUTORIAL.lines().find(|line| line.starts_with(start)).expect(start);
    let [python, keepfed] = [torch_python(), support::keepfed()]
        .map(|it| Path::new(it.get_program()).parent().unwrap().display().to_string());
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("exec {} {more}", line.split(['#', '&']).next().unwrap()))
        .current_dir(home);
    shell.env("PATH", format!("{python}:{keepfed}:{}", std::env::var("PATH").unwrap()));
    shell.env("PYTHONPATH", home.join("site"));
    shell
}

/// A home folder with the examples, and the Python package as pip installs it.
fn new_home() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    copy_folder("examples", &home.path().join("examples"));
    let mut pip = torch_python();
    pip.args(["-m", "pip", "install", "--quiet", "./ffi/python", "--target"])
        .arg(home.path().join("site"));
    pip.arg("openai==3.77.0");
    assert!(pip.env("KEEPFED_ARCHIVE", support::archive()).status().unwrap().success());
    home
}

#[test]
#[ignore = "downloads a model, and takes minutes"]
fn long_the_tutorial_works_from_an_agent_to_transformers() {
    let home = new_home();
    let (home, succeeds) =
        (home.path(), |mut it: Command| assert!(it.status().unwrap().success(), "{it:?}"));
    succeeds(command(home, "cp -r", ""));
    succeeds(command(home, "python3 calculator/make_data.py", ""));
    let (prompts, run) = (home.join("calculator/train.jsonl"), home.join("runs/calculator"));
    let all = std::fs::read_to_string(&prompts).unwrap();
    std::fs::write(&prompts, all.split_inclusive('\n').take(16).collect::<String>()).unwrap();

    let mut train = command(home, "keepfed train calculator/train.toml", SHORTER);
    let mut learner = Running(train.stdout(Stdio::null()).spawn().unwrap());
    while support::metrics(&run, "loss").len() < 3 {
        assert!(learner.0.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    signal("KILL", learner.0.id());
    learner.0.wait().unwrap();
    let resume = "keepfed train calculator/train.toml --resume";
    let summary = json_lines(&mut command(home, resume, SHORTER)).unwrap().remove(0);
    assert_each_settled_once(&run, &summary, 16);
    assert_eq!(summary["failed_episodes"], serde_json::json!({}));

    succeeds(command(home, "keepfed report", ""));
    let page = std::fs::read_to_string(run.join("report.html")).unwrap();
    assert!(page.contains("Use the calculator.") && page.contains("<dt>resumes</dt><dd>1<"));

    let served = Served::start(&mut command(home, "keepfed serve", "--port 0"));
    let mut agent = command(home, "python3 calculator/agent.py", "");
    agent.env("OPENAI_BASE_URL", &served.url).env("OPENAI_API_KEY", "none");
    succeeds(agent);
    drop(served);

    succeeds(command(home, "keepfed export runs/calculator calculator-adapter", ""));
    succeeds(command(home, "keepfed export runs/calculator calculator-model", ""));
    let loading = TUTORIAL.rsplit("```python\n").next().unwrap().split("```").next().unwrap();
    let scoring = "
import json
ids = tokenizer.apply_chat_template(chat, return_tensors='pt', return_dict=True)['input_ids']
open('line.jsonl', 'w').write(json.dumps({'tokens': ids[0].tolist()}))
scores = [it(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].tolist() for it in (model, adapted)]
json.dump(scores, open('scores.json', 'w'))";
    let mut python = torch_python();
    python.current_dir(home).args(["-c", &format!("{loading}{scoring}")]);
    succeeds(python);
    let mut logprobs = support::keepfed();
    logprobs.current_dir(home).args([
        "logprobs",
        "line.jsonl",
        "--model",
        summary["checkpoint"].as_str().unwrap(),
    ]);
    let ours: Vec<f32> =
        serde_json::from_value(json_lines(&mut logprobs).unwrap()[0]["logprobs"].clone()).unwrap();
    for theirs in keepfed::files::read_json::<[Vec<f32>; 2]>(home.join("scores.json")).unwrap() {
        assert_near(&theirs, &ours, 2e-3);
    }
}

#[test]
#[ignore = "downloads a model, and takes minutes"]
fn long_the_http_example_gets_its_prices_from_the_service() {
    let home = new_home();
    let mut service = torch_python();
    service.args(["examples/http_tool/service.py", "0"]).stdout(Stdio::piped());
    let (mut service, mut url) = (Running(service.spawn().unwrap()), String::new());
    std::io::BufRead::read_line(
        &mut std::io::BufReader::new(service.0.stdout.take().unwrap()),
        &mut url,
    )
    .unwrap();
    let config = home.path().join("examples/http_tool/train.toml");
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&config, text.replace("http://127.0.0.1:8642/", url.trim())).unwrap();
    let mut train =
        command(home.path(), "keepfed train examples/http_tool", "--json --set stop.steps=2");
    let summary: Value = json_lines(&mut train).unwrap().remove(0);
    assert_eq!(summary["failed_episodes"], serde_json::json!({}));
    let step = support::metrics(&home.path().join("runs/prices"), "loss").remove(0);
    assert!(crate::number(&step["rewards"]["repeated"]) > 0.0, "{step}");
}
