//! A network from wherever a user keeps one.

use std::path::Path;

use super::progress::SelfPlayProgress;
use crate::error::{At, Result, ensure};
use crate::model::Network;
use crate::model::manifest;
use crate::model::tensor_file::MODEL;
use crate::run::Checkpoint;

/// As [`Network::read`], but `path` may also be one of a run's checkpoints, which is verified.
///
/// ```no_run
/// let network = keepfed::zero::read_network("runs/go")?;
/// println!("{} blocks", network.shape().blocks);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn read_network(path: impl AsRef<Path>) -> Result<Network> {
    let path = path.as_ref();
    if !manifest::is_checkpoint(path) {
        return Network::read(path);
    }
    let shape = SelfPlayProgress::of(&Checkpoint::open(path.to_owned())?)?.network;
    let file = path.join(MODEL);
    let read = |mut rest: &mut [u8]| {
        let bytes = std::fs::read(&file)?;
        let tensors = safetensors::SafeTensors::deserialize(&bytes).ok();
        for parameter in shape.parameters() {
            let tensor = tensors.as_ref().and_then(|all| all.tensor(&parameter.name).ok());
            let values = tensor.map(|tensor| tensor.data()).unwrap_or_default();
            let size = size_of::<f32>() * parameter.elements();
            ensure!(values.len() == size, "it has no {} of {:?}", parameter.name, parameter.dims);
            rest.split_off_mut(..size).expect("room for all parameters").copy_from_slice(values);
        }
        Ok(())
    };
    Network::filled(&shape, read).at(file.display())
}
