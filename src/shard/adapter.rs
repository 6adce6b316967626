//! What a run adds to a model: a low-rank adapter, and a value head.

use super::{ModelFamily, Module, Parameter, Role, Spec, TP, TransformerShape};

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
    pub(crate) const MAX_RANK: usize = 4096;

    /// An adapter of `rank` beside each of the `targets`.
    pub fn new(rank: usize, targets: &[impl AsRef<str>]) -> Self {
        Self { rank, targets: targets.iter().map(|it| it.as_ref().to_owned()).collect() }
    }

    /// `A` and `B` for `matrix`, if it is a target. Each is split where `tp` splits the matrix.
    fn pair(&self, family: &ModelFamily, matrix: &Parameter) -> Option<[Parameter; 2]> {
        let (module, target) = family.matrices().find(|&(it, _)| it == matrix.module)?;
        self.targets.iter().find(|&it| it == target)?;
        let [layers, outputs, inputs] = matrix.dims[..].try_into().ok()?;
        let axes = |dim| -> &[&str] { if matrix.spec.axes(dim) == [TP] { &[TP] } else { &[] } };
        let half = |role, ending: &str, dims: [usize; 3], axes: &[&[&str]]| {
            let name = format!("base_model.model.{}", matrix.name.replace("weight", ending));
            Parameter { name, dims: dims.into(), spec: Spec::new(axes), module, role }
        };
        Some([
            half(Role::LoraA, "lora_A.weight", [layers, self.rank, inputs], &[&[], &[], axes(2)]),
            half(Role::LoraB, "lora_B.weight", [layers, outputs, self.rank], &[&[], axes(1)]),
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
            Some(adapter) => {
                let pairs = plain.iter().filter_map(|it| adapter.pair(shape.family, it));
                Self { trained: pairs.flatten().collect(), frozen: plain }
            }
            None => Self { frozen: Vec::new(), trained: plain },
        };
        if has_value_head {
            let head = |role, name, size| Parameter::whole(Module::ValueHead, role, name, &[size]);
            parameters.trained.push(head(Role::Weight, "value_head.weight", shape.hidden));
            parameters.trained.push(head(Role::Bias, "value_head.bias", 1));
        }
        parameters
    }

    #[cfg(feature = "pjrt")]
    pub(crate) fn all(self) -> Vec<Parameter> {
        [self.frozen, self.trained].concat()
    }
}
