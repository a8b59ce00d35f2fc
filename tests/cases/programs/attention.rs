//! Random attention: any order of axes, grouped heads, masks, biases, soft caps, and several spellings of the softmax. Some
//! queries are wholly masked, and some arguments hold NaN or infinities.

use fastrand::Rng;
use tenon_ir::BinaryOp::{Add, And, Divide, Maximum, Multiply, Subtract};
use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

use super::comparison::Tolerance;
use super::sums::Case;

type Result<T = Named> = std::result::Result<T, TypeError>;

const BATCH: usize = 0;
const HEAD: usize = 1;
const GROUP: usize = 2;
const QUERY: usize = 3;
const KEY: usize = 4;
const DEPTH: usize = 5;
const FEATURE: usize = 6;
const HUGE: f64 = (1u128 << 127) as f64;

/// A value, and the axis of each of its dimensions.
#[derive(Clone)]
struct Named {
    value: Value,
    axes: Vec<usize>,
}

struct Writer {
    random: Rng,
    builder: Builder,
    arguments: Vec<Literal>,
    sizes: [usize; 7],
    has_special: bool,
}

pub fn case(seed: u64) -> Case {
    let mut random = Rng::with_seed(seed);
    let element = random.choice([F32, F32, F32, F64, Bf16, F16]).unwrap();
    let ranges = [1..3, 1..4, 1..3, 2..40, 6..90, 2..10, 2..20];
    let sizes = ranges.map(|range| random.usize(range));
    // A weight that underflows turns an infinite value into NaN, and in `F16` the order of operations decides which do.
    let has_special = element != F16 && random.usize(..3) == 0;
    let mut writer = Writer { random, builder: Builder::new(), arguments: Vec::new(), sizes, has_special };
    let results = writer.attention(element).unwrap();
    let module = Module::new("attention", writer.builder.finish(&results));
    let tolerance = match element {
        F64 => 1e-12,
        F32 => 1e-5,
        F16 => 1e-2,
        _ => 6e-2,
    };
    Case {
        reference: module.main.clone(),
        module,
        arguments: writer.arguments,
        tolerance: Tolerance::Relative(tolerance),
    }
}

impl Writer {
    fn shape(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.sizes[axis]).collect()
    }

    /// A new argument, with its axes in any order. Quarters keep the first product exact.
    fn argument(&mut self, element: ElementType, axes: &[usize]) -> Result {
        let mut axes = axes.to_vec();
        self.random.shuffle(&mut axes);
        let ty = TensorType::new(element, &self.shape(&axes));
        let mut numbers: Vec<f64> = (0..ty.elements()).map(|_| f64::from(self.random.i8(-4..=4)) / 4.0).collect();
        if self.has_special && self.random.bool() {
            numbers[self.random.usize(..ty.elements())] =
                self.random.choice([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).unwrap();
        }
        let bytes = numbers.into_iter().flat_map(|number| Literal::from_f64(element, number).bytes().to_vec());
        self.arguments.push(Literal::new(ty.clone(), bytes.collect()));
        Ok(Named { value: self.builder.parameter(ty)?, axes })
    }

    /// Transposes and broadcasts.
    fn arrange(&mut self, array: &Named, axes: &[usize]) -> Result {
        let own: Vec<usize> = axes.iter().filter_map(|axis| array.axes.iter().position(|it| it == axis)).collect();
        let places: Vec<usize> = (0..axes.len()).filter(|&it| array.axes.contains(&axes[it])).collect();
        let ordered = self.builder.transpose(array.value, &own)?;
        Ok(Named { value: self.builder.broadcast(ordered, &self.shape(axes), &places)?, axes: axes.into() })
    }

    fn shuffled(&mut self, array: Named) -> Result {
        let mut axes = array.axes.clone();
        if self.random.usize(..3) == 0 {
            self.random.shuffle(&mut axes);
        }
        self.arrange(&array, &axes)
    }

    fn binary(&mut self, op: BinaryOp, left: &Named, right: &Named) -> Result {
        let right = self.arrange(right, &left.axes)?;
        Ok(Named { value: self.builder.binary(op, left.value, right.value)?, ..right })
    }

    fn filled(&mut self, model: &Named, number: f64) -> Result {
        Ok(Named { value: self.builder.fill_like(model.value, number)?, ..model.clone() })
    }

    fn with_number(&mut self, op: BinaryOp, array: &Named, number: f64) -> Result {
        let other = self.filled(array, number)?;
        self.binary(op, array, &other)
    }

    fn convert(&mut self, array: Named, element: ElementType) -> Result {
        Ok(Named { value: self.builder.convert(array.value, element)?, ..array })
    }

    fn product(&mut self, mut pair: [Named; 2], summed: usize, element: ElementType) -> Result {
        self.random.shuffle(&mut pair);
        let [left, right] = &pair;
        let batch: Vec<usize> =
            left.axes.iter().copied().filter(|it| *it != summed && right.axes.contains(it)).collect();
        let places = |array: &Named, axes: &[usize]| {
            axes.iter().filter_map(|axis| array.axes.iter().position(|it| it == axis)).collect()
        };
        let dot = Dot {
            left_batch: places(left, &batch),
            right_batch: places(right, &batch),
            left_contracting: places(left, &[summed]),
            right_contracting: places(right, &[summed]),
            precision: Precision::Highest,
            element,
        };
        let free = left.axes.iter().chain(&right.axes).filter(|it| **it != summed && !batch.contains(it));
        let axes = batch.iter().chain(free).copied().collect();
        let value = self.builder.single(Operation::Dot(dot.into()), &[left.value, right.value])?;
        self.shuffled(Named { value, axes })
    }

    fn reduce(&mut self, op: BinaryOp, array: Value, dimension: usize, initial: f64) -> Result<Value> {
        let (mut combiner, scalar) = (Builder::new(), TensorType::scalar(self.builder.ty(array).element));
        let (left, right) = (combiner.parameter(scalar.clone())?, combiner.parameter(scalar.clone())?);
        let combined = combiner.binary(op, left, right)?;
        let operation =
            Operation::Reduce { dimensions: [dimension][..].into(), combiner: combiner.finish(&[combined]).into() };
        let initial = self.builder.fill(&scalar, initial)?;
        self.builder.single(operation, &[array, initial])
    }

    /// Keys or values, which the heads of a group share. They may be repeated for each instead.
    fn shared(&mut self, element: ElementType, last: usize) -> Result {
        let array = self.argument(element, &[BATCH, HEAD, KEY, last])?;
        if self.random.bool() { Ok(array) } else { self.arrange(&array, &[BATCH, HEAD, GROUP, KEY, last]) }
    }

    /// Which keys each query sees: a band around a diagonal, some keys, or any pairs.
    fn mask(&mut self, element: ElementType) -> Result {
        let axes = vec![QUERY, KEY];
        if self.random.usize(..4) == 0 {
            let axes = self.random.choice([&[BATCH, KEY][..], &[QUERY, KEY], &[BATCH, QUERY, KEY]]).unwrap();
            let numbers = self.argument(element, axes)?;
            let threshold = self.random.choice([0.0, 0.8]).unwrap();
            let threshold = self.filled(&numbers, threshold)?;
            return Ok(Named {
                value: self.builder.compare(Direction::Greater, numbers.value, threshold.value)?,
                ..numbers
            });
        }
        let ty = TensorType::new(I32, &self.shape(&axes));
        let (queries, keys) = (self.builder.iota(ty.clone(), 0)?, self.builder.iota(ty.clone(), 1)?);
        let distance = self.builder.binary(Subtract, keys, queries)?;
        self.arguments.push(Literal::from_f64(I32, self.random.i8(-3..30).into()));
        let offset = self.builder.parameter(TensorType::scalar(I32))?;
        let offset = self.builder.broadcast(offset, &ty.shape, &[])?;
        let mut value = self.builder.compare(Direction::LessOrEqual, distance, offset)?;
        if self.random.bool() {
            let reach = self.builder.fill(&ty, self.random.i8(-9..20).into())?;
            let is_near = self.builder.compare(Direction::Greater, distance, reach)?;
            value = self.builder.binary(And, value, is_near)?;
        }
        Ok(Named { value, axes })
    }

    fn modified(&mut self, scores: Named) -> Result {
        let element = self.builder.ty(scores.value).element;
        let masked = self
            .random
            .choice(if element == F16 { [f64::NEG_INFINITY; 3] } else { [f64::NEG_INFINITY, -1e9, -1e30] })
            .unwrap();
        let scores = match self.random.usize(..8) {
            0 => {
                let factor = self.random.choice([0.5, -0.5]).unwrap();
                self.with_number(Multiply, &scores, factor)?
            }
            1 => {
                let small = self.with_number(Divide, &scores, 4.0)?;
                let capped = Named { value: self.builder.unary(UnaryOp::Tanh, small.value)?, ..small };
                self.with_number(Multiply, &capped, 4.0)?
            }
            2 => {
                let axes = self.random.choice([&[HEAD, GROUP, QUERY, KEY][..], &[BATCH, KEY], &[QUERY]]).unwrap();
                let bias = self.argument(element, axes)?;
                self.binary(Add, &scores, &bias)?
            }
            3 | 4 => {
                let mask = self.mask(element)?;
                let ty = TensorType::new(element, &self.shape(&mask.axes));
                let (zero, low) = (self.builder.fill(&ty, 0.0)?, self.builder.fill(&ty, masked)?);
                let bias = Named { value: self.builder.select(mask.value, zero, low)?, ..mask };
                self.binary(Add, &scores, &bias)?
            }
            _ => {
                let mask = self.mask(element)?;
                let (mask, low) = (self.arrange(&mask, &scores.axes)?, self.filled(&scores, masked)?);
                Named { value: self.builder.select(mask.value, scores.value, low.value)?, ..scores }
            }
        };
        self.shuffled(scores)
    }

    /// The exponentials and their sums. The dimensions before the keys may be merged meanwhile.
    fn softmax(&mut self, scores: &Named) -> Result<[Named; 2]> {
        let (whole, mut key) = (self.shape(&scores.axes), scores.axes.iter().position(|&it| it == KEY).unwrap());
        let mut shape = whole.clone();
        if key >= 2 && self.random.bool() {
            shape[0] *= shape.remove(1);
            key -= 1;
        }
        let flat = self.builder.reshape(scores.value, &shape)?;
        let greatest = self.reduce(Maximum, flat, key, f64::NEG_INFINITY)?;
        let greatest =
            self.builder.broadcast(greatest, &shape, &(0..shape.len()).filter(|&it| it != key).collect::<Vec<_>>())?;
        let shifted = self.builder.binary(Subtract, flat, greatest)?;
        let exponentials = self.builder.unary(UnaryOp::Exp, shifted)?;
        let sums = self.reduce(Add, exponentials, key, 0.0)?;
        let axes: Vec<usize> = scores.axes.iter().copied().filter(|&it| it != KEY).collect();
        Ok([
            Named { value: self.builder.reshape(exponentials, &whole)?, ..scores.clone() },
            Named { value: self.builder.reshape(sums, &self.shape(&axes))?, axes },
        ])
    }

    fn attention(&mut self, element: ElementType) -> Result<Vec<Value>> {
        let inner = if element.bits() < 32 && self.random.bool() { F32 } else { element };
        let product = |writer: &mut Self| {
            let pair = [writer.argument(element, &[BATCH, HEAD, GROUP, QUERY, DEPTH])?, writer.shared(element, DEPTH)?];
            writer.product(pair, DEPTH, inner)
        };
        let mut scores = product(self)?;
        if self.random.usize(..8) == 0 {
            let second = product(self)?;
            scores = self.binary(Add, &scores, &second)?;
        }
        for _ in 0..self.random.usize(..4) {
            scores = self.modified(scores)?;
        }
        let [exponentials, sums] = self.softmax(&scores)?;
        let spelling = self.random.usize(..4);
        let weights = match spelling {
            0 => exponentials,
            1 => {
                let one = self.filled(&sums, 1.0)?;
                let reciprocals = self.binary(Divide, &one, &sums)?;
                self.binary(Multiply, &exponentials, &reciprocals)?
            }
            _ => self.binary(Divide, &exponentials, &sums)?,
        };
        let weights = self.convert(weights, element)?;
        // A weighted mean of the largest floats is finite, though their sum is not.
        let is_huge = element == F32 && spelling != 0 && self.random.usize(..5) == 0;
        let mut pair = [self.shuffled(weights.clone())?, self.shared(element, FEATURE)?];
        if is_huge {
            pair[1] = self.with_number(Multiply, &pair[1], HUGE)?;
        }
        let mut output = self.product(pair, KEY, inner)?;
        if is_huge {
            output = self.with_number(Divide, &output, HUGE)?;
        }
        if spelling == 0 {
            output = self.binary(Divide, &output, &sums)?;
        }
        let mut results = vec![output.value];
        // The weights have other uses, as in a backward pass.
        match self.random.usize(..8) {
            0 => results.push(weights.value),
            1 if element.bits() >= 32 && !self.has_special => {
                results.push(self.product([weights, output], QUERY, element)?.value)
            }
            _ => {}
        }
        Ok(results)
    }
}
