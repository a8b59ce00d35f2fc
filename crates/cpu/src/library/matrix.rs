//! Matrix products.

use tenon_compiler::library::{DynamicStart, MatrixProduct};
use tenon_ir::ElementType;
use tenon_runtime::device::{Address, DeviceError};

use super::Fusible;
use super::axis::{Axis, Dimension};
use super::contraction::{Context, Contraction, Hooks, MicroKernels, Plans};
use crate::isa::Isa;
use crate::pool::Pool;

pub struct Product {
    plans: Plans,
    /// In bytes, for each buffer.
    offsets: [usize; 3],
    /// Their strides count bytes.
    starts: Vec<DynamicStart>,
}

impl Product {
    pub fn new(call: &MatrixProduct, kernels: &'static MicroKernels, isa: Isa, context: Context) -> Self {
        let MatrixProduct { left, right, product, .. } = call;
        let bytes = |[left, right, product]: [usize; 3]| {
            [left * kernels.operand_bytes, right * kernels.operand_bytes, product * kernels.sum_bytes]
        };
        let batch = |(position, &size): (usize, &usize)| Dimension {
            size,
            strides: bytes([left, right, product].map(|view| view.batch_strides[position])),
        };
        let shape = Contraction {
            batch: call.batch.iter().enumerate().map(batch).collect(),
            rows: Axis::single(call.rows, bytes([left.row_stride, 0, product.row_stride])),
            columns: Axis::single(call.columns, bytes([0, right.column_stride, product.column_stride])),
            depth: Axis::single(call.depth, bytes([left.column_stride, right.row_stride, 0])),
        };
        let plans =
            Plans::fastest(shape, kernels, MicroKernels::alternatives(isa, call.element, call.precision), context);
        let in_bytes = |&start: &DynamicStart| DynamicStart { stride: start.stride * kernels.operand_bytes, ..start };
        let starts = call.starts.iter().map(in_bytes).collect();
        Self { plans, starts, offsets: bytes([left.offset, right.offset, product.offset]) }
    }
}

impl Fusible for Product {
    fn pitches(&self) -> [usize; 3] {
        self.plans.pitches()
    }

    fn scratch_bytes(&self) -> usize {
        self.plans.scratch_bytes()
    }

    unsafe fn run(
        &self,
        mut arrays: [Address; 3],
        scalars: &[Address],
        hooks: &Hooks,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        arrays.iter_mut().zip(self.offsets).for_each(|(array, offset)| *array = array.offset(offset));
        for (start, scalar) in self.starts.iter().zip(scalars) {
            // SAFETY: The scalars have the starts' types.
            let steps = unsafe {
                match start.element {
                    ElementType::I32 => scalar.pointer::<i32>().read().into(),
                    ElementType::U32 => scalar.pointer::<u32>().read().into(),
                    _ => scalar.pointer::<i64>().read(),
                }
            };
            let steps = usize::try_from(steps).unwrap_or(0).min(start.most);
            arrays[start.operand] = arrays[start.operand].offset(steps * start.stride);
        }
        // SAFETY: The contraction describes the elements of the call's views, which clamped starts keep within their
        // buffers. The product's view repeats no element.
        unsafe { self.plans.run(arrays, hooks, pool) }
    }
}
