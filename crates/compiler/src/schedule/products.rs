//! The step for a matrix product or a convolution, with its prologues and its epilogue.

use tenon_ir::Value;

use super::frame::Frame;
use super::tasks::{aliases, library_work};
use crate::error::{Error, Result};
use crate::fuse::{Product, Root, Task, Tiled, overwritable, stages};
use crate::library::{FusedProduct, LibraryCall, Operand, Reuse, TileKernel};
use crate::lower::lower_tiled;
use crate::plan::{BufferId, Routine, Step, Storage};

impl Frame<'_, '_> {
    pub(super) fn product(&mut self, product: &Product) -> Result<()> {
        let (fusion, position) = (self.fusion, product.position);
        let (call, library_call) = fusion.product(position).ok_or(Error::Bug("a product has no call".into()))?;
        let mut buffers = Vec::new();
        let operands = [0, 1].map(|side| match &product.prologues[side] {
            Some(prologue) => Operand::Computed(self.tile_kernel(prologue, &[], &mut buffers).into()),
            None => {
                let slot = self.slot(call.inputs[side]);
                buffers.push(slot);
                Operand::Stored(self.reuse(slot, library_call, side))
            }
        });
        buffers.extend(self.slots(&call.inputs[2..]));
        let epilogue = product.epilogue.as_ref().map(|epilogue| {
            let outputs = self.allocate_epilogue(product, epilogue);
            self.tile_kernel(epilogue, &outputs, &mut buffers)
        });
        if epilogue.is_none() {
            buffers.push(self.allocate(call.outputs[0], &[], |_| false));
        }

        let bytes = buffers.iter().map(|&slot| self.scheduler.bytes(slot)).fold(0, usize::saturating_add);
        let work =
            product.kernels().map(|it| it.group.work).fold(library_work(library_call, bytes), usize::saturating_add);
        let is_plain = epilogue.is_none() && operands.iter().all(|it| *it == Operand::Stored(Reuse::None));
        let routine = self.scheduler.routine(match is_plain {
            true => Routine::Library(library_call.clone()),
            false => Routine::Product(Box::new(FusedProduct { call: library_call.clone(), operands, epilogue })),
        });
        let location = fusion.function.instructions()[position].location.clone();
        self.scheduler.push(Step::Launch { routine, buffers: buffers.clone(), location }, &buffers, work);
        Ok(())
    }

    /// Gives slots to the results that reach memory, and returns them.
    fn allocate_epilogue(&mut self, product: &Product, epilogue: &Tiled) -> Vec<Value> {
        let (fusion, roots) = (self.fusion, &epilogue.group.roots);
        let elements = fusion.function.ty(epilogue.array).elements();
        let stages = stages(fusion, roots, elements);
        let mut results: Vec<Value> =
            roots.iter().map(|root| fusion.function.instructions()[root.position].results[0]).collect();
        // Other blocks of the product are still to be computed when a block's results are stored.
        let mut needed = fusion.inputs(&Task::Single(product.position));
        needed.extend(product.prologues.iter().flatten().flat_map(|it| it.group.roots.iter().flat_map(Root::sources)));
        let is_spare = |it: &Value| *it != epilogue.array && !needed.contains(it) && !results.contains(it);
        let spare: Vec<Value> = roots.iter().flat_map(Root::sources).filter(is_spare).collect();
        results.retain(|&result| self.escapes(result));
        for &result in &results {
            self.allocate(result, &spare, |source| overwritable(fusion, &stages, elements, result, source));
        }
        results
    }

    /// Lowers a prologue or an epilogue, and appends its slots to `buffers`.
    fn tile_kernel(&mut self, tiled: &Tiled, outputs: &[Value], buffers: &mut Vec<BufferId>) -> TileKernel {
        let stages = stages(self.fusion, &tiled.group.roots, self.fusion.function.ty(tiled.array).elements());
        let (mut tile, arguments) = lower_tiled(self.fusion, tiled, &stages, outputs);
        let slots = self.slots(&arguments);
        tile.kernel.aliases = aliases(&slots).into_iter().map(|(own, first)| (own + 1, first + 1)).collect();
        buffers.extend(slots);
        tile
    }

    fn reuse(&self, slot: BufferId, call: &LibraryCall, side: usize) -> Reuse {
        let scheduler = &*self.scheduler;
        let moves = matches!(call, LibraryCall::MatrixProduct(it) if it.starts.iter().any(|it| it.operand == side));
        match scheduler.slots[slot.index()].storage {
            _ if scheduler.target.library.has_blas => Reuse::None,
            _ if scheduler.bytes(slot) < scheduler.target.hardware.tile_bytes() => Reuse::None,
            // The slices that a parallel loop takes are small tiles, too many to keep track of.
            _ if moves && scheduler.is_in_parallel_loop => Reuse::None,
            _ if !moves && scheduler.invariants.contains(&slot) => Reuse::Iterations,
            Some(Storage::Parameter(_) | Storage::Constant(_)) => Reuse::Runs,
            _ => Reuse::None,
        }
    }
}
