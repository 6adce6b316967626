use super::*;
use crate::agent::testing::byte_tokenizer;

/// A template that shows tools, and writes a turn's calls as `calls` does.
fn style(calls: &str) -> ToolStyle {
    let template = format!(
        "{{{{ tools | tojson }}}}{{% for message in messages %}}<{{{{ message.role }}}}>\
         {{% if message.tool_calls %}}{calls}{{% else %}}{{{{ message.content }}}}{{% endif %}}</s>\
         {{% endfor %}}{{% if add_generation_prompt %}}<assistant>{{% endif %}}"
    );
    ToolStyle::of(&byte_tokenizer(&template, &[]))
}

fn chat(messages: Value) -> Vec<Message> {
    serde_json::from_value(messages).unwrap()
}

fn with_a_result() -> Vec<Message> {
    let call = json!({"id": "call_1", "function": {"name": "add", "arguments": "{\"a\": 1}"}});
    chat(json!([
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "Now.", "tool_calls": [call, call]},
        {"role": "tool", "content": "1", "tool_call_id": "call_1"},
        {"role": "tool", "content": "2", "tool_call_id": "call_1"},
        {"role": "user", "content": "And?"},
    ]))
}

#[test]
fn the_format_is_the_one_that_the_template_writes() {
    let each = |body: &str| format!("{{% for call in message.tool_calls %}}{body}{{% endfor %}}");
    let name = "{{ call.function.name }}";
    let arguments = "{{ call.function.arguments | tojson }}";
    for (calls, format) in [
        (
            each("<think>\n\n</think>\n\n<tool_call>\n{{ call.function | tojson }}\n</tool_call>"),
            CallFormat::Tagged,
        ),
        (
            each(&format!("{{\"name\": \"{name}\", \"parameters\": {arguments} }}")),
            CallFormat::Bare,
        ),
        (format!("[TOOL_CALLS] [{}]", each("{{ call.function | tojson }}")), CallFormat::Listed),
        (
            each(&format!("[TOOL_CALLS]{name}[CALL_ID]{{{{ call.id }}}}[ARGS]{arguments}")),
            CallFormat::Named,
        ),
    ] {
        assert_eq!(style(&calls), ToolStyle { format, is_native: true }, "{calls}");
    }
    for unknown in [String::new(), each(&format!("<tool_call><function={name}></tool_call>"))] {
        assert_eq!(style(&unknown), ToolStyle { format: CallFormat::Tagged, is_native: false });
    }
}

#[test]
fn each_familys_calls_are_read_with_their_arguments_as_they_were_written() {
    let huge = r#"{"a": 123456789012345678901234567890, "b": "</tool_call>"}"#;
    let object = format!(r#"{{"name": "add", "arguments": {huge}}}"#);
    for (format, text, count, after) in [
        (CallFormat::Tagged, format!("<tool_call>\n{object}\n</tool_call>"), 1, ""),
        (
            CallFormat::Tagged,
            format!("<tool_call>{object}</tool_call> and <tool_call>{object}"),
            2,
            "and",
        ),
        (
            CallFormat::Tagged,
            format!("<tool_call>{}", json!({"name": "add", "arguments": huge})),
            1,
            "",
        ),
        (CallFormat::Bare, format!(" {}", object.replace("arguments", "parameters")), 1, ""),
        (CallFormat::Bare, format!("<|python_tag|>{object}"), 1, ""),
        (CallFormat::Listed, format!("[TOOL_CALLS] [{object}, {object}]\nDone."), 2, "Done."),
        (
            CallFormat::Named,
            format!("[TOOL_CALLS]add[ARGS]{huge}[TOOL_CALLS]add[ARGS]{huge}"),
            2,
            "",
        ),
    ] {
        let call = ToolCall { id: None, name: "add".into(), arguments: huge.into() };
        assert_eq!(format.first_call(&text), Some(0));
        assert_eq!(format.read(&text), Some((vec![call; count], after.into())), "{text}");
    }
    let (calls, _) = CallFormat::Named.read("[TOOL_CALLS]add[CALL_ID]abcdefghi[ARGS]{}").unwrap();
    assert_eq!(calls[0].id.as_deref(), Some("abcdefghi"));
}

#[test]
fn what_is_no_whole_call_is_not_taken_for_one() {
    for (format, text) in [
        (CallFormat::Tagged, r#"<tool_call>{"name": "add", "arguments": {"a": 1"#),
        (CallFormat::Tagged, r#"<tool_call>{"name": "add", "arguments": [1]}"#),
        (CallFormat::Tagged, r#"<tool_call>{"name": "add", "arguments": "{\"a\""}"#),
        (CallFormat::Tagged, r#"<tool_call>{"name": "add"}</tool_call><tool_call>add"#),
        (CallFormat::Bare, r#"{"name": "Ada", "age": 36}"#),
        (CallFormat::Listed, "[TOOL_CALLS] []"),
        (CallFormat::Named, "[TOOL_CALLS][ARGS]{}"),
    ] {
        assert_eq!(format.read(text), None, "{text}");
    }
}

#[test]
fn a_required_call_is_read_with_the_opening_that_it_was_given() {
    for (format, rest) in [
        (CallFormat::Tagged, r#" "arguments": {}}"#),
        (CallFormat::Bare, r#" "parameters": {}}"#),
        (CallFormat::Listed, r#" "arguments": {}}]"#),
        (CallFormat::Named, "[ARGS]{}"),
    ] {
        let named = format.opening(Some("add"));
        assert!(named.starts_with(&format.opening(None)));
        assert_eq!(format.read(&(named + rest)).unwrap().0[0].name, "add");
    }
}

#[test]
fn a_template_without_tools_gets_them_in_messages_that_take_turns() {
    let tools = json!({"tools": [{"type": "function", "function": {"name": "add"}}]});
    let (shown, variables) = style("").chat(&with_a_result(), tools.as_object().unwrap());
    let call = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\":1}}\n</tool_call>";
    let results = "<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>";
    let expected = chat(json!([
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": format!("Now.\n{call}\n{call}")},
        {"role": "user", "content": format!("{results}\nAnd?")},
    ]));
    assert_eq!(shown[1..], expected);
    assert!(shown[0].role == "system" && shown[0].content.contains("{\"name\":\"add\"}\n"));
    assert!(variables.is_empty());
}

#[test]
fn a_template_with_tools_gets_arguments_as_objects_and_ids_that_it_takes() {
    let shown =
        ToolStyle { format: CallFormat::Listed, is_native: true }.messages(&with_a_result());
    let call = &calls_in(&shown[1])[0];
    assert_eq!(call["function"]["arguments"], json!({"a": 1}));
    assert_eq!(call["id"].as_str().unwrap().len(), ID_LENGTH);
    assert_eq!(shown[2].get("tool_call_id"), Some(&call["id"]));
}
