//! The model on the learner's devices, and the state that training starts from.

use std::path::PathBuf;

use super::trajectory::Trajectory;
use super::{Host, Settings, memory, planning, warm_start};
use crate::error::{At, Result, ensure};
use crate::model::pretrained::Source;
use crate::model::step::State;
use crate::model::{Architecture, Precision, Weights};
use crate::run::{Checkpoint, Checkpoints, Pinned, Pod, RunFolder};
use crate::shard::{Parameter, TransformerShape};
use crate::spmd::{Devices, Layout};

/// What the warm start and the run itself have in common.
pub(super) struct Parts<'a> {
    pub(super) settings: &'a Settings,
    /// With what a plan has changed.
    pub(super) step_settings: Settings,
    model: Option<Source>,
    pub(super) architecture: Architecture,
    pub(super) devices: Devices,
    /// The trained ones.
    pub(super) parameters: Vec<Parameter>,
    pub(super) pinned: Pinned,
}

impl<'a> Parts<'a> {
    pub(super) fn open(
        settings: &'a Settings,
        (model, architecture, pinned): (Option<Source>, Architecture, Pinned),
        pod: Option<&Pod>,
        host: &mut Host<'_>,
    ) -> Result<Self> {
        // Every process of a pod runs Mosaic's check, so all must run the same programs.
        let checked = (settings.learner.mosaic)
            .then_some((&settings.batch.buckets, settings.learner.precision));
        let terms = (settings.seed, &pinned, checked, settings.actors.sampler.precision);
        let opened = match pod {
            Some(pod) => {
                pod.open(&settings.learner.device, &terms).map(|it| (it, settings.clone()))
            }
            None => planning::open_learner(settings, &architecture, |text| host.note(text)),
        };
        let (devices, mut step_settings) = opened.at("learner.device")?;
        let parameters = architecture.parameters(devices.mesh()).at("learner.device.mesh")?.trained;
        memory::check(&step_settings, &architecture, &devices)?;
        planning::check_mosaic(&devices, &architecture, &mut step_settings, |text| host.note(text));
        Ok(Self { settings, step_settings, model, architecture, devices, parameters, pinned })
    }

    pub(super) fn saves(&self) -> bool {
        self.settings.saves()
    }

    /// Where what does not fit in shared memory goes.
    pub(super) fn spill(&self) -> PathBuf {
        if self.saves() { self.settings.run_dir.clone() } else { std::env::temp_dir() }
    }

    /// How the actors get the trained weights.
    pub(super) fn published(&self) -> Vec<Layout> {
        self.settings.actors.sampler.precision.layouts(&self.parameters)
    }

    pub(super) fn checkpoints(&self, folder: &RunFolder) -> Result<Checkpoints> {
        let extras = Source::companions(self.model.as_ref(), &self.architecture, "float32")?;
        Checkpoints::new(folder, &self.settings.checkpoint, self.parameters.clone(), extras)
    }

    /// The state in `checkpoint`, over the frozen weights of `first`.
    pub(super) fn restore(
        &self,
        checkpoint: &Checkpoint,
        first: Option<&Weights>,
    ) -> Result<State> {
        let mut state = checkpoint.load(&self.devices, &self.parameters)?;
        state.weights.frozen = first.map(|it| it.frozen.clone()).unwrap_or_default();
        Ok(state)
    }

    /// The state to train from, and the reference if the loss needs one.
    pub(super) fn start(
        &self,
        host: &mut Host<'_>,
        checkpoint: Option<&Checkpoint>,
        demonstrations: &[Trajectory],
    ) -> Result<(State, Option<Weights>)> {
        let needs_reference = self.settings.loss.kl > 0.0;
        if let Some(checkpoint) = checkpoint.filter(|_| !needs_reference) {
            let first =
                self.architecture.lora.as_ref().map(|_| self.first_weights()).transpose()?;
            return Ok((self.restore(checkpoint, first.as_ref())?, None));
        }
        let mut first = self.first_weights()?;
        if !demonstrations.is_empty() {
            first = warm_start::run(self, host, demonstrations, first)?;
        }
        let all = self.architecture.parameters(self.devices.mesh())?;
        let rounded = || first.converted(self.settings.learner.precision, &self.devices, &all);
        let reference = needs_reference.then(rounded).transpose()?;
        let state = match checkpoint {
            Some(checkpoint) => {
                // Its trained weights make room for the checkpoint's.
                first.trained = Default::default();
                self.restore(checkpoint, Some(&first))?
            }
            None => State::new(&self.devices, &self.parameters, first)?,
        };
        Ok((state, reference))
    }

    fn first_weights(&self) -> Result<Weights> {
        let Self { devices, architecture, settings, .. } = self;
        let Some(model) = self.model.as_ref().filter(|_| !settings.from_scratch) else {
            let random = Weights::random(devices, architecture, settings.seed)?;
            return random.extended(devices, architecture, None, settings.seed);
        };
        // A checkpoint that serves as the model may bring a value head.
        let is_new = architecture.lora.is_some() && model.adapter.is_none();
        let stored = (!is_new).then(|| model.adapter.as_deref().unwrap_or(&model.base));
        let is_frozen = architecture.lora.is_some();
        let precision = if is_frozen { settings.learner.precision } else { Precision::Float32 };
        Weights::load_as(precision, devices, architecture, &model.base)?.extended(
            devices,
            architecture,
            stored,
            settings.seed,
        )
    }
}

pub(super) fn architecture(
    settings: &Settings,
    model: Option<&Source>,
    checkpoint: Option<&Checkpoint>,
) -> Result<Architecture> {
    let saved = checkpoint.map(|it| it.path.join("config.json")).filter(|path| path.exists());
    // The checkpoint says what its weights compute. An adapter is kept, for the resume to refuse.
    let is_adapter = model.is_some_and(|it| it.adapter.is_some());
    let plain = match (saved.filter(|_| !is_adapter), model) {
        (Some(config), _) => Architecture::read(&config)?,
        (None, Some(model)) => model.architecture().clone(),
        (None, None) => Architecture::new(&TransformerShape::default())?,
    };
    let architecture = extended(plain, settings)?;
    ensure!(
        architecture.lora.is_none() || model.is_some() && !settings.from_scratch,
        "lora adapts a trained model: set model, and not from_scratch"
    );
    Ok(architecture)
}

/// `architecture` with the adapter and the value head that `settings` ask for.
pub(super) fn extended(
    mut architecture: Architecture,
    settings: &Settings,
) -> Result<Architecture> {
    let given = Some(settings.lora.checked()?).filter(|lora| lora.rank > 0);
    match (&architecture.lora, given) {
        (Some(own), Some(given)) => {
            ensure!(
                *own == given,
                "lora differs from the adapter in model, which has rank {}, alpha {} and the targets {}",
                own.rank,
                own.alpha,
                own.targets.join(", ")
            );
        }
        (None, given) => architecture.lora = given,
        (Some(_), None) => {}
    }
    architecture.has_value_head = settings.loss.method().has_value_head();
    Ok(architecture)
}
