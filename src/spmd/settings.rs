//! Which plugin and devices a process uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::options::{self, CPU_DEVICE_COUNT, MAX_CPU_DEVICES, Node};
use super::{Devices, Survey};
use crate::error::{At, Result, ensure};
use crate::pjrt::plugins::Kind;
use crate::pjrt::{self, Client, ClientOption, KeyValues, Plugin};
use crate::shard::{Mesh, Plan, Workload};

/// More threads than this, and than there are cores, only take memory and time.
const MAX_THREADS: usize = 1024;
/// Linux's usual size of a thread's stack.
const STACK_BYTES: f64 = 8.0 * 1024.0 * 1024.0;

/// The plugin and devices of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DeviceSettings {
    /// A plugin's path or name. Empty looks at the environment, then in the cache.
    pub plugin: String,
    /// A model's mesh, such as `fsdp=2,tp=2`. Empty is one device, and `auto` asks the planner.
    pub mesh: String,
    /// The plugin's devices to use, in the mesh's order. Empty takes the first ones, or lays the
    /// mesh onto a TPU slice that it fills.
    pub ids: Vec<usize>,
    /// Devices that stand in when one of `ids` fails. Without `ids`, any unused one does.
    pub spares: Vec<usize>,
    /// Threads of the CPU plugin. Zero is one for each core.
    pub threads: usize,
    /// What `auto` plans for, as in [`Chip`](crate::shard::Chip). Empty asks the plugin.
    pub chip: String,
    /// The plugin's own client options.
    pub options: BTreeMap<String, ClientOption>,
    /// Variables for the plugin, such as `XLA_FLAGS` or `CUDA_VISIBLE_DEVICES`. A run never saves
    /// their values, and sends them to no other host.
    pub environment: BTreeMap<String, String>,
}

impl DeviceSettings {
    /// The mesh, with the axes `data`, `fsdp` and `tp`.
    pub fn model_mesh(&self) -> Result<Mesh> {
        self.mesh.parse::<Mesh>().and_then(|mesh| mesh.for_model()).at("mesh")
    }

    /// Refuses more threads than the plugin could start.
    pub(crate) fn check_threads(&self) -> Result<()> {
        let (threads, cores) = (self.threads, crate::os::cores());
        ensure!(
            threads <= MAX_THREADS.max(cores),
            "threads is {threads}, whose stacks alone would take about {:.1} GB, on {cores} cores: \
             it must be 0 to {}",
            threads as f64 * STACK_BYTES / 1e9,
            MAX_THREADS.max(cores)
        );
        Ok(())
    }

    /// Whether these are sure to be CPU devices, given that the `other` ones are of `platform`.
    pub(crate) fn is_cpu_beside(&self, other: &Self, platform: &str) -> bool {
        self.plugin == "cpu" || platform == "cpu" && self.plugin == other.plugin
    }

    /// Puts `threads` and `environment` into the process's environment. Opening does it too,
    /// but it can only be done while the process has one thread.
    pub fn apply_environment(&self) -> Result<()> {
        self.check_threads()?;
        self.variables().iter().try_for_each(|(name, value)| pjrt::set_variable(name, value))?;
        if std::env::var_os("TF_CPP_MIN_LOG_LEVEL").is_none() {
            // It only hides XLA's start-up lines, so being too late for it is no failure.
            let _ = pjrt::set_variable("TF_CPP_MIN_LOG_LEVEL", "2");
        }
        Ok(())
    }

    /// What the plugin drives, as far as that shows without loading it.
    pub(crate) fn kind(&self) -> Option<Kind> {
        Kind::of_setting(&self.plugin)
    }

    pub(crate) fn is_accelerator(&self) -> bool {
        self.kind().is_some_and(|kind| kind != Kind::Cpu)
    }

    /// The cores that a process on `platform` keeps busy.
    pub(crate) fn cores(&self, platform: &str) -> usize {
        match self.threads {
            0 if platform == "cpu" || self.plugin == "cpu" => crate::os::cores(),
            threads => threads.max(1),
        }
    }

    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.environment.clone();
        if self.threads > 0 {
            variables.insert("PJRT_NPROC".into(), self.threads.to_string());
        }
        variables
    }

    /// Loads the plugin, and opens the devices of [`DeviceSettings::model_mesh`].
    pub fn open(&self) -> Result<Devices> {
        self.open_mesh(self.model_mesh()?)
    }

    /// Loads the plugin, and opens the devices of any `mesh`. The CPU plugin makes as many as
    /// that takes.
    pub fn open_mesh(&self, mesh: Mesh) -> Result<Devices> {
        let client = self.client(mesh.devices())?;
        let order = match Survey::of_tpus(client.devices()) {
            _ if !self.ids.is_empty() => self.ids.clone(),
            Some(slice) if slice.topology.devices() == mesh.devices() => slice.order(&mesh)?,
            _ => (0..mesh.devices()).collect(),
        };
        Devices::new(client, mesh, order)
    }

    pub(crate) fn is_auto(&self) -> bool {
        self.mesh.trim() == "auto"
    }

    /// Opens the devices in the mesh of the best plan for `workload`, when other processes have
    /// `taken` some bytes of each, which follow from the number of the plugin's devices.
    pub(crate) fn open_planned(
        &self,
        workload: &Workload,
        taken: impl FnOnce(usize) -> Result<u64>,
    ) -> Result<(Devices, Plan)> {
        let client = self.client(1)?;
        let count = self.planned_count(&client);
        let ids = if self.ids.is_empty() { (0..count).collect() } else { self.ids.clone() };
        let chip = (!self.chip.is_empty()).then(|| self.chip.parse()).transpose().at("chip")?;
        let survey = Survey::new(&client, ids, chip, taken(client.devices().len())?)?;
        let plan = workload.plan(&survey.topology).at("mesh = \"auto\"")?.remove(0);
        Ok((Devices::new(client, plan.mesh.clone(), survey.order(&plan.mesh)?)?, plan))
    }

    /// How many devices `auto` plans for, when there are no `ids`.
    pub(super) fn planned_count(&self, client: &Client) -> usize {
        // The CPU plugin's devices share the same cores, so it gets several only when asked.
        let is_single = client.is_cpu() && !self.options.contains_key(CPU_DEVICE_COUNT);
        if is_single { 1 } else { client.devices().len() }
    }

    /// A client with the devices in `ids`, or else with `count`, if the plugin can make them.
    pub fn client(&self, count: usize) -> Result<Client> {
        self.client_with(count, None)
    }

    /// In a `pod`, it finds the other processes through that store.
    pub(super) fn client_with(
        &self,
        count: usize,
        pod: Option<(Node, Arc<KeyValues>)>,
    ) -> Result<Client> {
        let (node, store) = pod.unzip();
        let mut options = options::complete(&self.options, self.kind(), node)?;
        self.apply_environment()?;
        let plugin = Plugin::load(&pjrt::plugins::locate(Some(&self.plugin))?)?;
        let create = |options: &options::Options| {
            let named = options.iter().map(|(name, value)| (name.as_str(), value.clone()));
            Client::create(plugin, &Vec::from_iter(named), store.clone())
        };
        let needed = self.ids.iter().max().map_or(count, |last| last.saturating_add(1));
        let client = create(&options)?;
        // Other plugins refuse this option, and only a client is sure to say which kind it is.
        let can_grow = client.is_cpu() && !options.contains_key(CPU_DEVICE_COUNT);
        if !can_grow || needed <= client.devices().len() {
            return Ok(client);
        }
        ensure!(
            needed <= MAX_CPU_DEVICES,
            "the CPU plugin gets at most {MAX_CPU_DEVICES} devices, not {needed}"
        );
        options.insert(CPU_DEVICE_COUNT.into(), ClientOption::Integer(needed as i64));
        create(&options)
    }
}
