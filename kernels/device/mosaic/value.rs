//! The operations in a kernel's functions, on scalars and on matrices in registers.

use std::cell::RefCell;
use std::{fmt, ops};

use crate::DType;
use crate::hlo::list;

/// A value's name in its function.
#[derive(Clone, Copy)]
pub(in crate::device_kernels) struct Id(usize);

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "%v{}", self.0)
    }
}

/// Its arguments are a point of the grid, the prefetched vector, and then blocks.
pub(super) struct Function {
    /// By [`Id`].
    types: RefCell<Vec<String>>,
    arguments: RefCell<Vec<Id>>,
    text: RefCell<String>,
}

#[derive(Clone, Copy)]
pub(in crate::device_kernels) struct Value<'k> {
    function: &'k Function,
    id: Id,
    dtype: DType,
    /// A scalar has none.
    dims: Option<[usize; 2]>,
}

/// A matrix in the chip's fast memory.
pub(in crate::device_kernels) struct Block<'k>(Value<'k>);

#[derive(Clone, Copy)]
pub(in crate::device_kernels) struct Point<'k> {
    pub(in crate::device_kernels) indices: [Value<'k>; 3],
}

const PREFETCHED: Id = Id(3);

fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::I32 => "i32",
        DType::Bf16 => "bf16",
        DType::F32 => "f32",
        DType::U32 | DType::F64 => panic!("Mosaic kernels do not take {dtype:?}"),
    }
}

fn type_of(dtype: DType, dims: Option<[usize; 2]>) -> String {
    let element = element(dtype);
    dims.map_or(element.into(), |[rows, columns]| format!("vector<{rows}x{columns}x{element}>"))
}

fn bits(value: f64) -> String {
    format!("0x{:08X}", (value as f32).to_bits())
}

impl Function {
    pub(super) fn new(prefetched: usize) -> Self {
        let mut types = vec!["i32".to_owned(); 3];
        types.push(format!("memref<{prefetched}xi32, #tpu.memory_space<smem>>"));
        let arguments = RefCell::new((0..types.len()).map(Id).collect());
        Self { types: RefCell::new(types), arguments, text: RefCell::default() }
    }

    pub(super) fn point(&self) -> Point<'_> {
        let index = |at| Value { function: self, id: Id(at), dtype: DType::I32, dims: None };
        Point { indices: [0, 1, 2].map(index) }
    }

    /// Adds an argument.
    pub(super) fn block(&self, dtype: DType, dims @ [rows, columns]: [usize; 2]) -> Block<'_> {
        let kind = format!("memref<{rows}x{columns}x{}, #tpu.memory_space<vmem>>", element(dtype));
        let id = self.declare(kind);
        self.arguments.borrow_mut().push(id);
        Block(Value { function: self, id, dtype, dims: Some(dims) })
    }

    pub(super) fn print(&self, name: &str, returned: &[Id], attributes: &str) -> String {
        self.statement("func.return", returned, "", "");
        let arguments = self.arguments.borrow();
        format!(
            "\"stable_mosaic.func.func\"() ({{\n^bb0({}):\n{}}}) {{function_type = ({}) -> ({}), \
             sym_name = \"{name}\"{attributes}}} : () -> ()\n",
            list(arguments.iter().map(|&id| format!("{id}: {}", self.types(&[id])))),
            self.text.borrow(),
            self.types(&arguments),
            self.types(returned),
        )
    }

    fn declare(&self, kind: String) -> Id {
        let mut types = self.types.borrow_mut();
        types.push(kind);
        Id(types.len() - 1)
    }

    fn types(&self, ids: &[Id]) -> String {
        list(ids.iter().map(|id| self.types.borrow()[id.0].clone()))
    }

    fn write(&self, text: &str) {
        self.text.borrow_mut().push_str(text);
    }

    fn statement(&self, name: &str, operands: &[Id], attributes: &str, result: &str) {
        let (names, types) = (list(operands), self.types(operands));
        self.write(&format!(
            "\"stable_mosaic.{name}\"({names}) {{{attributes}}} : ({types}) -> ({result})\n"
        ));
    }

    fn op(&self, name: &str, operands: &[Id], attributes: &str, result: &str) -> Id {
        let id = self.declare(result.into());
        self.write(&format!("{id} = "));
        self.statement(name, operands, attributes, result);
        id
    }

    fn constant(&self, literal: &str, kind: &str) -> Id {
        self.op("arith.constant", &[], &format!("value = {literal} : {kind}"), kind)
    }
}

impl<'k> Point<'k> {
    pub(in crate::device_kernels) fn number(self, value: usize) -> Value<'k> {
        self.indices[0].constant(value as f64)
    }

    /// A matrix in which each element is its index along `dim`.
    pub(in crate::device_kernels) fn iota(self, dims: [usize; 2], dim: usize) -> Value<'k> {
        let like = Value { dims: Some(dims), ..self.indices[0] };
        like.op("tpu.iota", &[], &format!("dimensions = array<i32: {dim}>"))
    }

    pub(in crate::device_kernels) fn prefetched(self, index: Value<'k>) -> Value<'k> {
        let place = index.function.op("arith.index_cast", &[index.id], "", "index");
        index.op("memref.load", &[PREFETCHED, place], "")
    }
}

impl<'k> Block<'k> {
    pub(in crate::device_kernels) fn load(&self) -> Value<'k> {
        let zero = self.0.function.constant("0", "index");
        self.0.op("vector.load", &[self.0.id, zero, zero], "")
    }

    pub(in crate::device_kernels) fn store(&self, value: Value<'k>) {
        let (value, zero) = (value.broadcast(self.0.dims), self.0.function.constant("0", "index"));
        self.0.function.statement("vector.store", &[value.id, self.0.id, zero, zero], "", "");
    }

    pub(in crate::device_kernels) fn fill(&self, value: f64) {
        self.store(self.0.constant(value));
    }
}

/// These mean what those of a [`Tensor`](crate::hlo::Tensor) do.
impl Value<'_> {
    pub(in crate::device_kernels) fn id(self) -> Id {
        self.id
    }

    pub(in crate::device_kernels) fn dtype(self) -> DType {
        self.dtype
    }

    pub(in crate::device_kernels) fn constant(self, value: f64) -> Self {
        assert!(matches!(self.dtype, DType::I32 | DType::F32), "a constant of 32 bits");
        let literal = if self.dtype == DType::I32 { value.to_string() } else { bits(value) };
        Self { id: self.function.constant(&literal, element(self.dtype)), dims: None, ..self }
    }

    /// Runs what `body` adds only if this scalar is true.
    pub(in crate::device_kernels) fn then(self, body: impl FnOnce()) {
        const YIELD: &str = "\"stable_mosaic.scf.yield\"() : () -> ()\n";
        self.function.write(&format!("\"stable_mosaic.scf.if\"({}) ({{\n", self.id));
        body();
        self.function.write(&format!("{YIELD}}}, {{\n{YIELD}}}) : (i1) -> ()\n"));
    }

    /// In float32, summed over one dimension of each.
    pub(in crate::device_kernels) fn matmul(self, other: Self, [left, right]: [usize; 2]) -> Self {
        let (own, others) = (1 - left, 1 - right);
        let dims = self.dims.zip(other.dims).map(|(rows, columns)| [rows[own], columns[others]]);
        let (like, kind) = (Self { dtype: DType::F32, dims, ..self }, type_of(DType::F32, dims));
        let is_wide = self.dtype == DType::F32;
        let precision = if is_wide { ", precision = #tpu.contract_precision<fp32>" } else { "" };
        let attributes = format!(
            "dimension_numbers = #tpu.dot_dimension_numbers<[{left}], [{right}], [{own}], [{others}], \
             [0, {own}, 1, {others}], [], []>, transpose_lhs = false, transpose_rhs = false{precision}"
        );
        let zeros = self.function.constant("dense<0.0>", &kind);
        like.op("tpu.matmul", &[self.id, other.id, zeros], &attributes)
    }

    /// It only narrows.
    pub(in crate::device_kernels) fn convert(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            self
        } else {
            Self { dtype, ..self }.op("arith.truncf", &[self.id], "")
        }
    }

    pub(in crate::device_kernels) fn exp(self) -> Self {
        self.op("math.exp", &[self.id], "")
    }

    pub(in crate::device_kernels) fn log(self) -> Self {
        self.op("math.log", &[self.id], "")
    }

    pub(in crate::device_kernels) fn row_max(self) -> Self {
        self.reduce("maximumf", f64::NEG_INFINITY)
    }

    pub(in crate::device_kernels) fn row_sum(self) -> Self {
        self.reduce("add", 0.0)
    }

    pub(in crate::device_kernels) fn maximum(self, other: Self) -> Self {
        self.arithmetic(["maxsi", "maximumf"], other)
    }

    /// For integers.
    pub(in crate::device_kernels) fn at_most(self, other: Self) -> Self {
        const SIGNED_AT_MOST: &str = "predicate = 3 : i64";
        let [left, right] = together([self, other]);
        Self { dtype: DType::Bool, ..left }.op("arith.cmpi", &[left.id, right.id], SIGNED_AT_MOST)
    }

    pub(in crate::device_kernels) fn select(self, if_true: Self, if_false: Self) -> Self {
        let operands = together([self, if_true, if_false]);
        operands[1].op("arith.select", &operands.map(|it| it.id), "")
    }

    /// An operation whose result has this value's type.
    fn op(self, name: &str, operands: &[Id], attributes: &str) -> Self {
        let id = self.function.op(name, operands, attributes, &type_of(self.dtype, self.dims));
        Self { id, ..self }
    }

    fn broadcast(self, dims: Option<[usize; 2]>) -> Self {
        if dims == self.dims {
            self
        } else {
            Self { dims, ..self }.op("vector.broadcast", &[self.id], "")
        }
    }

    /// `names` are for integers and for floats.
    fn arithmetic(self, names: [&str; 2], other: Self) -> Self {
        let ([left, right], name) =
            (together([self, other]), names[usize::from(self.dtype.is_float())]);
        left.op(&format!("arith.{name}"), &[left.id, right.id], "")
    }

    fn reduce(self, kind: &str, identity: f64) -> Self {
        let [rows, _] = self.dims.expect("a matrix");
        let flat = format!("vector<{rows}xf32>");
        let first = self.function.constant(&format!("dense<{}>", bits(identity)), &flat);
        let attributes = format!("kind = #vector.kind<{kind}>, reduction_dims = array<i64: 1>");
        let reduced =
            self.function.op("vector.multi_reduction", &[self.id, first], &attributes, &flat);
        Self { dims: Some([rows, 1]), ..self }.op("vector.shape_cast", &[reduced], "")
    }
}

fn together<const N: usize>(values: [Value<'_>; N]) -> [Value<'_>; N] {
    let dims =
        values.iter().filter_map(|it| it.dims).reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])]);
    values.map(|value| value.broadcast(dims))
}

macro_rules! operators {
    ($($trait:ident $method:ident $names:expr),*) => {$(
        impl ops::$trait for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.arithmetic($names, other)
            }
        }
    )*};
}

operators!(Add add ["addi", "addf"], Sub sub ["subi", "subf"], Mul mul ["muli", "mulf"],
    Div div ["divsi", "divf"], BitAnd bitand ["andi", "andi"]);
