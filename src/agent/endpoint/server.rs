//! A model behind the endpoint, outside a run.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::access::KeyDigest;
use super::{Access, Call, Completer, Completion, Endpoint, Refusal};
use crate::agent::text::ChatModel;
use crate::agent::{Event, SamplingSettings, Settings};
use crate::error::{Result, ensure};
use crate::model::{Draw, PrefixSampler, Weights};
use crate::random::Random;
use crate::run::unique;

/// Where a [`Server`] listens, and for whom.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServeOptions {
    /// Port 0 is any free one. The default is 127.0.0.1:8000.
    pub address: SocketAddr,
    /// What clients must send as their API key. Any address but loopback needs one.
    pub key: Option<String>,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 8000).into(), key: None }
    }
}

/// Offers a model as OpenAI's `/v1/chat/completions` and `/v1/models`. At each call the model sees
/// the whole chat in its template, as it does in transformers.
///
/// ```no_run
/// use std::time::Duration;
///
/// let mut settings = keepfed::agent::Settings::default();
/// settings.model = "runs/sums".into();
/// settings.actors.sampler.slots = 8;
/// let mut server = keepfed::agent::Server::open(&settings, &Default::default(), |_| {})?;
/// println!("{}", server.url());
/// loop {
///     server.advance(Duration::from_secs(1))?;
/// }
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Server {
    endpoint: Endpoint,
    completer: Completer,
    weights: Weights,
    /// For calls that do not say.
    sampling: SamplingSettings,
}

impl Server {
    /// Loads `settings.model` on `actors.device`. It draws up to `actors.sampler.slots` replies at once.
    pub fn open(
        settings: &Settings,
        options: &ServeOptions,
        observe: impl FnMut(Event<'_>),
    ) -> Result<Self> {
        let ServeOptions { address, key } = options;
        let key = key.as_deref().map(str::trim).filter(|key| !key.is_empty());
        ensure!(
            key.is_some() || address.ip().is_loopback(),
            "anyone who can reach {address} could use the model: set a key in KEEPFED_API_KEY"
        );
        let access = key.map_or(Access::Local, |key| Access::Key(KeyDigest::of(key.as_bytes())));
        // A port that is taken is reported before the model is loaded.
        let endpoint =
            Endpoint::open(*address, access, &settings.model, settings.actors.sampler.slots)?;
        let ChatModel { settings, architecture, dialogue, devices, weights } =
            ChatModel::open(settings, observe)?;
        let max_tokens = settings.sampling.max_tokens;
        let sampler = PrefixSampler::new(
            &devices,
            &architecture,
            &settings.actors.sampler,
            max_tokens,
            None,
        )?;
        let completer = Completer::new(sampler, dialogue, max_tokens);
        Ok(Self { endpoint, completer, weights, sampling: settings.sampling })
    }

    /// What clients take as their base URL. It ends in `/v1`.
    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    /// Takes the calls that have come, and runs the model once. With nothing to do, it waits up to
    /// `timeout` for a call.
    pub fn advance(&mut self, timeout: Duration) -> Result<()> {
        let patience = if self.completer.is_idle() { timeout } else { Duration::ZERO };
        let first = self.endpoint.calls.recv_timeout(patience).ok();
        for call in Vec::from_iter(first.into_iter().chain(self.endpoint.calls.try_iter())) {
            self.take(call)?;
        }
        self.completer.step(0, &self.weights).map(drop)
    }

    fn take(&mut self, Call { request, caller, .. }: Call) -> Result<()> {
        // Its connection has answered one that is malformed.
        let (Ok(request), false) = (request, caller.departure.has_happened()) else {
            return Ok(());
        };
        let prompt = match request.lacking.first() {
            Some(parameter) => Err(Refusal::unsupported(parameter)),
            None => self.completer.prompt(&request, &[], 0),
        };
        let prompt = match prompt {
            Ok(prompt) => prompt,
            Err(refusal) => {
                caller.refuse(refusal);
                return Ok(());
            }
        };
        let wanted = request.max_tokens.unwrap_or(self.sampling.max_new_tokens);
        let limit = self.completer.limit(&prompt, wanted);
        let seed =
            Random::stream(request.seed.unwrap_or_else(unique), caller.choice as u64).next_u64();
        let draw = Draw {
            temperature: request.temperature.unwrap_or(self.sampling.temperature) as f32,
            top_k: request.top_k,
            top_p: request.top_p as f32,
        };
        let completion = Completion { request, caller, episode: None, prompt, limit, seed, draw };
        self.completer.start(completion).map(drop)
    }
}
