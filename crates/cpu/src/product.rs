//! A product together with the code of its prologues and its epilogue.

use tenon_compiler::library::FusedProduct;
use tenon_kernel::Kernel;
use tenon_runtime::device::{Address, DeviceError};
use tenon_runtime::packed::PackedBuffers;

use crate::codegen::{CompiledKernel, Tile, TileCode, TileLayout};
use crate::isa::Isa;
use crate::library::{Context, Fusible, Hooks, prepare_product};
use crate::pool::Pool;

/// A product that is planned, and whose kernels are still to be compiled.
pub(crate) struct PlannedProduct {
    call: Box<dyn Fusible>,
    kernels: [Option<(TileLayout, Kernel)>; 3],
    buffer_counts: [usize; 3],
}

pub(crate) struct Product {
    call: Box<dyn Fusible>,
    kernels: [Option<TileCode>; 3],
    buffer_counts: [usize; 3],
}

impl PlannedProduct {
    pub fn new(product: &FusedProduct, isa: Isa) -> Result<Self, DeviceError> {
        let (tiles, reuse) = (product.kernels(), product.operands.each_ref().map(|it| it.reuse()));
        let context = Context { has_kernel: tiles.map(|it| it.is_some()), reuse, ..Context::default() };
        let (call, [operand_bytes, sum_bytes]) = prepare_product(&product.call, context, isa)?;
        let (pitches, bytes) = (call.pitches(), [operand_bytes, operand_bytes, sum_bytes]);
        let kernels = std::array::from_fn(|it| tiles[it].map(|tile| TileLayout::new(tile, bytes[it], pitches[it])));
        Ok(Self { call, kernels, buffer_counts: product.buffer_counts() })
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.iter().flatten().map(|it| &it.1)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.call.scratch_bytes()
    }

    /// `next` gives the code of each of [`kernels`](Self::kernels) in turn.
    pub fn with_code(
        self,
        flushes: bool,
        mut next: impl FnMut() -> Result<CompiledKernel, DeviceError>,
    ) -> Result<Product, DeviceError> {
        let code = |it: Option<(TileLayout, Kernel)>| {
            it.map(|(layout, _)| next().map(|kernel| TileCode { layout, kernel, flushes }))
        };
        let [left, right, result] = self.kernels.map(code).map(Option::transpose);
        Ok(Product { call: self.call, kernels: [left?, right?, result?], buffer_counts: self.buffer_counts })
    }
}

impl Product {
    pub fn scratch_bytes(&self) -> usize {
        self.call.scratch_bytes()
    }

    /// # Safety
    ///
    /// `buffers` are those that [`FusedProduct`] describes. Meanwhile nothing else writes them, or reads the results.
    pub unsafe fn run(&self, buffers: &[Address], packed: &PackedBuffers, pool: &Pool) -> Result<(), DeviceError> {
        let (left, rest) = buffers.split_at(self.buffer_counts[0]);
        let (right, rest) = rest.split_at(self.buffer_counts[1]);
        let (scalars, result) = rest.split_at(rest.len() - self.buffer_counts[2]);
        let buffers = [left, right, result];
        let kernels =
            std::array::from_fn(|it| self.kernels[it].as_ref().map(|code| Tile { code, buffers: buffers[it] }));
        let arrays = std::array::from_fn(|it| if self.kernels[it].is_some() { Address(0) } else { buffers[it][0] });
        let packed = [0, left.len()].map(|position| packed.iter().find(|it| it.0 == position).map(|it| &it.1));
        let hooks = Hooks { kernels, window: None, packed };
        // SAFETY: By the caller.
        unsafe { self.call.run(arrays, scalars, &hooks, pool) }
    }
}
