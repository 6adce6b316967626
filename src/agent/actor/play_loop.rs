//! An actor's loop: orders come in, the newest weights sample, and episodes go out.

use std::collections::VecDeque;
use std::time::Duration;

use crate::agent::job::ActorJob;
use crate::agent::order::GroupOrder;
use crate::agent::planning;
use crate::agent::play::{Play, Stage};
use crate::error::{At, Result};
use crate::model::weights::Transit;
use crate::model::{Architecture, Weights};
use crate::run::Worker;
use crate::spmd::Devices;

/// An idle actor looks this often whether its learner is gone. An order wakes it at once.
const IDLE_POLL: Duration = Duration::from_millis(100);

/// All of an actor but what plays its episodes.
pub(super) struct ActorLoop {
    pub(super) worker: Worker,
    devices: Devices,
    transit: Transit,
    /// The model under an adapter.
    base: Weights,
    orders: VecDeque<GroupOrder>,
}

impl ActorLoop {
    /// Loads what does not come from the learner, and has `open` make the player.
    pub(super) fn new<P>(
        worker: Worker,
        job: ActorJob,
        open: impl FnOnce(Stage<'_>) -> Result<P>,
    ) -> Result<(Self, P)> {
        let ActorJob { mut settings, config, model, adapted, published, restart } = job;
        settings.settle_sampler();
        let mut architecture = Architecture::from_config(config)?;
        architecture.lora = adapted.as_ref().map(|adapted| adapted.lora.clone());
        architecture.has_value_head = settings.loss.method().has_value_head();
        let devices = planning::open_actor(&settings, &architecture).at("actors.device")?;
        let precision = settings.actors.sampler.precision;
        let trained = architecture.parameters(devices.mesh())?.trained;
        let base = match adapted {
            Some(adapted) => Weights::load_as(precision, &devices, &architecture, &adapted.base)?,
            None => Weights::new(Vec::new()),
        };
        let transit = Transit::new(&trained, published, precision);
        let model = model.as_deref();
        let player = open(Stage {
            devices: &devices,
            architecture: &architecture,
            model,
            settings: &settings,
            restart,
        })?;
        Ok((Self { worker, devices, transit, base, orders: VecDeque::new() }, player))
    }

    /// It returns only with an error. The learner's end is an [`Interrupted`](crate::ErrorKind::Interrupted) one.
    pub(super) fn play(&mut self, player: &mut dyn Play) -> Result<()> {
        loop {
            self.exchange(player)?;
            self.advance(player, Duration::MAX)?;
        }
    }

    /// Sends the episodes that have ended, and starts the groups that there is room for.
    pub(super) fn exchange(&mut self, player: &mut dyn Play) -> Result<()> {
        self.worker.report(&self.devices);
        loop {
            while let Some(trajectory) = player.finished()? {
                self.worker.send(&trajectory.encode())?;
            }
            match self.orders.pop_front_if(|order| player.has_room(order.size)) {
                Some(order) => player.start(order)?,
                None => return Ok(()),
            }
        }
    }

    /// Runs the model once, and takes in orders. With nothing to do, it waits up to `timeout` for one.
    pub(super) fn advance(&mut self, player: &mut dyn Play, timeout: Duration) -> Result<()> {
        if player.can_step() {
            let published = self.worker.weights(&self.devices, &self.transit)?;
            let frozen = self.base.trained.clone();
            let weights = Weights { frozen, trained: published.weights.trained.clone() };
            player.step(published.number, &weights)?;
        }
        let spare = player.spare_time().unwrap_or(IDLE_POLL);
        self.orders.extend(self.worker.orders::<GroupOrder>(spare.min(IDLE_POLL).min(timeout))?);
        Ok(())
    }
}
