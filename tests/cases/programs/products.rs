//! Random products and networks of convolutions, in any layout, with work before and after them that can become prologues
//! and epilogues. All values are small multiples of a power of two, so every sum is exact in any order.

use std::sync::Arc;

use fastrand::Rng;
use tenon_ir::BinaryOp::{Add, Maximum, Minimum, Multiply, Subtract};
use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

type Result<T = Value> = std::result::Result<T, TypeError>;

struct Writer {
    random: Rng,
    builder: Builder,
    arguments: Vec<Literal>,
    results: Vec<Value>,
}

pub fn product(seed: u64) -> (Module, Vec<Literal>) {
    Writer::write(seed, Writer::product)
}

pub fn convolutions(seed: u64) -> (Module, Vec<Literal>) {
    Writer::write(seed, Writer::convolutions)
}

fn inverse(order: &[usize]) -> Dimensions {
    (0..order.len()).map(|it| order.iter().position(|&other| other == it).unwrap()).collect()
}

impl Writer {
    fn write(seed: u64, body: fn(&mut Self) -> Result) -> (Module, Vec<Literal>) {
        let random = Rng::with_seed(seed);
        let mut writer = Self { random, builder: Builder::new(), arguments: Vec::new(), results: Vec::new() };
        let last = body(&mut writer).unwrap();
        writer.results.push(last);
        let mut module = Module::new("products", writer.builder.finish(&writer.results));
        module.parameters.iter_mut().for_each(|parameter| parameter.donated = writer.random.bool());
        (module, writer.arguments)
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    /// Often a multiple of a vector, and otherwise anything.
    fn size(&mut self, most: usize) -> usize {
        let size = self.random.usize(1..=most);
        size.next_multiple_of(self.random.choice([1, 1, 2, 8, 16]).unwrap())
    }

    fn ty(&self, value: Value) -> TensorType {
        self.builder.ty(value).clone()
    }

    fn argument_with(&mut self, ty: TensorType, mut element: impl FnMut(&mut Rng) -> f64) -> Result {
        let bytes =
            (0..ty.elements()).flat_map(|_| Literal::from_f64(ty.element, element(&mut self.random)).bytes().to_vec());
        self.arguments.push(Literal::new(ty.clone(), bytes.collect()));
        self.builder.parameter(ty)
    }

    fn argument(&mut self, element: ElementType, shape: &[usize]) -> Result {
        let least = if element.is_integer() && !element.is_signed() { 0 } else { -2 };
        self.argument_with(TensorType::new(element, shape), |random| random.i32(least..=2).into())
    }

    /// Combines a value with an argument that spans some of its dimensions. One of them may first be split in two.
    fn with_argument(&mut self, op: BinaryOp, value: Value) -> Result {
        let TensorType { element, shape } = self.ty(value);
        let (mut split, dimension) = (shape.clone(), self.random.usize(..shape.len()));
        let inner = self.random.choice([2, 3, 4, 8, 16, 24]).unwrap();
        if shape[dimension] % inner == 0 {
            split[dimension] = inner;
            split.insert(dimension, shape[dimension] / inner);
        }
        let spanned: Vec<usize> = (0..split.len()).filter(|_| self.random.bool()).collect();
        let other = self.argument(element, &spanned.iter().map(|&it| split[it]).collect::<Vec<_>>())?;
        let (value, other) = (self.builder.reshape(value, &split)?, self.builder.broadcast(other, &split, &spanned)?);
        let combined = self.builder.binary(op, value, other)?;
        self.builder.reshape(combined, &shape)
    }

    fn with_constant(&mut self, op: BinaryOp, value: Value, constant: f64) -> Result {
        let constant = self.builder.fill(&self.ty(value), constant)?;
        self.builder.binary(op, value, constant)
    }

    fn fold(&self, op: BinaryOp, element: ElementType) -> Result<Arc<Function>> {
        let mut builder = Builder::new();
        let [a, b] = [(); 2].map(|()| builder.parameter(TensorType::scalar(element)));
        let result = builder.binary(op, a?, b?)?;
        Ok(Arc::new(builder.finish(&[result])))
    }

    /// An operand, which may be dequantized, unpacked, gathered or normalized.
    fn operand(&mut self, element: ElementType, shape: &[usize]) -> Result {
        let (last, elements) = (shape.len() - 1, shape.iter().product::<usize>());
        let mut value = match self.random.usize(..8) {
            0 | 1 => {
                let stored = self.random.choice([I8, U8, I4, U4, Bf16]).unwrap();
                let order = if self.one_in(3) { self.shuffled(shape.len()) } else { (0..=last).collect() };
                let stored = self.argument(stored, &order.iter().map(|&it| shape[it]).collect::<Vec<_>>())?;
                self.builder.transpose(stored, &inverse(&order))?
            }
            2 if elements % 2 == 0 => {
                let bytes = self.argument_with(TensorType::new(U8, &[elements / 2]), |it| (it.u8(..) & 0x11).into())?;
                let nibbles = self.builder.single(Operation::Bitcast(U4), &[bytes])?;
                self.builder.reshape(nibbles, shape)?
            }
            3 => {
                let table = self.argument(element, &[&[7], &shape[1..]].concat())?;
                let indices = self.argument_with(TensorType::new(I32, &[shape[0], 1]), |it| it.i32(-1..8).into())?;
                let indexing = Indexing {
                    window_dimensions: (1..=last).collect(),
                    collapsed_dimensions: [0][..].into(),
                    index_map: [0][..].into(),
                    ..Indexing::default()
                };
                let slice_sizes = [&[1], &shape[1..]].concat().into();
                self.builder.single(Operation::Gather { indexing: indexing.into(), slice_sizes }, &[table, indices])?
            }
            _ => self.argument(element, shape)?,
        };
        value = self.builder.convert(value, element)?;
        for op in [Subtract, Multiply] {
            value = if self.one_in(4) { self.with_argument(op, value)? } else { value };
        }
        if self.one_in(10) {
            let zero = self.builder.fill(&TensorType::scalar(element), 0.0)?;
            let reduce = Operation::Reduce { dimensions: [last][..].into(), combiner: self.fold(Maximum, element)? };
            let greatest = self.builder.single(reduce, &[value, zero])?;
            let greatest = self.builder.broadcast(greatest, shape, &(0..last).collect::<Vec<_>>())?;
            value = self.builder.binary(Subtract, value, greatest)?;
        }
        Ok(value)
    }

    /// Biases, scales, residuals, activations and masks. Some steps are results too.
    fn finish(&mut self, mut value: Value) -> Result {
        let ty = self.ty(value);
        for _ in 0..self.random.usize(..5) {
            value = match self.random.usize(..8) {
                0 | 1 => self.with_argument(Add, value)?,
                2 => self.with_argument(Multiply, value)?,
                3 => self.with_constant(Maximum, value, 0.0)?,
                4 | 5 => {
                    let residual = self.argument(ty.element, &ty.shape)?;
                    self.builder.binary(Add, residual, value)?
                }
                6 => {
                    let positions = self.builder.iota(ty.clone(), self.random.usize(..ty.rank()))?;
                    self.builder.binary(Minimum, value, positions)?
                }
                _ => {
                    // A product may flush subnormal numbers, but the work after it must keep them.
                    let extra = match ty.element {
                        F32 if self.random.bool() => self.with_constant(Multiply, value, 2f64.powi(-140))?,
                        _ => self.builder.convert(value, if ty.element.is_float() { Bf16 } else { I8 })?,
                    };
                    self.results.push(extra);
                    value
                }
            };
        }
        Ok(value)
    }

    fn types(&mut self) -> (ElementType, ElementType) {
        let pairs = [(F32, F32), (F32, F32), (F32, F32), (Bf16, F32), (F16, F32), (F64, F64), (I8, I32), (I32, I32)];
        self.random.choice(pairs).unwrap()
    }

    fn shuffled(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        self.random.shuffle(&mut order);
        order
    }

    fn product(&mut self) -> Result {
        let (element, sums) = self.types();
        let limits =
            [[40, 70, 40], [40, 70, 40], [700, 40, 12], [10, 700, 20], [24, 40, 600], [2, 20, 5000], [200, 200, 4]];
        let [rows, columns, depth] = self.random.choice(limits).unwrap().map(|most| self.size(most));
        let batch = if self.one_in(4) { self.random.usize(2..=3) } else { 1 };
        let operand = |this: &mut Self, lines: usize| {
            let order = if this.one_in(5) { this.shuffled(3) } else { vec![0, 1, 2] };
            let order = if this.random.bool() { vec![order[0], order[2], order[1]] } else { order };
            let shape: Vec<usize> = order.iter().map(|&it| [batch, lines, depth][it]).collect();
            this.operand(element, &shape).map(|value| (value, inverse(&order)))
        };
        let (left, left_places) = operand(self, rows)?;
        let multiply = |this: &mut Self| {
            let (right, right_places) = operand(this, columns)?;
            let dot = Dot {
                left_batch: left_places[..1].into(),
                right_batch: right_places[..1].into(),
                left_contracting: left_places[2..].into(),
                right_contracting: right_places[2..].into(),
                precision: Precision::Default,
                element: sums,
            };
            this.builder.single(Operation::Dot(dot.into()), &[left, right])
        };
        let mut value = multiply(self)?;
        if self.one_in(5) {
            let gate = multiply(self)?;
            let gate = self.with_constant(Minimum, gate, 1.0)?;
            let gate = self.with_constant(Maximum, gate, 0.0)?;
            value = self.builder.binary(Multiply, value, gate)?;
        }
        if self.one_in(4) {
            let order = self.shuffled(3);
            value = self.builder.transpose(value, &order)?;
        }
        self.finish(value)
    }

    fn window(&mut self, is_usual: bool) -> Window {
        let size = if is_usual { 3 } else { self.random.usize(1..=4) };
        let [stride, base_dilation, window_dilation] =
            [2, 8, 5].map(|odds| 1 + usize::from(!is_usual && self.one_in(odds)));
        let [padding_low, padding_high] = [(); 2].map(|()| if self.one_in(4) { self.random.i64(-1..=3) } else { 1 });
        Window { size, stride, padding_low, padding_high, base_dilation, window_dilation }
    }

    /// `places` says where the batch, the spatial dimensions and the channels lie.
    fn layer(&mut self, input: Value, places: &[usize], sums: ElementType) -> Result {
        let (TensorType { element, shape }, last) = (self.ty(input), places.len() - 1);
        let (channels, is_usual) = (shape[places[last]], self.random.bool());
        let windows: Vec<Window> = (1..last).map(|_| self.window(is_usual)).collect();
        let (groups, outputs) = match self.random.usize(..6) {
            0 => (channels, channels),
            1 if channels % 2 == 0 => (2, 2 * self.size(12)),
            _ => (1, self.size(40)),
        };
        let taps = if self.random.bool() {
            self.shuffled(last + 1)
        } else {
            [0].into_iter().chain(2..=last).chain([1]).collect()
        };
        let sizes: Vec<usize> =
            [outputs].into_iter().chain(windows.iter().map(|it| it.size)).chain([channels / groups]).collect();
        let filter = self.argument(element, &inverse(&taps).iter().map(|&it| sizes[it]).collect::<Vec<_>>())?;
        let layout = |places: &[usize]| ConvolutionLayout {
            batch: places[0],
            feature: places[last],
            spatial: places[1..last].into(),
        };
        let convolution = Convolution {
            input: layout(places),
            filter: layout(&taps),
            output: layout(places),
            windows,
            feature_groups: groups,
            batch_groups: 1,
            precision: Precision::Default,
            element: sums,
        };
        self.builder.single(Operation::Convolution(convolution.into()), &[input, filter])
    }

    /// What a network does between its layers.
    fn rearrange(&mut self, value: Value, places: &[usize]) -> Result {
        let (ty, dimension) = (self.ty(value), self.random.usize(..places.len()));
        let zero = self.builder.fill(&TensorType::scalar(ty.element), 0.0)?;
        let spatial = &places[1..places.len() - 1];
        match self.random.usize(..10) {
            0 => {
                let window = |it: usize| Window {
                    stride: 2,
                    padding_high: 1,
                    ..Window::plain(1 + usize::from(spatial.contains(&it)))
                };
                let windows =
                    (0..ty.rank()).map(|it| if spatial.contains(&it) { window(it) } else { Window::plain(1) });
                let pool =
                    Operation::ReduceWindow { windows: windows.collect(), combiner: self.fold(Maximum, ty.element)? };
                self.builder.single(pool, &[value, zero])
            }
            1 => {
                let reversed = self.builder.single(Operation::Reverse([dimension][..].into()), &[value])?;
                let half = self.builder.slice_along(
                    reversed,
                    dimension,
                    SliceRange::new(0, ty.shape[dimension].div_ceil(2)),
                )?;
                self.builder.concatenate(&[value, half], dimension)
            }
            2 => {
                let dimensions = (0..ty.rank()).filter(|_| self.random.bool()).collect();
                let reduce = Operation::Reduce { dimensions, combiner: self.fold(Maximum, ty.element)? };
                self.results.push(self.builder.single(reduce, &[value, zero])?);
                Ok(value)
            }
            3 => {
                let padding = (0..ty.rank()).map(|it| Padding { low: (it == dimension).into(), high: 0, interior: 0 });
                self.builder.single(Operation::Pad(padding.collect()), &[value, zero])
            }
            _ => Ok(value),
        }
    }

    fn convolutions(&mut self) -> Result {
        let ((element, sums), rank) = (self.types(), self.random.choice([3, 4, 4, 4, 4, 5]).unwrap());
        let places: Vec<usize> = match self.random.usize(..5) {
            0 => self.shuffled(rank),
            1 | 2 => (0..rank).collect(),
            _ => [0].into_iter().chain(2..rank).chain([1]).collect(),
        };
        let (longest, channels) = match self.random.usize(..12) {
            0 => ([60, 22, 5][rank - 3], self.size(20)),
            1 => (4, self.size(160)),
            _ => ([24, 8, 4][rank - 3], self.size(32)),
        };
        let mut sizes: Vec<usize> = (0..rank).map(|_| self.random.usize(3..=longest)).collect();
        (sizes[0], sizes[rank - 1]) = (1 + usize::from(self.one_in(4)), channels);
        let shape: Vec<usize> = inverse(&places).iter().map(|&it| sizes[it]).collect();
        let has_special = element.is_float() && self.one_in(6);
        let special = |random: &mut Rng| match random.usize(..400) {
            index @ 0..3 => [f64::INFINITY, f64::NEG_INFINITY, f64::NAN][index],
            _ => random.i32(-2..=2).into(),
        };
        let mut value = if has_special {
            self.argument_with(TensorType::new(element, &shape), special)?
        } else {
            self.operand(element, &shape)?
        };
        loop {
            value = self.layer(value, &places, sums)?;
            if self.ty(value).elements() == 0 {
                return Ok(value);
            }
            value = self.finish(value)?;
            value = self.rearrange(value, &places)?;
            if !self.one_in(3) {
                return Ok(value);
            }
            value = self.with_constant(Minimum, value, 3.0)?;
            value = self.with_constant(Maximum, value, -3.0)?;
            value = self.builder.convert(value, element)?;
        }
    }
}
