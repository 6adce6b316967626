//! From a run's settings to what the planner is asked, and from its plan to the run's programs.

use super::objective::{self, Goal};
use super::{Settings, memory, warm_start};
use crate::device_kernels::Attention;
use crate::error::{Error, Result, ensure};
use crate::model::packed::ROW_AXES;
use crate::model::{Architecture, Lora, Precision, Sampler, SamplerSettings, weights};
use crate::run::RecipeSettings;
use crate::shard::{Job, Plan, Platform, TP, Topology, Workload};
use crate::spmd::{DeviceSettings, Devices, Program, ShardMap};

/// A run that has not started, as an accelerator would get it.
///
/// ```
/// use keepfed::agent::{Outline, Settings};
/// use keepfed::model::Architecture;
///
/// let mut settings = Settings::default();
/// settings.lora.rank = 16;
/// let outline = Outline::new(&settings, Architecture::new(&Default::default())?)?;
/// let workload = outline.training(Some(512), Some(64))?;
/// let plans = outline.plan(&workload, &"h100:1x8".parse()?)?;
/// assert_eq!(outline.programs(&workload, &plans[0])?.len(), 1);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Outline {
    settings: Settings,
    architecture: Architecture,
}

impl Outline {
    /// The run that trains `model` with `settings`, which may add an adapter and a value head.
    pub fn new(settings: &Settings, model: Architecture) -> Result<Self> {
        settings.check()?;
        let architecture = extended(model, settings)?;
        Ok(Self { settings: settings.clone(), architecture })
    }

    /// The learner's step. Each size that is not given follows from the settings.
    pub fn training(&self, row_length: Option<usize>, rows: Option<usize>) -> Result<Workload> {
        let longest_row = self.settings.batch.buckets.iter().copied().max();
        let row_length = self.length(row_length.or(longest_row))?;
        let mut workload = training(&self.settings, &self.architecture, row_length);
        workload.batch = rows.unwrap_or(workload.batch);
        workload.mosaic = self.settings.learner.mosaic;
        workload.bfloat16 = self.settings.learner.precision != Precision::Float32;
        Ok(workload)
    }

    /// The actors' samplers. Each size that is not given follows from the settings.
    pub fn sampling(&self, length: Option<usize>, sequences: Option<usize>) -> Result<Workload> {
        let actors = &self.settings.actors;
        let mut workload = sampling(&self.settings, &self.architecture);
        workload.row_length = self.length(length)?;
        workload.batch = sequences.unwrap_or(actors.count.max(1) * actors.sampler.slots);
        workload.bfloat16 = actors.sampler.precision != Precision::Float32;
        Ok(workload)
    }

    /// As [`Workload::plan`], with caveats on what else the run's settings ask of those devices.
    pub fn plan(&self, workload: &Workload, topology: &Topology) -> Result<Vec<Plan>> {
        let mut plans = workload.plan(topology)?;
        let group = self.settings.batch.group_size;
        if workload.job != Job::Train {
            for plan in plans.iter_mut().filter(|plan| plan.rows_per_device < group) {
                plan.caveats.push(format!(
                    "An actor needs slots for a group of batch.group_size = {group}: raise --batch, or \
                     take a smaller `data` in --mesh."
                ));
            }
            // The sort is stable, and the fewest caveats are those of every plan.
            plans.sort_by_key(|plan| plan.caveats.len());
        } else if topology.chip().platform() == Some(Platform::Gpu) {
            let actors =
                self.actors_on_a_gpu(workload.row_length, topology.devices() / topology.hosts())?;
            let is_full = |plan: &&mut Plan| {
                plan.memory.required().saturating_add(actors) > topology.device_bytes()
            };
            for plan in plans.iter_mut().filter(is_full) {
                plan.caveats.push(format!(
                    "It leaves no room for this run's actors, which would take {:.1} GB of a GPU. Give \
                     them other hosts, with actors.count = 0; or split or shrink them, with \
                     actors.device.mesh and actors.sampler.cache_tokens.",
                    actors as f64 / 1e9
                ));
            }
        }
        Ok(plans)
    }

    /// What the actors take of one GPU, when they and the learner use the same ones.
    fn actors_on_a_gpu(&self, row_length: usize, gpus: usize) -> Result<u64> {
        let mut settings = self.settings.clone();
        if settings.actors.device.plugin.is_empty() {
            settings.actors.device.plugin = "cuda".into();
        }
        settings.learner.device = DeviceSettings {
            plugin: "cuda".into(),
            mesh: "auto".into(),
            ..DeviceSettings::default()
        };
        settings.sampling.max_tokens = self.length(None).unwrap_or(row_length).min(row_length);
        settings.settle_sampler();
        memory::of_actors_on_the_learners_gpu(&settings, &self.architecture, gpus)
    }

    /// All programs that the learner, or an actor, runs under a `plan` for `workload`.
    pub fn programs(&self, workload: &Workload, plan: &Plan) -> Result<Vec<Program>> {
        let architecture = &self.architecture;
        let mesh = &plan.mesh;
        let precision = if workload.bfloat16 { Precision::Bfloat16 } else { Precision::Float32 };
        if let Job::Sample { prefill_rows, prefill_tokens } = workload.job {
            let sizes = SamplerSettings {
                slots: plan.rows_per_device,
                cache_tokens: workload.cache_tokens.unwrap_or(0),
                decode_rows: plan.rows_per_device,
                prefill_rows,
                prefill_tokens,
                precision,
            };
            let temperature = Some(self.settings.sampling.temperature);
            return Sampler::programs(mesh, architecture, &sizes, workload.row_length, temperature);
        }
        let mut settings = self.settings.clone();
        settings.learner.precision = precision;
        settings.learner.recompute = plan.recompute;
        settings.learner.mosaic = workload.mosaic;
        let dims = [plan.micro_batches, micro_batch_rows(plan), workload.row_length];
        let step = |settings: &Settings, goal| {
            objective::program(&ShardMap::new(mesh), architecture, settings, goal, dims)
        };
        let mut programs = vec![step(&settings, Goal::Reward)?];
        if !settings.warm_start.data.as_os_str().is_empty() {
            programs.push(step(&warm_start::imitating(&settings), Goal::Imitation)?);
        }
        if workload.reference && workload.bfloat16 {
            let trained = architecture.parameters(mesh)?.trained;
            programs.push(weights::conversion(mesh, &trained, precision)?);
        }
        Ok(programs)
    }

    fn length(&self, given: Option<usize>) -> Result<usize> {
        given.or(Some(self.settings.max_tokens()).filter(|&tokens| tokens > 0)).ok_or_else(|| {
            Error::invalid("the length of a row is not known: give --seq-len, or set batch.buckets")
        })
    }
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

/// The learner's step on rows of `row_length`, in a precision that has been settled.
pub(super) fn training(
    settings: &Settings,
    architecture: &Architecture,
    row_length: usize,
) -> Workload {
    let episodes = settings.batch.groups * settings.batch.group_size;
    let in_a_row = row_length.checked_div(settings.max_tokens()).unwrap_or(1).max(1);
    let mut workload = of_model(architecture, row_length, episodes.div_ceil(in_a_row));
    workload.reference = settings.loss.kl > 0.0;
    workload.updates = settings.loss.method().updates;
    workload.bfloat16 = settings.learner.precision == Precision::Bfloat16;
    workload.recompute = settings.learner.recompute.then_some(true);
    workload
}

/// One actor's sampler, in a precision that has been settled.
pub(super) fn sampling(settings: &Settings, architecture: &Architecture) -> Workload {
    let SamplerSettings { slots, prefill_rows, prefill_tokens, precision, .. } =
        settings.actors.sampler;
    let mut workload = of_model(architecture, settings.max_tokens(), slots);
    workload.job = Job::Sample { prefill_rows, prefill_tokens };
    workload.cache_tokens = settings.actors.sampler.cache_size();
    workload.bfloat16 = precision == Precision::Bfloat16;
    workload
}

fn of_model(architecture: &Architecture, row_length: usize, batch: usize) -> Workload {
    let mut workload = Workload::new(architecture.shape().clone(), row_length, batch);
    workload.adapter = architecture.lora.as_ref().map(Lora::sizes);
    workload.value_head = architecture.has_value_head;
    workload
}

fn micro_batch_rows(plan: &Plan) -> usize {
    plan.rows_per_device * plan.mesh.size(&ROW_AXES)
}

/// The learner's devices. A plan for `mesh = "auto"` also changes the `settings` of its step.
pub(super) fn open_learner(
    settings: &mut Settings,
    architecture: &Architecture,
    note: impl FnOnce(&str),
) -> Result<Devices> {
    let device = &settings.learner.device;
    if !device.is_auto() {
        return device.open();
    }
    let row_length = settings.longest_row();
    let mut workload = training(settings, architecture, row_length);
    workload.snapshot = settings.checkpoint.background && settings.saves();
    let taken = |gpus| memory::of_actors_on_the_learners_gpu(settings, architecture, gpus);
    let (devices, plan) = device.open_planned(&workload, taken)?;
    let tokens = micro_batch_rows(&plan) * row_length;
    settings.batch.micro_batch_tokens = tokens;
    settings.learner.recompute = plan.recompute;
    note(&format!(
        "planned mesh {}, batch.micro_batch_tokens = {tokens}, learner.recompute = {}",
        plan.mesh, plan.recompute
    ));
    Ok(devices)
}

/// Turns `learner.mosaic` off, with a warning, unless the kernel agrees with its twin in every bucket.
pub(super) fn check_mosaic(
    devices: &Devices,
    architecture: &Architecture,
    settings: &mut Settings,
    note: impl FnOnce(&str),
) {
    if !settings.learner.mosaic {
        return;
    }
    let shape = architecture.shape();
    let tp = devices.mesh().size(&[TP]);
    let kv_heads = shape.kv_heads.div_ceil(tp);
    let dtype = settings.learner.precision.dtype();
    let checked = settings.batch.buckets.iter().try_for_each(|&tokens| {
        let dims = [2, tokens, kv_heads, shape.heads / tp / kv_heads, shape.head_size];
        Attention::Mosaic.check(devices, dtype, dims)
    });
    if let Err(error) = checked {
        let platform = devices.client().platform();
        let error = error.to_string();
        let cause = error.lines().next().unwrap_or_default();
        note(&format!(
            "warning: learner.mosaic is ignored, and attention stays in StableHLO: \
             on these {platform} devices the Mosaic kernel failed its check: {cause}"
        ));
        settings.learner.mosaic = false;
    }
}

pub(super) fn open_actor(settings: &Settings, architecture: &Architecture) -> Result<Devices> {
    let device = &settings.actors.device;
    if !device.is_auto() {
        return device.open();
    }
    let mut workload = sampling(settings, architecture);
    // One actor is one replica, with all the slots.
    workload.rows_per_device = Some(settings.actors.sampler.slots);
    Ok(device.open_planned(&workload, |_| Ok(0))?.0)
}
