//! The HLO opcode and attributes of each operation.

use tenon_ir::{BinaryOp, Collective, Direction, ElementType, Exchange, Operation, UnaryOp};

use super::messages::{self, Instruction, Integers, Pair, Shape, Slice, integers};

pub fn named(opcode: &str) -> Instruction {
    Instruction { opcode: opcode.into(), ..Instruction::default() }
}

fn along(opcode: &str, dimensions: &[usize]) -> Instruction {
    Instruction { dimensions: integers(dimensions), ..named(opcode) }
}

/// An instruction that still lacks its shape, operands and computations.
pub fn translate(operation: &Operation) -> Instruction {
    match operation {
        Operation::Constant(literal) => Instruction { literal: scalar(literal), ..named("constant") },
        Operation::Iota { dimension, .. } => along("iota", &[*dimension]),
        Operation::Unary(op) if let Some(opcode) = unary(*op) => named(opcode),
        Operation::Binary(op) => binary(*op),
        Operation::Compare { direction, total_order: false } => {
            Instruction { comparison_direction: comparison(*direction).into(), ..named("compare") }
        }
        Operation::Select => named("select"),
        Operation::Convert(_) => named("convert"),
        Operation::Bitcast(_) => named("bitcast-convert"),
        Operation::Broadcast { dimensions, .. } => along("broadcast", dimensions),
        Operation::Reshape(_) => named("reshape"),
        Operation::Transpose(permutation) => along("transpose", permutation),
        Operation::Reverse(dimensions) => along("reverse", dimensions),
        Operation::Concatenate(dimension) => along("concatenate", &[*dimension]),
        Operation::Slice(ranges) => {
            let slices = ranges.iter().map(|it| [it.start, it.limit, it.stride].map(|size| size as i64));
            let slices = slices.map(|[start, limit, stride]| Slice { start, limit, stride }).collect();
            Instruction { slices, ..named("slice") }
        }
        Operation::DynamicSlice(sizes) => {
            Instruction { dynamic_slice_sizes: integers(sizes), ..named("dynamic-slice") }
        }
        Operation::DynamicUpdateSlice => named("dynamic-update-slice"),
        Operation::Reduce { dimensions, .. } => along("reduce", dimensions),
        Operation::Sort { dimension, .. } => along("sort", &[*dimension]),
        Operation::Dot(dot) => {
            let dot = messages::Dot {
                left_contracting: integers(&dot.left_contracting),
                right_contracting: integers(&dot.right_contracting),
                left_batch: integers(&dot.left_batch),
                right_batch: integers(&dot.right_batch),
            };
            Instruction { dot: Some(dot), ..named("dot") }
        }
        Operation::Collective(collective) => exchange(collective),
        Operation::CustomCall(call) => Instruction { custom_call_target: call.target.clone(), ..named("custom-call") },
        // The rest differ from HLO's operations, or have none there, so they keep Tenon's own notation.
        other => Instruction {
            custom_call_target: format!("tenon.{}", other.name()),
            backend_config: other.to_string(),
            ..named("custom-call")
        },
    }
}

pub fn binary(op: BinaryOp) -> Instruction {
    named(&op.name().replace('_', "-"))
}

fn unary(op: UnaryOp) -> Option<&'static str> {
    use UnaryOp::*;
    Some(match op {
        Abs | Cbrt | Ceil | Erf | Floor | Log | Logistic | Negate | Not | Real | Rsqrt | Sign | Sqrt | Tan | Tanh => {
            op.name()
        }
        Cos => "cosine",
        CountLeadingZeros => "count-leading-zeros",
        Exp => "exponential",
        Expm1 => "exponential-minus-one",
        Imaginary => "imag",
        IsFinite => "is-finite",
        Log1p => "log-plus-one",
        PopulationCount => "popcnt",
        RoundHalfAway => "round-nearest-afz",
        RoundHalfEven => "round-nearest-even",
        Sin => "sine",
        Exp2 | Log2 => return None,
    })
}

fn comparison(direction: Direction) -> &'static str {
    match direction {
        Direction::Equal => "EQ",
        Direction::NotEqual => "NE",
        Direction::Less => "LT",
        Direction::LessOrEqual => "LE",
        Direction::Greater => "GT",
        Direction::GreaterOrEqual => "GE",
    }
}

fn exchange(Collective { exchange, groups }: &Collective) -> Instruction {
    let instruction = match exchange {
        Exchange::AllReduce(_) => named("all-reduce"),
        Exchange::ReduceScatter(_) => along("reduce-scatter", &[0]),
        Exchange::AllGather => along("all-gather", &[0]),
        Exchange::AllToAll => along("all-to-all", &[0]),
        Exchange::Permute(sources) => {
            let pairs = groups.iter().flat_map(|group| {
                let pair = |(&target, source): (&u32, &Option<u32>)| {
                    Some(Pair { source: group[(*source)? as usize].into(), target: target.into() })
                };
                group.iter().zip(sources).filter_map(pair)
            });
            return Instruction { source_target_pairs: pairs.collect(), ..named("collective-permute") };
        }
    };
    let group = |ranks: &Vec<u32>| Integers { list: ranks.iter().map(|&rank| rank.into()).collect() };
    Instruction { groups: groups.iter().map(group).collect(), ..instruction }
}

/// Arrays, and scalars of the rarer types, are shown without their contents.
fn scalar(literal: &tenon_ir::Literal) -> Option<messages::Literal> {
    let ty = Some(literal.ty()).filter(|ty| ty.elements() == 1)?;
    let mut message = messages::Literal { shape: Some(Shape::array(ty)), ..Default::default() };
    match ty.element {
        ElementType::Bool => message.bools.push(literal.bits(0) != 0),
        ElementType::I32 => message.i32s.push(literal.integer(0) as i32),
        ElementType::I64 => message.i64s.push(literal.integer(0) as i64),
        ElementType::U32 => message.u32s.push(literal.integer(0) as u32),
        ElementType::F32 => message.f32s.push(literal.float(0) as f32),
        ElementType::F64 => message.f64s.push(literal.float(0)),
        _ => return None,
    }
    Some(message)
}
