//! How a learner and its workers share the accelerators of one host.
//!
//! Processes can share a GPU. A TPU chip belongs to one process, which takes all chips of its host
//! unless it is told otherwise.

use super::DeviceSettings;
use super::options::VISIBLE_DEVICES;
use crate::error::{Error, Result, ensure};
use crate::pjrt::ClientOption;
use crate::pjrt::plugins::Kind;

const VISIBLE_CHIPS: &str = "TPU_VISIBLE_CHIPS";
/// libtpu's own port. A process adds the number of its first chip.
const FIRST_PORT: usize = 8476;

/// The devices of a learner, and of the workers on its host.
#[derive(Clone, Debug)]
pub(crate) struct Tenants {
    pub(crate) learner: DeviceSettings,
    pub(crate) workers: DeviceSettings,
    /// What the user should know of a choice that was made for them.
    pub(crate) note: Option<String>,
}

impl Tenants {
    /// Keeps `count` workers, whose settings are in `section`, off the learner's TPU and each other's.
    pub(crate) fn new(
        learner: &DeviceSettings,
        workers: &DeviceSettings,
        count: usize,
        section: &str,
    ) -> Result<Self> {
        let mut tenants = Self { learner: learner.clone(), workers: workers.clone(), note: None };
        if count == 0 || workers.kind() != Some(Kind::Tpu) {
            return Ok(tenants);
        }
        let has_learner = learner.kind() == Some(Kind::Tpu);
        let own = workers.chips();
        if has_learner && own.is_empty() && workers.plugin.is_empty() {
            tenants.workers.plugin = Kind::Cpu.name().into();
            tenants.note = Some(format!(
                "the learner owns this host's TPU, so the {section} use the CPU plugin; to give them \
                 chips, list different ones in learner.device.ids and {section}.device.ids"
            ));
            return Ok(tenants);
        }
        workers.check_chips_for(count, &format!("{section}.device.ids"))?;
        if has_learner {
            let learners = learner.chips();
            ensure!(
                !own.is_empty()
                    && !learners.is_empty()
                    && !own.iter().any(|it| learners.contains(it)),
                "the {section} would open the learner's TPU chips: list different ones in \
                 learner.device.ids and {section}.device.ids, or set {section}.device.plugin = \"cpu\""
            );
            tenants.learner.keep_to_own_chips()?;
        }
        Ok(tenants)
    }
}

impl DeviceSettings {
    /// Refuses `count` workers on a TPU, unless the `setting` of the `ids` has chips for each.
    pub(crate) fn check_chips_for(&self, count: usize, setting: &str) -> Result<()> {
        let needed = count * self.model_mesh().map_or(1, |mesh| mesh.devices());
        ensure!(
            count <= 1 || self.ids.len() >= needed || self.kind() != Some(Kind::Tpu),
            "a TPU chip belongs to one process: for {count} of them, list {needed} chips in {setting}"
        );
        Ok(())
    }

    /// Becomes one of so many `workers`: with `each` of the `ids`, if there are enough for all to
    /// have their own, and out of reach of the host's other devices.
    pub(crate) fn take_share(&mut self, worker: usize, workers: usize, each: usize) -> Result<()> {
        if self.ids.len() >= workers * each && each > 0 {
            self.ids = self.ids[worker * each..][..each].to_vec();
        }
        match self.kind() {
            Some(Kind::Tpu) => return self.keep_to_own_chips(),
            Some(Kind::Cuda | Kind::Rocm) => self.keep_to_own_gpus(),
            Some(Kind::Cpu) | None => {}
        }
        Ok(())
    }

    /// Whether a process with these settings takes memory on a GPU of the `other`.
    pub(crate) fn shares_gpu_with(&self, other: &Self) -> bool {
        let has_chosen = |it: &Self| {
            it.options.contains_key(VISIBLE_DEVICES)
                || it.environment.contains_key("CUDA_VISIBLE_DEVICES")
        };
        // Without `ids`, a mesh takes the first devices, and `auto` all of them.
        let uses = |it: &Self, id: usize| match it.model_mesh() {
            _ if !it.ids.is_empty() => it.ids.contains(&id),
            Ok(mesh) => id < mesh.devices(),
            Err(_) => true,
        };
        let mut candidates = self.ids.iter().chain(&other.ids).chain(&[0]);
        let overlap = candidates.any(|&id| uses(self, id) && uses(other, id));
        [self, other].iter().all(|it| it.kind() == Some(Kind::Cuda) && !has_chosen(it)) && overlap
    }

    /// The chips that it keeps to, if it names any.
    fn chips(&self) -> Vec<usize> {
        match self.environment.get(VISIBLE_CHIPS) {
            Some(list) => list.split(',').filter_map(|chip| chip.trim().parse().ok()).collect(),
            None => self.ids.clone(),
        }
    }

    /// A client puts a context on every GPU that it sees, and each takes some hundred megabytes.
    fn keep_to_own_gpus(&mut self) {
        if self.ids.is_empty() || self.options.contains_key(VISIBLE_DEVICES) {
            return;
        }
        let mut visible = [&self.ids[..], &self.spares].concat();
        visible.sort_unstable();
        visible.dedup();
        for id in self.ids.iter_mut().chain(&mut self.spares) {
            *id = visible.partition_point(|earlier| earlier < id);
        }
        let visible = visible.into_iter().map(|id| id as i64).collect();
        self.options.insert(VISIBLE_DEVICES.into(), ClientOption::Integers(visible));
    }

    /// Makes the chips in `ids` a slice of their own, unless the user's variables do that.
    fn keep_to_own_chips(&mut self) -> Result<()> {
        let Some(first) = self.ids.first() else { return Ok(()) };
        if self.environment.contains_key(VISIBLE_CHIPS) {
            return Ok(());
        }
        let bounds = match self.ids.len() {
            1 => "1,1,1",
            2 => "1,2,1",
            4 => "2,2,1",
            8 => "2,4,1",
            other => {
                let message =
                    format!("a process takes 1, 2, 4 or 8 TPU chips, and its ids name {other}");
                return Err(Error::invalid(message));
            }
        };
        ensure!(
            self.spares.is_empty(),
            "a process that keeps to some TPU chips can have no spares"
        );
        let port = FIRST_PORT.saturating_add(*first);
        for (name, value) in [
            (VISIBLE_CHIPS, Vec::from_iter(self.ids.iter().map(usize::to_string)).join(",")),
            ("TPU_CHIPS_PER_PROCESS_BOUNDS", bounds.into()),
            ("TPU_PROCESS_BOUNDS", "1,1,1".into()),
            ("TPU_PROCESS_ADDRESSES", format!("localhost:{port}")),
            ("TPU_PROCESS_PORT", port.to_string()),
        ] {
            self.environment.entry(name.into()).or_insert(value);
        }
        self.ids.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(plugin: &str, ids: &[usize]) -> DeviceSettings {
        DeviceSettings { plugin: plugin.into(), ids: ids.into(), ..DeviceSettings::default() }
    }

    #[test]
    fn workers_that_ask_for_the_learners_chips_are_refused() {
        for (learner, workers, count, said) in [
            (on("tpu", &[]), on("tpu", &[]), 1, "would open the learner's"),
            (on("tpu", &[]), on("tpu", &[3]), 1, "would open the learner's"),
            (on("tpu", &[0, 1]), on("tpu", &[1, 2]), 2, "would open the learner's"),
            (on("tpu", &[0, 1, 2]), on("tpu", &[3]), 1, "1, 2, 4 or 8"),
            (on("cpu", &[]), on("tpu", &[]), 2, "list 2 chips in actors.device.ids"),
        ] {
            let error = Tenants::new(&learner, &workers, count, "actors").unwrap_err();
            assert!(error.to_string().contains(said), "{error}");
        }
    }

    #[test]
    fn each_process_on_a_tpu_host_gets_chips_and_a_port_of_its_own() {
        let tenants = Tenants::new(&on("tpu", &[0, 1]), &on("tpu", &[2, 3]), 2, "actors").unwrap();
        let [first, second] = [0, 1].map(|worker| {
            let mut own = tenants.workers.clone();
            own.take_share(worker, 2, 1).unwrap();
            own
        });
        let found = [&tenants.learner, &first, &second].map(|own| {
            assert!(own.ids.is_empty());
            [VISIBLE_CHIPS, "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_PORT"]
                .map(|name| own.environment[name].as_str())
        });
        assert_eq!(
            found,
            [["0,1", "1,2,1", "8476"], ["2", "1,1,1", "8478"], ["3", "1,1,1", "8479"]]
        );
    }

    #[test]
    fn a_worker_sees_only_its_own_gpus_and_its_spares() {
        let mut own = DeviceSettings { spares: vec![1], ..on("cuda", &[4, 5, 7, 6]) };
        own.take_share(1, 2, 2).unwrap();
        assert_eq!(own.options[VISIBLE_DEVICES], ClientOption::Integers(vec![1, 6, 7]));
        assert_eq!((own.ids, own.spares), (vec![2, 1], vec![0]));
    }

    #[test]
    fn a_gpu_is_shared_unless_the_ids_differ() {
        let learner = on("cuda", &[0, 1]);
        assert!(on("cuda", &[]).shares_gpu_with(&learner));
        assert!(on("cuda", &[1]).shares_gpu_with(&learner));
        assert!(!on("cuda", &[2]).shares_gpu_with(&learner));
        assert!(!on("cuda", &[]).shares_gpu_with(&on("cuda", &[1, 2])));
        let meshed = |mesh: &str| DeviceSettings { mesh: mesh.into(), ..on("cuda", &[]) };
        assert!(on("cuda", &[3]).shares_gpu_with(&meshed("fsdp=4")));
        assert!(!on("cuda", &[4, 5]).shares_gpu_with(&meshed("fsdp=4")));
        assert!(on("cuda", &[4, 5]).shares_gpu_with(&meshed("auto")));
        assert!(!on("cpu", &[]).shares_gpu_with(&learner));
    }
}
