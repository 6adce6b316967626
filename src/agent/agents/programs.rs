//! The two ways to run the user's agent.

use super::commands::Commands;
use crate::agent::Settings;
use crate::agent::environment::{Environment, Problem, Reply};
use crate::agent::text::EnvironmentProgram;
use crate::error::Result;

/// What an agent gets for an episode.
#[derive(Clone, Copy)]
pub(super) struct Invitation<'a> {
    pub(super) problem: Problem<'a>,
    pub(super) base_url: &'a str,
    pub(super) api_key: &'a str,
}

/// Plays many episodes at once. No method waits.
pub(super) trait AgentProgram {
    fn start(&mut self, episode: u64, invitation: Invitation<'_>);

    /// How an episode has ended, if one has.
    fn poll(&mut self) -> Result<Option<(u64, Reply)>>;

    /// Ends an episode that has timed out.
    fn end(&mut self, episode: u64);

    /// Whether it takes new episodes now.
    fn is_ready(&self) -> bool {
        true
    }
}

/// One process for all episodes, which speaks an environment's protocol.
impl AgentProgram for EnvironmentProgram {
    fn start(&mut self, episode: u64, Invitation { problem, base_url, api_key }: Invitation<'_>) {
        self.reset_with(episode, problem, &[("base_url", base_url), ("api_key", api_key)]);
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        Environment::poll(self)
    }

    fn end(&mut self, episode: u64) {
        self.close(episode, true);
    }

    fn is_ready(&self) -> bool {
        Environment::is_ready(self)
    }
}

/// The agent in `settings`, which is to call `base_url`.
pub(super) fn open(settings: &Settings, base_url: &str) -> Result<Box<dyn AgentProgram>> {
    let mut variables = variables(base_url);
    if !settings.agent.persistent {
        return Ok(Box::new(Commands::new(settings.program(), variables)?));
    }
    // Clients that are made before any episode need some key, and it must not be the user's own.
    variables.push(("OPENAI_API_KEY", "each-episode-has-its-own-key".into()));
    variables.push(("KEEPFED_PERSISTENT", "1".into()));
    Ok(Box::new(EnvironmentProgram::start(settings.program(), variables)?))
}

/// What keeps an agent's calls, and its key, on this machine.
fn variables(base_url: &str) -> Vec<(&'static str, String)> {
    // LangChain and LiteLLM read the second name first.
    let mut variables =
        Vec::from(["OPENAI_BASE_URL", "OPENAI_API_BASE"].map(|name| (name, base_url.to_owned())));
    let unproxied = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY"));
    let unproxied = match unproxied.as_deref() {
        Ok("*") => "*".to_owned(),
        Ok("") | Err(_) => "127.0.0.1".to_owned(),
        Ok(others) => format!("{others},127.0.0.1"),
    };
    variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, unproxied.clone())));
    // OpenAI's Agents SDK would send every episode to OpenAI, with its key.
    const NO_TRACING: &str = "OPENAI_AGENTS_DISABLE_TRACING";
    variables.push((NO_TRACING, std::env::var(NO_TRACING).unwrap_or("1".into())));
    variables
}
