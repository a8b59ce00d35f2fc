//! A convolution's input, as it would lie in memory with its padding.

use std::ops::Range;

use tenon_ir::{Convolution, Dimensions, TensorType, row_major_strides};
use tenon_runtime::device::{Address, DeviceError};

use crate::codegen::Tile;
use crate::library::contraction::Window;
use crate::library::tasks::run_ranges;
use crate::pool::Pool;

/// The cycles that it takes to fill one byte.
const BYTE_CYCLES: f64 = 0.1;

/// The input as the contractions see it: its own dimensions, less the groups, and then the groups. Strides count bytes.
pub struct InputView {
    pub sizes: Dimensions,
    pub strides: Dimensions,
    /// The coordinate at which each dimension starts.
    pub origin: Vec<i128>,
}

pub fn byte_strides(ty: &TensorType) -> Dimensions {
    row_major_strides(&ty.shape).iter().map(|stride| stride * ty.element.bytes()).collect()
}

impl InputView {
    /// For an input that is dense and spans `ranges`.
    pub fn new(convolution: &Convolution, input: &TensorType, ranges: &[Range<i128>]) -> Self {
        let shape = ranges.iter().map(|range| (range.end - range.start) as usize).collect();
        let spanned = TensorType { shape, ..*input };
        let (mut strides, mut sizes) = (byte_strides(&spanned), spanned.shape);
        let grouped = if convolution.batch_groups > 1 { convolution.input.batch } else { convolution.input.feature };
        let groups = convolution.batch_groups * convolution.feature_groups;
        sizes[grouped] /= groups;
        strides.push(strides[grouped] * sizes[grouped]);
        sizes.push(groups);
        Self { origin: ranges.iter().map(|range| range.start).collect(), sizes, strides }
    }
}

/// The part of the input that is read, with zeros around it. It consists of *lines*, each a run of the input's bytes
/// between two runs of zeros, and any range of it can be made alone.
pub struct Padded {
    pub bytes: usize,
    /// The dimensions that count the lines, the fastest first.
    outer: Vec<PaddedDimension>,
    /// The dimension along a line. The faster ones are whole, and make up its stride.
    line: PaddedDimension,
}

struct PaddedDimension {
    /// The input's coordinates that it spans.
    range: Range<i128>,
    /// Those of the input.
    size: usize,
    stride: usize,
}

impl Padded {
    pub fn new(input: &TensorType, ranges: &[Range<i128>]) -> Result<Self, DeviceError> {
        let lengths = ranges.iter().map(|range| usize::try_from(range.end - range.start).unwrap_or(usize::MAX));
        let bytes = lengths.fold(input.element.bytes(), usize::saturating_mul);
        if bytes > TensorType::MAX_ELEMENTS * input.element.bytes() {
            return Err(DeviceError::OutOfMemory { bytes });
        }
        let strides = byte_strides(input);
        let dimension =
            |it: usize| PaddedDimension { range: ranges[it].clone(), size: input.shape[it], stride: strides[it] };
        let line = (0..input.rank()).rfind(|&it| ranges[it] != (0..input.shape[it] as i128)).unwrap_or(0);
        Ok(Self { bytes, outer: (0..line).rev().map(dimension).collect(), line: dimension(line) })
    }

    /// Where a line starts in the input, unless it is all padding.
    fn line_start(&self, mut number: usize) -> Option<usize> {
        self.outer.iter().try_fold(0, |start, PaddedDimension { range, size, stride }| {
            let length = (range.end - range.start) as usize;
            let coordinate = usize::try_from(range.start + (number % length) as i128).ok().filter(|it| it < size)?;
            number /= length;
            Some(start + coordinate * stride)
        })
    }
}

/// A padded input in one run.
pub struct PaddedInput<'a> {
    pub padded: &'a Padded,
    pub input: Address,
    /// Makes the input's elements, a whole pixel at a time.
    pub prologue: Option<Tile<'a>>,
}

impl PaddedInput<'_> {
    /// # Safety
    ///
    /// `to` has room for all of it, and the input or the prologue's buffers are valid.
    pub unsafe fn fill_all(&self, to: Address, pool: &Pool) -> Result<(), DeviceError> {
        let unit = self.unit();
        run_ranges(pool, self.padded.bytes / unit, BYTE_CYCLES * unit as f64, self.frame_bytes(), &|range, frame| {
            // SAFETY: By the caller, and the ranges lie apart.
            unsafe { self.fill(range.start * unit..range.end * unit, to.offset(range.start * unit).pointer(), frame) }
        })
    }

    fn unit(&self) -> usize {
        self.prologue.map_or(1, |prologue| prologue.row_bytes())
    }
}

impl Window for PaddedInput<'_> {
    fn frame_bytes(&self) -> usize {
        self.prologue.map_or(0, |prologue| prologue.frame_bytes())
    }

    fn round(&self, range: Range<usize>) -> Range<usize> {
        range.start / self.unit() * self.unit()..range.end.next_multiple_of(self.unit())
    }

    unsafe fn fill(&self, range: Range<usize>, to: *mut u8, frame: *mut u8) {
        let PaddedDimension { range: coordinates, size, stride } = &self.padded.line;
        let [first, end] = [coordinates.start, coordinates.end].map(|it| it * *stride as i128);
        let line_bytes = (end - first) as usize;
        let kept = [0, size * stride].map(|it| (it as i128 - first).clamp(0, end - first) as usize);
        for number in range.start / line_bytes..range.end.div_ceil(line_bytes) {
            let (line, source) = (number * line_bytes, self.padded.line_start(number));
            let [start, from, until, end] = [0, kept[0], if source.is_some() { kept[1] } else { kept[0] }, line_bytes]
                .map(|it| (line + it).clamp(range.start, range.end));
            // SAFETY: All three runs lie within the range, and the middle one within the input too.
            unsafe {
                let place = |offset: usize| to.add(offset - range.start);
                place(start).write_bytes(0, from - start);
                place(until).write_bytes(0, end - until);
                let Some(source) = source.filter(|_| from < until) else { continue };
                let offset = source + (first + (from - line) as i128) as usize;
                match self.prologue {
                    Some(it) => it.run(place(from), offset, [(until - from) / it.row_bytes(), it.columns()], frame),
                    None => place(from).copy_from_nonoverlapping(self.input.offset(offset).pointer(), until - from),
                }
            }
        }
    }
}
