//! Finds where a product may keep packed forms of its operands.

use std::sync::Arc;

use tenon_compiler::library::Reuse;
use tenon_compiler::plan::{BufferId, Routine, Storage};

use super::Frame;
use crate::packed::{PackedBuffers, PackedForms};

/// The forms of buffers that stay the same only while a loop runs. The end of any loop must clear them.
pub(super) type LoopForms = Vec<(BufferId, Arc<PackedForms>)>;

impl Frame<'_> {
    #[inline]
    pub(super) fn packed_forms(
        &self,
        routine: usize,
        buffers: &[BufferId],
        loop_forms: &mut LoopForms,
    ) -> PackedBuffers {
        let (plan, mut parallel_forms) = (&self.program.plan, LoopForms::new());
        let routine @ (Routine::Product(_) | Routine::Loop(_)) = &plan.routines[routine] else {
            return PackedBuffers::new();
        };
        // A parallel loop begins and ends within its launch.
        let loop_forms = if matches!(routine, Routine::Loop(_)) { &mut parallel_forms } else { loop_forms };
        let forms = |(position, reuse): (usize, Reuse)| {
            let id = buffers[position];
            let is_read_only = matches!(plan.buffers[id.index()].storage, Storage::Parameter(_) | Storage::Constant(_));
            let own = is_read_only.then(|| self.block(id).packed_forms()).flatten();
            if own.is_some() || reuse != Reuse::Iterations {
                return Some((position, own?));
            }
            if loop_forms.iter().all(|it| it.0 != id) {
                loop_forms.push((id, PackedForms::new(&self.program.owner)));
            }
            loop_forms.iter().find(|it| it.0 == id).map(|it| (position, Arc::clone(&it.1)))
        };
        routine.reused_buffers().into_iter().filter_map(forms).collect()
    }
}
