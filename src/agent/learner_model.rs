//! The model on the learner's devices, and the state that training starts from.

use super::event::Run;
use super::lengths::GroupShape;
use super::objective::{Goal, Objective};
use super::progress::pin;
use super::trajectory::Trajectory;
use super::{Settings, memory, planning};
use crate::error::{At, Result, ensure};
use crate::model::packed::ROW_AXES;
use crate::model::pretrained::Source;
use crate::model::step::State;
use crate::model::{Architecture, Precision, Weights};
use crate::run::{Checkpoint, Loaded, Pinned, Pod};
use crate::shard::TransformerShape;
use crate::spmd::Devices;

/// What every process of a learner knows of its model.
pub(super) struct LearnerModel {
    /// Loading adds what a plan has changed.
    pub(super) settings: Settings,
    pub(super) source: Option<Source>,
    pub(super) architecture: Architecture,
    pub(super) pinned: Pinned,
    pub(super) demonstrations: Vec<Trajectory>,
    /// A longer bucket for a group's trie, which loading adds if there is memory for it.
    pub(super) group_shape: Option<GroupShape>,
    /// What `loss.kl` measures the distance from, once that is loaded.
    reference: Option<Weights>,
}

impl LearnerModel {
    pub(super) fn new(
        settings: Settings,
        source: Option<Source>,
        architecture: Architecture,
        demonstrations: Vec<Trajectory>,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Self> {
        let pinned = pin(&settings, &architecture, source.as_ref(), checkpoint, &demonstrations)?;
        Ok(Self {
            settings,
            source,
            architecture,
            pinned,
            demonstrations,
            group_shape: None,
            reference: None,
        })
    }

    /// Opens the devices, and puts there the state to train from.
    pub(super) fn load(&mut self, pod: Option<&Pod>, run: &mut Run<'_>) -> Result<Loaded> {
        let devices = self.open_devices(pod, run).at("learner.device")?;
        let Self { settings, architecture, group_shape, .. } = self;
        let all = architecture.parameters(devices.mesh()).at("learner.device.mesh")?;
        memory::check(settings, architecture, &devices)?;
        let row_devices = devices.mesh().size(&ROW_AXES);
        let mut refused = None;
        for bucket in group_shape.map(|it| it.buckets(settings, row_devices)).unwrap_or_default() {
            settings.batch.buckets.push(bucket);
            if memory::fits_safely(settings, architecture, &devices)? {
                refused = None;
                break;
            }
            refused = settings.batch.buckets.pop();
        }
        if let Some(bucket) = refused {
            run.host.note(&format!(
                "there is no memory to spare for rows of {bucket}, so a group may repeat its prompt"
            ));
        }
        planning::check_mosaic(&devices, architecture, settings, |text| run.host.note(text));
        let companions = match run.path() {
            Some(_) => Source::companions(self.source.as_ref(), architecture, "float32")?,
            None => Vec::new(),
        };

        let Self { settings, architecture, demonstrations, .. } = &*self;
        let parameters = &all.trained;
        let needs_reference = settings.loss.kl > 0.0;
        let needs_start = run.checkpoint.is_none() || needs_reference;
        let mut first = match needs_start || architecture.lora.is_some() {
            true => self.first_weights(&devices)?,
            false => Weights::new(Vec::new()),
        };
        if needs_start && !demonstrations.is_empty() {
            first = self.warm_start(first, &devices, parameters, &companions, run)?;
        }
        let published = settings.actors.sampler.precision.layouts(parameters);
        if needs_reference {
            self.reference = Some(first.converted(settings.learner.precision, &devices, &all)?);
        }
        let state = match &run.checkpoint {
            Some(checkpoint) => checkpoint.load_over(first, &devices, parameters)?,
            None => State::new(&devices, parameters, first)?,
        };
        Ok(Loaded { devices, state, parameters: all.trained, published, companions })
    }

    /// Compiles the step for each bucket.
    pub(super) fn compile(&mut self, devices: &Devices) -> Result<Objective> {
        let Self { architecture, settings, reference, .. } = self;
        Objective::new(devices, architecture, settings, Goal::Reward, reference.take())
    }

    fn open_devices(&mut self, pod: Option<&Pod>, run: &mut Run<'_>) -> Result<Devices> {
        let Self { settings, architecture, pinned, .. } = self;
        let Some(pod) = pod else {
            return planning::open_learner(settings, architecture, |text| run.host.note(text));
        };
        // Every process of a pod runs Mosaic's check, so all must run the same programs.
        let checked = settings.learner.mosaic.then_some(&settings.batch.buckets);
        let precisions = [settings.learner.precision, settings.actors.sampler.precision];
        let terms = (settings.seed, pinned, checked, precisions);
        pod.open(&settings.learner.device, &terms)
    }

    fn first_weights(&self, devices: &Devices) -> Result<Weights> {
        let Self { architecture, settings, .. } = self;
        let Some(model) = self.source.as_ref().filter(|_| !settings.from_scratch) else {
            let random = Weights::random(devices, architecture, settings.seed)?;
            return random.extended(devices, architecture, None, settings.seed);
        };
        // A checkpoint that serves as the model may bring a value head.
        let is_new = architecture.lora.is_some() && model.adapter.is_none();
        let stored = (!is_new).then(|| model.adapter.as_deref().unwrap_or(&model.base));
        let is_frozen = architecture.lora.is_some();
        let precision = if is_frozen { settings.learner.precision } else { Precision::Float32 };
        let base = Weights::load_as(precision, devices, architecture, &model.base)?;
        base.extended(devices, architecture, stored, settings.seed)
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
    let architecture = planning::extended(plain, settings)?;
    ensure!(
        architecture.lora.is_none() || model.is_some() && !settings.from_scratch,
        "lora adapts a trained model: set model, and not from_scratch"
    );
    Ok(architecture)
}
