//! A tower's weights on the host, and their file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{TowerShape, leela};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::host_kernels::crc32c;
use crate::model::Weights;
use crate::model::evaluator::BoardNetwork;
use crate::model::katago::KataGoNetwork;
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::random::Random;
use crate::shard::{Parameter, Role};
use crate::spmd::Devices;

/// A network of Go is saved in the first format, and one of another game in the second.
const FORMAT: u64 = 2;
/// The entry of a safetensors file's metadata that holds a [`Description`].
const METADATA_KEY: &str = "keepfed.go";
const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
struct Description {
    format: u64,
    shape: TowerShape,
    /// Of all the values, in the parameters' order.
    crc32c: u32,
}

/// A network for Go, or for another board game.
///
/// ```no_run
/// let network = keepfed::model::Network::read("leela-zero.txt")?;
/// network.save("network.safetensors")?;
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    shape: TowerShape,
    /// The parameters one after another, as the learner publishes them.
    values: Vec<f32>,
}

/// A network's file, unpacked and not yet parsed.
pub(crate) struct NetworkFile {
    pub(crate) is_katagos: bool,
    pub(crate) bytes: Box<dyn Read + Send>,
}

impl NetworkFile {
    /// What `parse` makes of the file at `path`, or of the network of the run there.
    pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let path = if path.is_dir() { path.join(Network::FILE) } else { path.to_owned() };
        let read = || {
            let file = File::open(&path)?;
            let bytes = file.metadata()?.len();
            ensure!(bytes <= MAX_FILE_BYTES, "it is larger than the limit of 2 GiB");
            parse(Self::new(file)?)
        };
        read().at(path.display())
    }

    fn new(source: impl Read + Send + 'static) -> Result<Self> {
        let mut source = files::unpacked(source)?.take(MAX_FILE_BYTES);
        let mut head = Vec::new();
        source.by_ref().take(256).read_to_end(&mut head)?;
        let is_katagos = KataGoNetwork::is_one(&head);
        Ok(Self { is_katagos, bytes: Box::new(Cursor::new(head).chain(source)) })
    }

    pub(crate) fn tower(self) -> Result<Network> {
        if self.is_katagos {
            let message =
                "it is a network of KataGo's, which is not trained here: it plays Go, on one host";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Network::from_unpacked(self.bytes)
    }
}

impl Network {
    /// What a run calls its final network.
    pub(crate) const FILE: &str = "network.safetensors";

    /// Reads a network of keepfed's, Leela Zero's weights, or the network of a run's folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        NetworkFile::read(path.as_ref(), NetworkFile::tower)
    }

    /// As [`Network::read`], from a stream. With the feature `gzip`, that may be compressed.
    pub fn from_reader(source: impl Read + Send + 'static) -> Result<Self> {
        NetworkFile::new(source)?.tower()
    }

    fn from_unpacked(source: impl Read + Send + 'static) -> Result<Self> {
        let mut source = BufReader::new(source);
        // A safetensors file has the length of its header, and then the header.
        let network = if source.fill_buf()?.get(6..9) == Some(b"\0\0{") {
            let mut bytes = Vec::new();
            source.read_to_end(&mut bytes)?;
            Self::from_safetensors(&bytes)?
        } else {
            leela::read(source)?
        };
        for (Parameter { name, role, .. }, values) in network.parts() {
            let least = if role == Role::RunningVariance { 0.0 } else { f32::MIN };
            if let Some(value) = values.iter().find(|&value| !(least..=f32::MAX).contains(value)) {
                return Err(Error::new(ErrorKind::Corrupt, format!("{name} holds {value}")));
            }
        }
        Ok(network)
    }

    /// A network to train from nothing.
    pub fn random(shape: &TowerShape, seed: u64) -> Result<Self> {
        shape.check()?;
        let mut random = Random::new(seed);
        let mut values = Vec::new();
        for Parameter { name, dims, role, .. } in shape.parameters() {
            let count = dims.iter().product::<usize>();
            let inputs = if dims.len() == 4 { count / dims[3] } else { count / dims[0] };
            // Outputs and the blocks' additions start small: a flat policy, and a shallow tower.
            let is_small =
                ["output", "points", "pooled", "second.scale"].iter().any(|it| name.contains(it));
            let gain = if is_small { 0.2 } else { 1.0 };
            values.extend((0..count).map(|_| match role {
                Role::Weight => (gain * random.normal() / (inputs as f64).sqrt()) as f32,
                Role::Scale | Role::RunningVariance => gain as f32,
                _ => 0.0,
            }));
        }
        Ok(Self { shape: shape.clone(), values })
    }

    /// Its sizes.
    pub fn shape(&self) -> &TowerShape {
        &self.shape
    }

    /// Writes a safetensors file. A crash leaves the old file or the new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let shape = self.shape.clone();
        let crc32c = crc32c(self.bytes());
        let format = if shape.game.is_some() { FORMAT } else { 1 };
        let description = serde_json::json!(Description { format, shape, crc32c });
        let views = self.parts().map(|(Parameter { name, dims, .. }, values)| {
            (name, TensorView::new(Dtype::F32, dims, as_bytes(values)).expect("a whole tensor"))
        });
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), description.to_string())]);
        let bytes = safetensors::serialize(views, Some(metadata)).expect("a header of few names");
        files::replace(path.as_ref(), |file| file.write_all(&bytes).at(path.as_ref().display()))
    }

    /// `fill` writes all the values, in the parameters' order.
    pub(crate) fn filled(
        shape: &TowerShape,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut values = vec![0.0; shape.parameter_count()];
        fill(as_bytes_mut(&mut values))?;
        Ok(Self { shape: shape.clone(), values })
    }

    /// As a learner publishes them.
    pub(crate) fn bytes(&self) -> &[u8] {
        as_bytes(&self.values)
    }

    pub(crate) fn upload(&self, devices: &Devices) -> Result<Weights> {
        let parts = self.parts().zip(self.shape.layouts());
        let arrays = parts.map(|((_, values), layout)| devices.scatter(&layout, as_bytes(values)));
        Ok(Weights::new(arrays.collect::<Result<_>>()?))
    }

    fn parts(&self) -> impl Iterator<Item = (Parameter, &[f32])> {
        let mut rest = &self.values[..];
        self.shape.parameters().into_iter().map(move |parameter| {
            let values = rest.split_off(..parameter.elements());
            (parameter, values.expect("all the values"))
        })
    }

    fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Corrupt, format!("it is damaged: {cause}"))
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
        let text = header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let absent =
            format!("it is no network for a game; a run's folder has one, as {}", Self::FILE);
        let text = text.ok_or_else(|| Error::invalid(absent))?;
        let description: serde_json::Value =
            serde_json::from_str(text).map_err(|error| damaged(&error))?;
        crate::files::check_format("it", description["format"].as_u64().unwrap_or(0), FORMAT)?;
        let Description { shape, crc32c: expected, .. } =
            serde_json::from_value(description).map_err(|error| damaged(&error))?;
        shape.check()?;
        let tensors = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
        let mut values = Vec::new();
        for Parameter { name, dims, .. } in shape.parameters() {
            let fits = |it: &TensorView<'_>| it.dtype() == Dtype::F32 && it.shape() == dims;
            let Some(tensor) = tensors.tensor(&name).ok().filter(fits) else {
                return Err(damaged(&format_args!("it has no {name} of {dims:?} floats")));
            };
            values.extend(tensor.data().as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)));
        }
        if crc32c(as_bytes(&values)) != expected {
            return Err(damaged(&"its checksum does not match"));
        }
        Ok(Self { shape, values })
    }

    pub(super) fn new(shape: TowerShape, values: Vec<f32>) -> Self {
        assert_eq!(values.len(), shape.parameter_count());
        Self { shape, values }
    }
}
