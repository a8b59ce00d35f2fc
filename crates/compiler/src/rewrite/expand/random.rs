//! Counter-based random bits as integer arithmetic, laid out as XLA lays them out.

use smallvec::smallvec;
use tenon_ir::ElementType::{U32, U64};
use tenon_ir::{Builder, ElementType, RandomAlgorithm, SliceRange, TensorType, Value, Values};

use crate::error::Result;
use crate::rewrite::formula::{Array, Formula};

/// The next state and the bits, unless no integer is as wide as the elements.
pub(super) fn bits(
    builder: &mut Builder,
    algorithm: RandomAlgorithm,
    ty: &TensorType,
    state: Value,
) -> Result<Option<Values>> {
    let words = builder.ty(state).elements();
    let Some(unsigned) = ElementType::integer(false, ty.element.bits()) else { return Ok(None) };
    Formula::build(builder, |formula| {
        let state = formula.array(state);
        let word = |at: usize| slice(state, 0, at, at + 1).reshape(&[]);
        // A state of two words lends its key to the upper half of Philox's counter.
        let (key, low, high) = (word(0), word(1), word(if words == 3 { 2 } else { 0 }));
        let (bits, steps) = match algorithm {
            RandomAlgorithm::ThreeFry => threefry_bits(key, low, ty),
            RandomAlgorithm::Philox => philox_bits(key, low, high, ty),
        };
        let next_low = low + steps as u64;
        let next = [key, next_low, high + next_low.less(low).convert(U64)];
        let next = stack(&next[..words], 0);
        Some(smallvec![next.value, bits.reshape(&ty.shape).convert(unsigned).bitcast(ty.element).value])
    })
}

fn slice<'a, 'b>(array: Array<'a, 'b>, dimension: usize, start: usize, limit: usize) -> Array<'a, 'b> {
    array.with(|builder| builder.slice_along(array.value, dimension, SliceRange::new(start, limit)))
}

/// Joins arrays along a new dimension.
fn stack<'a, 'b>(arrays: &[Array<'a, 'b>], dimension: usize) -> Array<'a, 'b> {
    let mut shape = arrays[0].ty().shape;
    shape.insert(dimension, 1);
    let pieces: Vec<Value> = arrays.iter().map(|array| array.reshape(&shape).value).collect();
    arrays[0].with(|builder| builder.concatenate(&pieces, dimension))
}

fn halves<'a, 'b>(wide: Array<'a, 'b>) -> [Array<'a, 'b>; 2] {
    [wide.convert(U32), (wide >> 32u64).convert(U32)]
}

fn whole<'a, 'b>(low: Array<'a, 'b>, high: Array<'a, 'b>) -> Array<'a, 'b> {
    low.convert(U64) | high.convert(U64) << 32u64
}

fn counters<'a, 'b>(first: Array<'a, 'b>, count: usize) -> Array<'a, 'b> {
    first.broadcast_scalar(&[count]) + first.with(|builder| builder.iota(TensorType::new(U64, &[count]), 0))
}

/// Threefry-2x32 with 20 rounds, on `count` counters in a row.
fn threefry<'a, 'b>(key: Array<'a, 'b>, first: Array<'a, 'b>, count: usize) -> [Array<'a, 'b>; 2] {
    const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let [a, b] = halves(key.broadcast_scalar(&[count]));
    let keys = [a, b, a ^ b ^ 0x1BD1_1BDAu64];
    let [low, high] = halves(counters(first, count));
    (0..5).fold([low + a, high + b], |[mut low, mut high], group| {
        for rotation in ROTATIONS[group % 2] {
            low = low + high;
            high = (high << rotation | high >> (32 - rotation)) ^ low;
        }
        [low + keys[(group + 1) % 3], high + (keys[(group + 2) % 3] + (group as u64 + 1))]
    })
}

/// The bits, and how far they advance the counter.
fn threefry_bits<'a, 'b>(key: Array<'a, 'b>, counter: Array<'a, 'b>, ty: &TensorType) -> (Array<'a, 'b>, usize) {
    if ty.element.bits() == 64 {
        let [low, high] = threefry(key, counter, ty.elements());
        return (whole(low, high), ty.elements());
    }
    // A block's two words are neighbours along the first dimension of even size or, failing that, the first longest.
    let mut shape = if ty.shape.is_empty() { smallvec![1] } else { ty.shape.clone() };
    let longest = (0..shape.len()).rev().max_by_key(|&dimension| shape[dimension]).unwrap_or(0);
    let paired = shape.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let size = shape[paired];
    shape[paired] = size.div_ceil(2);
    let count = shape.iter().product();
    let words = stack(&threefry(key, counter, count).map(|word| word.reshape(&shape)), paired + 1);
    shape[paired] *= 2;
    (slice(words.reshape(&shape), paired, 0, size), count)
}

/// Philox-4x32 with 10 rounds: the bits, and how far they advance the counter.
fn philox_bits<'a, 'b>(
    key: Array<'a, 'b>,
    low: Array<'a, 'b>,
    high: Array<'a, 'b>,
    ty: &TensorType,
) -> (Array<'a, 'b>, usize) {
    let per_block = if ty.element.bits() == 64 { 2 } else { 4 };
    let count = ty.elements().div_ceil(per_block);
    let lows = counters(low, count);
    let highs = high.broadcast_scalar(&[count]) + lows.less(low.broadcast_scalar(&[count])).convert(U64);
    let mut keys = halves(key.broadcast_scalar(&[count]));
    let ([mut a, mut b], [mut c, mut d]) = (halves(lows), halves(highs));
    for _ in 0..10 {
        let (first, second) = (halves(a.convert(U64) * 0xD251_1F53u64), halves(c.convert(U64) * 0xCD9E_8D57u64));
        (a, b, c, d) = (second[1] ^ b ^ keys[0], second[0], first[1] ^ d ^ keys[1], first[0]);
        keys = [keys[0] + 0x9E37_79B9u64, keys[1] + 0xBB67_AE85u64];
    }
    let blocks = if per_block == 2 { stack(&[whole(a, b), whole(c, d)], 1) } else { stack(&[a, b, c, d], 1) };
    (slice(blocks.reshape(&[count * per_block]), 0, 0, ty.elements()), count)
}
