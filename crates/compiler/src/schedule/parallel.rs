//! Makes one routine of a parallel loop. Its body is scheduled like any other, and those steps then move into the routine.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tenon_ir::Instruction;

use super::frame::Frame;
use super::{Scheduler, arena};
use crate::error::{Error, Result};
use crate::fuse::Parallel;
use crate::plan::{Buffer, BufferId, ParallelLoop, Routine, Step, Storage};

impl Frame<'_, '_> {
    pub(super) fn parallel_loop(&mut self, instruction: &Instruction, parallel: &Parallel) -> Result<()> {
        let Parallel { nested, counting, inputs, updates } = parallel;
        let invariant = self.slots(&inputs[updates.len()..]);
        let update = |result| updates.iter().find(|pair| pair.1 == result).map(|pair| pair.0);
        let mut carried = self.allocate_results(inputs, &instruction.results, update);

        let scheduler = &mut *self.scheduler;
        // The counter is the first slot that is private to an iteration.
        let counter = scheduler.slot(scheduler.bytes(carried[counting.counter]), None);
        carried[counting.counter] = counter;
        let arguments = [&carried[..], &invariant].concat();
        let (start, work_before) = (scheduler.steps.len(), std::mem::take(&mut scheduler.work));
        let outer = scheduler.enter_loop(&invariant, Some(counting.trips));
        let was_in_loop = std::mem::replace(&mut scheduler.is_in_parallel_loop, true);
        Frame::run(scheduler, &nested[1], &arguments, &carried)?;
        (scheduler.invariants, scheduler.is_in_parallel_loop) = (outer, was_in_loop);
        let work = std::mem::replace(&mut scheduler.work, work_before);

        let (routine, buffers) = scheduler.extract_loop(start, counter, counting.trips as usize, work)?;
        for slot in arguments.iter().filter(|&&slot| slot != counter) {
            let lifetime = &mut scheduler.slots[slot.index()].lifetime;
            *lifetime = lifetime.map(|(first, _)| (first.min(start), start));
        }
        let (routine, location) = (scheduler.routine(Routine::Loop(routine)), instruction.location.clone());
        let step = Step::Launch { routine, buffers: buffers.clone(), location };
        scheduler.push(step, &buffers, work.saturating_mul(counting.trips) as usize);
        Ok(())
    }
}

impl Scheduler<'_> {
    /// Removes the steps from `start` on, and the temporaries from `counter` on. Returns them as a loop, with the other
    /// slots that it uses. The loop numbers its buffers afresh, so that equal layers of a model share one routine.
    fn extract_loop(
        &mut self,
        start: usize,
        counter: BufferId,
        count: usize,
        work: u64,
    ) -> Result<(ParallelLoop, Vec<BufferId>)> {
        self.slots[counter.index()].lifetime = Some((start, self.steps.len()));
        let (private, arenas) = arena::lay_out(&self.slots[counter.index()..])?;
        self.slots[counter.index()..].iter_mut().for_each(|slot| slot.lifetime = None);

        let mut used: IndexSet<BufferId, FxBuildHasher> = [counter].into_iter().collect();
        let mut steps = self.steps.split_off(start);
        for step in &mut steps {
            let (slots, targets): (Vec<&mut BufferId>, Vec<&mut usize>) = match step {
                Step::Launch { buffers, .. } => (buffers.iter_mut().collect(), vec![]),
                Step::Copy { from, to } if *to >= counter => (vec![from, to], vec![]),
                Step::Jump(target) | Step::Repeat { target, .. } => (vec![], vec![target]),
                Step::JumpUnless { condition, target } => (vec![condition], vec![target]),
                Step::Switch { index, targets } => (vec![index], targets.iter_mut().collect()),
                other => return Err(Error::Bug(format!("a parallel loop cannot hold the step {other:?}"))),
            };
            slots.into_iter().for_each(|slot| *slot = BufferId(used.insert_full(*slot).0 as u32));
            targets.into_iter().for_each(|target| *target -= start);
        }

        let mut shared = Vec::new();
        let buffer = |slot: BufferId| match self.slots[slot.index()].storage {
            None if slot >= counter => private[slot.index() - counter.index()],
            _ => {
                shared.push(slot);
                Buffer { storage: Storage::Parameter(shared.len() - 1), offset: 0, bytes: self.bytes(slot) }
            }
        };
        let buffers: Vec<Buffer> = used.into_iter().map(buffer).collect();
        let mut reused_buffers = Vec::new();
        for step in &steps {
            let Step::Launch { routine, buffers: ids, .. } = step else { continue };
            for (position, reuse) in self.routines[*routine].reused_buffers() {
                if let Storage::Parameter(own) = buffers[ids[position].index()].storage {
                    reused_buffers.push((own, reuse));
                }
            }
        }
        Ok((
            ParallelLoop {
                count,
                counter: BufferId(0),
                buffers,
                reused_buffers,
                arena_bytes: arenas[0].bytes,
                steps,
                work,
            },
            shared,
        ))
    }
}
