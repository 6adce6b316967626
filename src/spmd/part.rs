//! One process's part of a mesh that spans hosts.

use std::sync::Arc;

use super::options::Node;
use super::region::runs;
use super::{DeviceSettings, Devices, Layout, Survey};
use crate::error::{Result, ensure};
use crate::pjrt::{Device, KeyValues};
use crate::shard::Mesh;

/// Places are those of the mesh, row-major, and listed in rising order.
#[derive(Debug)]
pub(crate) struct Part {
    /// For each place, its device's id.
    pub(crate) ids: Vec<i32>,
    /// The places whose devices are this process's.
    pub(crate) held: Vec<usize>,
    /// Those of them that it writes out.
    pub(crate) written: Vec<usize>,
}

impl Part {
    /// Lays `mesh` over `all` the devices of a pod, of which those that `is_own` are held.
    pub(crate) fn new(
        mesh: &Mesh,
        all: &[Device],
        is_own: impl Fn(&Device) -> bool,
    ) -> Result<Self> {
        let (needed, present) = (mesh.devices(), all.len());
        ensure!(
            needed == present,
            "mesh {mesh} has {needed} devices, and must fill the pod's {present}"
        );
        let order =
            Survey::of_tpus(all).map_or(Ok((0..present).collect()), |slice| slice.order(mesh))?;
        let held = Vec::from_iter((0..present).filter(|&place| is_own(&all[order[place]])));
        let ids = order.iter().map(|&index| all[index].id()).collect();
        Ok(Self { ids, written: held.clone(), held })
    }
}

impl DeviceSettings {
    /// Opens the devices of one of several `processes`.
    pub(crate) fn open_part(
        &self,
        process: usize,
        processes: usize,
        store: KeyValues,
    ) -> Result<Devices> {
        ensure!(
            !self.is_auto() && self.ids.is_empty(),
            "a pod needs a named mesh, such as `keepfed plan` gives, and no ids"
        );
        let mesh = self.model_mesh()?;
        let client =
            self.client_with(mesh.devices(), Some((Node { process, processes }, Arc::new(store))))?;
        let (all, own) = (client.all_devices()?, client.devices());
        if client.is_cpu() && all.len() == own.len() {
            // It cannot span processes. So each computes the whole mesh, and writes out its share.
            let places = mesh.devices();
            let mut devices = Devices::new(client, mesh, (0..places).collect())?;
            let part = Arc::get_mut(&mut devices.part).expect("just made");
            part.written.retain(|place| place * processes / places == process);
            return Ok(devices);
        }
        let index = |id: i32| own.iter().position(|device| device.id() == id);
        let part = Part::new(&mesh, &all, |device| index(device.id()).is_some())?;
        let order = part.held.iter().filter_map(|&place| index(part.ids[place])).collect();
        Ok(Devices::of_part(client, mesh, order, part))
    }
}

impl Devices {
    /// Appends what the process that holds `places` needs of a whole row-major array.
    pub(crate) fn cut(
        &self,
        layout: &Layout,
        bytes: &[u8],
        places: &[usize],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let region = |&place| layout.spec.slice(self.mesh(), layout.shape.dims(), place);
        let mut regions = places.iter().map(region).collect::<Result<Vec<_>>>()?;
        // As `scatter_with` asks for them.
        regions.dedup();
        for run in regions.iter().flat_map(|region| runs(&layout.shape, region)) {
            out.extend_from_slice(&bytes[run]);
        }
        Ok(())
    }
}
