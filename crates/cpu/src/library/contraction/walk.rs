//! Multiplies one block: passes groups of the left operand's rows over the right operand, and gives finished sums to the
//! epilogue.

use std::mem::swap;
use std::ops::Range;

use super::amx_tiles::{AMX_SIDE, BAND_ROWS, Band, MatrixUnit};
use super::dots::{DOT_ROWS, Dots};
use super::layout::PACKED_ROWS;
use super::narrow::NarrowBlock;
use super::pack::{Block, Contiguity};
use super::plan::{Access, Method, Operand};
use super::prefetch::Prefetcher;
use super::task::Task;
use super::tiles::{STRIP_ROWS, Strip};
use super::{Plan, Store};
use crate::codegen::Tile;
use crate::library::axis::{LEFT, PRODUCT};
use crate::library::simd::MAX_TRANSPOSE;

/// An epilogue takes about this many sums at once: few enough for the first-level cache, and enough to pay for a call.
const EPILOGUE_ELEMENTS: usize = 3072;

/// A block of the right operand, as the micro-kernels read it.
pub struct Right<'a> {
    pub start: *const u8,
    /// For dot products, the offset of each column.
    pub lines: &'a [usize],
    /// For tiles, the distances between steps of the depth and between panels.
    pub step: usize,
    pub panel_stride: usize,
}

/// Where the sums of a last block go.
pub struct Finish<'a> {
    pub epilogue: Tile<'a>,
    /// The offset of the task's first column in its matrix, and from there that of each row.
    pub offset: usize,
    pub rows: &'a [usize],
    pub frame: *mut u8,
}

impl Finish<'_> {
    /// Runs the epilogue on some rows, which start at `tile`.
    ///
    /// # Safety
    ///
    /// As for [`Tile::run`].
    pub unsafe fn run(&self, mut tile: *mut u8, rows: Range<usize>, columns: usize) {
        let row_bytes = self.epilogue.row_bytes();
        for run in self.rows[rows].chunk_by(|&first, &second| first + row_bytes == second) {
            // SAFETY: By the caller.
            unsafe { self.epilogue.run(tile, self.offset + run[0], [run.len(), columns], self.frame) };
            tile = tile.wrapping_add(run.len() * self.epilogue.pitch());
        }
    }
}

/// A task under way, with the tables that serve all its blocks.
///
/// # Safety
///
/// Callers of its methods must pass blocks of the task's operands, and the start of the matching matrix of the target.
pub struct Walk<'a> {
    pub plan: &'a Plan,
    pub task: &'a Task,
    pub product_rows: &'a [usize],
    pub product_columns: &'a [usize],
    /// Where packing puts each operand. The offsets are empty where nothing needs them.
    pub packed: [Block<'a>; 2],
    pub store: Store,
}

/// One block's operands and product.
struct Operands<'a, 'b> {
    left: &'b Block<'a>,
    right: &'b Right<'a>,
    product: *mut u8,
    depth: &'b Range<usize>,
}

impl Plan {
    /// The rows of the left operand that are packed, or fetched ahead, together.
    fn group_rows(&self) -> usize {
        match (self.method, self.left.access) {
            (Method::AmxTiles, _) => BAND_ROWS,
            (_, Access::Panels) => PACKED_ROWS,
            _ => STRIP_ROWS,
        }
    }

    fn epilogue_rows(&self) -> usize {
        let columns = self.sizes[2].min(self.block_columns);
        (EPILOGUE_ELEMENTS / columns).max(1).next_multiple_of(if self.method == Method::AmxTiles {
            BAND_ROWS
        } else {
            STRIP_ROWS
        })
    }

    /// The rows of a task's tile of sums. With one block of depth, a row is finished at once and its place is used again.
    pub(super) fn tile_rows(&self, rows: usize) -> usize {
        let is_one_block = self.block_depth >= self.sizes[3];
        if is_one_block && self.context.has_kernel[PRODUCT] { rows.min(self.epilogue_rows()) } else { rows }
    }

    /// Fetches `lines` of one of an operand's matrices over `depth`, in `steps` steps.
    pub(super) fn prefetcher(
        &self,
        operand: Operand,
        matrix: *const u8,
        lines: Range<usize>,
        depth: Range<usize>,
        steps: usize,
    ) -> Prefetcher {
        let Some((line_stride, depth_stride)) = operand.prefetch_strides else { return Prefetcher::default() };
        let start = matrix.wrapping_add(lines.start * line_stride + depth.start * depth_stride);
        let bytes = self.kernels.operand_bytes;
        match operand.contiguity {
            Contiguity::Across => Prefetcher::new(start, depth.len(), lines.len() * bytes, depth_stride, steps),
            Contiguity::Depth => Prefetcher::new(start, lines.len(), depth.len() * bytes, line_stride, steps),
            Contiguity::None => Prefetcher::default(),
        }
    }
}

impl<'a> Walk<'a> {
    /// The first two of `ahead` fetch the next block of each operand. The others are for what the epilogue will need.
    #[inline(always)]
    pub unsafe fn multiply(
        &self,
        left: &Block<'a>,
        right: &Right<'a>,
        product: *mut u8,
        depth: &Range<usize>,
        ahead: &mut [Prefetcher],
        finish: Option<Finish>,
    ) {
        let (plan, operands) = (self.plan, Operands { left, right, product, depth });
        let (count, columns) = (left.lines.len(), self.task.columns.len());
        let together = if finish.is_some() { plan.epilogue_rows() } else { count };
        let mut rows = 0..0;
        while rows.end < count {
            rows = rows.end..count.min(rows.end + together);
            if let Some(Finish { epilogue, offset, rows: offsets, .. }) = &finish {
                let tiles = rows.len().div_ceil(STRIP_ROWS) * columns.div_ceil(plan.kernels.tile_columns);
                let fetch =
                    |(start, [runs, bytes, stride]): (_, [_; 3])| Prefetcher::new(start, runs, bytes, stride, tiles);
                let streams = epilogue.streams(offset + offsets[rows.start], [rows.len(), columns]).map(fetch);
                ahead.iter_mut().skip(2).zip(streams).for_each(|(slot, prefetcher)| *slot = prefetcher);
            }
            // SAFETY: By the caller. The rows of a tile that the epilogue takes together lie one after another.
            unsafe {
                match (plan.kernels.unit, plan.method) {
                    (Some(unit), _) => self.amx_tiles(unit, &operands, rows.clone()),
                    (None, Method::Dots) => self.dots(&operands),
                    (None, _) => self.tiles(&operands, rows.clone(), ahead),
                }
                finish.iter().for_each(|it| it.run(product.add(self.product_rows[rows.start]), rows.clone(), columns));
            }
        }
    }

    /// Some rows of the left operand, packed if the plan says so. Panels are packed a whole group at a time, when its
    /// first row is asked for.
    #[inline(always)]
    unsafe fn group(&self, left: &Block<'a>, rows: Range<usize>) -> Block<'a> {
        let (plan, packed) = (self.plan, &self.packed[LEFT]);
        let (group, to) = (Block { lines: &left.lines[rows.clone()], ..*left }, packed.start.cast_mut());
        let first = if plan.left.access == Access::Panels { rows.start % PACKED_ROWS } else { 0 };
        // SAFETY: The layout has room for `PACKED_ROWS`, and no group is larger.
        unsafe {
            match plan.left.access {
                Access::InPlace => return group,
                Access::Panels if first > 0 => {}
                Access::Panels => {
                    let lines = &left.lines[rows.start..left.lines.len().min(rows.start + PACKED_ROWS)];
                    (plan.kernels.pack_panels)(
                        &Block { lines, ..*left },
                        to,
                        MAX_TRANSPOSE,
                        plan.packed_stride(MAX_TRANSPOSE),
                    )
                }
                Access::Lines => (plan.kernels.pack_lines)(&group, to, plan.packed_stride(1)),
            }
        }
        Block {
            lines: &packed.lines[first..][..rows.len()],
            depth: &packed.depth[..left.depth.len().div_ceil(plan.kernels.steps)],
            ..*packed
        }
    }

    /// Fetches the group of the left operand's rows that starts at `first`, in `steps` steps.
    #[inline(always)]
    fn fetch_group(&self, operands: &Operands, first: usize, steps: usize) -> Prefetcher {
        let (plan, rows) = (self.plan, &self.task.rows);
        let following = rows.start + first..rows.end.min(rows.start + first + plan.group_rows());
        plan.prefetcher(plan.left, operands.left.start, following, operands.depth.clone(), steps)
    }

    #[inline(always)]
    unsafe fn tiles(&self, operands: &Operands<'a, '_>, rows: Range<usize>, ahead: &mut [Prefetcher]) {
        let (plan, &Operands { left, right, product, .. }) = (self.plan, operands);
        let (kernels, group_rows, columns) = (plan.kernels, plan.group_rows(), self.task.columns.len());
        let in_place = plan.right.access == Access::InPlace;
        let own_kernel = match kernels.widening_strips {
            Some(widening) if in_place => Some(widening[usize::from(rows.len() > 1)]),
            _ => plan.has_channels().then_some(kernels.channel_strip),
        };
        let product = product.wrapping_add(self.product_columns[0]);
        let mut strip = Strip {
            left: [left.start; STRIP_ROWS],
            depth: &[],
            right: right.start,
            right_stride: right.step,
            panel_stride: right.panel_stride,
            is_padded: !in_place && kernels.steps == 1,
            product: [product; STRIP_ROWS],
            columns,
            store: self.store,
            streams: plan.streams && in_place,
            ahead,
        };
        // SAFETY: Strips describe only elements of the blocks.
        unsafe {
            let is_narrow = columns <= kernels.lanes && plan.left.access == Access::InPlace && own_kernel.is_none();
            let mut end = rows.start;
            if let Some(multiply) = kernels.narrow.filter(|_| is_narrow) {
                let (left, product_rows) =
                    (&Block { lines: &left.lines[rows.clone()], ..*left }, &self.product_rows[rows.clone()]);
                let (right, right_stride, store) = (right.start, right.step, self.store);
                end += multiply(&NarrowBlock { left, right, right_stride, product, product_rows, columns, store });
            }
            while end < rows.end {
                let first = end;
                let into_group = if plan.left.access == Access::Panels { first % PACKED_ROWS } else { 0 };
                let following = first - into_group + group_rows;
                end = rows.end.min(following);
                let group = self.group(left, first..end);
                if plan.left.prefetch_strides.is_some() && into_group == 0 && following < left.lines.len() {
                    let tiles = group_rows / STRIP_ROWS * columns.div_ceil(kernels.tile_columns);
                    strip.ahead[LEFT] = self.fetch_group(operands, following, tiles);
                }
                strip.depth = group.depth;
                for (lines, places) in
                    group.lines.chunks(STRIP_ROWS).zip(self.product_rows[first..end].chunks(STRIP_ROWS))
                {
                    let last = lines.len() - 1;
                    for row in 0..STRIP_ROWS {
                        strip.left[row] = group.start.add(lines[row.min(last)]);
                        strip.product[row] = product.add(places[row.min(last)]);
                    }
                    own_kernel.unwrap_or(kernels.strips[last])(&mut strip);
                }
            }
        }
    }

    unsafe fn amx_tiles(&self, unit: MatrixUnit, operands: &Operands, rows: Range<usize>) {
        let (plan, &Operands { left, right, product, depth }) = (self.plan, operands);
        let (kernels, in_place) = (plan.kernels, plan.left.access == Access::InPlace);
        let mut band = Band {
            left: self.packed[LEFT].start,
            left_stride: if in_place { plan.shape.rows.step(LEFT) } else { plan.packed_stride(1) },
            right: right.start,
            panel_stride: right.panel_stride,
            steps: depth.len().div_ceil(AMX_SIDE * kernels.steps),
            product: product.wrapping_add(self.product_columns[0]),
            product_rows: &[],
            columns: self.task.columns.len(),
            store: self.store,
            ahead: Prefetcher::default(),
        };
        let steps = band.steps * band.columns.div_ceil(kernels.tile_columns);
        // SAFETY: A block's depth is whole AMX tiles, so the layout has room for the padding too. An operand is read in
        // place only if it needs no padding, and tasks cut it between AMX tiles.
        unsafe {
            for first in rows.clone().step_by(BAND_ROWS) {
                let end = rows.end.min(first + BAND_ROWS);
                if in_place {
                    band.left = left.start.add(left.lines[first] + left.depth[0]);
                } else {
                    let group = Block { lines: &left.lines[first..end], ..*left };
                    (kernels.pack_lines)(&group, band.left.cast_mut(), band.left_stride);
                }
                band.ahead = self.fetch_group(operands, end, steps);
                band.product_rows = &self.product_rows[first..end];
                (unit.multiply)(&mut band);
            }
        }
    }

    unsafe fn dots(&self, &Operands { left, right, product, depth }: &Operands<'a, '_>) {
        let (plan, rows) = (self.plan, left.lines.len());
        let group_rows = if plan.left.access == Access::InPlace { rows } else { DOT_ROWS };
        // SAFETY: The kernel is given only elements of the blocks.
        unsafe {
            for first in (0..rows).step_by(group_rows) {
                let members = first..rows.min(first + group_rows);
                let group = self.group(left, members.clone());
                let mut dots = Dots {
                    left: group.start.add(group.depth[0]),
                    left_rows: group.lines,
                    right: right.start,
                    right_columns: right.lines,
                    depth: depth.len(),
                    product,
                    product_rows: &self.product_rows[members],
                    product_columns: self.product_columns,
                    store: self.store,
                };
                if plan.groups_columns() {
                    swap(&mut dots.left, &mut dots.right);
                    swap(&mut dots.left_rows, &mut dots.right_columns);
                    swap(&mut dots.product_rows, &mut dots.product_columns);
                }
                (plan.kernels.dots)(&dots);
            }
        }
    }
}
