use keepfed::files::{Message, Prompt, read_prompts};
use serde_json::json;

use crate::{Scratch, assert_fails};

const GOOD: &str = r#"{"prompt": "2+3?", "answer": "5"}"#;

fn read(text: &str) -> keepfed::Result<Vec<Prompt>> {
    read_prompts(Scratch::new().write("sums.jsonl", text))
}

#[test]
fn every_layout_gives_the_same_prompts_with_their_lines() {
    let indented = "{\n \"prompt\": \"2+3?\",\n \"answer\": 5\n}";
    for (text, lines) in [
        (format!("{GOOD}\r\n\r\n{GOOD}"), [1, 3]),
        (format!("{GOOD},\n{GOOD},\n"), [1, 2]),
        (format!("{GOOD}{GOOD}\n"), [1, 1]),
        (format!("\u{feff}{GOOD}\n\u{feff}{GOOD}\n"), [1, 2]),
        (format!("[{GOOD}, {GOOD}]"), [1, 1]),
        (format!("\n[\n{indented},\n\n{indented},\n]\n\n"), [3, 8]),
        (format!("{indented}\n{indented}\n"), [1, 5]),
    ] {
        let prompts = read(&text).unwrap();
        assert_eq!(prompts.iter().map(|prompt| prompt.line).collect::<Vec<_>>(), lines, "{text}");
        for prompt in prompts {
            assert_eq!(prompt.messages, [Message::new("user", "2+3?")]);
            assert_eq!(prompt.answer, "5");
        }
    }
}

#[test]
fn a_chat_is_taken_under_either_name() {
    let chat = r#"[{"role": " System", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "2+3?"}]}]"#
        .replace('\n', "");
    for fields in [r#""prompt""#, r#""prompt": null, "id": 7, "messages""#] {
        let prompts = read(&format!(r#"{{{fields}: {chat}, "answer": 5}}"#)).unwrap();
        let said = prompts[0].messages.iter().map(|it| (&*it.role, &*it.content));
        assert!(said.eq([("system", "Be brief."), ("user", "2+3?")]));
    }
}

#[test]
fn a_number_becomes_the_text_that_a_person_would_write() {
    let answer = |json| read(&format!(r#"{{"prompt": "?", "answer": {json}}}"#));
    let exact = "18446744073709551615";
    for (json, text) in
        [("-7", "-7"), ("5.0", "5"), ("0.1", "0.1"), ("1e3", "1000"), (exact, exact)]
    {
        assert_eq!(answer(json).unwrap()[0].answer, text);
    }
    assert_fails(answer("123456789012345678901234567890"), &["`answer`", "quotes"]);
}

#[test]
fn the_usual_names_serve_where_there_is_no_prompt_or_answer() {
    for record in [
        r#"{"question": "2+3?", "answer": 5, "solution": "Count."}"#,
        r#"{"problem": "2+3?", "solution": "5"}"#,
        r#"{"prompt": "2+3?", "question": "Why?", "target": 5, "solution": null}"#,
        r#"{"prompt": "2+3?", "reward_model": {"ground_truth": "5"}, "solution": "Count."}"#,
    ] {
        let prompt = read(record).unwrap().remove(0);
        assert_eq!((prompt.messages, &*prompt.answer), (vec![Message::new("user", "2+3?")], "5"));
    }
}

#[test]
fn several_answers_are_a_json_list_of_texts() {
    let prompts = read(r#"{"prompt": "?", "answer": [4.0, " four", "n/a", true]}"#).unwrap();
    assert_eq!(prompts[0].answer, r#"["4","four","n/a","true"]"#);
}

#[test]
fn a_message_keeps_its_other_keys_and_follows_changes_to_its_own() {
    let written = json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c"}]});
    let mut message: Message = serde_json::from_value(written.clone()).unwrap();
    assert_eq!((&*message.content, json!(message)), ("", written.clone()));
    message.content = "7".into();
    assert_eq!(
        message,
        Message::new("assistant", "7").with("tool_calls", written["tool_calls"].clone())
    );
}

#[test]
fn a_bad_record_is_named_by_its_line() {
    let deep = format!(r#"{{"prompt": {}"#, "[".repeat(100_000));
    for (record, cause) in [
        (r#"{"prompt": "2+3?", "answer": 5"#, "cut short"),
        (r#"{"prompt": "2+3?" "answer": 5}"#, "column 19"),
        ("prompt,answer", "found `prompt,answer`"),
        (&deep, "nests deeper"),
        (r#"{"query": "?", "answer": 5}"#, "`messages` field; the record has `answer`, `query`"),
        (r#"{"prompt": "?", "Answer": 5}"#, "no `answer` field; the record has `Answer`, `prompt`"),
        (r#"{"prompt": "?", "answer": null}"#, "`answer` is null"),
        (r#"{"prompt": "?", "answer": [[5]]}"#, "item 1: expected text or a number"),
        (r#"{"question": "?", "choices": ["a"], "answer": 0}"#, "`question` without `choices`"),
        (r#"{"prompt": "?", "answer": []}"#, "it is an empty list"),
        (r#"{"prompt": "?", "answer": NaN}"#, "JSON has no NaN"),
        (r#"{"prompt": "?", "answer": "n/a"}"#, "`n/a` stands for a missing value"),
        (r#"{"prompt": "?", "Answer": 5, "solution": "?"}"#, "no `answer` field"),
        (r#"{"prompt": "?", "solution": "5", "target": 5}"#, "both `solution` and `target`"),
        (r#"{"question": "?", "problem": "?", "answer": 5}"#, "both `question` and `problem`"),
        (
            r#"{"prompt": "?", "reward": {"truth": 5}}"#,
            "`reward.truth`; name one in data.answer_column",
        ),
        (r#"{"prompt": "?", "tools": ["search"], "answer": 5}"#, "not a list of objects"),
        (r#"{"prompt": "?", "chat_template_kwargs": [], "answer": 5}"#, "expected an object"),
        (r#"{"prompt": [{"role": "user", "text": "?"}], "answer": 5}"#, "`content`: expected text"),
        (r#"{"prompt": "?", "answer": " "}"#, "`answer`: it is empty"),
        (r#"{"prompt": [], "answer": 5}"#, "`prompt`: it is empty"),
        (r#"{"prompt": ["?"], "answer": 5}"#, "message 1: it has no role"),
        (r#"{"prompt": [{"role": "human", "content": "?"}], "answer": 5}"#, "no role `human`"),
        (r#"{"prompt": "?", "messages": [], "answer": 5}"#, "keep one"),
        (r#"{"messages": [{"role": "assistant", "content": "5"}], "answer": 5}"#, "remove it"),
    ] {
        let text = format!("{GOOD}\n\n{record}\n{GOOD}\n");
        assert_fails(read(&text), &["sums.jsonl, line 3: ", cause]);
    }
}

#[test]
fn a_bad_array_is_named_by_its_line() {
    assert_fails(read(&format!("[\n{GOOD},\n{{\n\"prompt\": ?\n}}]")), &["line 4", "column 11"]);
    assert_fails(read(&format!("[\n{GOOD},\n{GOOD}\n")), &["line 3", "no closing `]`"]);
    assert_fails(read(&format!("[{GOOD}]\n[{GOOD}]\n")), &["line 2", "after the end"]);
}

#[test]
fn a_file_without_prompts_says_what_to_write() {
    for text in ["", "\n\n", "[]"] {
        assert_fails(read(text), &["sums.jsonl: there are no prompts", r#"{"prompt""#]);
    }
}

fn read_table(text: &str) -> keepfed::Result<Vec<Prompt>> {
    read_prompts(Scratch::new().write("sums.csv", text))
}

#[test]
fn a_table_gives_the_same_prompts_however_it_was_saved() {
    let chat = r#""[{""role"": ""user"", ""content"": ""2, 3\n+""}]""#;
    for (text, line) in [
        ("prompt,answer\n\"2, 3\n+\",5".to_owned(), 2),
        ("\u{feff}Prompt, ANSWER\r\n\r\n,\r\n\"2, 3\r\n+\", 5 \r\n".into(), 4),
        ("sep=;\n;prompt;answer;;\n0;\"2, 3\n+\";5;;\n".into(), 3),
        ("\nanswer\tprompt\tnote\n5\t\"2, 3\n+\"\nanswer\tprompt\tnote\n".into(), 3),
        (format!("messages,answer\n{chat},5\n"), 2),
    ] {
        let found: Vec<_> = read_table(&text)
            .unwrap()
            .into_iter()
            .map(|it| (it.line, it.messages, it.answer))
            .collect();
        assert_eq!(found, [(line, vec![Message::new("user", "2, 3\n+")], "5".into())], "{text}");
    }
    assert_eq!(read_table(GOOD).unwrap()[0].answer, "5", "JSON under another name");
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (text, parts) in [
        ("prompt,answer\n1,1\n2, and 3,5\n", ["line 3", "needs quotes"]),
        ("answer,prompt\n1,1\n\n2,\"open\n3,3\n", ["line 4", "never closed"]),
        ("prompt,answer\n\"\"\"a\"\"\",1\n\"Hi\" is a word?,1\n", ["line 3", "text follows"]),
        ("prompt\tanswer\n\"open\t1\nb\t2\nhe is 6\" tall\t3\n", ["line 2", "text follows"]),
        ("prompt,answer\n1,\n", ["line 2", "`answer` is null or empty"]),
        ("prompt;answer\n3/2;1,5\n", ["line 2", "decimal"]),
        ("prompt,Prompt,answer\n", ["line 1", "two columns"]),
        ("My sums\nprompt,answer\n", ["line 2", "first row must name"]),
        ("query,answer\n1,1\n", ["line 2", "has `answer`, `query`"]),
        ("prompt,answer\n1,1\n1/0,#DIV/0!\n", ["line 3", "`#DIV/0!` stands for a missing value"]),
        ("prompt,answer\n1,1\n2,2\nTotal,3\n", ["line 4", "a spreadsheet's total"]),
        ("prompt,answer\n1,NaN\n", ["line 2", "`NaN` stands for a missing value"]),
        ("messages,answer\n\"[{'role': 'user'}]\",1\n", ["line 2", "not JSON"]),
        ("prompt,answer\n2+2,\"['4', 'four']\"\n", ["line 2", "as Python prints it"]),
        ("prompt,answer\n2+2,['4' 'four']\n", ["line 2", "as Python prints it"]),
        ("prompt,answer\n\"2+5\", \"7\"\n", ["line 2", "a space stands before"]),
        ("prompt,answer\n", ["sums.csv", "no prompts"]),
    ] {
        assert_fails(read_table(text), &parts);
    }
}

#[test]
#[cfg(feature = "text")]
fn a_whole_number_that_pandas_wrote_reads_as_it_does_in_json() {
    let prompts = read_table("prompt,answer\na,7.0\nb,-3.0\nc,7.50\nd,v1.0\n").unwrap();
    assert!(prompts.iter().map(|it| &*it.answer).eq(["7", "-3", "7.50", "v1.0"]));
}
