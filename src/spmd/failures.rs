//! Finding the devices that have failed, and doing without them.

use super::{DeviceSettings, Devices, Layout, ShardMap};
use crate::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::pjrt::{Client, as_bytes};
use crate::shard::{Mesh, Spec};

impl DeviceSettings {
    /// If one of the devices in use no longer computes: settings without it, and what they change.
    pub(crate) fn around_failures(&self) -> Result<Option<(Self, String)>> {
        let mesh = (!self.is_auto()).then(|| self.model_mesh()).transpose()?;
        let all = Self { ids: [&self.ids[..], &self.spares].concat(), ..self.clone() };
        let needed = mesh.as_ref().map_or(1, Mesh::devices);
        let client = if self.ids.is_empty() { self.client(needed)? } else { all.client(needed)? };
        let pool =
            if self.ids.is_empty() { (0..client.devices().len()).collect() } else { all.ids };
        let used = match (&mesh, self.ids.len()) {
            (Some(mesh), 0) => mesh.devices(),
            (None, 0) => self.planned_count(&client),
            (_, named) => named,
        };
        let failed =
            Vec::from_iter(pool.iter().take(used).copied().filter(|&it| !computes(&client, it)));
        if failed.is_empty() {
            return Ok(None);
        }
        let (kept, spares) = pool.split_at(used.min(pool.len()));
        let mut spares = spares.iter().copied().filter(|&it| computes(&client, it));
        let replace = |it: &usize| if failed.contains(it) { spares.next() } else { Some(*it) };
        let mut moved = Self { ids: kept.iter().filter_map(replace).collect(), ..self.clone() };
        moved.spares = spares.collect();
        let left = moved.ids.len();
        if left == 0 {
            let message = format!("devices {failed:?} have failed, and none is left");
            return Err(Error::new(ErrorKind::Device, message));
        } else if left < used {
            let smaller = mesh.map(|mesh| shrink(&mesh, left));
            let count = smaller.as_ref().map_or(1 << left.ilog2(), Mesh::devices);
            moved.spares.extend(moved.ids.split_off(count));
            moved.mesh = smaller.map_or(moved.mesh, |mesh| mesh.to_string());
        }
        let mesh = if left < used { format!(", with mesh {}", moved.mesh) } else { String::new() };
        let change = format!("devices {failed:?} have failed; going on with {:?}{mesh}", moved.ids);
        Ok(Some((moved, change)))
    }
}

fn computes(client: &Client, device: usize) -> bool {
    let double = || {
        let (mesh, layout) = (Mesh::new(&[])?.for_model()?, Layout::replicated(DType::F32, &[1]));
        let (devices, map) =
            (Devices::new(client.clone(), mesh.clone(), vec![device])?, ShardMap::new(&mesh));
        map.output(map.input(&layout)? * 2.0, Spec::default());
        let input = devices.scatter(&layout, as_bytes(&[1.5f32]))?;
        devices.compile(&map.program())?.run(vec![input.lend()])?.0[0].to_vec::<f32>()
    };
    double().is_ok_and(|found| found == [3.0])
}

/// The largest mesh on at most `most` devices whose axes divide those of `mesh`, so that it splits
/// whatever that did. Among equals it splits the weights furthest.
fn shrink(mesh: &Mesh, most: usize) -> Mesh {
    let divides = |it: &Mesh| it.axes().all(|(axis, size)| mesh.size(&[axis]).is_multiple_of(size));
    (1..=most).rev().flat_map(Mesh::all).find(divides).expect("one device")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_smaller_mesh_gives_up_copies_before_it_gives_up_splitting() {
        for (mesh, most, expected) in [
            ("data=2,fsdp=2,tp=2", 7, "data=1,fsdp=2,tp=2"),
            ("data=6", 5, "data=3,fsdp=1,tp=1"),
            ("fsdp=2,tp=3", 5, "data=1,fsdp=1,tp=3"),
            ("tp=2", 1, "data=1,fsdp=1,tp=1"),
        ] {
            let mesh = mesh.parse::<Mesh>().unwrap().for_model().unwrap();
            assert_eq!(shrink(&mesh, most).to_string(), expected);
        }
    }
}
