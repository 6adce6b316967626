//! A reply without its thinking.

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

pub(in crate::agent::text) fn is_tag(text: &str) -> bool {
    TAGS.iter().any(|&(open, close)| text == open || text == close)
}

/// The opening tag that `prompt` ends with, if it does.
pub(in crate::agent::text) fn opened_by(prompt: &str) -> Option<&'static str> {
    TAGS.iter().map(|&(open, _)| open).find(|open| prompt.trim_end().ends_with(open))
}

/// What `reply` says aloud. A block that never closes runs to the end, and one that never opens
/// was opened by the prompt.
pub(super) fn without_thinking(question: &str, reply: &str) -> String {
    let mut is_thinking = opened_by(question).is_some();
    let mut said = String::new();
    let mut rest = reply;
    while let Some(letter) = rest.chars().next() {
        if let Some(after) = TAGS.iter().find_map(|(open, _)| rest.strip_prefix(open)) {
            is_thinking = true;
            rest = after;
        } else if let Some(after) = TAGS.iter().find_map(|(_, close)| rest.strip_prefix(close)) {
            if !is_thinking {
                said.clear();
            }
            // What stands on the two sides of a block must not run together.
            said.push('\n');
            is_thinking = false;
            rest = after;
        } else {
            said.extend((!is_thinking).then_some(letter));
            rest = &rest[letter.len_utf8()..];
        }
    }
    said
}
