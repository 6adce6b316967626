//! Data sets as they are distributed: Parquet, shards, nested columns and prompt templates.

use std::fs;
use std::path::{Path, PathBuf};

use keepfed::files::read_prompts;
use serde_json::json;

use crate::chats::Model;
use crate::{Scratch, assert_fails};

fn parquet(name: &str) -> PathBuf {
    format!("tests/data/files/parquet/{name}.parquet").into()
}

fn answers(path: impl AsRef<Path>) -> keepfed::Result<Vec<String>> {
    Ok(read_prompts(path)?.into_iter().map(|prompt| prompt.answer).collect())
}

/// It shows each message as `ROLE:CONTENT;`.
fn model() -> Model {
    Model::with_template("{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}")
}

#[test]
fn parquet_is_read_in_each_usual_compression() {
    for codec in ["snappy", "zstd", "gzip"] {
        let prompts = read_prompts(parquet(&format!("sums.{codec}"))).unwrap();
        let found = prompts.iter().map(|it| (it.line, &*it.messages[0].content, &*it.answer));
        assert!(found.eq([(1, "2+3?", "5"), (2, "é?", "-7"), (3, "1/10?", "0.1")]), "{prompts:?}");
    }
    assert_fails(answers(parquet("sums.brotli")), &["compressed with brotli; write it with"]);
    assert_fails(answers(parquet("nan")), &["nan.parquet, row 2: `answer` is null"]);
}

#[test]
fn nested_parquet_gives_the_chats_that_were_written_into_it() {
    let model = Model::with_template("{{ tools | tojson }} {{ messages | tojson }}");
    let expected = [
        r#"[{"name": "add", "parameters": {"b": "int"}}] [{"role": "user", "content": "2+3?"}, {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "add", "arguments": {"b": 2, "a": 3}}}]}, {"role": "tool", "content": "5"}]"#,
        r#"[{"name": "time", "parameters": {"zone": "str"}}] [{"role": "user", "content": "Now?"}]"#,
    ];
    for path in ["verl", "datasets"].map(parquet) {
        assert_eq!(model.texts(&path, &[]).unwrap(), expected, "{path:?}");
        assert_eq!(answers(path).unwrap(), [r#"["5","five"]"#, r#"["noon"]"#]);
    }
}

#[test]
fn parquet_that_is_cut_short_is_named() {
    let (folder, whole) = (Scratch::new(), fs::read(parquet("verl")).unwrap());
    for length in [4, 100, whole.len() - 1] {
        let path = folder.write("cut.parquet", &whole[..length]);
        assert_fails(answers(path), &["cut.parquet: ", "damaged or cut short"]);
    }
}

#[test]
fn shards_are_read_in_order_and_splits_are_never_mixed() {
    let folder = Scratch::new();
    let shard = |name, answer: u8| {
        folder.write(name, json!({ "prompt": "?", "answer": answer }).to_string())
    };
    shard("train-00001-of-00002.jsonl", 2);
    shard("train-00000-of-00002.jsonl", 1);
    for name in ["README.md", ".gitattributes", "_SUCCESS"] {
        folder.write(name, "no data");
    }
    assert_eq!(answers(folder.path()).unwrap(), ["1", "2"]);

    shard("test-00000-of-00001.jsonl", 3);
    assert_fails(answers(folder.path()), &["the splits test, train", "train*"]);
    assert_eq!(answers(folder.path().join("train-*.jsonl")).unwrap(), ["1", "2"]);
    assert_fails(answers(folder.path().join("dev-*")), &["dev-*: no file"]);
    folder.write("train-00002.csv", "prompt,answer\n?,\n");
    assert_fails(answers(folder.path()), &["several kinds"]);
    assert_fails(answers(folder.path().join("train*")), &["train-00002.csv, line 2"]);
    shard("more/train.jsonl", 4);
    assert_fails(answers(folder.path()), &["holds the folder", "more"]);
}

#[test]
fn a_column_is_chosen_by_its_dotted_path() {
    let record = json!({
        "a.b": "literal", "a": { "b": "nested", "c.d": ["first", "second"] }, "cell": r#"{"e": "in text"}"#,
    });
    let model = model();
    let text = |path: &str| model.text(&record, &[&format!("data.prompt_column={path}")]);
    for (path, prompt) in [("a.b", "literal"), ("a.c.d.1", "second"), ("cell.e", "in text")] {
        assert_eq!(text(path).unwrap(), format!("user:{prompt};"));
    }
    assert_fails(text("a.x"), &["line 1", "no `a.x`", "`a.c.d`"]);
}

#[test]
fn a_prompt_template_fills_in_fields_and_leaves_other_braces() {
    let record = json!({
        "question": "Is {answer} }} {{?", "answer": "no", "more": { "n": 5.0, "choices": ["a", 2] },
        "chat": [{ "role": "system", "content": "Add." }, { "role": "user", "content": "2+3?" }],
    });
    let model = model();
    let text = |template: &str| model.text(&record, &[&format!("data.prompt_template={template}")]);
    for (template, expected) in [
        (r#""{question}\nUse \\boxed{}.""#, "user:Is {answer} }} {{?\nUse \\boxed{}.;"),
        (
            r"\boxed{{}} \boxed{{answer}} \frac{1}{{{more.n}}}",
            r"user:\boxed{} \boxed{answer} \frac{1}{5};",
        ),
        (r#"{more.choices} as {"a": {"b": 1}}"#, "user:a\n2 as {\"a\": {\"b\": 1}};"),
        ("{chat} Be brief.", "system:Add.;user:2+3? Be brief.;"),
    ] {
        assert_eq!(text(template).unwrap(), expected);
    }
    for (template, said) in [
        ("{qestion}", "line 1: data.prompt_template: no `qestion` field; the record has"),
        (r"{question} \boxed{answer}", "would show the model the answer"),
        ("{{ question }}", "names no field"),
        ("{more}", "found an object"),
        (r#""{question} \boxed{}""#, "single quotes"),
    ] {
        assert_fails(text(template), &[said]);
    }
}

#[test]
fn a_table_has_the_usual_names_in_any_letter_case() {
    let folder = Scratch::new();
    let path = folder.write("sums.csv", "Question;Solution;Hint\n2+3?;5.0;Count.\n");
    assert_eq!(answers(&path).unwrap(), ["5"]);
    let texts = model().texts(&path, &["data.prompt_template={Question} {Hint}"]);
    assert_eq!(texts.unwrap(), ["user:2+3? Count.;"]);
}
