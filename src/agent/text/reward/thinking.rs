//! A reply without its thinking.

const TAGS: [(&str, &str); 4] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
];

/// What `reply` says aloud. A block that never closes runs to the end, and one that never opens
/// was opened by the prompt.
pub(super) fn spoken(question: &str, reply: &str) -> String {
    let mut is_thinking = TAGS.iter().any(|(open, _)| question.trim_end().ends_with(open));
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
