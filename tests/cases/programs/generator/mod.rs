//! Random programs whose results are exact, so that no order of evaluation may change them.
//!
//! Integers wrap. Floats only ever hold small whole numbers, since each result of arithmetic is clamped. In a
//! [`special_program`] they also hold NaN, infinities and zeros of both signs, and those too have one right result.

mod maps;
mod rare;
mod special;

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

type Result<T = Value> = std::result::Result<T, TypeError>;

const ELEMENTS: [ElementType; 14] = [F32, F32, F32, F32, I32, I32, F64, I64, U32, U8, I16, Bool, Bf16, C64];
/// Keeps the reference evaluator quick, and every sum of floats exact.
static MOST_ELEMENTS: LazyLock<usize> = LazyLock::new(|| if *IS_LARGE { 400_000 } else { 40_000 });
/// With `TENON_TEST_LARGE` set, arrays are large enough for the compiler to share them out in every way that it has.
static IS_LARGE: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TENON_TEST_LARGE").is_some());

pub struct Generator<'a> {
    random: &'a mut Rng,
    builder: Builder,
    values: Vec<Value>,
    depth: usize,
    has_rare: bool,
    has_special: bool,
}

pub fn literal(random: &mut Rng, ty: &TensorType) -> Literal {
    let (part, parts) = (ty.element.component(), ty.bytes() / ty.element.component().bytes());
    let bytes = (0..parts).flat_map(|_| Literal::from_f64(part, random.i32(-4..=7).into()).bytes().to_vec());
    Literal::new(ty.clone(), bytes.collect())
}

/// A program, and arguments for it.
pub fn program(seed: u64) -> (Module, Vec<Literal>) {
    generate(seed, false)
}

/// A program whose arguments hold special values, and whose every bit is defined but for those of a NaN.
#[allow(dead_code, reason = "not every test that includes this module judges special values")]
pub fn special_program(seed: u64) -> (Module, Vec<Literal>) {
    generate(seed, true)
}

/// A loop that writes blocks of an array, and whose iterations are often independent.
#[allow(dead_code, reason = "not every test that includes this module runs loops in parallel")]
pub fn map_program(seed: u64) -> (Module, Vec<Literal>) {
    let random = &mut Rng::with_seed(seed);
    let module = Module::new("map", maps::program(random).unwrap());
    let arguments = module.main.parameter_types().map(|ty| literal(random, ty)).collect();
    (module, arguments)
}

fn generate(seed: u64, has_special: bool) -> (Module, Vec<Literal>) {
    let (random, has_rare) = (&mut Rng::with_seed(seed), seed % 2 == 1);
    let mut generator =
        Generator { random, builder: Builder::new(), values: Vec::new(), depth: 0, has_rare, has_special };
    let mut ty = generator.any_type();
    for _ in 0..generator.random.usize(1..4) {
        generator.values.push(generator.builder.parameter(ty.clone()).unwrap());
        ty = if generator.random.bool() { generator.any_type() } else { ty };
    }
    generator.grow(24);
    let mut results: Vec<Value> = (0..generator.random.usize(0..4)).map(|_| generator.pick()).collect();
    results.extend(generator.values.last());
    let mut module = Module::new("random", generator.builder.finish(&results));
    module.parameters.iter_mut().for_each(|parameter| parameter.donated = random.bool());
    let literal = if has_special { special::literal } else { literal };
    let arguments = module.main.parameter_types().map(|ty| literal(random, ty)).collect();
    (module, arguments)
}

/// A type in which sums of these elements do not depend on their order.
fn sum_type(element: ElementType) -> ElementType {
    if element.is_float() && element.bits() < 32 { F32 } else { element }
}

fn scalar_function(
    elements: &[ElementType],
    body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let parameters =
        elements.iter().map(|&it| builder.parameter(TensorType::scalar(it))).collect::<Result<Vec<_>>>()?;
    let results = body(&mut builder, &parameters)?;
    Ok(Arc::new(builder.finish(&results)))
}

impl Generator<'_> {
    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn element(&mut self) -> ElementType {
        if self.has_rare && self.random.usize(..3) == 0 { self.choose(&rare::ELEMENTS) } else { self.choose(&ELEMENTS) }
    }

    fn size(&mut self) -> usize {
        if *IS_LARGE && self.random.bool() {
            return self.choose(&[128, 256, 520, 1024, 2051, 8192, 40_000, 70_001, 262_144]);
        }
        self.choose(&[1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64, 70, 130, 300])
    }

    fn any_type(&mut self) -> TensorType {
        let shape: Vec<usize> = (0..self.choose(&[0, 1, 1, 2, 2, 2, 3, 3, 4])).map(|_| self.size()).collect();
        let ty = TensorType::new(self.element(), &shape);
        if ty.elements() <= *MOST_ELEMENTS { ty } else { self.any_type() }
    }

    /// Mostly a recent value, which makes long chains.
    fn pick(&mut self) -> Value {
        let reach = self.choose(&[1, 2, 4, usize::MAX]).min(self.values.len());
        self.values[self.values.len() - 1 - self.random.usize(..reach)]
    }

    fn ty(&self, value: Value) -> TensorType {
        self.builder.ty(value).clone()
    }

    fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        self.random.shuffle(&mut order);
        order
    }

    fn subset(&mut self, rank: usize) -> Dimensions {
        (0..rank).filter(|_| self.random.bool()).collect()
    }

    /// Keeps a float small.
    fn tame(&mut self, value: Value) -> Result {
        let element = self.ty(value).element;
        if element.is_complex() {
            let [real, imaginary] = [UnaryOp::Real, UnaryOp::Imaginary].map(|op| self.builder.unary(op, value));
            let (real, imaginary) = (self.tame(real?)?, self.tame(imaginary?)?);
            let (real, imaginary) = (self.ordinary(real)?, self.ordinary(imaginary)?);
            return self.builder.binary(BinaryOp::Complex, real, imaginary);
        }
        if !element.is_float() {
            return Ok(value);
        }
        let (least, greatest) = (self.builder.fill_like(value, -9.0)?, self.builder.fill_like(value, 11.0)?);
        let raised = self.builder.binary(BinaryOp::Maximum, value, least)?;
        let clamped = self.builder.binary(BinaryOp::Minimum, raised, greatest)?;
        if !self.has_special || !special::is_held_by(element) {
            return Ok(clamped);
        }
        let is_finite = self.builder.unary(UnaryOp::IsFinite, value)?;
        self.builder.select(is_finite, clamped, value)
    }

    fn convert(&mut self, value: Value, element: ElementType) -> Result {
        let is_exact = self.ty(value).element.component().is_float();
        if !is_exact && element.is_float() && rare::ELEMENTS.contains(&element) {
            let small = self.convert(value, F32)?;
            return self.builder.convert(small, element);
        }
        let loses_special = element.component().is_float() && !special::is_held_by(element);
        let value = if loses_special { self.ordinary(value)? } else { value };
        let converted = self.builder.convert(value, element)?;
        if is_exact { Ok(converted) } else { self.tame(converted) }
    }

    /// A value of the given type, made from one that exists if it can be.
    fn like(&mut self, ty: &TensorType) -> Result {
        for _ in 0..4 {
            let value = self.pick();
            let own = self.ty(value);
            let mut places = (0..ty.rank()).collect::<Vec<_>>().into_iter();
            let dimensions: Option<Vec<usize>> =
                own.shape.iter().map(|&size| places.find(|&it| ty.shape[it] == size)).collect();
            let shaped = match dimensions {
                Some(dimensions) => self.builder.broadcast(value, &ty.shape, &dimensions)?,
                None if own.elements() >= ty.elements() => {
                    let (flat, start) = (
                        self.builder.reshape(value, &[own.elements()])?,
                        self.random.usize(..=own.elements() - ty.elements()),
                    );
                    let part = self.builder.slice_along(flat, 0, SliceRange::new(start, start + ty.elements()))?;
                    self.builder.reshape(part, &ty.shape)?
                }
                None => continue,
            };
            return self.convert(shaped, ty.element);
        }
        if ty.rank() > 0 && self.random.bool() {
            let iota = self.builder.iota(ty.with_element(I32), self.random.usize(..ty.rank()))?;
            return self.convert(iota, ty.element);
        }
        self.builder.constant(literal(self.random, ty))
    }

    fn integers(&mut self, shape: &[usize]) -> Result {
        let element = self.choose(&[I32, I32, I64, U32, I8]);
        self.like(&TensorType::new(element, shape))
    }

    fn starts(&mut self, rank: usize) -> Result<Vec<Value>> {
        let element = self.choose(&[I32, I64, U32]);
        (0..rank).map(|_| self.like(&TensorType::scalar(element))).collect()
    }

    fn grow(&mut self, most: usize) {
        for _ in 0..self.random.usize(1..=most) {
            let value = self.pick();
            // An attempt that the typing rules refuse is simply dropped.
            if let Ok(values) = self.step(value) {
                self.values.extend(values.into_iter().filter(|&it| self.builder.ty(it).elements() <= *MOST_ELEMENTS));
            }
        }
    }

    fn step(&mut self, x: Value) -> Result<Vec<Value>> {
        let ty = self.ty(x);
        if self.has_special && self.random.usize(..8) == 0 {
            return self.special_step(x, &ty);
        }
        if self.has_rare && self.random.usize(..3) == 0 {
            return self.rare_step(x, &ty);
        }
        let value = match self.random.usize(..24) {
            0..=6 => self.elementwise(x, &ty)?,
            7..=12 => self.movement(x, &ty)?,
            13..=16 if ty.elements() > 0 => return self.reduction(x, &ty),
            17 | 18 if ty.elements() > 0 => self.indexed(x, &ty)?,
            19 | 20 => self.product(x, &ty)?,
            21 | 22 if self.depth < 2 => return self.control(x),
            _ => return self.sort(x, &ty),
        };
        Ok(vec![value])
    }

    fn elementwise(&mut self, x: Value, ty: &TensorType) -> Result {
        use BinaryOp::*;
        let y = self.like(ty)?;
        match self.random.usize(..8) {
            0 => {
                let element = self.element();
                self.convert(x, element)
            }
            1 => self.builder.unary(UnaryOp::Negate, x),
            2 => {
                let condition = self.like(&ty.with_element(Bool))?;
                self.builder.select(condition, x, y)
            }
            3 if ty.element.is_integer() && self.random.bool() => {
                let element = self.choose(&[U8, I16, I32, U32, I64]);
                self.builder.bitcast(x, element)
            }
            3 if self.random.usize(..4) == 0 => Ok(self.builder.push(Operation::Barrier, &[y, x])?[1]),
            3 => self.builder.compare(Direction::Less, x, y),
            _ => {
                let on_integers = [Add, Multiply, Xor, Divide, Remainder, ShiftRightArithmetic, Maximum];
                let op = self.choose(if ty.element.is_integer() {
                    &on_integers
                } else {
                    &[Add, Subtract, Multiply, Minimum]
                });
                let result = self.builder.binary(op, x, y)?;
                self.tame(result)
            }
        }
    }

    fn movement(&mut self, x: Value, ty: &TensorType) -> Result {
        let rank = ty.rank();
        let part: Dimensions = ty
            .shape
            .iter()
            .map(|&size| if self.random.bool() { size } else { self.random.usize(size.min(1)..=size) })
            .collect();
        let (operation, others) = match self.random.usize(..9) {
            0 => (Operation::Transpose(self.order(rank).into()), vec![]),
            1 => (Operation::Reverse(self.subset(rank)), vec![]),
            2 => {
                let (mut shape, mut rest) = (Dimensions::new(), ty.elements());
                while let Some(size) =
                    (0..4).map(|_| self.size()).find(|&size| shape.len() < 3 && rest.is_multiple_of(size))
                {
                    shape.push(size);
                    rest /= size;
                }
                shape.insert(self.random.usize(..=shape.len()), rest);
                (Operation::Reshape(shape), vec![])
            }
            3 => {
                let (mut shape, at) = (ty.shape.clone(), self.random.usize(..=rank));
                shape.insert(at, self.size());
                (Operation::Broadcast { shape, dimensions: (0..=rank).filter(|&it| it != at).collect() }, vec![])
            }
            4 => {
                let mut range = |(&size, &kept): (&usize, &usize)| {
                    let start = self.random.usize(..=size - kept);
                    let limit = if self.random.usize(..40) == 0 { start } else { start + kept };
                    SliceRange { start, limit, stride: self.choose(&[1, 1, 1, 2, 3]) }
                };
                (Operation::Slice(ty.shape.iter().zip(&part).map(&mut range).collect()), vec![])
            }
            5 => {
                let mut padding = |_| match self.random.bool() {
                    true => Padding::default(),
                    false => Padding {
                        low: self.random.i64(-2..4),
                        high: self.random.i64(-2..4),
                        interior: self.choose(&[0, 0, 1]),
                    },
                };
                (
                    Operation::Pad((0..rank).map(&mut padding).collect()),
                    vec![self.like(&TensorType::scalar(ty.element))?],
                )
            }
            6 if rank > 0 => {
                let (mut other, dimension) = (ty.clone(), self.random.usize(..rank));
                other.shape[dimension] = part[dimension];
                (Operation::Concatenate(dimension), vec![self.like(&other)?, x][..self.random.usize(1..3)].to_vec())
            }
            7 => (Operation::DynamicSlice(part), self.starts(rank)?),
            _ => (
                Operation::DynamicUpdateSlice,
                [vec![self.like(&TensorType::new(ty.element, &part))?], self.starts(rank)?].concat(),
            ),
        };
        self.builder.single(operation, &[vec![x], others].concat())
    }

    /// A combiner, and an initial value that may be combined in any number of times.
    fn monoid(&mut self, element: ElementType) -> Result<(Arc<Function>, Value)> {
        let choices = [(BinaryOp::Maximum, -3.0), (BinaryOp::Minimum, 5.0), (BinaryOp::Add, 0.0), (BinaryOp::Add, 0.0)];
        let (op, initial) = self.choose(&choices[..if sum_type(element) != element { 2 } else { 4 }]);
        let combiner = scalar_function(&[element; 2], |builder, it| Ok(vec![builder.binary(op, it[0], it[1])?]))?;
        Ok((combiner, self.builder.fill(&TensorType::scalar(element), initial)?))
    }

    fn windows(&mut self, shape: &[usize]) -> Vec<Window> {
        let mut window = |&size: &usize| match self.random.bool() {
            true => Window::plain(1),
            false => Window {
                stride: self.random.usize(1..3),
                padding_low: self.random.i64(0..2),
                padding_high: self.random.i64(0..2),
                ..Window::plain(self.random.usize(1..=size.min(3)))
            },
        };
        shape.iter().map(&mut window).collect()
    }

    fn reduction(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        let (combiner, initial) = self.monoid(ty.element)?;
        let (rank, mut operands) = (ty.rank(), vec![x, initial]);
        let operation = match self.random.usize(..10) {
            0 => Operation::ReduceWindow { windows: self.windows(&ty.shape), combiner },
            1 if rank > 0 => {
                Operation::Cumulative { dimension: self.random.usize(..rank), reverse: self.random.bool(), combiner }
            }
            2 if !ty.element.is_complex() => {
                let windows = self.windows(&ty.shape);
                let pooled = self.builder.single(
                    Operation::ReduceWindow { windows: windows.clone(), combiner: combiner.clone() },
                    &operands,
                )?;
                operands.insert(1, self.like(&self.ty(pooled))?);
                let select = scalar_function(&[ty.element; 2], |builder, it| {
                    Ok(vec![builder.compare(Direction::GreaterOrEqual, it[0], it[1])?])
                })?;
                Operation::SelectAndScatter { windows, select, combiner }
            }
            3 | 4 if !ty.element.is_complex() => {
                // The greatest value and, among equals, the least tag.
                let tag = self.choose(&[I32, I64]);
                let combiner = scalar_function(&[ty.element, tag, ty.element, tag], |builder, it| {
                    let (greater, equal) = (
                        builder.compare(Direction::Greater, it[0], it[2])?,
                        builder.compare(Direction::Equal, it[0], it[2])?,
                    );
                    let earlier = builder.compare(Direction::Less, it[1], it[3])?;
                    let keep = builder.select(equal, earlier, greater)?;
                    Ok(vec![builder.select(keep, it[0], it[2])?, builder.select(keep, it[1], it[3])?])
                })?;
                operands = vec![
                    self.ordinary(x)?,
                    self.like(&ty.with_element(tag))?,
                    initial,
                    self.builder.fill(&TensorType::scalar(tag), 0.0)?,
                ];
                Operation::Reduce { dimensions: self.subset(rank), combiner }
            }
            5 | 6 if rank > 0 => {
                // The shape of a softmax or a normalization.
                let dimension = if self.random.bool() { rank - 1 } else { self.random.usize(..rank) };
                let reduced = self
                    .builder
                    .single(Operation::Reduce { dimensions: [dimension][..].into(), combiner }, &operands)?;
                let (reduced, kept) =
                    (self.tame(reduced)?, (0..rank).filter(|&it| it != dimension).collect::<Vec<_>>());
                let spread = self.builder.broadcast(reduced, &ty.shape, &kept)?;
                let difference = self.builder.binary(BinaryOp::Subtract, x, spread)?;
                return Ok(vec![reduced, self.tame(difference)?]);
            }
            _ => Operation::Reduce { dimensions: self.subset(rank), combiner },
        };
        self.builder.push(operation, &operands)?.into_iter().map(|result| self.tame(result)).collect()
    }

    /// A gather, or a scatter with the same indexing.
    fn indexed(&mut self, x: Value, ty: &TensorType) -> Result {
        let (mut indexing, mut slice_sizes) = (Indexing::default(), Dimensions::new());
        let mut batch: Vec<usize> = (0..self.random.usize(..3)).map(|_| self.choose(&[1, 2, 3, 9, 20])).collect();
        for (dimension, &size) in ty.shape.iter().enumerate() {
            let kind = self.random.usize(..5);
            slice_sizes.push([1, 1, 1, size, self.random.usize(1..=size)][kind]);
            if kind == 0 {
                indexing.operand_batch_dimensions.push(dimension);
                indexing.index_batch_dimensions.push(batch.len());
                batch.push(size);
            } else {
                indexing.collapsed_dimensions.extend((kind < 3).then_some(dimension));
                indexing.index_map.extend((self.random.usize(..4) > 0).then_some(dimension));
            }
        }
        self.random.shuffle(&mut indexing.index_map);
        let window_rank = ty.rank() - indexing.collapsed_dimensions.len() - indexing.operand_batch_dimensions.len();
        indexing.window_dimensions = self.order(batch.len() + window_rank)[..window_rank].into();
        indexing.window_dimensions.sort_unstable();
        let indices = self.integers(&[&batch[..], &[indexing.index_map.len()]].concat())?;
        let gathered =
            self.builder.single(Operation::Gather { indexing: indexing.clone().into(), slice_sizes }, &[x, indices])?;
        if self.random.bool() || self.ty(gathered).elements() > *MOST_ELEMENTS {
            return Ok(gathered);
        }
        let replace = scalar_function(&[ty.element; 2], |_, it| Ok(vec![it[1]]))?;
        let combiner = if self.random.bool() { replace } else { self.monoid(ty.element)?.0 };
        let updates = if self.random.bool() { gathered } else { self.like(&self.ty(gathered))? };
        let scatter = Operation::Scatter { indexing: indexing.into(), combiner, unique_indices: false };
        let result = self.builder.single(scatter, &[x, indices, updates])?;
        self.tame(result)
    }

    fn product(&mut self, x: Value, ty: &TensorType) -> Result {
        let left = self.order(ty.rank());
        let batch = self.random.usize(..=ty.rank()).min(self.random.usize(..3));
        let shared = self.random.usize((batch + 1).min(ty.rank())..=ty.rank());
        let right = self.order(shared + 1);
        let mut shape = vec![self.choose(&[1, 2, 5, 17, 40]); shared + 1];
        (0..shared).for_each(|it| shape[right[it]] = ty.shape[left[it]]);
        if ty.elements() * shape[right[shared]] > 4 * *MOST_ELEMENTS {
            return Ok(x);
        }
        let y = self.like(&TensorType::new(ty.element, &shape))?;
        let dot = Dot {
            left_batch: left[..batch].into(),
            right_batch: right[..batch].into(),
            left_contracting: left[batch..shared].into(),
            right_contracting: right[batch..shared].into(),
            precision: Precision::Default,
            element: sum_type(ty.element),
        };
        let mut product = self.builder.single(Operation::Dot(dot.into()), &[x, y])?;
        if self.random.bool() {
            let permutation = self.order(self.ty(product).rank());
            product = self.builder.transpose(product, &permutation)?;
        }
        let product = self.unsigned_zeros(product)?;
        self.tame(product)
    }

    fn sort(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        if ty.rank() == 0 || ty.elements() > 2000 || ty.element.is_complex() {
            return Ok(Vec::new());
        }
        if ty.element.is_integer() && self.random.bool() {
            return Ok(self
                .builder
                .push(Operation::TopK(self.random.usize(..=ty.shape[ty.rank() - 1])), &[x])?
                .to_vec());
        }
        let (other, direction) = (self.element(), self.choose(&[Direction::Less, Direction::Greater]));
        let comparator = scalar_function(&[ty.element, ty.element, other, other], |builder, it| {
            Ok(vec![builder.compare(direction, it[0], it[1])?])
        })?;
        let operands = [self.without_nan(x)?, self.like(&ty.with_element(other))?];
        Ok(self
            .builder
            .push(Operation::Sort { dimension: self.random.usize(..ty.rank()), comparator }, &operands)?
            .to_vec())
    }

    /// A random function from `types` to `results`. With `counts`, its first result is its first parameter plus one.
    fn function(&mut self, types: &[TensorType], results: &[TensorType], counts: bool) -> Result<Arc<Function>> {
        let mut inner = Generator {
            random: self.random,
            builder: Builder::new(),
            values: Vec::new(),
            depth: self.depth + 1,
            has_rare: self.has_rare,
            has_special: self.has_special,
        };
        let parameters = types.iter().map(|ty| inner.builder.parameter(ty.clone())).collect::<Result<Vec<_>>>()?;
        inner.values = parameters.clone();
        inner.grow(8);
        let mut outputs = Vec::new();
        for ty in results {
            let same: Vec<Value> = inner.values.iter().copied().filter(|&value| inner.ty(value) == *ty).collect();
            outputs.push(if same.is_empty() || inner.random.usize(..4) == 0 {
                inner.like(ty)?
            } else {
                inner.choose(&same)
            });
        }
        if counts {
            let one = inner.builder.fill(&types[0], 1.0)?;
            outputs[0] = inner.builder.binary(BinaryOp::Add, parameters[0], one)?;
        }
        Ok(Arc::new(inner.builder.finish(&outputs)))
    }

    fn control(&mut self, x: Value) -> Result<Vec<Value>> {
        let counter = TensorType::scalar(I32);
        let mut operands = vec![self.builder.fill(&counter, 0.0)?, x];
        operands.extend((0..self.random.usize(..4)).map(|_| self.pick()).collect::<Vec<_>>());
        let types: Vec<TensorType> = operands.iter().map(|&operand| self.ty(operand)).collect();
        let carried = &types[..self.random.usize(2..=types.len())];
        let operation = if self.random.usize(..3) == 0 {
            operands[0] = self.like(&counter)?;
            Operation::Case(
                (0..self.random.usize(1..4))
                    .map(|_| self.function(&types[1..], &carried[1..], false))
                    .collect::<Result<_>>()?,
            )
        } else {
            let mut condition = Builder::new();
            let parameters = types.iter().map(|ty| condition.parameter(ty.clone())).collect::<Result<Vec<_>>>()?;
            let limit = condition.fill(&counter, self.random.i32(0..4).into())?;
            let goes_on = condition.compare(Direction::Less, parameters[0], limit)?;
            Operation::While {
                condition: condition.finish(&[goes_on]).into(),
                body: self.function(&types, carried, true)?,
            }
        };
        Ok(self.builder.push(operation, &operands)?.to_vec())
    }
}
