//! Choosing how to compute a contraction, from its shapes alone.

use super::amx_tiles::{AMX_SIDE, BAND_ROWS};
use super::dots::DOT_ROWS;
use super::pack::Contiguity;
use super::tiles::STRIP_ROWS;
use super::{Axis, Contraction, MicroKernels};
use crate::library::axis::{LEFT, PRODUCT, RIGHT};
use crate::library::simd::MAX_TRANSPOSE;

/// The depth of a cache block (BLIS's KC). A strip of the left operand stays in L1 while panels stream past it.
pub const BLOCK_DEPTH: usize = 256;
/// The size of a block of the right operand. It shares L2 with the next block, which is being prefetched.
const BLOCK_BYTES: usize = 192 << 10;
/// The block size with AVX-512, which implies an L2 of about a megabyte. It needs `MANY_ROWS` rows, so that each block
/// is reused enough to do without room for the next.
const LARGE_BLOCK_BYTES: usize = 512 << 10;
const MANY_ROWS: usize = 256;
/// The rows of the right operand that are read side by side when it is streamed.
pub const STREAMS: usize = 8;

/// A matrix this large is unlikely to be in the core's own caches.
const UNCACHED_BYTES: usize = 256 << 10;
/// If a block's depth spans more of the left operand than this, its elements fall into too few cache sets.
const SCATTERED_BYTES: usize = 64 << 10;
/// A block of the right operand this small stays in the first-level cache however it lies.
const SMALL_BLOCK_BYTES: usize = 16 << 10;
/// With this few rows, packing the right operand costs more than it saves.
const FEW_ROWS: usize = 4 * STRIP_ROWS;
/// With this few columns, packing the left operand for AMX costs more than it saves.
const FEW_COLUMNS: usize = 256;
/// With this few rows, an uncached right operand is limited by memory bandwidth, so it is streamed.
const STREAMING_ROWS: usize = 8;
/// The same limit for a right operand that is widened as it is read.
pub const WIDENING_ROWS: usize = 4;
/// A right operand this narrow is as good as packed. It is whole tiles on every instruction set.
pub const PANEL_COLUMNS: usize = 64;
/// The block depth for an uncached operand with few rows to multiply. It is small enough to be prefetched in time.
const SHALLOW_DEPTH: usize = 32;
/// The depth is split to leave work for this many threads, whatever the machine has, so that results do not depend on
/// the thread count. Each part takes at least `PART_CYCLES`.
const MANY_THREADS: usize = 64;
const PART_CYCLES: f64 = 20e3;

/// A block's depth is a multiple of this, so that every block starts at a whole vector for packing.
const DEPTH_ALIGNMENT: usize = 8;
/// Caps the width of a shallow block, and with it a task's offset tables.
const MAX_BLOCK_COLUMNS: usize = 1024;
/// Block widths for a streamed and for a shallow right operand. Wider blocks give longer contiguous reads, but keep
/// more of the product in the cache.
const STREAMED_BLOCK_COLUMNS: usize = 4096;
const SHALLOW_BLOCK_COLUMNS: usize = 512;
/// Rows of at most this many vectors are too short to read as streams.
const SHORT_ROW_VECTORS: usize = 8;
/// The block of the dot-product micro-kernel. A deeper one needs fewer horizontal sums, but more cache.
const DOT_BLOCK_DEPTH: usize = 4096;
const DOT_BLOCK_COLUMNS: usize = 12;
/// A multiple of every vector's lane count, so that only the last block ends in a partial vector.
const DOT_DEPTH_ALIGNMENT: usize = 16;
/// The rows and columns of the product that count as enough work for one thread.
const THREAD_ROWS: usize = 96;
const THREAD_COLUMNS: usize = 64;
/// The least depth of a part. Shallower parts allow more threads, but leave more partial sums to add.
const MIN_PART_DEPTH: usize = 2048;

/// The cost model, in cycles of one core. The estimates are rough: they rank plans and size tasks.
mod cost {
    /// A plan replaces the best so far only if its estimate is below this fraction of the best one's.
    pub const CLEAR_GAIN: f64 = 0.9;
    /// The throughput and the latency of vector multiply-adds.
    pub const FMAS_PER_CYCLE: f64 = 2.0;
    pub const FMA_LATENCY: f64 = 4.0;
    /// Setting up and storing a register tile, counted as extra steps of the depth.
    pub const TILE_OVERHEAD_STEPS: f64 = 3.0;
    /// One call of a micro-kernel.
    pub const CALL: f64 = 20.0;
    /// Moving one element from scratch memory to the product.
    pub const EPILOGUE_ELEMENT: f64 = 2.0;
    /// One vector of a dot product: with a single column, and with several that share the left operand's loads.
    pub const DOT_VECTOR: f64 = 1.0;
    pub const SHARED_DOT_VECTOR: f64 = 0.6;
    /// Summing the lanes at the end of a dot product.
    pub const HORIZONTAL_SUM: f64 = 4.0;
    /// AMX: one tile multiplication, storing one tile, starting one band, and configuring the tile registers.
    pub const AMX_MULTIPLY: f64 = 24.0;
    pub const AMX_STORE: f64 = 40.0;
    pub const AMX_BAND: f64 = 200.0;
    pub const AMX_SETUP: f64 = 500.0;
    /// One byte of an operand: read in place, or packed by vector copies, by transposes, or an element at a time.
    pub const READ_BYTE: f64 = 0.03;
    pub const COPY_BYTE: f64 = 0.08;
    pub const TRANSPOSE_BYTE: f64 = 0.15;
    pub const AMX_TRANSPOSE_BYTE: f64 = 0.12;
    pub const GATHER_BYTE: f64 = 0.4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Outer products, with the columns across the lanes.
    RegisterTiles,
    /// Inner products, with the depth across the lanes.
    Dots,
    /// Products of AMX tiles, on the matrix unit.
    AmxTiles,
}

/// How a micro-kernel reads an operand.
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
    pub contiguity: Contiguity,
    /// The strides between lines and along the depth, if they are constant and the operand is worth prefetching.
    pub prefetch_strides: Option<(usize, usize)>,
}

pub struct Plan {
    pub(super) kernels: &'static MicroKernels,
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
    /// Whether the micro-kernels write to scratch memory, from which an epilogue makes the product.
    pub(super) uses_scratch: bool,
    /// An estimate of the work, in cycles of one core.
    pub(super) cycles: f64,
}

impl Plan {
    pub fn new(mut shape: Contraction, kernels: &'static MicroKernels) -> Self {
        // Matrices that share their right operand are one taller matrix.
        let batch = std::mem::take(&mut shape.batch);
        shape.rows = batch.dimensions().filter(|it| it.strides[RIGHT] == 0).chain(shape.rows.dimensions()).collect();
        shape.batch = batch.dimensions().filter(|it| it.strides[RIGHT] != 0).collect();
        if shape.columns.step(LEFT) != 0 {
            let mut plan = Self::tiles(shape, kernels, false);
            plan.left = Operand { access: Access::InPlace, contiguity: Contiguity::None, prefetch_strides: None };
            plan.split_depth();
            return plan;
        }
        let Contraction { batch, rows, columns, depth } = &shape;
        let transposed = Contraction {
            batch: batch.swapped(),
            rows: columns.swapped(),
            columns: rows.swapped(),
            depth: depth.swapped(),
        };

        let method = if kernels.unit.is_some() { Self::amx_tiles } else { Self::tiles };
        let mut best = method(shape.clone(), kernels, false);
        let mut others = vec![method(transposed.clone(), kernels, true)];
        if kernels.steps == 1 {
            others.extend([Self::dots(shape, kernels, false), Self::dots(transposed, kernels, true)]);
        }
        for other in others {
            if other.cycles < cost::CLEAR_GAIN * best.cycles {
                best = other;
            }
        }
        best.split_depth();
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

    fn outline(shape: Contraction, kernels: &'static MicroKernels, swapped: bool, method: Method) -> Self {
        let bytes = kernels.operand_bytes;
        let sizes = [&shape.batch, &shape.rows, &shape.columns, &shape.depth].map(Axis::size);
        let operand = |array: usize, lines: &Axis| {
            let across =
                lines.has_vectors(array, bytes) && (lines.size() >= MAX_TRANSPOSE || shape.depth.step(array) != bytes);
            let along = if shape.depth.has_vectors(array, bytes) { Contiguity::Depth } else { Contiguity::None };
            // The right operand is fetched ahead from one matrix to the next.
            let matrices = if array == RIGHT { sizes[0] } else { 1 };
            let large = matrices * lines.size() * sizes[3] * bytes > UNCACHED_BYTES;
            Operand {
                access: Access::InPlace,
                contiguity: if across { Contiguity::Across } else { along },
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
            uses_scratch: false,
            cycles: 0.0,
        }
    }

    fn tiles(shape: Contraction, kernels: &'static MicroKernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::RegisterTiles);
        let (shape, [batch, rows, columns, depth]) = (&plan.shape, plan.sizes);
        let &MicroKernels { operand_bytes, sum_bytes, lanes, steps, tile_columns, .. } = kernels;
        let widens = operand_bytes != sum_bytes;
        plan.uses_scratch = !shape.columns.is_contiguous(PRODUCT, sum_bytes);

        plan.block_depth = even_blocks(depth, BLOCK_DEPTH * steps, DEPTH_ALIGNMENT);
        let block_bytes = if lanes * sum_bytes == 64 && rows >= MANY_ROWS { LARGE_BLOCK_BYTES } else { BLOCK_BYTES };
        plan.block_columns = (block_bytes * steps / (plan.block_depth * sum_bytes))
            .min(MAX_BLOCK_COLUMNS)
            .next_multiple_of(tile_columns);
        let readable = steps == 1
            && (!widens || rows <= WIDENING_ROWS)
            && shape.columns.is_contiguous(RIGHT, operand_bytes)
            && shape.depth.stride(RIGHT).is_some();
        let span = plan.block_depth * shape.depth.step(RIGHT);
        let small = span <= SMALL_BLOCK_BYTES || shape.depth.step(RIGHT) <= PANEL_COLUMNS * sum_bytes;
        if !(readable && (small || rows <= FEW_ROWS || (rows <= 2 * FEW_ROWS && span <= UNCACHED_BYTES))) {
            plan.right.access = Access::Panels;
        }
        let uncached = depth * columns * operand_bytes > UNCACHED_BYTES;
        if uncached && steps == 1 && plan.right.contiguity == Contiguity::Across && columns > SHORT_ROW_VECTORS * lanes
        {
            if rows <= if widens { WIDENING_ROWS } else { STREAMING_ROWS } {
                (plan.streams, plan.block_depth, plan.block_columns) = (true, STREAMS, STREAMED_BLOCK_COLUMNS);
                plan.right.prefetch_strides = None;
            } else if rows <= FEW_ROWS {
                (plan.block_depth, plan.block_columns) = (SHALLOW_DEPTH, SHALLOW_BLOCK_COLUMNS);
            }
        }

        let scattered =
            shape.depth.step(LEFT) * plan.block_depth.min(depth) > SCATTERED_BYTES && columns > 2 * tile_columns;
        if widens || (scattered && plan.left.contiguity == Contiguity::Across) {
            plan.left.access =
                if plan.left.contiguity == Contiguity::Across && steps == 1 { Access::Panels } else { Access::Lines };
        }

        // A step of a tile is limited by either the throughput or the latency of its multiply-adds.
        let strip = |rows: usize| {
            let vectors = columns.div_ceil(lanes);
            // Strips of one to three rows use tiles at least this many vectors wide.
            let tiles = columns.div_ceil(tile_columns.max([0, 8, 4, 4, 0, 0, 0][rows] * lanes));
            let step = ((rows * vectors) as f64 / cost::FMAS_PER_CYCLE).max(cost::FMA_LATENCY * tiles as f64);
            (depth.div_ceil(steps) as f64 + cost::TILE_OVERHEAD_STEPS) * step + cost::CALL
        };
        let edge = if rows % STRIP_ROWS == 0 { 0.0 } else { strip(rows % STRIP_ROWS) };
        let epilogue = if plan.uses_scratch { cost::EPILOGUE_ELEMENT * (rows * columns) as f64 } else { 0.0 };
        plan.cycles =
            batch as f64 * ((rows / STRIP_ROWS) as f64 * strip(STRIP_ROWS) + edge + epilogue + plan.reading_cycles());
        plan
    }

    fn dots(shape: Contraction, kernels: &'static MicroKernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::Dots);
        let [batch, rows, columns, depth] = plan.sizes;
        for (array, operand) in [(LEFT, &mut plan.left), (RIGHT, &mut plan.right)] {
            if kernels.operand_bytes != kernels.sum_bytes || !plan.shape.depth.is_contiguous(array, kernels.sum_bytes) {
                operand.access = Access::Lines;
            }
        }
        plan.block_depth = even_blocks(depth, DOT_BLOCK_DEPTH, DOT_DEPTH_ALIGNMENT);
        plan.block_columns = DOT_BLOCK_COLUMNS;
        let vectors = (rows.next_multiple_of(DOT_ROWS) * columns) as f64;
        let per_vector = if columns == 1 { cost::DOT_VECTOR } else { cost::SHARED_DOT_VECTOR };
        let sums = vectors * (depth.div_ceil(kernels.lanes) as f64 * per_vector + cost::HORIZONTAL_SUM);
        plan.cycles = batch as f64 * (sums + cost::CALL + plan.reading_cycles());
        plan
    }

    fn amx_tiles(shape: Contraction, kernels: &'static MicroKernels, swapped: bool) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, Method::AmxTiles);
        let (shape, [batch, rows, columns, depth]) = (&plan.shape, plan.sizes);
        let (bytes, amx_depth) = (kernels.operand_bytes, AMX_SIDE * kernels.steps);
        plan.uses_scratch = !shape.columns.is_contiguous(PRODUCT, kernels.sum_bytes);
        for (array, lines, operand) in [(LEFT, &shape.rows, &mut plan.left), (RIGHT, &shape.columns, &mut plan.right)] {
            operand.access = if array == LEFT { Access::Lines } else { Access::Panels };
            operand.contiguity = match () {
                _ if shape.depth.is_contiguous(array, bytes) && depth > 1 => Contiguity::Depth,
                _ if lines.is_contiguous(array, bytes) => Contiguity::Across,
                _ => Contiguity::None,
            };
        }
        plan.block_depth = even_blocks(depth, BLOCK_DEPTH * kernels.steps, amx_depth);
        plan.block_columns = (LARGE_BLOCK_BYTES / (plan.block_depth * bytes))
            .min(MAX_BLOCK_COLUMNS)
            .next_multiple_of(kernels.tile_columns);
        // AMX uses all of the L2 cache's capacity and bandwidth, so the next block is not prefetched.
        plan.right.prefetch_strides = None;
        let is_whole = rows.is_multiple_of(AMX_SIDE) && depth.is_multiple_of(amx_depth);
        let is_even = plan.left.contiguity == Contiguity::Depth && shape.rows.stride(LEFT).is_some();
        if is_whole && is_even && columns <= FEW_COLUMNS {
            plan.left.access = Access::InPlace;
            plan.left.prefetch_strides = None;
        }

        let amx_tiles = (rows.div_ceil(AMX_SIDE) * columns.div_ceil(AMX_SIDE)) as f64;
        let bands = rows.div_ceil(BAND_ROWS) as f64;
        let epilogue = if plan.uses_scratch { cost::EPILOGUE_ELEMENT * (rows * columns) as f64 } else { 0.0 };
        let products = amx_tiles * (cost::AMX_MULTIPLY * depth.div_ceil(amx_depth) as f64 + cost::AMX_STORE)
            + cost::AMX_BAND * bands;
        plan.cycles = batch as f64 * (products + epilogue + plan.reading_cycles()) + cost::AMX_SETUP;
        plan
    }

    /// The cost of bringing one pair of matrices to the kernel.
    fn reading_cycles(&self) -> f64 {
        let [_, rows, columns, depth] = self.sizes;
        let per_byte = |operand: Operand| match (operand.access, operand.contiguity) {
            (Access::InPlace, _) => cost::READ_BYTE,
            (Access::Panels, Contiguity::Across) | (Access::Lines, Contiguity::Depth) => cost::COPY_BYTE,
            (Access::Panels, Contiguity::Depth) if self.kernels.steps == 1 => cost::TRANSPOSE_BYTE,
            (_, Contiguity::Across | Contiguity::Depth) if self.method == Method::AmxTiles => cost::AMX_TRANSPOSE_BYTE,
            _ => cost::GATHER_BYTE,
        };
        let passes = columns.div_ceil(self.block_columns) as f64;
        let lines = rows as f64 * passes * per_byte(self.left) + columns as f64 * per_byte(self.right);
        lines * (depth.div_ceil(self.kernels.steps) * self.kernels.sum_bytes) as f64
    }

    /// Cuts the depth into parts if the product alone is too small to share among many threads.
    fn split_depth(&mut self) {
        let [batch, rows, columns, depth] = self.sizes;
        let (shares, least_depth) = match self.method {
            // A streamed part is cheap, but adding it is not, so there are at most eight.
            Method::RegisterTiles if self.streams => (batch * 8, 8 * STREAMS),
            Method::RegisterTiles | Method::AmxTiles => {
                (batch * rows.div_ceil(THREAD_ROWS) * columns.div_ceil(THREAD_COLUMNS), MIN_PART_DEPTH)
            }
            Method::Dots => (batch * rows.div_ceil(4 * DOT_ROWS), 4 * self.block_depth),
        };
        let parts = (MANY_THREADS / shares).min(depth / least_depth).min((self.cycles / PART_CYCLES) as usize);
        if parts > 1 {
            self.part_depth = depth.div_ceil(1 << parts.ilog2()).next_multiple_of(AMX_SIDE * self.kernels.steps);
            self.uses_scratch = true;
        }
    }
}

/// The block length that covers `size` in the fewest nearly equal blocks of at most `limit`, rounded up to a multiple
/// of `unit`.
fn even_blocks(size: usize, limit: usize, unit: usize) -> usize {
    size.div_ceil(size.div_ceil(limit)).next_multiple_of(unit)
}
