//! Finds where a product may keep packed forms of its operands.

use std::sync::Arc;

use tenon_compiler::library::Reuse;
use tenon_compiler::plan::{BufferId, Routine, Storage};

use super::Frame;
use crate::packed::PackedForms;

/// The forms of buffers that stay the same only while a loop runs. The end of any loop must clear them.
pub(super) type LoopForms = Vec<(BufferId, Arc<PackedForms>)>;

impl Frame<'_> {
    pub(super) fn packed_forms(
        &self,
        routine: usize,
        buffers: &[BufferId],
        loop_forms: &mut LoopForms,
    ) -> [Option<Arc<PackedForms>>; 2] {
        let plan = &self.program.plan;
        let Routine::Product(product) = &plan.routines[routine] else { return [None, None] };
        [0, 1].map(|side| {
            let (reuse, id) = (product.operands[side].reuse(), buffers[side * product.buffer_counts()[0]]);
            let is_read_only = matches!(plan.buffers[id.index()].storage, Storage::Parameter(_) | Storage::Constant(_));
            let own = (reuse != Reuse::None && is_read_only).then(|| self.block(id).packed_forms()).flatten();
            if own.is_some() || reuse != Reuse::Iterations {
                return own;
            }
            if loop_forms.iter().all(|it| it.0 != id) {
                loop_forms.push((id, PackedForms::new(&self.program.owner)));
            }
            loop_forms.iter().find(|it| it.0 == id).map(|it| Arc::clone(&it.1))
        })
    }
}
