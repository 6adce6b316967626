//! A process of a pod other than the first. It knows no recipe, only programs and their rows.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{HEARTBEAT, Pod, PodOrder, connect, has_other_release};
use crate::error::{Error, Result, ensure};
use crate::model::feed::StepProgram;
use crate::model::step::State;
use crate::run::checkpoint::{self, Checkpoint};
use crate::run::link::decode;
use crate::run::{IDLE_POLL, Learner, RunSettings};
use crate::shard::Parameter;
use crate::spmd::Layout;

impl Pod {
    /// Waits for process 0, and returns the checkpoint that this goes on from.
    pub(crate) fn join(
        run: &RunSettings,
        mut note: impl FnMut(&str),
    ) -> Result<(Self, Option<Checkpoint>)> {
        ensure!(run.pod.process > 0, "pod.process = 0 leads, and does not follow");
        let store = connect(run)?;
        let mut joined = None::<Self>;
        note("waiting for process 0 of the pod");
        loop {
            // A leader that was killed while it waited leaves its number behind for a while.
            if let Some(start) = store.shown("start")?
                && joined.as_ref().is_none_or(|pod| pod.start != start)
            {
                joined = Some(Self::new(Arc::clone(&store), start, run)?);
            }
            let Some(pod) = &joined else {
                std::thread::sleep(HEARTBEAT / 5);
                continue;
            };
            let first = store.get(&pod.name(0, run.pod.process), HEARTBEAT)?;
            if first.is_some_and(|it| decode::<PodOrder>(&it).is_some())
                && let (PodOrder::Start { checkpoint }, _) = pod.next_order()?
            {
                let folder = run.run_dir.join(checkpoint::FOLDER);
                let path = |name| folder.join(Path::new(&name).file_name().unwrap_or_default());
                let found = checkpoint.map(|(name, step)| Checkpoint { path: path(name), step });
                return Ok((pod.clone(), found));
            }
        }
    }

    pub(super) fn next_order(&self) -> Result<(PodOrder, Vec<u8>)> {
        self.take(&self.name(self.state.orders.fetch_add(1, Relaxed), self.settings.process), 0)
    }

    /// Runs the leader's steps on `state` until it ends the run, and returns the last version.
    /// `compile` gives the programs that it may ask for, and its weights are `published` in these layouts.
    ///
    /// A pre-empted pod is `interrupted` everywhere, and this process stays until the leader has saved.
    pub(crate) fn follow(
        &self,
        state: State,
        parameters: &[Parameter],
        published: &[Layout],
        interrupted: &dyn Fn() -> bool,
        compile: impl FnOnce() -> Result<Vec<Arc<StepProgram>>>,
    ) -> Result<u64> {
        let mut learner = Learner::alone(state)?;
        // The leader publishes the first version before it compiles, and GPUs compile together.
        let round = self.state.orders.load(Relaxed);
        let (PodOrder::Publish { version }, _) = self.next_order()? else {
            return Err(has_other_release(0));
        };
        self.contribute(round, learner.newest().claim(version), published)?;
        let programs = compile()?;
        let mut snapshot = None::<State>;
        let draft = &self.folder.join(checkpoint::FOLDER).join(checkpoint::UNFINISHED);
        std::thread::scope(|scope| {
            loop {
                interrupted();
                let round = self.state.orders.load(Relaxed);
                let name = self.name(round, self.settings.process);
                // A step that fails must end this process, though the leader then sends no more.
                while !learner.is_idle()
                    && self.store.get(&name, IDLE_POLL)?.is_none()
                    && self.is_alive(0)?
                {
                    collect(&mut learner, &mut snapshot, 0)?;
                }
                collect(&mut learner, &mut snapshot, 0)?;
                match self.next_order()? {
                    (PodOrder::Step { version, program, snapshot }, rows) => {
                        let own = learner.submitted();
                        let program = programs.iter().find(|it| it.fingerprint == program);
                        ensure!(
                            own == version,
                            "process 0 of the pod is at version {version}, and this one at {own}"
                        );
                        let differs = "process 0 of the pod runs another program: give all the same settings and release";
                        let program = program.ok_or(Error::invalid(differs))?;
                        learner.queue(program.upload_cut(&rows)?, snapshot);
                    }
                    (PodOrder::Save { version }, _) => {
                        collect(&mut learner, &mut snapshot, version)?;
                        let taken = snapshot.take_if(|it| it.version == version);
                        let state = taken.unwrap_or_else(|| learner.snapshot());
                        scope.spawn(move || {
                            let saved = checkpoint::write_shards(draft, &state, parameters);
                            self.report(format!("saved-{version}"), saved)
                        });
                    }
                    (PodOrder::Publish { version }, _) => {
                        let claim = learner.newest().claim(version);
                        scope.spawn(move || self.contribute(round, claim, published));
                    }
                    (PodOrder::End | PodOrder::Start { .. }, _) => return Ok(learner.submitted()),
                }
            }
        })
    }
}

/// Takes in the steps that have ended, and waits for those up to `version`.
fn collect(learner: &mut Learner, snapshot: &mut Option<State>, version: u64) -> Result<()> {
    loop {
        let waits = learner.completed() < version;
        match learner.finished(if waits { IDLE_POLL } else { Duration::ZERO })? {
            Some(step) => *snapshot = step.snapshot.or(snapshot.take()),
            None if waits => {}
            None => return Ok(()),
        }
    }
}
