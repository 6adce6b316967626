//! A model as the user names it: whole, or an adapter with the model under it.

use std::path::{Path, PathBuf};

use super::{TEXT_FILES, locate};
use crate::error::{At, Result};
use crate::files::{Progress, expand_home};
use crate::model::tensor_file::TensorFiles;
use crate::model::{Architecture, Lora, Weights};
use crate::shard::Mesh;
use crate::spmd::Devices;

/// The files of a model, all on this machine.
#[derive(Clone, Debug)]
pub struct Source {
    /// What finds the whole model again, from any folder.
    pub(crate) name: String,
    pub(crate) base: PathBuf,
    pub(crate) adapter: Option<PathBuf>,
    architecture: Architecture,
}

impl Source {
    /// As [`locate`], but a folder may also hold a LoRA adapter, whose model is then located too.
    pub fn open(
        name_or_dir: &str,
        check: impl Fn(&Architecture) -> Result<()>,
        progress: impl FnMut(Progress<'_>),
    ) -> Result<Self> {
        Self::open_over(name_or_dir, None, check, progress)
    }

    /// With `under`, an adapter's model is looked for there.
    pub(crate) fn open_over(
        name_or_dir: &str,
        under: Option<&str>,
        check: impl Fn(&Architecture) -> Result<()>,
        progress: impl FnMut(Progress<'_>),
    ) -> Result<Self> {
        let folder = expand_home(name_or_dir);
        let (lora, name) = Lora::read(&folder)?.unzip();
        let name = name.as_deref().map_or(name_or_dir, |own| under.unwrap_or(own));
        let base = locate(name, |folder| check(&Architecture::read(folder)?), progress);
        let base = match lora {
            Some(_) => base.at(format_args!("the model under the adapter {name_or_dir}"))?,
            None => base?,
        };
        let mut architecture = Architecture::read(&base)?;
        let name = match expand_home(name).canonicalize() {
            Ok(folder) => folder.to_string_lossy().into_owned(),
            Err(_) => name.to_owned(),
        };
        let adapter = lora.is_some().then_some(folder);
        architecture.lora = lora;
        Ok(Self { name, base, adapter, architecture })
    }

    /// What it computes.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The folder with its tokenizer. An adapter may bring its own.
    pub fn text_folder(&self) -> &Path {
        let adapter = self.adapter.as_deref();
        adapter.filter(|folder| folder.join(TEXT_FILES[0]).exists()).unwrap_or(&self.base)
    }

    /// Puts its weights on `devices`.
    pub fn load(&self, devices: &Devices) -> Result<Weights> {
        let base = Weights::load(devices, &self.architecture, &self.base)?;
        base.extended(devices, &self.architecture, self.adapter.as_deref(), 0)
    }

    /// Whether the weights of the whole model are still there.
    pub(crate) fn has_weights(&self) -> bool {
        TensorFiles::of_model(&self.base).is_ok()
    }

    /// Tells the weights of the whole model from another's.
    pub(crate) fn fingerprint(&self) -> Result<u32> {
        let parameters = self.architecture.shape().parameters(&Mesh::default())?;
        TensorFiles::of_model(&self.base)?.fingerprint(&parameters)
    }

    /// The files that stand beside weights of `architecture` that were trained from this model.
    pub(crate) fn companions(
        model: Option<&Self>,
        architecture: &Architecture,
        dtype: &str,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let mut files = Vec::new();
        if let (Some(lora), Some(model)) = (&architecture.lora, model) {
            files.push((crate::model::adapter::CONFIG.into(), lora.config(&model.name).into()));
        } else {
            // transformers would round the weights to the type that the config names.
            let mut config = architecture.config().clone();
            for key in ["dtype", "torch_dtype"] {
                config[key] = dtype.into();
            }
            files.push((super::CONFIG.into(), format!("{config:#}\n").into()));
        }
        for name in TEXT_FILES {
            let path = model.map(|model| model.text_folder().join(name));
            if let Some(path) = path.filter(|path| path.exists()) {
                files.push((name.to_owned(), std::fs::read(&path).at(path.display())?));
            }
        }
        Ok(files)
    }
}
