//! Reverse-mode differentiation. Each operation's rule stands beside the operation.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Gradient, Graph, Kind, Tensor, Value};

pub(super) type ByValue<'g> = BTreeMap<Value, Tensor<'g>>;

/// What a rule is given. It returns the cotangent of `inputs[wanted]`.
pub(crate) struct Pullback<'g, Wanted = usize> {
    pub(crate) inputs: Vec<Tensor<'g>>,
    pub(crate) output: Tensor<'g>,
    pub(crate) cotangent: Tensor<'g>,
    pub(crate) wanted: Wanted,
}

/// What a joint rule is given. It returns the cotangents of the `inputs`, at least those `wanted`.
pub(crate) type JointPullback<'g> = Pullback<'g, Vec<bool>>;

impl<'g> JointPullback<'g> {
    /// Asks `rule` for each cotangent that is wanted.
    pub(super) fn each(
        self,
        rule: impl Fn(&Pullback<'g>) -> Tensor<'g>,
    ) -> Vec<Option<Tensor<'g>>> {
        let Self { inputs, output, cotangent, wanted } = self;
        let pull = |wanted| rule(&Pullback { inputs: inputs.clone(), output, cotangent, wanted });
        (0..wanted.len()).map(|index| wanted[index].then(|| pull(index))).collect()
    }
}

impl<'g> Tensor<'g> {
    /// The gradient of this scalar with respect to each of `variables`.
    ///
    /// Inside a loop's body it follows the operations of that body alone.
    pub fn gradients(self, variables: &[Self]) -> Vec<Self> {
        let cotangents = self.cotangents(variables, &mut BTreeMap::new());
        variables.iter().map(|&variable| or_zeros(&cotangents, variable)).collect()
    }

    /// `sums` with the [gradients](Tensor::gradients) added. A loop adds to the sum of a stack as it
    /// goes, so that stack's own gradient takes no memory.
    pub(crate) fn add_gradients(self, variables: &[Self], sums: &[Self]) -> Vec<Self> {
        let mut sums = BTreeMap::from_iter(variables.iter().map(|it| it.value).zip(sums.to_vec()));
        let cotangents = self.cotangents(variables, &mut sums);
        let total = |variable: &Self| {
            let sum = sums[&variable.value];
            // Or the TPU compiler moves a table's reduce-scatter out of the loop, and sums it whole.
            let rest = cotangents.get(&variable.value).map(|rest| rest.barrier());
            rest.map_or(sum, |rest| sum + rest.convert(sum.dtype()))
        };
        variables.iter().map(total).collect()
    }

    fn cotangents(self, variables: &[Self], sums: &mut ByValue<'g>) -> ByValue<'g> {
        assert!(self.rank() == 0 && self.dtype().is_float(), "{} has no gradient", self.shape());
        let graph = self.graph;
        let seeds = [(self.value, self.full_like(1.0))];
        graph.pull_back(&graph.current_block(), &seeds, &graph.values(variables), sums)
    }

    /// The same value, through which no gradient flows.
    pub fn stop_gradient(self) -> Self {
        self.apply("reshape", String::new(), &self.dims(), Gradient::Stop)
    }
}

impl Graph {
    /// Carries the cotangents in `seeds` back through `block` to `variables`. What a loop finds for
    /// a stack that has one of `sums` goes there instead.
    pub(super) fn pull_back<'g>(
        &'g self,
        block: &[usize],
        seeds: &[(Value, Tensor<'g>)],
        variables: &[Value],
        sums: &mut ByValue<'g>,
    ) -> ByValue<'g> {
        let varying = self.varying(block, variables);
        let mut cotangents = BTreeMap::new();
        for &(value, cotangent) in seeds {
            accumulate(&mut cotangents, value, cotangent);
        }
        for &id in block.iter().rev() {
            let node = self.node(id);
            let wanted: Vec<_> = node.inputs.iter().map(|input| varying.contains(input)).collect();
            let results = (0..node.results.len()).map(|result| Value { node: id, result });
            let given: Vec<_> = results.map(|value| cotangents.get(&value).copied()).collect();
            if !wanted.contains(&true) || given.iter().all(Option::is_none) {
                continue;
            }
            let pulled = match &node.kind {
                Kind::Parameter | Kind::Op { gradient: Gradient::Stop, .. } => continue,
                Kind::Op { name, gradient: Gradient::Undefined, .. } => {
                    panic!("stablehlo.{name} has no gradient here: stop the gradient before it")
                }
                Kind::Op { gradient: Gradient::Rule(rule), .. } => rule(JointPullback {
                    inputs: node.inputs.iter().map(|&input| self.tensor(input)).collect(),
                    output: self.tensor(Value { node: id, result: 0 }),
                    cotangent: given[0].expect("the only result's cotangent"),
                    wanted,
                }),
                Kind::Scan(scan) => self.pull_back_scan(id, scan, &given, &wanted, sums),
            };
            for (&input, cotangent) in node.inputs.iter().zip(pulled) {
                if let Some(cotangent) = cotangent {
                    let shape = self.tensor(input).shape();
                    assert_eq!(cotangent.shape(), shape, "a cotangent's shape");
                    accumulate(&mut cotangents, input, cotangent);
                }
            }
        }
        cotangents
    }

    /// `variables`, and the floating-point values of `block` that change with them.
    fn varying(&self, block: &[usize], variables: &[Value]) -> BTreeSet<Value> {
        let mut varying: BTreeSet<_> = variables.iter().copied().collect();
        for &id in block {
            let node = self.node(id);
            let stops = matches!(node.kind, Kind::Op { gradient: Gradient::Stop, .. });
            if !stops && node.inputs.iter().any(|input| varying.contains(input)) {
                let floats = node.results.iter().enumerate().filter(|it| it.1.dtype().is_float());
                varying.extend(floats.map(|(result, _)| Value { node: id, result }));
            }
        }
        varying
    }
}

pub(super) fn or_zeros<'g>(cotangents: &ByValue<'g>, variable: Tensor<'g>) -> Tensor<'g> {
    cotangents.get(&variable.value).copied().unwrap_or_else(|| variable.full_like(0.0))
}

fn accumulate<'g>(sums: &mut ByValue<'g>, value: Value, term: Tensor<'g>) {
    sums.entry(value).and_modify(|sum| *sum = *sum + term).or_insert(term);
}
