//! The graph of operations, and handles to its values.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::gradient::{JointPullback, Pullback};
use super::host::{HostProduct, Origin};
use super::scan::Scan;
use crate::{DType, Shape};

/// One result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    pub(super) node: usize,
    pub(super) result: usize,
}

type JointRule = dyn for<'g> Fn(JointPullback<'g>) -> Vec<Option<Tensor<'g>>>;

/// What a gradient does when it reaches an operation.
#[derive(Clone)]
pub(super) enum Gradient {
    /// The output counts as a constant.
    Stop,
    /// Reaching it is a bug; a silent zero would hide that.
    Undefined,
    Rule(Rc<JointRule>),
}

impl Gradient {
    pub(super) fn rule(rule: impl for<'g> Fn(&Pullback<'g>) -> Tensor<'g> + 'static) -> Self {
        Self::Rule(Rc::new(move |at| at.each(&rule)))
    }
}

#[derive(Clone)]
pub(super) enum Kind {
    /// An argument of the program or of a loop's body.
    Parameter,
    /// `details` is the regions and attributes, in MLIR's generic form.
    Op {
        name: &'static str,
        details: String,
        gradient: Gradient,
    },
    Scan(Scan),
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) inputs: Vec<Value>,
    pub(super) results: Vec<Shape>,
    pub(super) kind: Kind,
}

/// The operations of one program, in the order in which they were made.
pub struct Graph {
    pub(super) nodes: RefCell<Vec<Rc<Node>>>,
    /// The nodes of the program, then of each loop body that is being built.
    blocks: RefCell<Vec<Vec<usize>>>,
    pub(super) results: RefCell<Vec<Value>>,
    /// Whether the program may call the host's kernels.
    pub(crate) has_host_kernels: bool,
    /// By slice or window, for the host's kernels.
    pub(super) origins: RefCell<BTreeMap<Value, Origin>>,
    /// By result, so that a sum can take one in without its being written out.
    pub(super) host_products: RefCell<BTreeMap<Value, HostProduct>>,
    /// The weights that the host's product has yet to round, whole or a window at a time.
    pub(super) weights: RefCell<BTreeSet<Value>>,
    /// What counts as a product for [`Keep::Products`](super::Keep::Products), though it is none.
    pub(super) sums_of_products: RefCell<BTreeSet<Value>>,
}

/// A value in a [`Graph`].
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    pub(super) graph: &'g Graph,
    pub(super) value: Value,
}

impl Graph {
    pub(crate) fn new() -> Self {
        Self {
            nodes: RefCell::default(),
            blocks: RefCell::new(vec![Vec::new()]),
            results: RefCell::default(),
            has_host_kernels: false,
            origins: RefCell::default(),
            host_products: RefCell::default(),
            weights: RefCell::default(),
            sums_of_products: RefCell::default(),
        }
    }

    /// Only what a result needs is printed.
    pub(crate) fn add_result(&self, tensor: Tensor<'_>) {
        self.results.borrow_mut().extend(self.values(&[tensor]));
    }

    pub(crate) fn parameter(&self, shape: Shape) -> Tensor<'_> {
        self.push(Node { inputs: Vec::new(), results: vec![shape], kind: Kind::Parameter })[0]
    }

    pub(super) fn op<'g>(
        &'g self,
        name: &'static str,
        inputs: &[Tensor<'g>],
        details: String,
        result: Shape,
        gradient: Gradient,
    ) -> Tensor<'g> {
        let kind = Kind::Op { name, details, gradient };
        self.push(Node { inputs: self.values(inputs), results: vec![result], kind })[0]
    }

    pub(super) fn push(&self, node: Node) -> Vec<Tensor<'_>> {
        let (id, results) = (self.nodes.borrow().len(), node.results.len());
        self.nodes.borrow_mut().push(Rc::new(node));
        self.blocks.borrow_mut().last_mut().expect("the program's block").push(id);
        (0..results).map(|result| self.tensor(Value { node: id, result })).collect()
    }

    /// Runs `build`, and returns the nodes that it made instead of adding them to this block.
    pub(super) fn in_block<T>(&self, build: impl FnOnce() -> T) -> (Vec<usize>, T) {
        self.blocks.borrow_mut().push(Vec::new());
        let built = build();
        (self.blocks.borrow_mut().pop().expect("the block just pushed"), built)
    }

    pub(super) fn current_block(&self) -> Vec<usize> {
        self.blocks.borrow().last().expect("the program's block").clone()
    }

    pub(super) fn node(&self, id: usize) -> Rc<Node> {
        Rc::clone(&self.nodes.borrow()[id])
    }

    pub(super) fn tensor(&self, value: Value) -> Tensor<'_> {
        Tensor { graph: self, value }
    }

    pub(super) fn values(&self, tensors: &[Tensor<'_>]) -> Vec<Value> {
        assert!(tensors.iter().all(|it| std::ptr::eq(it.graph, self)), "a tensor of another graph");
        tensors.iter().map(|tensor| tensor.value).collect()
    }
}

impl<'g> Tensor<'g> {
    /// The graph that this value is in.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// The element type and dimensions.
    pub fn shape(self) -> Shape {
        self.graph.node(self.value.node).results[self.value.result].clone()
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.shape().dtype()
    }

    /// The dimensions.
    pub fn dims(self) -> Vec<usize> {
        self.shape().dims().to_vec()
    }

    /// The dimensions of a tensor of rank `RANK`.
    pub fn sizes<const RANK: usize>(self) -> [usize; RANK] {
        self.dims().try_into().unwrap_or_else(|dims| panic!("{dims:?} is not of rank {RANK}"))
    }

    pub(super) fn rank(self) -> usize {
        self.dims().len()
    }

    /// An operation on this tensor alone, whose result has its element type and `dims`.
    pub(super) fn apply(
        self,
        name: &'static str,
        details: String,
        dims: &[usize],
        gradient: Gradient,
    ) -> Self {
        self.graph.op(name, &[self], details, Shape::new(self.dtype(), dims), gradient)
    }
}
