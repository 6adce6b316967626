//! A model as the user names it: whole, or an adapter with the model under it.

use std::path::{Path, PathBuf};

use super::{adapter_in, has_tokenizer, local_folder, locate, text_files};
use crate::error::{At, Result, ensure};
use crate::files::{self, Progress, expand_home, read_json};
use crate::model::tensor_file::{ADAPTER, TensorFiles};
use crate::model::{Architecture, Precision, Weights, manifest};
use crate::shard::Mesh;
use crate::spmd::Devices;

/// The files of a model, all on this machine.
///
/// ```no_run
/// # use keepfed::{model::pretrained::Source, spmd::DeviceSettings};
/// let source = Source::open("HuggingFaceTB/SmolLM2-135M-Instruct", |_| Ok(()), |_| {})?;
/// let weights = source.load(&DeviceSettings::default().open()?)?;
/// # Ok::<(), keepfed::Error>(())
/// ```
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
        let folder = local_folder(name_or_dir)?;
        folder.as_deref().map(manifest::verify_model).transpose()?;
        let (lora, own_base) = adapter_in(folder.as_deref())?.unzip();
        let name = own_base.as_deref().map_or(name_or_dir, |own| under.unwrap_or(own));
        let base = locate(name, |folder| check(&Architecture::read(folder)?), progress);
        let base = match lora {
            Some(_) => base.at(format_args!("the model under the adapter {name_or_dir}"))?,
            None => base?,
        };
        if Some(&base) != folder.as_ref() {
            manifest::verify_model(&base)?;
        }
        let mut architecture = Architecture::read(&base)?;
        // Of a run it names the checkpoint, since the run may go on.
        let name = match expand_home(name).is_dir() {
            true => base.canonicalize().at(base.display())?.to_string_lossy().into_owned(),
            false => name.to_owned(),
        };
        let adapter = folder.filter(|_| lora.is_some());
        architecture.lora = lora;
        let source = Self { name, base, adapter, architecture };
        source.check_adapter()?;
        Ok(source)
    }

    /// Refuses a checkpoint's adapter over other weights than those that its run has pinned.
    fn check_adapter(&self) -> Result<()> {
        let checkpoint = self.adapter.as_deref().filter(|it| manifest::is_checkpoint(it));
        let path = checkpoint.map(|it| it.join(manifest::PROGRESS)).filter(|it| it.exists());
        let progress: serde_json::Value = path.map(read_json).transpose()?.unwrap_or_default();
        if let Some(pinned) = progress["pinned"]["model"].as_str() {
            ensure!(
                pinned.ends_with(&format!(" {:08x}", self.fingerprint()?)),
                "{} is no longer the model that this adapter was trained on",
                self.name
            );
        }
        Ok(())
    }

    /// What it computes.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The folder with its tokenizer. An adapter may bring its own.
    pub fn text_folder(&self) -> &Path {
        let adapter = self.adapter.as_deref();
        adapter.filter(|folder| has_tokenizer(folder)).unwrap_or(&self.base)
    }

    /// Puts its weights on `devices`, in float32.
    pub fn load(&self, devices: &Devices) -> Result<Weights> {
        self.load_as(Precision::Float32, devices)
    }

    /// Puts its weights on `devices` as [`Weights::load_as`] does.
    pub fn load_as(&self, precision: Precision, devices: &Devices) -> Result<Weights> {
        let base = Weights::load_as(precision, devices, &self.architecture, &self.base)?;
        let whole = base.extended(devices, &self.architecture, self.adapter.as_deref(), 0)?;
        let parameters = self.architecture.parameters(devices.mesh())?;
        whole.converted(precision.on(devices), devices, &parameters)
    }

    /// Whether the weights of the whole model are still there.
    pub(crate) fn has_weights(&self) -> bool {
        TensorFiles::of_model(&self.base, self.architecture.shape()).is_ok()
    }

    /// Tells the weights of the whole model from another's.
    pub(crate) fn fingerprint(&self) -> Result<u32> {
        let parameters = self.architecture.shape().parameters(&Mesh::default())?;
        TensorFiles::of_model(&self.base, self.architecture.shape())?.fingerprint(&parameters)
    }

    /// As [`Source::fingerprint`], but its adapter counts too.
    pub(crate) fn checksum(&self) -> Result<u32> {
        let adapter = self.adapter.as_ref().map(|it| files::checksum(&it.join(ADAPTER)));
        Ok(self.fingerprint()? ^ adapter.transpose()?.unwrap_or(0))
    }

    /// The files that stand beside weights of `architecture` that were trained from this model.
    pub(crate) fn companions(
        model: Option<&Self>,
        architecture: &Architecture,
        dtype: &str,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let mut files = Vec::new();
        if let (Some(lora), Some(model)) = (&architecture.lora, model) {
            let config = lora.config(&model.name, architecture.is_multimodal());
            files.push((crate::model::adapter::CONFIG.into(), config.into()));
        } else {
            // transformers would round the weights to the type that the config names.
            let mut config = architecture.text_config();
            for key in ["dtype", "torch_dtype"] {
                config[key] = dtype.into();
            }
            files.push((super::CONFIG.into(), format!("{config:#}\n").into()));
        }
        if let Some(folder) = model.map(Self::text_folder) {
            for name in text_files(folder) {
                let path = folder.join(&name);
                files.push((name, std::fs::read(&path).at(path.display())?));
            }
        }
        Ok(files)
    }
}
