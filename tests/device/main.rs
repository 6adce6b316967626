//! PJRT, the program builder and the transformer, on the real CPU plugin.
#![cfg(feature = "pjrt")]

mod arrays;
mod cache;
#[cfg(feature = "cli")]
mod doctor;
mod families;
mod gradients;
mod models;
mod pjrt;
mod sampler;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;

use keepfed::model::{Architecture, Weights};
use keepfed::spmd::{DeviceSettings, Devices};

const UNTIED: &str = "tests/data/reference/untied";
const TIED: &str = "tests/data/reference/tied";
const GEMMA: &str = "tests/data/reference/gemma3";
const MISTRAL: &str = "tests/data/reference/mistral";

fn devices(mesh: &str) -> Devices {
    DeviceSettings::default().open_mesh(mesh.parse().unwrap()).unwrap()
}

fn load(folder: impl AsRef<Path>, mesh: &str) -> keepfed::Result<(Devices, Architecture, Weights)> {
    let mut settings = DeviceSettings::default();
    settings.mesh = mesh.into();
    let (devices, architecture) = (settings.open()?, Architecture::read(folder.as_ref())?);
    let weights = Weights::load(&devices, &architecture, folder.as_ref())?;
    Ok((devices, architecture, weights))
}
