//! The operations.

use std::sync::Arc;

use crate::{
    Convolution, CustomCall, Dimensions, Dot, ElementType, Fft, Function, Indexing, Literal, Padding, RandomAlgorithm,
    SliceRange, TensorType, TriangularSolve, Window,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Abs,
    Cbrt,
    Ceil,
    Cos,
    CountLeadingZeros,
    /// The error function, on real numbers.
    Erf,
    Exp,
    Exp2,
    Expm1,
    Floor,
    Imaginary,
    IsFinite,
    Log,
    Log1p,
    Log2,
    Logistic,
    Negate,
    Not,
    PopulationCount,
    Real,
    RoundHalfAway,
    RoundHalfEven,
    Rsqrt,
    Sign,
    Sin,
    Sqrt,
    Tan,
    Tanh,
}

/// Where StableHLO leaves a result open, these give XLA's: integer division by zero sets every bit, and its remainder
/// is the dividend; the least integer over -1 is itself, with remainder 0; a shift by the width or more, read as
/// unsigned, shifts every bit out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    And,
    Atan2,
    Complex,
    Divide,
    Maximum,
    Minimum,
    Multiply,
    Or,
    Power,
    Remainder,
    ShiftLeft,
    ShiftRightArithmetic,
    ShiftRightLogical,
    Subtract,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Direction {
    /// The direction that gives the same answer with the operands exchanged.
    pub fn swapped(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    /// The answer for two values in the given order, or for unordered ones.
    pub fn holds(self, order: Option<std::cmp::Ordering>) -> bool {
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        })
    }
}

/// What an instruction does. Each variant's documentation opens with its operands, where they are not obvious.
///
/// The operands of an elementwise operation all have one shape: nothing broadcasts implicitly. A `combiner`,
/// `comparator` or `select` takes and gives scalars of exactly the operands' element types, and holds only constants
/// and elementwise operations on scalars. A combiner takes all the accumulated values, then all the new ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Constant(Literal),
    Iota {
        ty: TensorType,
        dimension: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    /// `total_order` ranks floats as -NaN, -infinity, ..., -0, +0, ..., infinity, NaN.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// `(condition, if_true, if_false)`
    Select,
    /// `(a, b, c)`: `a * b + c`, rounded once.
    MultiplyAdd,
    /// Floats become integers by truncation, saturating, with NaN giving 0.
    Convert(ElementType),
    /// Between types of different widths, this adds or removes a last dimension.
    Bitcast(ElementType),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },

    /// Operand dimension `i` becomes result dimension `dimensions[i]`.
    Broadcast {
        shape: Dimensions,
        dimensions: Dimensions,
    },
    Reshape(Dimensions),
    /// Result dimension `i` is operand dimension `permutation[i]`.
    Transpose(Dimensions),
    Reverse(Dimensions),
    Slice(Vec<SliceRange>),
    /// `(operand, scalar to pad with)`
    Pad(Vec<Padding>),
    Concatenate(usize),
    /// `(operand, one scalar start for each dimension)`, with the result's shape. Starts are clamped.
    DynamicSlice(Dimensions),
    /// `(operand, update, one scalar start for each dimension)`. Starts are clamped.
    DynamicUpdateSlice,
    /// `(operand, indices)`. Starts are clamped.
    Gather {
        indexing: Box<Indexing>,
        slice_sizes: Dimensions,
    },
    /// `(n operands, indices, n updates)`. A window that does not lie wholly within the operand is skipped. Windows
    /// are applied in the row-major order of the indices.
    Scatter {
        indexing: Box<Indexing>,
        combiner: Arc<Function>,
        unique_indices: bool,
    },

    /// `(n operands, n scalar initial values)`. The dimensions ascend.
    Reduce {
        dimensions: Dimensions,
        combiner: Arc<Function>,
    },
    /// `(n operands, n scalar initial values)`
    ReduceWindow {
        windows: Vec<Window>,
        combiner: Arc<Function>,
    },
    /// `(n operands, n scalar initial values)`: each element is the reduction of those up to and including it, or of
    /// those from it onwards, taken from the last one back. StableHLO spells this as a `reduce_window`.
    Cumulative {
        dimension: usize,
        reverse: bool,
        combiner: Arc<Function>,
    },
    /// `(operand, source, scalar initial value)`. Padding is never selected.
    SelectAndScatter {
        windows: Vec<Window>,
        select: Arc<Function>,
        combiner: Arc<Function>,
    },
    /// Always stable. The comparator takes a left and a right element of each operand in turn.
    Sort {
        dimension: usize,
        comparator: Arc<Function>,
    },
    /// The `k` greatest values along the last dimension, descending in total order, and their `I32` positions. Of equal
    /// values, the earlier comes first.
    TopK(usize),

    Dot(Box<Dot>),
    /// `(left [m, k], right, I64 sizes [g])`: a product in which one dimension is divided into consecutive groups.
    ///
    /// With `right [g, k, n]`, each group of rows has its own matrix, and the result is `[m, n]`. With `right [k, n]`, each
    /// group of terms has its own sum, and the result is `[g, m, n]`. A negative size counts as 0, and what lies past the last
    /// group counts as zero. The operands have one real float type, and the result has that or `F32`, whichever is wider.
    RaggedDot(crate::Precision),
    Attention(Arc<crate::AttentionPass>),
    Convolution(Box<Convolution>),
    Fft(Fft),
    /// Reads and fills one triangle; the other is zero. A matrix that is not positive definite gives NaN.
    Cholesky {
        lower: bool,
    },
    /// `(a, b)`
    TriangularSolve(TriangularSolve),
    LinearAlgebra(crate::LinearAlgebra),
    /// `(state)`, giving the next state and an array of random bits.
    RandomBits {
        algorithm: RandomAlgorithm,
        ty: TensorType,
    },

    /// Gives a state for [`RandomBits`](Self::RandomBits) that is different each time.
    Seed,

    /// `(carried values, invariant values)`, giving the carried values. Both functions take all the operands. The
    /// condition gives one scalar `Bool`, and the body gives the carried values, which fixes their number.
    While {
        condition: Arc<Function>,
        body: Arc<Function>,
    },
    /// `(scalar I32 index, arguments)`. Every branch takes all the arguments. An index out of range runs the last.
    Case(Vec<Arc<Function>>),
    /// Gives its operands, after all of them are computed.
    Barrier,
    /// Gives its operand, and asks that it be kept in this memory space.
    Place(crate::MemorySpace),
    /// `(tokens)`, giving a token.
    AfterAll,
    /// `(array, token)`, giving a token: hands the array to the host's callback for a channel.
    Send(i64),
    /// `(token)`, giving an array from the host's callback for a channel, and a token.
    Receive {
        channel: i64,
        ty: TensorType,
    },
    CustomCall(Box<CustomCall>),

    Collective(Box<crate::Collective>),
    /// Gives the rank of the device that runs it, as a scalar `U32`.
    Rank,
    /// Says how its operand is sharded. None is left once a program is partitioned.
    Annotate(Box<crate::Annotation>),
}

impl Operation {
    /// Whether each element of the result depends only on the operands' elements at the same position. That holds for
    /// a [`Bitcast`](Self::Bitcast) only when it keeps the width, so it is not counted here.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Compare { .. }
                | Self::Select
                | Self::MultiplyAdd
                | Self::Convert(_)
                | Self::ReducePrecision { .. }
        )
    }

    /// Whether this is a custom call that [only orders](CustomCall::only_orders) its operands.
    pub fn is_ordering(&self) -> bool {
        matches!(self, Self::CustomCall(call) if CustomCall::only_orders(call.target.as_bytes()) && call.results.is_empty())
    }

    /// The functions nested directly in this operation.
    pub fn functions(&self) -> Vec<&Arc<Function>> {
        match self {
            Self::Scatter { combiner, .. }
            | Self::Reduce { combiner, .. }
            | Self::ReduceWindow { combiner, .. }
            | Self::Cumulative { combiner, .. } => vec![combiner],
            Self::SelectAndScatter { select, combiner, .. } => vec![select, combiner],
            Self::Sort { comparator, .. } => vec![comparator],
            Self::While { condition, body } => vec![condition, body],
            Self::Case(branches) => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The levels of functions within this operation.
    pub(crate) fn nesting(&self) -> u32 {
        self.functions().iter().map(|function| function.nesting + 1).max().unwrap_or(0)
    }

    /// This operation with each directly nested function replaced.
    pub fn map_functions<E>(&self, mut map: impl FnMut(&Function) -> Result<Function, E>) -> Result<Self, E> {
        let mut mapped = self.clone();
        let functions = match &mut mapped {
            Self::Scatter { combiner, .. }
            | Self::Reduce { combiner, .. }
            | Self::ReduceWindow { combiner, .. }
            | Self::Cumulative { combiner, .. } => vec![combiner],
            Self::SelectAndScatter { select, combiner, .. } => vec![select, combiner],
            Self::Sort { comparator, .. } => vec![comparator],
            Self::While { condition, body } => vec![condition, body],
            Self::Case(branches) => branches.iter_mut().collect(),
            _ => Vec::new(),
        };
        for function in functions {
            *function = map(function)?.in_place_of(function);
        }
        Ok(mapped)
    }

    /// Whether the operation must run, in program order, even if nothing uses its results.
    pub fn has_side_effect(&self) -> bool {
        match self {
            Self::CustomCall(call) => call.has_side_effect,
            Self::Seed | Self::Send(_) | Self::Receive { .. } | Self::Collective(_) => true,
            Self::While { .. } | Self::Case(_) => self.functions().iter().any(|function| function.has_side_effect()),
            _ => false,
        }
    }
}
