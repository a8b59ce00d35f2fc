//! Matrix products.

use tenon_compiler::library::MatrixProduct;
use tenon_ir::Precision;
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
        Self { plan, store, offsets: bytes([left.offset, right.offset, product.offset]) }
    }
}

impl Prepared for Product {
    fn scratch_bytes(&self, _: usize) -> usize {
        self.plan.scratch_bytes()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let starts = std::array::from_fn(|buffer| buffers[buffer].offset(self.offsets[buffer]));
        // SAFETY: The contraction describes the elements of the call's views, and the product's view repeats none.
        unsafe { self.plan.run(starts, self.store, pool) }
    }
}
