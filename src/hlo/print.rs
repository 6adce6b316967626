//! The graph as StableHLO text.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use super::custom::RESHAPE;
use super::graph::{Graph, Kind, Node, Tensor, Value};
use super::scan::Scan;
use crate::{DType, Shape};

/// The items with commas between them.
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// An attribute that holds integers.
pub(super) fn integers(items: impl IntoIterator<Item = usize>) -> String {
    let items = list(items);
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") }
}

/// The region of a reduction that joins two scalars by the operation `name`.
pub(super) fn combiner(name: &str, dtype: DType) -> String {
    let scalar = Shape::new(dtype, &[]);
    format!(
        "({{ ^bb0(%lhs: {scalar}, %rhs: {scalar}): %joined = stablehlo.{name} %lhs, %rhs : {scalar} \
         stablehlo.return %joined : {scalar} }})"
    )
}

impl Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "%v{}_{}", self.node, self.result)
    }
}

impl Tensor<'_> {
    pub(crate) fn name(self) -> String {
        self.value.to_string()
    }
}

impl Graph {
    /// The operations that compute the results from the program's parameters, one to a line.
    pub(crate) fn print(&self) -> String {
        let (block, mut lines) = (self.current_block(), Vec::new());
        let parameters = block.iter().filter(|&&id| matches!(self.node(id).kind, Kind::Parameter));
        let bound = parameters.map(|&node| Value { node, result: 0 }).collect();
        self.print_block(&mut lines, &block, &bound, &self.results.borrow());
        lines.join("\n")
    }

    fn print_block(
        &self,
        lines: &mut Vec<String>,
        block: &[usize],
        bound: &BTreeSet<Value>,
        results: &[Value],
    ) {
        for id in self.needed(block, results, |value| bound.contains(&value)).0 {
            let node = self.node(id);
            match &node.kind {
                Kind::Parameter => panic!("node {id} is used outside its loop"),
                Kind::Op { name, details, .. } => {
                    let operands = if *name == RESHAPE { &node.inputs[..1] } else { &node.inputs };
                    lines.push(format!(
                        "{} = \"stablehlo.{name}\"({}) {details} : ({}) -> ({})",
                        list((0..node.results.len()).map(|result| Value { node: id, result })),
                        list(operands),
                        list(operands.iter().map(|&input| self.tensor(input).shape())),
                        list(&node.results),
                    ));
                }
                Kind::Scan(scan) => self.print_scan(lines, id, &node, scan),
            }
        }
    }

    /// A `while` over a counter, the carried values and the stacks of outputs.
    fn print_scan(&self, lines: &mut Vec<String>, id: usize, node: &Node, scan: &Scan) {
        const INDEX: &str = "tensor<i32>";
        let carries = scan.carried.len();
        let (stacks, turns) = (&node.inputs[carries..], node.inputs[carries + scan.slices.len()]);
        let own = |role: &str| format!("%s{id}_{role}");
        let [zero, one, last, turn, more, following] =
            ["zero", "one", "last", "turn", "more", "following"].map(own);
        let index = if scan.reverse { own("index") } else { turn.clone() };
        let numbered = |role: &str, number: usize| own(&format!("{role}{number}"));
        // The operands and types that address this turn's slice of a stack.
        let start = |stack: &Shape| {
            let zeros = std::iter::repeat_n(&zero, stack.dims().len() - 1);
            let slice = Shape::new(stack.dtype(), &[&[1], &stack.dims()[1..]].concat());
            let types = list(stack.dims().iter().map(|_| INDEX));
            (list([&index].into_iter().chain(zeros)), types, slice)
        };

        for (name, value) in [(&zero, 0), (&one, 1), (&last, scan.length - 1)] {
            lines.push(format!("{name} = stablehlo.constant dense<{value}> : {INDEX}"));
        }
        let mut state = vec![format!("{turn} = {zero}")];
        let firsts = scan.carried.iter().zip(&node.inputs);
        state.extend(firsts.map(|(name, first)| format!("{name} = {first}")));
        for (number, stack) in node.results[carries..].iter().enumerate() {
            let [fill, empty] = ["fill", "empty"].map(|role| numbered(role, number));
            let scalar = Shape::new(stack.dtype(), &[]);
            lines.push(format!("{fill} = stablehlo.convert {zero} : ({INDEX}) -> {scalar}"));
            lines.push(format!(
                "{empty} = stablehlo.broadcast_in_dim {fill}, dims = [] : ({scalar}) -> {stack}"
            ));
            state.push(format!("{} = {empty}", numbered("stack", number)));
        }
        let results = list((0..node.results.len()).map(|result| Value { node: id, result }));
        let types = format!("{INDEX}, {}", list(&node.results));
        let counter = own("turns");
        lines.push(format!("{counter}, {results} = stablehlo.while({}) : {types}", list(state)));
        lines.push("cond {".into());
        lines.push(format!(
            "{more} = stablehlo.compare LT, {turn}, {turns} : ({INDEX}, {INDEX}) -> tensor<i1>"
        ));
        lines.push(format!("stablehlo.return {more} : tensor<i1>\n}} do {{"));
        if scan.reverse {
            lines.push(format!("{index} = stablehlo.subtract {last}, {turn} : {INDEX}"));
        }
        for (number, (&name, &stack)) in scan.slices.iter().zip(stacks).enumerate() {
            let (read, shape) = (numbered("read", number), self.tensor(stack).shape());
            let (start, start_types, slice) = start(&shape);
            lines.push(format!(
                "{read} = stablehlo.dynamic_slice {stack}, {start}, sizes = [{}] : ({shape}, {start_types}) -> {slice}",
                list(slice.dims())
            ));
            let flat = self.tensor(name).shape();
            lines.push(format!("{name} = stablehlo.reshape {read} : ({slice}) -> {flat}"));
        }
        self.print_block(lines, &scan.body, &scan.bound(), &scan.returned());
        lines.push(format!("{following} = stablehlo.add {turn}, {one} : {INDEX}"));
        let mut returned = vec![following];
        returned.extend(scan.next.iter().map(Value::to_string));
        let outputs = scan.outputs.iter().zip(&node.results[carries..]);
        for (number, (&output, shape)) in outputs.enumerate() {
            let [stack, entry, written] =
                ["stack", "entry", "written"].map(|role| numbered(role, number));
            let (start, start_types, slice) = start(shape);
            let flat = self.tensor(output).shape();
            lines.push(format!("{entry} = stablehlo.reshape {output} : ({flat}) -> {slice}"));
            lines.push(format!(
                "{written} = stablehlo.dynamic_update_slice {stack}, {entry}, {start} : ({shape}, {slice}, {start_types}) -> {shape}"
            ));
            returned.push(written);
        }
        lines.push(format!("stablehlo.return {} : {types}\n}}", list(returned)));
    }
}
