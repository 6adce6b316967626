//! `keepfed prompts`: the model sees what transformers would show it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{json_lines, keepfed, parse_lines};
use crate::{Scratch, assert_fails};

const TEXT: &str = "{% for m in messages %}{{ m.content }}{% endfor %}";

fn stored(name: &str) -> Vec<Value> {
    parse_lines(&fs::read_to_string(Path::new("tests/data/files").join(name)).unwrap())
}

/// A folder with a tokenizer, and with no weights.
pub struct Model(Scratch);

impl Model {
    fn new(files: &Value) -> Self {
        let model = Self(Scratch::new());
        model.add(files);
        model
    }

    /// It has a token for each letter.
    pub fn with_template(template: &str) -> Self {
        let model = Self::new(&stored("prompts.jsonl")[0]["files"]);
        model.add(&json!({ "chat_template.jinja": template }));
        model
    }

    fn add(&self, files: &Value) {
        for (name, content) in files.as_object().unwrap() {
            self.0.write(name, content.as_str().map_or_else(|| content.to_string(), str::to_owned));
        }
    }

    fn command(&self, data: &Path, settings: &[&str]) -> std::process::Command {
        let mut command = keepfed();
        command.args(["prompts", "--model"]).arg(self.0.path()).arg(data);
        command.args(settings.iter().flat_map(|it| ["--set", it]));
        command
    }

    pub fn texts(&self, data: &Path, settings: &[&str]) -> Result<Vec<String>, String> {
        let lines = json_lines(self.command(data, settings).arg("--json"))?;
        Ok(lines.iter().map(|line| line["text"].as_str().unwrap().to_owned()).collect())
    }

    pub fn text(&self, record: &Value, settings: &[&str]) -> Result<String, String> {
        Ok(self.texts(&self.0.write("data.jsonl", record.to_string()), settings)?.remove(0))
    }

    fn assert_agrees(&self, line: &Value) {
        let data = self.0.write("data.jsonl", line["record"].to_string());
        let found = json_lines(self.command(&data, &[]).arg("--json")).unwrap();
        assert_eq!(found[0]["tokens"], line["tokens"], "{}: {}", line["name"], found[0]["text"]);
    }
}

#[test]
fn every_record_gives_the_tokens_of_transformers() {
    let (lines, changes) = (stored("prompts.jsonl"), stored("more_prompts.jsonl"));
    assert!(!lines.is_empty() && !changes.is_empty());
    lines.iter().for_each(|line| Model::new(&line["files"]).assert_agrees(line));
    for change in &changes {
        let mut files =
            lines.iter().find(|it| it["name"] == change["base"]).unwrap()["files"].clone();
        for (key, value) in change["config"].as_object().unwrap() {
            files["tokenizer_config.json"][key] = value.clone();
        }
        let model = Model::new(&files);
        model.add(&change["files"]);
        model.assert_agrees(change);
    }
}

#[test]
fn it_needs_no_config_that_could_be_trained_and_no_answer() {
    let (model, record) = (Model::with_template(TEXT), json!({ "prompt": "2+3?" }));
    model.add(&json!({ "config.json": { "model_type": "mamba" } }));
    assert_eq!(model.text(&record, &[]).unwrap(), "2+3?");
    fs::remove_file(model.0.path().join("config.json")).unwrap();
    assert_eq!(model.text(&record, &["data.system=Add. "]).unwrap(), "Add.2+3?");
    assert_fails(model.text(&record, &["data.sistem=Add."]), &["data.system"]);
}

#[test]
fn a_date_is_written_as_strftime_would() {
    let model = Model::with_template("{{ strftime_now(format) }}");
    let date = |format: &str| {
        let record = json!({ "prompt": "?", "chat_template_kwargs": { "format": format } });
        model.text(&record, &["data.template.days_since_1970=19783"])
    };
    assert_eq!(date("%A, %B %-d").unwrap(), "Friday, March 1");
    assert_eq!(date("%d %b %Y, day %j, 100%%").unwrap(), "01 Mar 2024, day 061, 100%");
    assert_fails(date("%Q"), &["no date can be written"]);
}

#[test]
fn a_records_variables_go_before_the_settings_and_both_keep_their_order() {
    let model = Model::with_template("{{ tools | tojson }} {{ effort }}");
    let settings = ["data.template.tools=[{z = 1, a = 2}]", "data.template.effort=low"];
    let text = |record| model.text(&record, &settings);
    assert_eq!(text(json!({ "prompt": "?" })).unwrap(), r#"[{"z": 1, "a": 2}] low"#);
    let own = json!({
        "prompt": "?", "tools": r#"[{"y": 1, "b": 2}]"#, "chat_template_kwargs": { "effort": "high" },
    });
    assert_eq!(text(own).unwrap(), r#"[{"y": 1, "b": 2}] high"#);
    for (arguments, said) in [
        (json!({ "continue_final_message": true }), "`continue_final_message` must be false"),
        (json!({ "chat_template": "rag" }), "no chat template named `rag`"),
    ] {
        assert_fails(text(json!({ "prompt": "?", "chat_template_kwargs": arguments })), &[said]);
    }
}

#[test]
fn a_template_that_expects_text_gets_parts_joined() {
    let parts = json!([{ "type": "text", "text": "2+" }, { "type": "text", "text": "3?" }]);
    let record = json!({ "messages": [{ "role": "user", "content": parts }] });
    for content in ["m.content", "'' + m.content", "m.content if m.content is string else ''"] {
        let model = Model::with_template(&TEXT.replace("m.content", content));
        assert_eq!(model.text(&record, &[]).unwrap(), "2+3?", "{content}");
    }
}

#[test]
fn tools_and_calls_that_a_template_ignores_get_one_warning_each() {
    let lines = stored("prompts.jsonl");
    let records = lines.iter().map(|line| format!("{}\n", line["record"]));
    let folder = Scratch::new();
    let data = folder.write("data.jsonl", records.collect::<String>());
    let warnings = |model: Model| {
        let output = model.command(&data, &[]).output().unwrap();
        assert!(output.stdout.starts_with(b"--- prompt 1, "));
        Vec::from_iter(String::from_utf8(output.stderr).unwrap().lines().map(str::to_owned))
    };
    assert_eq!(warnings(Model::new(&lines[0]["files"])), [""; 0]);
    let [calls, tools] = &warnings(Model::with_template(TEXT))[..] else { panic!("two warnings") };
    assert!(calls.contains("line 2: the model never sees `tool_calls`"), "{calls}");
    assert!(tools.contains("line 4: the model never sees `tools`"), "{tools}");
}
