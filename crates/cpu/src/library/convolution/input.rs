//! A convolution's input, and the padded copy of it.

use tenon_ir::{Convolution, Dimensions, TensorType, row_major_strides};
use tenon_runtime::device::{Address, DeviceError};

use crate::isa::Isa;
use crate::library::Prepared;
use crate::library::axis::{Axis, Dimension};
use crate::library::rearrange::{FROM, Rearrangement, TO};
use crate::library::tasks::{Partition, task_count};
use crate::pool::Pool;

/// A copy of the part of the input that is read, with zeros around it.
pub struct PaddedInput {
    pub bytes: usize,
    /// The slabs on either side of the copied part, along each dimension.
    zeros: Vec<Runs>,
    copy: Rearrangement,
    /// Where the copied part starts, in the input and in the copy.
    offsets: [usize; 2],
}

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
    pub fn new(convolution: &Convolution, input: &TensorType) -> Self {
        let (mut sizes, mut strides) = (input.shape.clone(), byte_strides(input));
        let grouped = if convolution.batch_groups > 1 { convolution.input.batch } else { convolution.input.feature };
        let groups = convolution.batch_groups * convolution.feature_groups;
        sizes[grouped] /= groups;
        strides.push(strides[grouped] * sizes[grouped]);
        sizes.push(groups);
        Self { origin: vec![0; sizes.len()], sizes, strides }
    }

    /// A dense array that spans `ranges`, and how to fill it from this one. Its dimensions keep their order in memory,
    /// except that the groups may become the fastest.
    pub fn padded(
        &self,
        ranges: &[(i128, i128)],
        groups_last: bool,
        element_bytes: usize,
        isa: Isa,
    ) -> Result<(Self, PaddedInput), DeviceError> {
        let rank = self.sizes.len();
        let mut order: Vec<_> = (0..rank).collect();
        order.sort_by_key(|&it| if groups_last && it == rank - 1 { 0 } else { self.strides[it] });
        let sizes: Dimensions =
            ranges.iter().map(|(first, end)| usize::try_from(end - first).unwrap_or(usize::MAX)).collect();
        let (mut strides, mut bytes) = (self.strides.clone(), element_bytes);
        for &dimension in &order {
            strides[dimension] = bytes;
            bytes = bytes.saturating_mul(sizes[dimension]);
        }
        if bytes > TensorType::MAX_ELEMENTS * element_bytes {
            return Err(DeviceError::OutOfMemory { bytes });
        }

        let (mut offsets, mut dimensions, mut zeros) = ([0; 2], Vec::<Dimension>::new(), Vec::new());
        for &it in order.iter().rev() {
            let (first, end) = ranges[it];
            let (before, kept) =
                ((first.max(0) - first) as usize, (end.min(self.sizes[it] as i128) - first.max(0)) as usize);
            for slab in [0..before, before + kept..sizes[it]].into_iter().filter(|slab| !slab.is_empty()) {
                let repeats = dimensions.iter().copied().collect();
                zeros.push(Runs {
                    start: offsets[TO] + slab.start * strides[it],
                    bytes: slab.len() * strides[it],
                    repeats,
                });
            }
            offsets[FROM] += first.max(0) as usize * self.strides[it];
            offsets[TO] += before * strides[it];
            dimensions.push(Dimension { size: kept, strides: [self.strides[it], strides[it], 0] });
        }
        let padding = PaddedInput { bytes, zeros, copy: Rearrangement::new(dimensions, element_bytes, isa), offsets };
        Ok((Self { sizes, strides, origin: ranges.iter().map(|range| range.0).collect() }, padding))
    }
}

impl PaddedInput {
    /// # Safety
    ///
    /// `input` is the convolution's, and `padded` is as large as the copy and has no other use.
    pub unsafe fn fill(&self, input: Address, padded: Address, pool: &Pool) -> Result<(), DeviceError> {
        // SAFETY: The slabs and the copied part lie within the two arrays.
        unsafe {
            self.zeros.iter().for_each(|runs| runs.clear(padded, pool));
            self.copy.run(&[input.offset(self.offsets[FROM]), padded.offset(self.offsets[TO])], pool)
        }
    }
}

/// Runs of bytes in an array.
pub struct Runs {
    start: usize,
    bytes: usize,
    /// Their offsets are this axis's in the destination.
    repeats: Axis,
}

impl Runs {
    pub fn first(bytes: usize) -> Self {
        Self { start: 0, bytes, repeats: Axis::default() }
    }

    /// # Safety
    ///
    /// The runs lie within `array`, and nothing else uses them.
    pub unsafe fn clear(&self, array: Address, pool: &Pool) {
        let tasks = task_count(self.repeats.size() as f64 * (30.0 + self.bytes as f64 / 16.0), pool);
        let repeats = Partition::new(self.repeats.size(), tasks, 1, usize::MAX);
        let parts = Partition::new(self.bytes, tasks.div_ceil(repeats.count), 4096, usize::MAX);
        pool.run(repeats.count * parts.count, &|mut task| {
            let part = parts.take(&mut task);
            for repeat in repeats.range(task) {
                let start = array.offset(self.start + self.repeats.offset(TO, repeat) + part.start);
                // SAFETY: The caller vouches for the runs, and tasks write distinct parts of them.
                unsafe { start.pointer::<u8>().write_bytes(0, part.len()) };
            }
        });
    }
}
