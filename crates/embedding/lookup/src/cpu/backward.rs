//! From the gradient of the output to the tables and the weights.

use std::ops::Range;

use tenon_embedding_index::bags::SKIPPED;
use tenon_embedding_index::cpu::{
    Cells, Checked, checked_bytes, each_range, prefetch, vectorized, with_cells, with_checked,
};
use tenon_embedding_optimizers::cpu::rows::{dot, widen};
use tenon_embedding_optimizers::cpu::{Contribution, apply, step_bytes};
use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};

use super::{Routine, each_segment, weights};
use crate::calls::{Backward, WeightsGradient};
use crate::layout::{OutputLayout, Pooling};

/// The prefetch distance, in lookups.
const AHEAD: usize = 8;
/// The processor's own prefetcher finds the rest of a longer row.
const PREFETCHED_BYTES: usize = 1024;
/// The mean length of a bag from which packing its gradient pays.
const PACKED_LENGTH: usize = 3;

/// Lends `body` a gradient, and each lookup's part of it.
///
/// In `[batch, widths]`, the gradients of one feature are often a power of two apart, and so compete for a few sets of
/// the cache. If they will be read many times and out of order, `packs` puts them side by side first.
fn with_contributions(
    layout: &OutputLayout,
    checked: Checked<'_>,
    (gradient, weights): (&[f32], Option<&[f32]>),
    packs: bool,
    host: &dyn Host,
    body: impl FnOnce((&[f32], &[Contribution])) -> Result<()>,
) -> Result<()> {
    let lookups = layout.bags.lookups;
    with_cells(host, lookups, |all| {
        // SAFETY: the bags and the unused lookups cover all lookups, and the segments all of the gradient, each once.
        with_cells(host, if packs { gradient.len() } else { 0 }, |packed| unsafe {
            checked
                .unused(&(0..lookups))
                .into_iter()
                .for_each(|it| all.fill(it, Contribution { offset: 0, scale: 0.0 }));
            each_segment(layout, checked, host, size_of::<Contribution>(), &|segment, bags| {
                let width = layout.tables[segment.table].width;
                for bag in bags {
                    let positions = checked.starts[bag] as usize..checked.starts[bag + 1] as usize;
                    let share = if layout.pooling == Pooling::Mean { 1.0 / positions.len() as f32 } else { 1.0 };
                    let mut pooled = segment.offset + (bag - segment.first_bag) * segment.stride;
                    if packs {
                        prefetch(
                            gradient.as_ptr().wrapping_add(pooled + AHEAD * segment.stride).cast(),
                            (4 * width).min(PREFETCHED_BYTES),
                        );
                        let numbers = &gradient[pooled..pooled + width];
                        pooled = segment.offset * segment.bags + (bag - segment.first_bag) * width;
                        packed.part(pooled..pooled + width).write_copy_of_slice(numbers);
                    }
                    for (contribution, position) in all.part(positions.clone()).iter_mut().zip(positions) {
                        let offset = if layout.pooling == Pooling::None { position * width } else { pooled };
                        contribution
                            .write(Contribution { offset, scale: weights.map_or(share, |it| it[position] * share) });
                    }
                }
            });
            body((if packs { packed.all() } else { gradient }, all.all()))
        })
    })
}

/// Whether the gradients of one feature lie apart, with those of the other features between them.
fn is_strided(layout: &OutputLayout) -> bool {
    layout.pooling != Pooling::None && layout.bags.batch_sizes.is_none() && layout.segments.len() > 1
}

impl CustomRoutine for Routine<Backward> {
    fn scratch_bytes(&self) -> usize {
        let layout = &self.0.layout;
        let packed = if is_strided(layout) { layout.output.elements() * size_of::<f32>() } else { 0 };
        packed + step_bytes(&layout.bags)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let &Self(Backward { ref layout, is_weighted, ref update }, isa) = self;
        // SAFETY: by the caller, and the gradient has the output's layout.
        unsafe {
            with_checked(&layout.bags, buffers, isa, host, |checked| {
                if checked.is_refused {
                    return Ok(());
                }
                let gradient = Cells::new(buffers[update.gradient], layout.output.elements()).all();
                let packs = is_strided(layout) && checked.used().len() >= PACKED_LENGTH * layout.bags.count;
                with_contributions(
                    layout,
                    checked,
                    (gradient, weights(layout, is_weighted, buffers)),
                    packs,
                    host,
                    |contributions| apply(update, checked, contributions, buffers, isa, host),
                )
            })
        }
    }
}

impl Routine<WeightsGradient> {
    /// # Safety
    ///
    /// As for [`CustomRoutine::run`], and nothing else touches this range of the result.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        buffers: &[Address],
        checked: Checked<'_>,
        (gradient, parts): (&[f32], &[Contribution]),
        range: Range<usize>,
    ) {
        let &Self(WeightsGradient { ref layout, output }, isa) = self;
        // SAFETY: by the caller, and the check vouches for the rows.
        unsafe {
            let (output, mut space) = (Cells::new(buffers[output], layout.bags.lookups), vec![0.0; layout.width]);
            output.fill(range.clone(), 0.0);
            for (feature, positions) in checked.features_in(range).filter(|_| !checked.is_refused) {
                let (table, rows) = (layout.tables[feature.table], &checked.rows[..positions.end]);
                let row =
                    |row: u32| buffers[table.buffer].pointer::<u8>().wrapping_add(row as usize * table.row_bytes());
                for position in positions.filter(|&position| rows[position] != SKIPPED) {
                    if let Some(&later) = rows.get(position + AHEAD) {
                        prefetch(row(later), table.row_bytes().min(PREFETCHED_BYTES));
                    }
                    let (Contribution { offset, scale }, numbers) = (parts[position], &mut space[..table.width]);
                    widen(isa, table.format, row(rows[position]), numbers);
                    output.set(position, scale * dot(numbers, &gradient[offset..][..table.width]));
                }
            }
        }
    }
}

impl CustomRoutine for Routine<WeightsGradient> {
    fn scratch_bytes(&self) -> usize {
        let bags = &self.0.layout.bags;
        checked_bytes(bags) + bags.lookups * size_of::<Contribution>()
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let layout = &self.0.layout;
        // SAFETY: by the caller, and each task has its own range.
        unsafe {
            with_checked(&layout.bags, buffers, self.1, host, |checked| {
                let gradient = Cells::new(buffers[WeightsGradient::GRADIENT], layout.output.elements()).all();
                with_contributions(layout, checked, (gradient, None), false, host, |parts| {
                    each_range(host, layout.bags.lookups, 4 * layout.width, &|range| {
                        vectorized(
                            self.1,
                            #[inline(always)]
                            || self.multiply(buffers, checked, parts, range),
                        );
                    });
                    Ok(())
                })
            })
        }
    }
}
