//! Choosing how to compute a contraction, from its shapes alone.

use super::dots::DOT_ROWS;
use super::pack::Grain;
use super::squares::{BAND_ROWS, SIDE};
use super::tiles::STRIP_ROWS;
use super::{Axis, Contraction, Kernels};
use crate::library::axis::{Dimension, LEFT, PRODUCT, RIGHT};

/// The depth of a block: a strip of the left operand stays in the first-level cache while panels stream past it.
pub const BLOCK_DEPTH: usize = 256;
/// A block of the right operand, which shares the second-level cache with the next one.
const BLOCK_BYTES: usize = 192 << 10;
/// The same, where vectors of 512 bits promise a cache of a megabyte, and where so many rows pass over each block that
/// the next can wait outside it.
const LARGE_BLOCK_BYTES: usize = 512 << 10;
const MANY_ROWS: usize = 256;
/// The rows of the right operand that are read side by side when it is streamed.
pub const STREAMS: usize = 8;

/// A matrix this large is unlikely to be in the core's own caches.
const DISTANT_BYTES: usize = 256 << 10;
/// The steps of a sum that span this much of the left operand fall into too few cache sets.
const SCATTERED_BYTES: usize = 64 << 10;
/// A block of the right operand this small stays in the first-level cache however it lies.
const SMALL_BLOCK_BYTES: usize = 16 << 10;
/// With this few rows, packing the right operand costs more than it saves.
const FEW_ROWS: usize = 4 * STRIP_ROWS;
/// With this few columns, packing the left operand for the matrix unit does too.
const FEW_COLUMNS: usize = 256;
/// With this few rows, a distant right operand takes longer to read than to compute with.
const STREAMING_ROWS: usize = 8;
/// The same, for one that is widened as it is read.
pub const WIDENING_ROWS: usize = 4;
/// A right operand this narrow is as good as packed. It is whole tiles on every instruction set.
pub const PANEL_COLUMNS: usize = 64;
/// The depth of a block that is read in place from afar, which is small enough to be fetched in time.
const SHALLOW_DEPTH: usize = 32;
/// A plan leaves work for this many threads, whatever the machine has, in parts that take at least this long.
const MANY_THREADS: usize = 64;
const PART_CYCLES: f64 = 20e3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Outer products, with the columns across the lanes.
    Tiles,
    /// Inner products, with the depth across the lanes.
    Dots,
    /// Products of squares, on the matrix unit.
    Squares,
}

/// How a kernel gets at an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    InPlace,
    /// Packed, with several lines side by side.
    Panels,
    /// Packed, one line after another.
    Lines,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub access: Access,
    pub grain: Grain,
    /// The distances between lines and along them, if they are even and the operand is worth fetching ahead.
    pub prefetch_strides: Option<(usize, usize)>,
}

pub struct Plan {
    pub(super) kernels: &'static Kernels,
    pub(super) shape: Contraction,
    /// The sizes of the batch, rows, columns and depth.
    pub(super) sizes: [usize; 4],
    /// Whether the operands have changed places, so that this computes the transposed product.
    pub(super) swapped: bool,
    pub(super) method: Method,
    pub(super) left: Operand,
    pub(super) right: Operand,
    pub(super) block_depth: usize,
    pub(super) block_columns: usize,
    /// The depth is cut into parts of this length, so that threads can share a small product of long operands.
    pub(super) part_depth: usize,
    /// Whether blocks are a few steps deep and very wide, to read the right operand at the speed of memory.
    pub(super) streams: bool,
    /// Whether the kernels write to scratch memory, from which a last pass makes the product.
    pub(super) aside: bool,
    /// An estimate of the work, in cycles of one core.
    pub(super) cycles: f64,
}

impl Plan {
    pub fn new(mut shape: Contraction, kernels: &'static Kernels) -> Self {
        // Matrices that share their right operand are one taller matrix.
        let batch = std::mem::take(&mut shape.batch);
        shape.rows = batch.dimensions().filter(|it| it.strides[RIGHT] == 0).chain(shape.rows.dimensions()).collect();
        shape.batch = batch.dimensions().filter(|it| it.strides[RIGHT] != 0).collect();
        if shape.columns.step(LEFT) != 0 {
            let mut plan = Self::tiles(shape, kernels, false);
            plan.left = Operand { access: Access::InPlace, grain: Grain::None, prefetch_strides: None };
            plan.cut_depth();
            return plan;
        }
        let Contraction { batch, rows, columns, depth } = &shape;
        let transposed = Contraction {
            batch: batch.swapped(),
            rows: columns.swapped(),
            columns: rows.swapped(),
            depth: depth.swapped(),
        };

        let method = if kernels.unit.is_some() { Self::squares } else { Self::tiles };
        let mut best = method(shape.clone(), kernels, false);
        let mut others = vec![method(transposed.clone(), kernels, true)];
        if kernels.steps == 1 {
            others.extend([Self::dots(shape, kernels, false), Self::dots(transposed, kernels, true)]);
        }
        for other in others {
            // The estimates are rough, so only a clear gain counts.
            if other.cycles < 0.9 * best.cycles {
                best = other;
            }
        }
        best.cut_depth();
        best.lengthen_streams();
        best
    }

    /// Whichever of two plans for one contraction should take less time.
    pub fn or_faster(self, other: Self) -> Self {
        if other.cycles < self.cycles && other.kernels.are_permitted() { other } else { self }
    }

    /// Whether each column has its own element of the left operand.
    pub(super) fn has_channels(&self) -> bool {
        self.shape.columns.step(LEFT) != 0
    }

    fn outline(shape: Contraction, kernels: &'static Kernels, swapped: bool, method: Method) -> Self {
        let bytes = kernels.operand_bytes;
        let sizes = [&shape.batch, &shape.rows, &shape.columns, &shape.depth].map(Axis::size);
        let operand = |array: usize, lines: &Axis| {
            let across = lines.has_vectors(array, bytes) && (lines.size() >= 8 || shape.depth.step(array) != bytes);
            let along = if shape.depth.has_vectors(array, bytes) { Grain::Depth } else { Grain::None };
            // The right operand is fetched ahead from one matrix to the next.
            let matrices = if array == RIGHT { sizes[0] } else { 1 };
            let large = matrices * lines.size() * sizes[3] * bytes > DISTANT_BYTES;
            Operand {
                access: Access::InPlace,
                grain: if across { Grain::Across } else { along },
                prefetch_strides: lines.stride(array).zip(shape.depth.stride(array)).filter(|_| large),
            }
        };
        let (left, right) = (operand(LEFT, &shape.rows), operand(RIGHT, &shape.columns));
        let [_, _, block_columns, depth] = sizes;
        Self {
            kernels,
            shape,
            sizes,
            swapped,
            method,
            left,
            right,
            block_depth: depth,
            block_columns,
            part_depth: depth,
            streams: false,
            aside: false,
            cycles: 0.0,
        }
    }

    fn tiles(shape: Contraction, kernels: &'static Kernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::Tiles);
        let (shape, [batch, rows, columns, depth]) = (&plan.shape, plan.sizes);
        let &Kernels { operand_bytes, sum_bytes, lanes, steps, tile_columns, .. } = kernels;
        let widens = operand_bytes != sum_bytes;
        plan.aside = !shape.columns.is_contiguous(PRODUCT, sum_bytes);

        plan.block_depth = even_blocks(depth, BLOCK_DEPTH * steps, 8);
        let block_bytes = if lanes * sum_bytes == 64 && rows >= MANY_ROWS { LARGE_BLOCK_BYTES } else { BLOCK_BYTES };
        plan.block_columns =
            (block_bytes * steps / (plan.block_depth * sum_bytes)).min(1024).next_multiple_of(tile_columns);
        let readable = steps == 1
            && (!widens || rows <= WIDENING_ROWS)
            && shape.columns.is_contiguous(RIGHT, operand_bytes)
            && shape.depth.stride(RIGHT).is_some();
        let span = plan.block_depth * shape.depth.step(RIGHT);
        let small = span <= SMALL_BLOCK_BYTES || shape.depth.step(RIGHT) <= PANEL_COLUMNS * sum_bytes;
        if !(readable && (small || rows <= FEW_ROWS || (rows <= 2 * FEW_ROWS && span <= DISTANT_BYTES))) {
            plan.right.access = Access::Panels;
        }
        let distant = depth * columns * operand_bytes > DISTANT_BYTES;
        if distant && steps == 1 && plan.right.grain == Grain::Across && columns > 8 * lanes {
            if rows <= if widens { WIDENING_ROWS } else { STREAMING_ROWS } {
                (plan.streams, plan.block_depth, plan.block_columns) = (true, STREAMS, 4096);
                plan.right.prefetch_strides = None;
            } else if rows <= FEW_ROWS {
                (plan.block_depth, plan.block_columns) = (SHALLOW_DEPTH, 512);
            }
        }

        let scattered =
            shape.depth.step(LEFT) * plan.block_depth.min(depth) > SCATTERED_BYTES && columns > 2 * tile_columns;
        if widens || (scattered && plan.left.grain == Grain::Across) {
            plan.left.access =
                if plan.left.grain == Grain::Across && steps == 1 { Access::Panels } else { Access::Lines };
        }

        // A step of a tile takes two multiplications a cycle, and no less than the latency of one.
        let strip = |rows: usize| {
            let vectors = columns.div_ceil(lanes);
            let tiles = columns.div_ceil(tile_columns.max([0, 8, 4, 4, 0, 0, 0][rows] * lanes));
            (depth.div_ceil(steps) as f64 + 3.0) * ((rows * vectors) as f64 / 2.0).max(4.0 * tiles as f64) + 20.0
        };
        let edge = if rows % STRIP_ROWS == 0 { 0.0 } else { strip(rows % STRIP_ROWS) };
        let placing = if plan.aside { 2.0 * (rows * columns) as f64 } else { 0.0 };
        plan.cycles =
            batch as f64 * ((rows / STRIP_ROWS) as f64 * strip(STRIP_ROWS) + edge + placing + plan.reading_cycles());
        plan
    }

    fn dots(shape: Contraction, kernels: &'static Kernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::Dots);
        let [batch, rows, columns, depth] = plan.sizes;
        for (array, operand) in [(LEFT, &mut plan.left), (RIGHT, &mut plan.right)] {
            if kernels.operand_bytes != kernels.sum_bytes || !plan.shape.depth.is_contiguous(array, kernels.sum_bytes) {
                operand.access = Access::Lines;
            }
        }
        plan.block_depth = even_blocks(depth, 4096, 16);
        plan.block_columns = 12;
        let vectors = (rows.next_multiple_of(DOT_ROWS) * columns) as f64;
        let per_vector = if columns == 1 { 1.0 } else { 0.6 };
        let sums = vectors * (depth.div_ceil(kernels.lanes) as f64 * per_vector + 4.0);
        plan.cycles = batch as f64 * (sums + 20.0 + plan.reading_cycles());
        plan
    }

    fn squares(shape: Contraction, kernels: &'static Kernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::Squares);
        let (shape, [batch, rows, columns, depth]) = (&plan.shape, plan.sizes);
        let (bytes, square_depth) = (kernels.operand_bytes, SIDE * kernels.steps);
        plan.aside = !shape.columns.is_contiguous(PRODUCT, kernels.sum_bytes);
        for (array, lines, operand) in [(LEFT, &shape.rows, &mut plan.left), (RIGHT, &shape.columns, &mut plan.right)] {
            operand.access = if array == LEFT { Access::Lines } else { Access::Panels };
            operand.grain = match () {
                _ if shape.depth.is_contiguous(array, bytes) && depth > 1 => Grain::Depth,
                _ if lines.is_contiguous(array, bytes) => Grain::Across,
                _ => Grain::None,
            };
        }
        plan.block_depth = even_blocks(depth, BLOCK_DEPTH * kernels.steps, square_depth);
        plan.block_columns =
            (LARGE_BLOCK_BYTES / (plan.block_depth * bytes)).min(1024).next_multiple_of(kernels.tile_columns);
        // The unit takes all that the second-level cache can give, so there is no room to fetch a whole block ahead.
        plan.right.prefetch_strides = None;
        let is_whole = rows.is_multiple_of(SIDE) && depth.is_multiple_of(square_depth);
        let is_even = plan.left.grain == Grain::Depth && shape.rows.stride(LEFT).is_some();
        if is_whole && is_even && columns <= FEW_COLUMNS {
            plan.left.access = Access::InPlace;
            plan.left.prefetch_strides = None;
        }

        let squares = (rows.div_ceil(SIDE) * columns.div_ceil(SIDE)) as f64;
        let bands = rows.div_ceil(BAND_ROWS) as f64;
        let placing = if plan.aside { 2.0 * (rows * columns) as f64 } else { 0.0 };
        let products = squares * (24.0 * depth.div_ceil(square_depth) as f64 + 40.0) + 200.0 * bands;
        plan.cycles = batch as f64 * (products + placing + plan.reading_cycles()) + 500.0;
        plan
    }

    /// The cost of bringing one pair of matrices to the kernel.
    fn reading_cycles(&self) -> f64 {
        let [_, rows, columns, depth] = self.sizes;
        let per_byte = |operand: Operand| match (operand.access, operand.grain) {
            (Access::InPlace, _) => 0.03,
            (Access::Panels, Grain::Across) | (Access::Lines, Grain::Depth) => 0.08,
            (Access::Panels, Grain::Depth) if self.kernels.steps == 1 => 0.15,
            (_, Grain::Across | Grain::Depth) if self.method == Method::Squares => 0.12,
            _ => 0.4,
        };
        let passes = columns.div_ceil(self.block_columns) as f64;
        let lines = rows as f64 * passes * per_byte(self.left) + columns as f64 * per_byte(self.right);
        lines * (depth.div_ceil(self.kernels.steps) * self.kernels.sum_bytes) as f64
    }

    /// Reorders a streamed sum so that each block takes its steps far apart, one past those of the block before. The
    /// hardware then sees a few long streams instead of many short ones.
    fn lengthen_streams(&mut self) {
        let depth = self.sizes[3];
        if let [whole] = self.shape.depth.dimensions().collect::<Vec<_>>()[..]
            && self.streams
            && self.sizes[2] <= self.block_columns
            && depth.is_multiple_of(STREAMS)
        {
            let along = Dimension { size: depth / STREAMS, ..whole };
            let across = Dimension { size: STREAMS, strides: whole.strides.map(|stride| stride * along.size) };
            self.shape.depth = Axis::from_iter([along, across]);
            self.left.grain = Grain::None;
            self.left.prefetch_strides = None;
        }
    }

    /// Cuts the depth into parts if the product alone is too small to share among many threads.
    fn cut_depth(&mut self) {
        let [batch, rows, columns, depth] = self.sizes;
        let (shares, least_depth) = match self.method {
            // A streamed part is cheap, but adding it is not, so there are at most eight.
            Method::Tiles if self.streams => (batch * 8, 8 * STREAMS),
            Method::Tiles | Method::Squares => (batch * rows.div_ceil(96) * columns.div_ceil(64), 2048),
            Method::Dots => (batch * rows.div_ceil(4 * DOT_ROWS), 4 * self.block_depth),
        };
        let parts = (MANY_THREADS / shares).min(depth / least_depth).min((self.cycles / PART_CYCLES) as usize);
        if parts > 1 {
            self.part_depth = depth.div_ceil(1 << parts.ilog2()).next_multiple_of(SIDE * self.kernels.steps);
            self.aside = true;
        }
    }
}

/// The length, a multiple of `unit`, of the fewest nearly equal blocks of about `limit` at most that cover `size`.
fn even_blocks(size: usize, limit: usize, unit: usize) -> usize {
    size.div_ceil(size.div_ceil(limit)).next_multiple_of(unit)
}
