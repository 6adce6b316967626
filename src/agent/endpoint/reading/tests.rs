use proptest::prelude::*;

use super::*;
use crate::agent::testing::byte_tokenizer;

const CALL: &str = "<tool_call>{\"name\": \"add\", \"arguments\": {}}</tool_call>";

thread_local! {
    static TOKENIZER: Tokenizer = byte_tokenizer("", &["<|pad|>", "<tool_call>"]);
}

fn request(stops: &[&str]) -> ChatRequest {
    let stops = stops.iter().map(|&it| it.into()).collect();
    ChatRequest {
        stops,
        tool_choice: ToolChoice::Auto,
        has_parallel_calls: true,
        ..Default::default()
    }
}

/// What a model that writes `text` byte by byte has said. Its pieces must add up to that.
fn read(request: &ChatRequest, lead: &str, text: &str) -> Said {
    TOKENIZER.with(|tokenizer| {
        let mut reader = ReplyReader::new(request, CallFormat::Tagged, lead, "");
        let mut pieces = Vec::new();
        for token in tokenizer.encode(text).unwrap() {
            reader.push(tokenizer, token).unwrap();
            if reader.has_met_stop {
                break;
            }
            pieces.push(reader.piece());
        }
        let (said, rest) = reader.finish(tokenizer).unwrap();
        pieces.push(rest);
        assert_eq!(
            String::from_iter(pieces.iter().map(|it| &*it.content)),
            said.content,
            "{text:?}"
        );
        assert_eq!(
            String::from_iter(pieces.iter().map(|it| &*it.reasoning)),
            said.reasoning,
            "{text:?}"
        );
        said
    })
}

#[test]
fn a_reply_is_split_into_reasoning_text_and_calls() {
    for (lead, text, reasoning, content, calls) in [
        ("", " día 🙂<|pad|>\n".to_owned(), "", " día 🙂\n", 0),
        ("", format!("<think>\nhm {CALL}\n</think>\n\nYes."), &*format!("hm {CALL}"), "Yes.", 0),
        ("<think>\n", format!("hm</think>Now.\n{CALL}\n{CALL}"), "hm", "Now.", 2),
        ("<think>\n\n</think>\n\n", "Yes.".into(), "", "Yes.", 0),
        ("", "<think>cut off".into(), "cut off", "", 0),
        ("", "a <tool_call>{\"name\"".into(), "", "a <tool_call>{\"name\"", 0),
    ] {
        let said = read(&request(&[]), lead, &text);
        assert_eq!(
            (&*said.reasoning, &*said.content, said.calls.len()),
            (reasoning, content, calls)
        );
    }
    let single = ChatRequest { has_parallel_calls: false, ..request(&[]) };
    assert_eq!(read(&single, "", &CALL.repeat(2)).calls.len(), 1);
    assert_eq!(read(&ChatRequest::default(), "", CALL).calls, []);
}

#[test]
fn a_stop_text_is_left_out_with_all_after_it() {
    for (stops, text, content) in [
        (&["\nObservation:"][..], "a\nObs b\nObservation: c", "a\nObs b"),
        (&["éa", "b"], "ééab", "é"),
        (&["aab"], "aaab", "a"),
        (&["never"], "ends in nev", "ends in nev"),
    ] {
        assert_eq!(read(&request(stops), "", text).content, content);
    }
    assert_eq!(read(&request(&["</tool_call>"]), "", &CALL.repeat(2)).calls.len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn a_stream_adds_up_to_the_whole_reply(
        parts in prop::collection::vec(
            prop::sample::select(&["a", "é", " ", "\n", "<", "<th", THINK, END_THINK, CALL, "<tool_call>", "END", "EN"][..]),
            0..8,
        ),
    ) {
        let said = read(&request(&["END"]), "", &parts.concat());
        prop_assert!(!said.content.contains("END"));
    }
}
