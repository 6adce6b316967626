//! Loops over the first dimension of stacked arrays, and their gradient.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::collective::REDUCE_SCATTER;
use super::custom::CUSTOM_CALL;
use super::dot::DOT;
use super::gradient::{ByValue, or_zeros};
use super::graph::{Graph, Kind, Node, Tensor, Value};
use super::host::Origin;
use crate::{DType, Shape};

/// What a loop stores in each turn for its gradient, beside the carried values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// The results of matrix products, of their sums over devices, and of kernels and inner loops.
    /// The rest is cheap to redo.
    Products,
    /// Nothing: the gradient runs the whole body again.
    Nothing,
}

/// A loop. Its node's inputs are the first carried values, the stacks, the number of turns, and
/// the outer values that the body uses. Its results are the last carried values, then the stacks
/// of `outputs`.
#[derive(Clone)]
pub(super) struct Scan {
    pub(super) length: usize,
    pub(super) reverse: bool,
    pub(super) body: Vec<usize>,
    /// What the body calls the carried values and this turn's slices of the stacks.
    pub(super) carried: Vec<Value>,
    pub(super) slices: Vec<Value>,
    /// What the body returns.
    pub(super) next: Vec<Value>,
    pub(super) outputs: Vec<Value>,
    /// `None` for a loop that may stop early, which has no gradient.
    keep: Option<Keep>,
}

impl Scan {
    pub(super) fn bound(&self) -> BTreeSet<Value> {
        self.carried.iter().chain(&self.slices).copied().collect()
    }

    pub(super) fn returned(&self) -> Vec<Value> {
        [&self.next[..], &self.outputs].concat()
    }
}

impl Tensor<'_> {
    /// The sum of two products. Under [`Keep::Products`] a loop stores that, and not both of them.
    pub(crate) fn plus_product(self, other: Self) -> Self {
        let sum = self + other;
        self.graph.sums_of_products.borrow_mut().insert(sum.value);
        sum
    }
}

impl Graph {
    /// Calls `body(carried, slices)` on each slice of `stacks` along their first dimension, and
    /// returns what the last turn carried on. The body is built once, whatever the length.
    pub fn scan<'g>(
        &'g self,
        first: &[Tensor<'g>],
        stacks: &[Tensor<'g>],
        keep: Keep,
        body: impl FnOnce(&[Tensor<'g>], &[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        let length = stacks[0].dims()[0];
        let (counter, turns) =
            (self.iota(DType::U32, &[length], 0), self.scalar(DType::I32, length as f64));
        let wholes = Vec::from_iter(stacks.iter().map(|stack| stack.stop_gradient().value));
        let stacks = [stacks, &[counter][..usize::from(self.has_host_kernels)]].concat();
        let scan = self.build_scan(first, &stacks, Some(keep), |carried, slices| {
            let (slices, index) = slices.split_at(wholes.len());
            for ((slice, &stack), index) in slices.iter().zip(&wholes).zip(index.iter().cycle()) {
                self.origins.borrow_mut().insert(slice.value, Origin { stack, index: index.value });
            }
            body(carried, slices)
        });
        self.push_scan(scan, first, &stacks, turns)
    }

    /// As [`Graph::scan`], over only the first `turns` slices. The loop itself has no gradient,
    /// though its body may take one.
    pub fn scan_first<'g>(
        &'g self,
        turns: Tensor<'g>,
        first: &[Tensor<'g>],
        stacks: &[Tensor<'g>],
        body: impl FnOnce(&[Tensor<'g>], &[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        self.push_scan(self.build_scan(first, stacks, None, body), first, stacks, turns)
    }

    /// Calls `body(turn, carried)` for each `turn` below `turns`, an unsigned scalar of at most
    /// `most`. It has no gradient.
    pub(crate) fn repeat<'g, const N: usize>(
        &'g self,
        (turns, most): (Tensor<'g>, usize),
        first: [Tensor<'g>; N],
        body: impl FnOnce(Tensor<'g>, [Tensor<'g>; N]) -> [Tensor<'g>; N],
    ) -> [Tensor<'g>; N] {
        let (turns, counter) = (turns.convert(DType::I32), self.iota(DType::U32, &[most], 0));
        let last = self.scan_first(turns, &first, &[counter], |carried, turn| {
            body(turn[0], std::array::from_fn(|at| carried[at])).into()
        });
        std::array::from_fn(|at| last[at])
    }

    /// [`Graph::repeat`] for a number of turns that is known.
    pub(crate) fn count_to<'g, const N: usize>(
        &'g self,
        turns: usize,
        first: [Tensor<'g>; N],
        body: impl FnOnce(Tensor<'g>, [Tensor<'g>; N]) -> [Tensor<'g>; N],
    ) -> [Tensor<'g>; N] {
        self.repeat((self.scalar(DType::U32, turns as f64), turns), first, body)
    }

    fn build_scan<'g>(
        &'g self,
        first: &[Tensor<'g>],
        stacks: &[Tensor<'g>],
        keep: Option<Keep>,
        body: impl FnOnce(&[Tensor<'g>], &[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Scan {
        let length = stacks[0].dims()[0];
        assert!(stacks.iter().all(|stack| stack.dims()[0] == length), "stacks of unequal length");
        let (body, (carried, slices, next)) = self.in_block(|| {
            let carried: Vec<_> = first.iter().map(|it| self.parameter(it.shape())).collect();
            let slice = |it: &Tensor<'g>| self.parameter(Shape::new(it.dtype(), &it.dims()[1..]));
            let slices: Vec<_> = stacks.iter().map(slice).collect();
            let next = body(&carried, &slices);
            let shapes =
                |tensors: &[Tensor<'g>]| Vec::from_iter(tensors.iter().map(|it| it.shape()));
            assert_eq!(shapes(&next), shapes(first), "carry");
            (self.values(&carried), self.values(&slices), self.values(&next))
        });
        Scan { length, reverse: false, body, carried, slices, next, outputs: Vec::new(), keep }
    }

    fn push_scan<'g>(
        &'g self,
        scan: Scan,
        first: &[Tensor<'g>],
        stacks: &[Tensor<'g>],
        turns: Tensor<'g>,
    ) -> Vec<Tensor<'g>> {
        let bound = scan.bound();
        let outer = self.needed(&scan.body, &scan.returned(), |value| bound.contains(&value)).1;
        let mut inputs = self.values(&[first, stacks, &[turns]].concat());
        inputs.extend(outer.difference(&bound));
        let mut results: Vec<_> = first.iter().map(|tensor| tensor.shape()).collect();
        results.extend(scan.outputs.iter().map(|&value| self.stacked(value, scan.length)));
        self.push(Node { inputs, results, kind: Kind::Scan(scan) })
    }

    fn stacked(&self, value: Value, length: usize) -> Shape {
        let shape = self.tensor(value).shape();
        Shape::new(shape.dtype(), &[&[length], shape.dims()].concat())
    }

    /// The nodes of `block` that `results` need, in order, and the values that those take from
    /// elsewhere: from outside the block, or because they are `given`.
    pub(super) fn needed(
        &self,
        block: &[usize],
        results: &[Value],
        given: impl Fn(Value) -> bool,
    ) -> (BTreeSet<usize>, BTreeSet<Value>) {
        let (mut nodes, mut taken, mut open) = (BTreeSet::new(), BTreeSet::new(), results.to_vec());
        while let Some(value) = open.pop() {
            if given(value) || block.binary_search(&value.node).is_err() {
                taken.insert(value);
            } else if nodes.insert(value.node) {
                open.extend(&self.node(value.node).inputs);
            }
        }
        (nodes, taken)
    }

    /// The gradient of loop `id` is a loop that runs backwards.
    ///
    /// Its body is the forward body's own nodes followed by their pullback. A forward value that
    /// it does not compute again is stacked by the forward loop, and handed back under its name.
    pub(super) fn pull_back_scan<'g>(
        &'g self,
        id: usize,
        forward: &Scan,
        given: &[Option<Tensor<'g>>],
        wanted: &[bool],
        sums: &mut ByValue<'g>,
    ) -> Vec<Option<Tensor<'g>>> {
        let keep = forward.keep.expect("this loop has no gradient");
        assert!(given[forward.carried.len()..].iter().all(Option::is_none), "a second derivative");
        let inputs = self.node(id).inputs.clone();
        let (carries, slices) = (forward.carried.len(), forward.slices.len());
        let is_float = |&index: &usize| self.tensor(inputs[index]).dtype().is_float();
        let is_wanted = |&index: &usize| wanted[index];
        // Four lists of places in `inputs`.
        let flowing: Vec<_> = (0..carries).filter(is_float).collect();
        let (added, stacked): (Vec<_>, Vec<_>) = (carries..carries + slices)
            .filter(is_wanted)
            .partition(|&index| sums.contains_key(&inputs[index]));
        let summed: Vec<_> = (carries + slices..inputs.len()).filter(is_wanted).collect();
        let places = [&flowing[..], &summed, &added, &stacked].concat();
        let inside = [&forward.carried[..], &forward.slices, &inputs[carries + slices..]].concat();

        let zeros = |index: usize| self.tensor(inputs[index]).full_like(0.0);
        let mut first: Vec<_> =
            flowing.iter().map(|&index| given[index].unwrap_or_else(|| zeros(index))).collect();
        first.extend(summed.iter().map(|&index| zeros(index)));
        let first_added = first.len();
        first.extend(added.iter().map(|&index| sums[&inputs[index]]));
        let (pullback, (carried, turn, mut next)) = self.in_block(|| {
            let carried: Vec<_> = first.iter().map(|it| self.parameter(it.shape())).collect();
            let turn = self.parameter(Shape::new(DType::U32, &[]));
            let returned = flowing.iter().map(|&index| forward.next[index]);
            let seeds: Vec<_> = returned.zip(carried.iter().copied()).collect();
            let variables: Vec<_> = places.iter().map(|&index| inside[index]).collect();
            let found = self.pull_back(&forward.body, &seeds, &variables, &mut ByValue::new());
            let mut pulled =
                Vec::from_iter(variables.iter().map(|&it| or_zeros(&found, self.tensor(it))));
            for (at, &sum) in carried.iter().enumerate().skip(flowing.len()) {
                let term = pulled[at].convert(sum.dtype());
                pulled[at] =
                    if at < first_added { sum + term } else { sum.add_to_window(turn, term) };
            }
            (self.values(&carried), turn.value, self.values(&pulled))
        });

        let body = [&forward.body[..], &pullback].concat();
        let bound = forward.bound();
        let from_forward = |value: Value| {
            let costly = matches!(
                self.node(value.node).kind,
                Kind::Op { name: DOT | REDUCE_SCATTER | CUSTOM_CALL, .. } | Kind::Scan(_)
            ) || self.sums_of_products.borrow().contains(&value);
            bound.contains(&value)
                || keep == Keep::Products && costly && forward.body.contains(&value.node)
        };
        let is_given = |value| from_forward(value) || value == turn || carried.contains(&value);
        let taken = self.needed(&body, &next, is_given).1;
        let mut residuals: Vec<_> =
            taken.into_iter().filter(|&value| from_forward(value)).collect();
        let stack_of =
            |&value: &Value| match forward.slices.iter().position(|&slice| slice == value) {
                Some(index) => self.tensor(inputs[carries + index]),
                None => self.add_output(id, value, forward.length),
            };
        let mut stacks: Vec<_> = residuals.iter().map(stack_of).collect();
        if !added.is_empty() {
            residuals.push(turn);
            stacks.push(self.iota(DType::U32, &[forward.length], 0));
        }
        let outputs = next.split_off(carried.len());
        let (length, reverse) = (forward.length, !forward.reverse);
        let backward =
            Scan { length, reverse, body, carried, slices: residuals, next, outputs, keep: None };
        let results =
            self.push_scan(backward, &first, &stacks, self.tensor(inputs[carries + slices]));

        let mut cotangents = vec![None; inputs.len()];
        for (index, result) in places.into_iter().zip(results) {
            if added.contains(&index) {
                sums.insert(inputs[index], result);
            } else {
                cotangents[index] = wanted[index].then_some(result);
            }
        }
        cotangents
    }

    /// Makes loop `id` also return the stack of `value`.
    fn add_output(&self, id: usize, value: Value, length: usize) -> Tensor<'_> {
        let shape = self.stacked(value, length);
        let mut nodes = self.nodes.borrow_mut();
        let node = Rc::make_mut(&mut nodes[id]);
        let Kind::Scan(scan) = &mut node.kind else { unreachable!("node {id} is a loop") };
        scan.outputs.push(value);
        node.results.push(shape);
        self.tensor(Value { node: id, result: node.results.len() - 1 })
    }
}
