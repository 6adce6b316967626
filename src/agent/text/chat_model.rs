//! A model that is loaded to be talked to, outside a run.

use super::dialogue::Dialogue;
use crate::agent::{Event, Settings, planning};
use crate::error::{At, Result};
use crate::model::pretrained::Source;
use crate::model::{Architecture, Weights};
use crate::spmd::Devices;

/// The most that a chat holds, unless `sampling.max_tokens` or the model says otherwise.
const CONTEXT_TOKENS: usize = 8192;
/// And a reply, unless `sampling.max_new_tokens` does.
const REPLY_TOKENS: usize = 2048;

pub(in crate::agent) struct ChatModel {
    /// With a value for each length.
    pub(in crate::agent) settings: Settings,
    pub(in crate::agent) architecture: Architecture,
    pub(in crate::agent) dialogue: Dialogue,
    pub(in crate::agent) devices: Devices,
    pub(in crate::agent) weights: Weights,
}

impl ChatModel {
    /// Loads `settings.model` on `actors.device`.
    pub(in crate::agent) fn open(
        settings: &Settings,
        mut observe: impl FnMut(Event<'_>),
    ) -> Result<Self> {
        // No group is played, so none has to fit in the sampler.
        let mut roomy = settings.clone();
        roomy.actors.sampler.slots = roomy.actors.sampler.slots.max(roomy.batch.group_size).max(2);
        let slots = settings.actors.sampler.slots;
        let mut settings = roomy.for_sampling()?;
        settings.actors.sampler.slots = slots;

        let model = Source::open(&settings.model, |_| Ok(()), |it| observe(Event::Download(it)))?;
        let architecture = model.architecture().clone();
        let sampling = &mut settings.sampling;
        if sampling.max_tokens == 0 {
            sampling.max_tokens =
                architecture.max_positions().unwrap_or(usize::MAX).min(CONTEXT_TOKENS);
        }
        if sampling.max_new_tokens == 0 {
            sampling.max_new_tokens = REPLY_TOKENS;
        }
        architecture.check_length(sampling.max_tokens).at("sampling.max_tokens")?;

        let dialogue = Dialogue::open(&settings, &architecture, Some(model.text_folder()))?;
        let devices = planning::open_actor(&settings, &architecture).at("actors.device")?;
        let weights = model.load_as(settings.actors.sampler.precision, &devices)?;
        Ok(Self { settings, architecture, dialogue, devices, weights })
    }
}
