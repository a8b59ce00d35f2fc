//! Matrix products.

use tenon_compiler::library::{DynamicStart, MatrixProduct};
use tenon_ir::{ElementType, Precision};
use tenon_runtime::device::{Address, DeviceError};

use super::Prepared;
use super::axis::{Axis, Dimension};
use super::contraction::{Contraction, MicroKernels, Plan, Store};
use crate::isa::Isa;
use crate::pool::Pool;

pub struct Product {
    plan: Plan,
    /// In bytes, for each buffer.
    offsets: [usize; 3],
    /// Their strides count bytes.
    starts: Vec<DynamicStart>,
    store: Store,
}

impl Product {
    pub fn new(call: &MatrixProduct, kernels: &'static MicroKernels, isa: Isa) -> Self {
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
        let mut plan = Plan::new(shape.clone(), kernels);
        let may_flush = call.element.is_integer() || call.precision == Precision::Default;
        for other in MicroKernels::alternatives(isa, call.element).filter(|_| may_flush) {
            plan = plan.or_faster(Plan::new(shape.clone(), other));
        }
        let store = if call.accumulates { Store::Add } else { Store::Replace };
        let in_bytes = |&start: &DynamicStart| DynamicStart { stride: start.stride * kernels.operand_bytes, ..start };
        let starts = call.starts.iter().map(in_bytes).collect();
        Self { plan, store, starts, offsets: bytes([left.offset, right.offset, product.offset]) }
    }
}

impl Prepared for Product {
    fn scratch_bytes(&self, _: usize) -> usize {
        self.plan.scratch_bytes()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let last = buffers.len() - 1;
        let mut arrays = [buffers[0], buffers[1], buffers[last]];
        arrays.iter_mut().zip(self.offsets).for_each(|(array, offset)| *array = array.offset(offset));
        for (start, scalar) in self.starts.iter().zip(&buffers[last - self.starts.len()..]) {
            // SAFETY: The last inputs are scalars of the starts' types.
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
        unsafe { self.plan.run(arrays, self.store, pool) }
    }
}
