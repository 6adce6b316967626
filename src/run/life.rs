//! A run's life, whatever its recipe: from settings, through each attempt, to a summary.

use std::sync::Arc;

use super::recipe::EventsOf;
use super::settings::RunSettings;
use super::sizing::TimingLine;
use super::{
    Checkpoints, Events, Host, Learner, Loaded, Pod, Recipe, RecipeJob, RecipeSettings, Run, Setup,
    Supervisor, Team, Training, unique,
};
use crate::error::{At, ErrorKind, Result, ensure};
use crate::model::feed::StepProgram;
use crate::model::weights::total_bytes;
use crate::spmd::{Devices, Tenants};

type SummaryOf<S> = <<S as Setup>::Recipe as Recipe>::Summary;

/// Trains until a limit is met. When a device fails, it goes on from the last checkpoint on the others.
pub(crate) fn train<S: Setup>(
    settings: &S::Settings,
    context: &S::Context,
    mut host: Host<'_, EventsOf<S>>,
) -> Result<SummaryOf<S>> {
    settings.check()?;
    let common = settings.common();
    let mut tenants = common.tenants()?;
    tenants.note.iter().for_each(|text| host.note(text));
    tenants.learner.apply_environment().at("learner.device")?;
    ensure!(common.saves() || !host.resume, "there is no run_dir to resume");
    let mut records = 0;
    loop {
        let mut run = Run::open(host.lend(), &common.run_dir, S::FILES)?;
        run.records = records;
        let outcome = attempt::<S>(settings, context, &common, &tenants, &mut run);
        records = run.records;
        drop(run);
        match outcome {
            Err(error) if common.saves() && !common.pod.is_on() => {
                host.recover(error, &mut tenants.learner)?;
            }
            outcome => return outcome,
        }
    }
}

/// The `tenants` have none of the devices that have failed.
fn attempt<S: Setup>(
    settings: &S::Settings,
    context: &S::Context,
    common: &RunSettings,
    tenants: &Tenants,
    run: &mut Run<'_, EventsOf<S>>,
) -> Result<SummaryOf<S>> {
    if run.host.resume {
        run.earlier = S::Settings::record_in(&common.run_dir)?;
    }
    let (mut setup, record) = S::read(settings, context, tenants, run)?;
    run.begin(record)?;
    let work = setup.work()?;
    let jobs = work.assignments(common.workers.count)?;
    let offer = match common.remote.is_on() {
        // The id tells this run, over all its resumes, from any other.
        true => Some(work.offer(&common.remote, Some(run.kept_number("id", unique())?))?),
        false => None,
    };

    let pod = Pod::lead(common, run.checkpoint.as_ref(), |text| run.host.note(text))?;
    let loaded = setup.load(pod.as_ref(), run);
    // A warm start that is interrupted has run with these settings.
    if loaded.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
        run.confirm_start();
    }
    let Loaded { devices, state, parameters, published, companions } = loaded?;
    let count: usize = parameters.iter().map(|it| it.elements()).sum();
    let platform = devices.client().platform();
    let pool = work.pool(common, tenants, platform);
    run.journal.add_timing(TimingLine::start(pool, work.group_size, total_bytes(&published)));
    let checkpoints = Checkpoints::of(run, &common.checkpoint, &devices, parameters, companions);
    let learner = Learner::new(state, published, &common.spill_folder(), pod)?;

    let mesh = devices.mesh();
    run.host.note(&format!("compiling for {count} trained parameters on {platform}, mesh {mesh}"));
    run.workers = Some(Supervisor::start(Team {
        role: S::Job::ROLE,
        restarts: common.workers.restarts,
        start_seconds: work.start_seconds,
        silence_seconds: work.silence_seconds,
        command: run.host.worker(common, &tenants.learner),
        jobs,
        weights: learner.slots().clone(),
        folder: common.spill_folder(),
        record_bytes: work.record_bytes,
        journal: run.journal.clone(),
        offer,
    })?);
    let recipe = setup.compile(&devices, run)?;
    Training::new(recipe, run, learner, devices, common.schedule.clone(), checkpoints).run()
}

/// Runs a process of a pod other than the first, and returns the last version. `load` puts the
/// model on this process's devices, as [`Setup::load`] does on the leader's. `compile` then makes
/// the programs that the leader may ask for.
pub(crate) fn follow<S: RecipeSettings, E: Events, Model>(
    settings: &S,
    mut host: Host<'_, E>,
    load: impl FnOnce(&Tenants, &Pod, &mut Run<'_, E>) -> Result<(Loaded, Model)>,
    compile: impl FnOnce(Model, &Devices) -> Result<Vec<Arc<StepProgram>>>,
) -> Result<u64> {
    settings.check()?;
    let common = settings.common();
    // It starts no workers, so it keeps all its devices. It still publishes in their precision.
    let tenants = Tenants { learner: common.learner.clone(), ..common.tenants()? };
    tenants.learner.apply_environment().at("learner.device")?;
    let (pod, checkpoint) = Pod::join(&common, |text| host.note(text))?;
    let mut run = Run::without_folder(host);
    run.checkpoint = checkpoint;
    run.earlier = S::record_in(&common.run_dir)?;
    let (loaded, model) = load(&tenants, &pod, &mut run)?;
    let Loaded { devices, state, parameters, published, .. } = loaded;
    let compile = move || compile(model, &devices);
    pod.follow(state, &parameters, &published, &|| run.host.is_interrupted(), compile)
}
