//! A plugin's devices as a topology for the planner.

use crate::error::{Error, Result};
use crate::os;
use crate::pjrt::{Client, Device};
use crate::shard::{Chip, Mesh, Topology};

/// What CUDA's name for a card has in it.
const GPUS: [&str; 4] = ["a100", "h100", "h200", "b200"];

pub(crate) struct Survey {
    pub(crate) topology: Topology,
    /// For each of the topology's devices, its index among the plugin's.
    indices: Vec<usize>,
}

impl Survey {
    /// The client's devices `ids`: a TPU slice if they are all of one, and otherwise a line or a
    /// host's GPUs. Other processes have `taken` so many bytes of each.
    pub(super) fn new(
        client: &Client,
        ids: Vec<usize>,
        chip: Option<Chip>,
        taken: u64,
    ) -> Result<Self> {
        let is_all = ids.len() == client.devices().len();
        if let Some(slice) = Self::of_tpus(client.devices()).filter(|_| is_all && chip.is_none()) {
            return Ok(slice);
        }
        let mut chip = chip.map_or_else(|| nominal_chip(client, &ids), Ok)?;
        chip.memory_bytes = (chip.memory_bytes - taken as f64).max(0.0);
        let dims =
            if chip.network_bandwidth.is_some() { vec![1, ids.len()] } else { vec![ids.len()] };
        Ok(Self { topology: Topology::new(chip, &dims)?, indices: ids })
    }

    /// `None` unless `devices` are TPUs of a known kind that fill a box.
    pub(crate) fn of_tpus(devices: &[Device]) -> Option<Self> {
        let name = match devices.first()?.kind() {
            "TPU v4" => "v4",
            "TPU v5 lite" | "TPU v5e" => "v5e",
            "TPU v5" | "TPU v5p" => "v5p",
            "TPU v6 lite" | "TPU v6e" => "v6e",
            "TPU7x" => "tpu7x",
            _ => return None,
        };
        let mut chip = Chip::named(name).ok()?;
        let extent = |dim: usize| {
            let all = devices.iter().map(|device| device.place.get(dim).copied());
            Some(all.clone().max()?? - all.min()?? + 1)
        };
        let mut dims = (0..4).map(extent).collect::<Option<Vec<_>>>()?;
        // Whether a chip's two cores are one device or two is a setting of the plugin.
        chip.devices = dims.pop()?;
        dims.truncate(chip.dimensions);
        let topology =
            Topology::new(chip, &dims).ok().filter(|it| it.devices() == devices.len())?;
        let mut indices: Vec<_> = (0..devices.len()).collect();
        indices.sort_by_key(|&index| &devices[index].place);
        Some(Self { topology, indices })
    }

    /// For each place in `mesh`, the plugin's device.
    pub(crate) fn order(&self, mesh: &Mesh) -> Result<Vec<usize>> {
        Ok(self.topology.place(mesh)?.into_iter().map(|place| self.indices[place]).collect())
    }
}

/// The real memory, with speeds that are typical of the card or the platform. They only rank the plans.
fn nominal_chip(client: &Client, ids: &[usize]) -> Result<Chip> {
    let (speeds, memory) = match client.platform() {
        // The other half is left to the actors and to the published weights.
        "cpu" => (
            "tflops=0.1,memory_gbps=10,link_gbps=2",
            os::memory_limit().map(|all| all / 2 / ids.len() as u64),
        ),
        _ => ("tflops=300,memory_gbps=2000,link_gbps=100", client.memory_bytes(ids[0])),
    };
    let memory = memory.ok_or_else(|| {
        Error::invalid("the plugin does not tell its devices' memory: describe them in `chip`")
    })?;
    let kind = client.devices().get(ids[0]).map(Device::kind).unwrap_or_default().to_lowercase();
    let mut chip = match GPUS.into_iter().find(|name| kind.contains(name)) {
        Some(name) => Chip::named(name)?,
        None => format!("{speeds},memory_gb=1").parse()?,
    };
    chip.memory_bytes = memory as f64;
    Ok(chip)
}
