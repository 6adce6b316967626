//! Data sets and tokenizers' files, through a whole run.

use serde_json::json;

use crate::Project;
use crate::support::{assert_fails, parse_lines};

#[test]
fn overlong_prompts_are_left_out_and_counted() {
    let project = Project::new();
    // Any digit is right, so that the one step has a gradient.
    let answers = json!({ "b": Vec::from_iter(0..10) });
    let line = |question: &str| format!("{}\n", json!({ "question": question, "a": answers }));
    // The template adds 8 tokens, and an episode has 24.
    let (longest, overlong) = ("1".repeat(15), "1".repeat(16));
    project.write("part-0.jsonl", ["3+4", &overlong, &longest].map(line).concat());
    project.write("part-1.jsonl", [&*overlong].map(line).concat());
    let settings = "data.train=part-*.jsonl data.answer_column=a.b data.held_out= stop.steps=1";
    let all = project.train(&format!("{settings} data.held_out=part-1.jsonl"));
    assert_fails(all, &["every prompt has more", "part-1.jsonl, line 1", "batch.buckets"]);

    let output = project.command(settings).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    for part in ["left out 2 of the 4 prompts", "part-0.jsonl, line 2", "part-1.jsonl, line 1"] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_records_tools_reach_every_turn_and_a_runs_folder_keeps_their_template() {
    let project = Project::with_environment("");
    std::fs::create_dir(project.path("model/additional_chat_templates")).unwrap();
    project.write("model/chat_template.jinja", "{{ raise_exception('there are no tools') }}");
    project.write(
        "model/additional_chat_templates/tool_use.jinja",
        "{% for m in messages %}{{ tools[0].name }}{{ m.name }}={{ m.content }}<|im_end|>{% endfor %}",
    );
    project.write("model/added_tokens.json", r#"{"user": 28}"#);
    let message = json!({ "name": "d", "role": "user", "content": "3+4" });
    let record = json!({ "prompt": [message], "tools": [{ "name": "f" }], "answer": [7, "c"] });
    project.write("train.jsonl", format!("{record}\n{record}\n"));
    project.train("stop.steps=1 data.held_out= staleness.bound=0").unwrap();

    let reset = parse_lines(&project.read("requests.jsonl")).remove(0);
    assert_eq!(reset["messages"][0].to_string(), message.to_string());
    assert_eq!(
        (reset["data"].to_string(), &reset["answer"]),
        (record.to_string(), &json!(r#"["7","c"]"#))
    );
    let parts = &parse_lines(&project.read("run/samples.jsonl"))[0]["parts"];
    assert_eq!(parts[0], "fd=3+4<|im_end|>");
    assert!(parts[2].as_str().unwrap().ends_with("f=42<|im_end|>"), "{parts}");

    project.keepfed("export run exported").unwrap();
    assert_eq!(project.read("exported/added_tokens.json"), r#"{"user": 28}"#);
    for model in ["run", "exported"] {
        let prompts = project.keepfed(&format!("prompts --model {model} train.jsonl")).unwrap();
        assert_eq!(prompts[0]["text"], parts[0]);
    }
}
