//! Operations on each element.

use std::ops;

use super::graph::{Gradient, Tensor};
use super::layout::broadcast_together;
use crate::{DType, Shape};

impl<'g> Tensor<'g> {
    /// `e^x`.
    pub fn exp(self) -> Self {
        self.unary("exponential", Gradient::rule(|at| at.cotangent * at.output))
    }

    /// The natural logarithm.
    pub fn log(self) -> Self {
        self.unary("log", Gradient::rule(|at| at.cotangent / at.inputs[0]))
    }

    /// `log(1 + x)`, exact near zero.
    pub fn log1p(self) -> Self {
        self.unary("log_plus_one", Gradient::rule(|at| at.cotangent / (at.inputs[0] + 1.0)))
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.unary("sqrt", Gradient::rule(|at| at.cotangent * 0.5 / at.output))
    }

    /// `1 / sqrt(x)`.
    pub fn rsqrt(self) -> Self {
        self.unary("rsqrt", Gradient::rule(|at| at.cotangent * -0.5 * (at.output / at.inputs[0])))
    }

    /// `1 / (1 + e^-x)`.
    pub fn sigmoid(self) -> Self {
        self.unary("logistic", Gradient::rule(|at| at.cotangent * at.output * (-at.output + 1.0)))
    }

    /// The hyperbolic tangent.
    pub fn tanh(self) -> Self {
        self.unary("tanh", Gradient::rule(|at| at.cotangent * (-(at.output * at.output) + 1.0)))
    }

    /// `|x|`. Its slope at 0 is that on the left, as `relu`'s is, so a sum of the two is smooth there.
    pub fn abs(self) -> Self {
        -self.minimum(-self)
    }

    /// `max(x, 0)`.
    pub fn relu(self) -> Self {
        let gradient = Gradient::rule(|at| {
            let zero = at.cotangent.constant(0.0);
            at.output.at_most(zero).select(zero, at.cotangent)
        });
        self.binary("maximum", self.constant(0.0), gradient)
    }

    /// The sine.
    pub fn sin(self) -> Self {
        self.unary("sine", Gradient::rule(|at| at.cotangent * at.inputs[0].cos()))
    }

    /// The cosine.
    pub fn cos(self) -> Self {
        self.unary("cosine", Gradient::rule(|at| -at.cotangent * at.inputs[0].sin()))
    }

    /// The smaller of the two. At a tie the gradient goes to `self`.
    pub fn minimum(self, other: Self) -> Self {
        self.binary("minimum", other, choice_rule(0))
    }

    /// The larger of the two. At a tie the gradient goes to `self`.
    pub fn maximum(self, other: Self) -> Self {
        self.binary("maximum", other, choice_rule(1))
    }

    /// The same values as `dtype`.
    pub fn convert(self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self;
        }
        let gradient = Gradient::rule(|at| at.cotangent.convert(at.inputs[0].dtype()));
        self.graph.op("convert", &[self], String::new(), Shape::new(dtype, &self.dims()), gradient)
    }

    /// `self == other`.
    pub fn equals(self, other: Self) -> Self {
        self.compare("EQ", other)
    }

    /// `self <= other`.
    pub fn at_most(self, other: Self) -> Self {
        self.compare("LE", other)
    }

    /// `if_true` where this tensor is true, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        assert_eq!((self.dtype(), if_true.dtype()), (DType::Bool, if_false.dtype()), "select");
        let inputs = broadcast_together([self, if_true, if_false]);
        let gradient = Gradient::rule(|at| {
            let choices = [at.cotangent, at.cotangent.constant(0.0)];
            at.inputs[0].select(choices[at.wanted - 1], choices[2 - at.wanted])
        });
        self.graph.op("select", &inputs, String::new(), inputs[1].shape(), gradient)
    }

    fn compare(self, direction: &str, other: Self) -> Self {
        assert_eq!(self.dtype(), other.dtype(), "the operands of a comparison");
        let inputs = broadcast_together([self, other]);
        let details =
            format!("{{comparison_direction = #stablehlo<comparison_direction {direction}>}}");
        let shape = Shape::new(DType::Bool, &inputs[0].dims());
        self.graph.op("compare", &inputs, details, shape, Gradient::Stop)
    }

    fn unary(self, name: &'static str, gradient: Gradient) -> Self {
        self.apply(name, String::new(), &self.dims(), gradient)
    }

    fn binary(self, name: &'static str, other: Self, gradient: Gradient) -> Self {
        assert_eq!(self.dtype(), other.dtype(), "the operands of {name}");
        let inputs = broadcast_together([self, other]);
        self.graph.op(name, &inputs, String::new(), inputs[0].shape(), gradient)
    }
}

impl ops::Neg for Tensor<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("negate", Gradient::rule(|at| -at.cotangent))
    }
}

/// An operator between two tensors, and between a tensor and a number.
macro_rules! operator {
    ($trait:ident, $method:ident, $name:literal, $gradient:expr) => {
        impl ops::$trait for Tensor<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary($name, other, $gradient)
            }
        }

        impl ops::$trait<f64> for Tensor<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                ops::$trait::$method(self, self.constant(other))
            }
        }
    };
}

operator!(Add, add, "add", Gradient::rule(|at| at.cotangent));
operator!(Sub, sub, "subtract", subtraction_rule());
operator!(Mul, mul, "multiply", Gradient::rule(|at| at.cotangent * at.inputs[1 - at.wanted]));
operator!(Div, div, "divide", division_rule());
operator!(BitAnd, bitand, "and", Gradient::Stop);
operator!(BitXor, bitxor, "xor", Gradient::Stop);
operator!(Shr, shr, "shift_right_logical", Gradient::Stop);

/// The first input is chosen when `inputs[lesser]` is at most the other.
fn choice_rule(lesser: usize) -> Gradient {
    Gradient::rule(move |at| {
        let choices = [at.cotangent, at.cotangent.constant(0.0)];
        let is_first = at.inputs[lesser].at_most(at.inputs[1 - lesser]);
        is_first.select(choices[at.wanted], choices[1 - at.wanted])
    })
}

fn subtraction_rule() -> Gradient {
    Gradient::rule(|at| if at.wanted == 0 { at.cotangent } else { -at.cotangent })
}

fn division_rule() -> Gradient {
    Gradient::rule(|at| {
        let scaled = at.cotangent / at.inputs[1];
        if at.wanted == 0 { scaled } else { -scaled * at.output }
    })
}
