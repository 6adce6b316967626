//! safetensors files, read and written a shard at a time. They hold a tensor for each layer,
//! under its Hugging Face name, where the devices hold one stack.

mod read;
mod write;

pub(crate) use read::TensorFiles;
pub(super) use write::create;
pub(crate) use write::write;

use crate::shard::{Module, Parameter, Role};

pub(crate) const MODEL: &str = "model.safetensors";
pub(crate) const ADAPTER: &str = "adapter_model.safetensors";
pub(super) const VALUE_HEAD: &str = "value_head.safetensors";

/// `parameters` in runs, each with the file where transformers or PEFT looks for it.
pub(crate) fn by_file(
    parameters: &[Parameter],
) -> impl Iterator<Item = (&'static str, &[Parameter])> {
    let file = |parameter: &Parameter| match (parameter.module, parameter.role) {
        (_, Role::LoraA | Role::LoraB) => ADAPTER,
        (Module::ValueHead, _) => VALUE_HEAD,
        _ => MODEL,
    };
    parameters.chunk_by(move |a, b| file(a) == file(b)).map(move |run| (file(&run[0]), run))
}

/// What a text model calls a tensor of a model that may also see images, unless only those need it.
/// The hub's files have `language_model.model.`, and transformers' own names `model.language_model.`.
fn in_text_model(name: &str) -> Option<String> {
    let path = name.strip_prefix("model.").unwrap_or(name);
    let is_visual = path.starts_with("vision_tower.") || path.starts_with("multi_modal_projector.");
    (!is_visual).then(|| name.replacen("language_model.", "", 1))
}

/// The dimensions of each of a parameter's tensors in a file.
fn tensor_dims(parameter: &Parameter) -> &[usize] {
    &parameter.dims[usize::from(parameter.is_stacked())..]
}

/// The name and dimensions of each tensor of `parameters` in a file: one for each layer of a stack.
pub(super) fn tensors<'a>(
    prefix: &str,
    parameters: &'a [Parameter],
) -> impl Iterator<Item = (String, &'a [usize])> {
    parameters.iter().flat_map(move |it| {
        let count = if it.is_stacked() { it.dims[0] } else { 1 };
        (0..count).map(move |layer| (tensor_name(prefix, it, layer), tensor_dims(it)))
    })
}

pub(super) fn tensor_name(prefix: &str, parameter: &Parameter, layer: usize) -> String {
    format!("{prefix}{}", parameter.name.replace('*', &layer.to_string()))
}
