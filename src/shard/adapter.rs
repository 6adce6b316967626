//! What a run adds to a model: a low-rank adapter, and a value head.

use super::{Parameter, Spec, TP, TransformerShape};

/// What PEFT puts before the name of each tensor.
pub(crate) const ADAPTER_PREFIX: &str = "base_model.model.";

/// The sizes of a LoRA adapter, which is trained in place of the model under it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The thin side of its matrices.
    pub rank: usize,
    /// The matrices of each layer that get a pair, such as `q_proj`.
    pub targets: Vec<String>,
}

/// A run's parameters on a mesh. Programs take the frozen ones first.
pub(crate) struct Parameters {
    pub(crate) frozen: Vec<Parameter>,
    pub(crate) trained: Vec<Parameter>,
}

impl Adapter {
    /// An adapter of `rank` beside each of the `targets`.
    pub fn new(rank: usize, targets: &[impl AsRef<str>]) -> Self {
        Self { rank, targets: targets.iter().map(|it| it.as_ref().to_owned()).collect() }
    }

    /// `A` and `B` for `matrix`, if it is a target. Each is split where `tp` splits the matrix.
    pub(crate) fn pair(&self, matrix: &Parameter) -> Option<[Parameter; 2]> {
        let module = matrix.name.strip_suffix(".weight")?;
        self.targets.iter().find(|&target| module.rsplit('.').next() == Some(target))?;
        let [layers, outputs, inputs] = matrix.dims[..].try_into().ok()?;
        let axes = |dim| -> &[&str] { if matrix.spec.axes(dim) == [TP] { &[TP] } else { &[] } };
        let half = |half: &str, dims: [usize; 3], spec| Parameter {
            name: format!("{ADAPTER_PREFIX}{module}.lora_{half}.weight"),
            dims: dims.into(),
            spec,
        };
        Some([
            half("A", [layers, self.rank, inputs], Spec::new(&[&[], &[], axes(2)])),
            half("B", [layers, outputs, self.rank], Spec::new(&[&[], axes(1)])),
        ])
    }
}

impl Parameters {
    /// Those of a model of `shape`, whose own are `plain`.
    pub(crate) fn new(
        shape: &TransformerShape,
        plain: Vec<Parameter>,
        adapter: Option<&Adapter>,
        has_value_head: bool,
    ) -> Self {
        let mut parameters = match adapter {
            Some(adapter) => Self {
                trained: plain.iter().filter_map(|it| adapter.pair(it)).flatten().collect(),
                frozen: plain,
            },
            None => Self { frozen: Vec::new(), trained: plain },
        };
        if has_value_head {
            let head = [("value_head.weight", shape.hidden), ("value_head.bias", 1)];
            parameters.trained.extend(head.map(|(name, size)| Parameter {
                name: name.into(),
                dims: vec![size],
                spec: Spec::default(),
            }));
        }
        parameters
    }

    #[cfg(feature = "pjrt")]
    pub(crate) fn all(self) -> Vec<Parameter> {
        [self.frozen, self.trained].concat()
    }
}
