//! The text form of programs, for dumps and messages. It is meant for people: nothing reads it back.

use std::fmt::{self, Display, Formatter};

use crate::{
    Annotation, Axis, BinaryOp, Collective, ConvolutionLayout, Exchange, Function, Indexing, Instruction, Literal,
    MemorySpace, Module, Operation, Padding, Precision, Sharding, SliceRange, Tiling, UnaryOp, Value, Window,
};

/// The most elements of a constant that are written out.
const SHOWN_ELEMENTS: usize = 8;

/// Writes items with commas between them.
pub(crate) struct List<I>(pub I);

impl<I: Iterator<Item: Display> + Clone> Display for List<I> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.clone().enumerate() {
            write!(formatter, "{}{item}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

impl UnaryOp {
    pub fn name(self) -> &'static str {
        match self {
            Self::Abs => "abs",
            Self::Cbrt => "cbrt",
            Self::Ceil => "ceil",
            Self::Cos => "cos",
            Self::CountLeadingZeros => "count_leading_zeros",
            Self::Erf => "erf",
            Self::Exp => "exp",
            Self::Exp2 => "exp2",
            Self::Expm1 => "expm1",
            Self::Floor => "floor",
            Self::Imaginary => "imaginary",
            Self::IsFinite => "is_finite",
            Self::Log => "log",
            Self::Log1p => "log1p",
            Self::Log2 => "log2",
            Self::Logistic => "logistic",
            Self::Negate => "negate",
            Self::Not => "not",
            Self::PopulationCount => "population_count",
            Self::Real => "real",
            Self::RoundHalfAway => "round_half_away",
            Self::RoundHalfEven => "round_half_even",
            Self::Rsqrt => "rsqrt",
            Self::Sign => "sign",
            Self::Sin => "sin",
            Self::Sqrt => "sqrt",
            Self::Tan => "tan",
            Self::Tanh => "tanh",
        }
    }
}

impl BinaryOp {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::And => "and",
            Self::Atan2 => "atan2",
            Self::Complex => "complex",
            Self::Divide => "divide",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
            Self::Multiply => "multiply",
            Self::Or => "or",
            Self::Power => "power",
            Self::Remainder => "remainder",
            Self::ShiftLeft => "shift_left",
            Self::ShiftRightArithmetic => "shift_right_arithmetic",
            Self::ShiftRightLogical => "shift_right_logical",
            Self::Subtract => "subtract",
            Self::Xor => "xor",
        }
    }
}

impl Exchange {
    pub fn name(&self) -> &'static str {
        match self {
            Self::AllReduce(_) => "all_reduce",
            Self::ReduceScatter(_) => "reduce_scatter",
            Self::AllGather => "all_gather",
            Self::AllToAll => "all_to_all",
            Self::Permute(_) => "permute",
        }
    }
}

/// The static arguments, without the name.
impl Display for Collective {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.exchange {
            Exchange::AllReduce(reduction) | Exchange::ReduceScatter(reduction) => write!(out, "{reduction:?} ")?,
            Exchange::Permute(sources) => {
                let source = |it: &Option<u32>| it.map_or("none".into(), |source| source.to_string());
                write!(out, "sources=[{}] ", List(sources.iter().map(source)))?;
            }
            Exchange::AllGather | Exchange::AllToAll => {}
        }
        write!(out, "groups={:?}", self.groups)
    }
}

impl Display for Axis {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{} by {}", self.size, self.stride)
    }
}

impl Display for Sharding {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let cuts =
            self.cuts.iter().map(|cut| format!("{{{}}}{}", List(cut.axes.iter()), if cut.is_open { "?" } else { "" }));
        write!(out, "[{}]", List(cuts))?;
        if !self.unreduced.is_empty() {
            write!(out, " unreduced={{{}}}", List(self.unreduced.iter()))?;
        }
        self.order.iter().try_for_each(|order| write!(out, " order={order:?}"))
    }
}

impl Display for Annotation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constraint(sharding) => write!(out, "{sharding}"),
            Self::Group(group) => write!(out, "group {group}"),
            Self::Barrier { forwards, backwards } => write!(out, "forwards={forwards} backwards={backwards}"),
            Self::Enter(border) => write!(out, "enter {{{}}} {}", List(border.manual.iter()), border.sharding),
            Self::Leave(border) => write!(out, "leave {{{}}} {}", List(border.manual.iter()), border.sharding),
        }
    }
}

impl Display for Tiling {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicated => out.write_str("replicated"),
            Self::Tiled { counts, partitions } => write!(out, "cut into {counts:?} tiles on {partitions:?}"),
            Self::Unreduced { counts, terms, partitions } => {
                write!(out, "cut into {counts:?} tiles of {terms} terms on {partitions:?}")
            }
        }
    }
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::MultiplyAdd => "multiply_add",
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast",
            Self::ReducePrecision { .. } => "reduce_precision",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Reverse(_) => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate(_) => "concatenate",
            Self::DynamicSlice(_) => "dynamic_slice",
            Self::DynamicUpdateSlice => "dynamic_update_slice",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce_window",
            Self::Cumulative { .. } => "cumulative",
            Self::SelectAndScatter { .. } => "select_and_scatter",
            Self::Sort { .. } => "sort",
            Self::TopK(_) => "top_k",
            Self::Dot(_) => "dot",
            Self::RaggedDot(_) => "ragged_dot",
            Self::Attention(_) => "attention",
            Self::Convolution(_) => "convolution",
            Self::Fft(_) => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::LinearAlgebra(operation) => operation.name(),
            Self::RandomBits { .. } => "random_bits",
            Self::While { .. } => "while",
            Self::Case(_) => "case",
            Self::Barrier => "barrier",
            Self::Place(_) => "place",
            Self::Seed => "seed",
            Self::AfterAll => "after_all",
            Self::Send(_) => "send",
            Self::Receive { .. } => "receive",
            Self::CustomCall(_) => "custom_call",
            Self::Collective(collective) => collective.exchange.name(),
            Self::Rank => "rank",
            Self::Annotate(_) => "annotate",
        }
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "%{}", self.0)
    }
}

/// The first few elements, in row-major order.
impl Display for Literal {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let (ty, count) = (self.ty(), self.ty().elements());
        let elements = List((0..count.min(SHOWN_ELEMENTS)).map(|position| {
            fmt::from_fn(move |formatter| match ty.element.component().float_format() {
                Some(format) if ty.element.is_complex() => {
                    let imaginary = format.decode((self.bits(position) >> (ty.element.bits() / 2)) as u64);
                    write!(formatter, "({:?}, {imaginary:?})", self.float(position))
                }
                Some(_) if ty.element.bits() == 64 => write!(formatter, "{:?}", self.float(position)),
                Some(_) => write!(formatter, "{:?}", self.float(position) as f32),
                None => write!(formatter, "{}", self.integer(position)),
            })
        }));
        match ty.rank() {
            0 => write!(formatter, "{elements}"),
            _ => write!(formatter, "[{elements}{}]", if count > SHOWN_ELEMENTS { ", ..." } else { "" }),
        }
    }
}

impl Display for SliceRange {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.start, self.limit)?;
        if self.stride == 1 { Ok(()) } else { write!(formatter, ":{}", self.stride) }
    }
}

impl Display for Padding {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.low, self.high)?;
        if self.interior == 0 { Ok(()) } else { write!(formatter, " interior {}", self.interior) }
    }
}

impl Display for Window {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.size)?;
        if (self.padding_low, self.padding_high) != (0, 0) {
            write!(formatter, " padding {}:{}", self.padding_low, self.padding_high)?;
        }
        [("stride", self.stride), ("base_dilation", self.base_dilation), ("dilation", self.window_dilation)]
            .iter()
            .filter(|(_, step)| *step != 1)
            .try_for_each(|(name, step)| write!(formatter, " {name} {step}"))
    }
}

impl Display for Indexing {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let Self { window_dimensions, collapsed_dimensions, index_map, .. } = self;
        write!(formatter, "window={window_dimensions:?} collapsed={collapsed_dimensions:?} index_map={index_map:?}")?;
        if !self.operand_batch_dimensions.is_empty() {
            write!(formatter, " batch={:?}x{:?}", self.operand_batch_dimensions, self.index_batch_dimensions)?;
        }
        Ok(())
    }
}

/// A mark for each dimension: `b` for the batch, `f` for the features and a number for each spatial one.
impl Display for ConvolutionLayout {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        (0..self.spatial.len() + 2).try_for_each(|dimension| {
            match self.spatial.iter().position(|&it| it == dimension) {
                Some(spatial) => write!(formatter, "{spatial}"),
                None => formatter.write_str(if dimension == self.batch { "b" } else { "f" }),
            }
        })
    }
}

/// The name and the static arguments that the result types do not show. Nested functions are left out.
impl Display for Operation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let flag = |set: bool, text: &'static str| if set { text } else { "" };
        let precision = |precision| match precision {
            Precision::Default => "",
            Precision::High => " high",
            Precision::Highest => " highest",
        };
        out.write_str(self.name())?;
        match self {
            Self::Constant(literal) => write!(out, " {literal}"),
            Self::Iota { dimension, .. } | Self::Concatenate(dimension) | Self::Sort { dimension, .. } => {
                write!(out, "[{dimension}]")
            }
            Self::Compare { direction, total_order } => write!(out, "[{direction:?}{}]", flag(*total_order, " total")),
            Self::ReducePrecision { exponent_bits, mantissa_bits } => write!(out, "[e{exponent_bits}m{mantissa_bits}]"),
            Self::Broadcast { dimensions, .. }
            | Self::Transpose(dimensions)
            | Self::Reverse(dimensions)
            | Self::Reduce { dimensions, .. } => write!(out, "{dimensions:?}"),
            Self::Slice(ranges) => write!(out, "[{}]", List(ranges.iter())),
            Self::Pad(paddings) => write!(out, "[{}]", List(paddings.iter())),
            Self::Gather { indexing, slice_sizes } => write!(out, "[{indexing} sizes={slice_sizes:?}]"),
            Self::Scatter { indexing, unique_indices, .. } => {
                write!(out, "[{indexing}{}]", flag(*unique_indices, " unique"))
            }
            Self::ReduceWindow { windows, .. } | Self::SelectAndScatter { windows, .. } => {
                write!(out, "[{}]", List(windows.iter()))
            }
            Self::Cumulative { dimension, reverse, .. } => write!(out, "[{dimension}{}]", flag(*reverse, " reverse")),
            Self::Dot(dot) => {
                write!(out, "[contracting={:?}x{:?}", dot.left_contracting, dot.right_contracting)?;
                if !dot.left_batch.is_empty() {
                    write!(out, " batch={:?}x{:?}", dot.left_batch, dot.right_batch)?;
                }
                write!(out, "{}]", precision(dot.precision))
            }
            Self::Convolution(it) => {
                write!(out, "[{}x{}->{} windows=[{}]", it.input, it.filter, it.output, List(it.windows.iter()))?;
                if it.feature_groups.max(it.batch_groups) > 1 {
                    write!(out, " feature_groups={} batch_groups={}", it.feature_groups, it.batch_groups)?;
                }
                write!(out, "{}]", precision(it.precision))
            }
            Self::Attention(it) => {
                write!(out, "[{:?} rows={:?} column={} summed={:?}", it.sizes, it.rows, it.column, it.summed)?;
                write!(out, " products={:?}{}", it.products, flag(it.weights.is_none(), " softmax"))?;
                write!(out, "{}{}]", flag(it.bounds.is_some(), " bounded"), precision(it.precision))
            }
            Self::Fft(fft) => write!(out, "[{:?} {:?}]", fft.kind, fft.lengths),
            Self::LinearAlgebra(operation) => write!(out, "[{operation:?}]"),
            Self::Cholesky { lower } => out.write_str(if *lower { "[lower]" } else { "[upper]" }),
            Self::TriangularSolve(solve) => write!(
                out,
                "[{} {}{}{}{}]",
                if solve.left_side { "left" } else { "right" },
                if solve.lower { "lower" } else { "upper" },
                flag(solve.unit_diagonal, " unit_diagonal"),
                flag(solve.transpose, " transpose"),
                flag(solve.conjugate, " conjugate")
            ),
            Self::RandomBits { algorithm, .. } => write!(out, "[{algorithm:?}]"),
            Self::Send(channel) | Self::Receive { channel, .. } => write!(out, "[channel={channel}]"),
            Self::Annotate(annotation) => write!(out, "[{annotation}]"),
            Self::Collective(collective) => write!(out, "[{collective}]"),
            Self::CustomCall(call) => {
                write!(out, "[{:?}{}", call.target, flag(call.has_side_effect, " side_effect"))?;
                if !call.aliases.is_empty() {
                    write!(out, " aliases={:?}", call.aliases)?;
                }
                out.write_str("]")
            }
            _ => Ok(()),
        }
    }
}

fn write_instruction(
    out: &mut Formatter<'_>,
    owner: &Function,
    instruction: &Instruction,
    indent: usize,
) -> fmt::Result {
    let Instruction { operation, operands, results, location } = instruction;
    write!(out, "{:indent$}", "")?;
    if !results.is_empty() {
        write!(out, "{} = ", List(results.iter()))?;
    }
    write!(out, "{operation}")?;
    if !operands.is_empty() {
        write!(out, " {}", List(operands.iter()))?;
    }
    if !results.is_empty() {
        write!(out, " : {}", List(results.iter().map(|&result| owner.ty(result))))?;
    }
    if out.alternate() && (location.name.is_some() || location.source.is_some()) {
        write!(out, "  // {location}")?;
    }
    for function in operation.functions() {
        write!(out, "\n{:1$}", "", indent + 2)?;
        write_function(out, function, indent + 2)?;
    }
    writeln!(out)
}

fn write_function(out: &mut Formatter<'_>, function: &Function, indent: usize) -> fmt::Result {
    let declare = |&value| fmt::from_fn(move |out| write!(out, "{value}: {}", function.ty(value)));
    writeln!(out, "({}) {{", List(function.parameters().iter().map(declare)))?;
    for instruction in function.instructions() {
        write_instruction(out, function, instruction, indent + 2)?;
    }
    write!(out, "{0:indent$}  return {1}\n{0:indent$}}}", "", List(function.results().iter()))
}

/// Each nested function numbers its own values. The alternate form, `{:#}`, adds source locations.
impl Display for Function {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write_function(formatter, self, 0)
    }
}

impl Display for Module {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "module {:?}", self.name)?;
        for (value, parameter) in self.main.parameters().iter().zip(&self.parameters) {
            match parameter.preferred_result {
                Some(result) if parameter.donated => writeln!(formatter, "{value} is donated to result {result}")?,
                None if parameter.donated => writeln!(formatter, "{value} is donated")?,
                _ => {}
            }
            if parameter.space != MemorySpace::Device {
                writeln!(formatter, "{value} is in {}", parameter.space.name())?;
            }
            if parameter.tiling != Tiling::Replicated {
                writeln!(formatter, "{value} is {}", parameter.tiling)?;
            }
        }
        for (result, tiling) in self.result_tilings.iter().enumerate().filter(|(_, it)| **it != Tiling::Replicated) {
            writeln!(formatter, "result {result} is {tiling}")?;
        }
        for (result, space) in self.result_spaces.iter().enumerate().filter(|(_, it)| **it != MemorySpace::Device) {
            writeln!(formatter, "result {result} is in {}", space.name())?;
        }
        write_function(formatter, &self.main, 0)
    }
}
