//! Loops that multiply a slice of one array by a slice of another, and write the result into a block of a third. The blocks
//! may tile that array, leave gaps, overlap or be clamped, and an iteration may read what another wrote.

use super::*;

fn integer(builder: &mut Builder, element: ElementType, number: usize) -> Result {
    builder.fill(&TensorType::scalar(element), number as f64)
}

fn with_integer(builder: &mut Builder, op: BinaryOp, value: Value, number: usize) -> Result {
    let number = integer(builder, builder.ty(value).element, number)?;
    builder.binary(op, value, number)
}

pub(super) fn program(random: &mut Rng) -> Result<Function> {
    let (counter, element) =
        (random.choice([I32, I64, U32, U8]).unwrap(), random.choice([F32, F32, F64, I32, Bf16]).unwrap());
    let (grid, block, depth) =
        ([0; 2].map(|_| random.usize(1..5)), [0; 2].map(|_| random.usize(7..20)), random.usize(2..40));
    // Mostly as planned, and otherwise one more or one less.
    let mut near = |planned: usize| if random.usize(..8) > 0 { planned } else { planned + 2 * random.usize(..2) - 1 };
    let (count, radix) = (near(grid[0] * grid[1]), near(grid[1]).max(1));
    let (steps, shape) = (block.map(&mut near), [0, 1].map(|it| near(grid[it] * block[it]).max(block[it])));
    let is_transposed = [random.bool(), random.bool()];
    let factor = |side: usize| {
        TensorType::new(element, &if is_transposed[side] { [depth, shape[side]] } else { [shape[side], depth] })
    };
    let types = [TensorType::scalar(counter), TensorType::new(sum_type(element), &shape), factor(0), factor(1)];

    let mut body = Generator {
        random,
        builder: Builder::new(),
        values: Vec::new(),
        depth: 1,
        has_rare: false,
        has_special: false,
    };
    let parameters = types.iter().map(|ty| body.builder.parameter(ty.clone())).collect::<Result<Vec<_>>>()?;
    let (mut starts, mut factors) = (Vec::new(), Vec::new());
    for (side, op) in [BinaryOp::Divide, BinaryOp::Remainder].into_iter().enumerate() {
        let digit = with_integer(&mut body.builder, op, parameters[0], radix)?;
        starts.push(with_integer(&mut body.builder, BinaryOp::Multiply, digit, steps[side])?);
        // A negative start is clamped, and an unsigned one wraps first.
        let start = with_integer(&mut body.builder, BinaryOp::Subtract, starts[side], body.random.usize(..3))?;
        let (mut array, zero) = (parameters[2 + side], integer(&mut body.builder, counter, 0)?);
        let mut sizes = [(block[side], start), (depth, zero)];
        if is_transposed[side] {
            sizes.reverse();
        }
        array = body
            .builder
            .single(Operation::DynamicSlice(sizes.iter().map(|it| it.0).collect()), &[array, sizes[0].1, sizes[1].1])?;
        factors.push(array);
    }
    let [left_contracting, right_contracting] = is_transposed.map(|it| [usize::from(!it)][..].into());
    let (left_batch, right_batch) = Default::default();
    let dot = Dot {
        left_batch,
        right_batch,
        left_contracting,
        right_contracting,
        precision: Precision::Default,
        element: sum_type(element),
    };
    let mut product = body.builder.single(Operation::Dot(dot.into()), &factors)?;
    if body.random.bool() {
        product = body.builder.transpose(product, &[1, 0])?;
        product = body.builder.reshape(product, &block)?;
    }
    let product = body.tame(product)?;
    body.values.extend((body.random.usize(..5) == 0).then_some(parameters[1]));
    body.values.extend([parameters[0], product]);
    body.grow(6);
    let other = body.like(&body.ty(product))?;
    let update = body.builder.binary(BinaryOp::Add, product, other)?;
    let update = body.tame(update)?;
    let results = [
        with_integer(&mut body.builder, BinaryOp::Add, parameters[0], 1)?,
        body.builder.single(Operation::DynamicUpdateSlice, &[parameters[1], update, starts[0], starts[1]])?,
    ];
    let body = body.builder.finish(&results).into();

    let mut condition = Builder::new();
    let parameters = types.iter().map(|ty| condition.parameter(ty.clone())).collect::<Result<Vec<_>>>()?;
    let limit = integer(&mut condition, counter, count)?;
    let goes_on = condition.compare(Direction::Less, parameters[0], limit)?;

    let mut builder = Builder::new();
    let mut operands = types[1..].iter().map(|ty| builder.parameter(ty.clone())).collect::<Result<Vec<_>>>()?;
    operands[0] = builder.unary(UnaryOp::Negate, operands[0])?;
    operands.insert(0, integer(&mut builder, counter, 0)?);
    let results = builder.push(Operation::While { condition: condition.finish(&[goes_on]).into(), body }, &operands)?;
    Ok(builder.finish(&results[usize::from(random.usize(..10) > 0)..]))
}
