//! What the user hears of an agent's calls of the endpoint.

use super::trajectory::CallCounts;

/// The outcomes that deserve no word.
const USUAL: [&str; 2] = ["began", "continued"];

/// Adds an episode's `calls` to the run's `totals`, and returns a note for each thing that has
/// happened for the first time.
pub(super) fn count(totals: &mut CallCounts, calls: &CallCounts, temperature: f64) -> Vec<String> {
    let mut notes = Vec::new();
    for (outcome, count) in &calls.outcomes {
        if !totals.outcomes.contains_key(outcome) && !USUAL.contains(&&**outcome) {
            notes.push(of_outcome(outcome));
        }
        *totals.outcomes.entry(outcome.clone()).or_default() += count;
    }
    for (parameter, count) in &calls.overridden {
        if !totals.overridden.contains_key(parameter) {
            notes.push(of_parameter(parameter, temperature));
        }
        *totals.overridden.entry(parameter.clone()).or_default() += count;
    }
    notes
}

fn of_outcome(outcome: &str) -> String {
    let advice = match outcome {
        "given_up" => return "the agent gave up on a reply, which is not trained on; its time-out may be too short".into(),
        "context_length_exceeded" => "its context does not fit in sampling.max_tokens",
        "too_many_calls" => "its episode had used up agent.max_calls",
        "too_many_tokens" => "its episode had used up agent.max_episode_tokens",
        _ => "the agent was told why",
    };
    format!("warning: a call of the agent was refused ({outcome}): {advice}")
}

fn of_parameter(parameter: &str, temperature: f64) -> String {
    let effect = match parameter {
        "logprobs" => "it gets none".to_owned(),
        "seed" => "each episode has a seed of its own, or a group's would all be alike".to_owned(),
        "response_format" => "the model is told of it, and is not held to it".to_owned(),
        _ => format!(
            "replies are drawn from the whole distribution at sampling.temperature = {temperature}, \
             since any other would bias the gradient"
        ),
    };
    format!("the agent asks for `{parameter}`, which is overridden: {effect}")
}
