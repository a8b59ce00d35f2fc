//! One way to compute a contraction: its block sizes, what it packs, and what it should cost.

use super::amx_tiles::{AMX_SIDE, BAND_ROWS};
use super::dots::{DOT_COLUMNS, DOT_ROWS};
use super::hooks::{Context, pitch};
use super::pack::Contiguity;
use super::tiles::STRIP_ROWS;
use super::{Axis, Contraction, MicroKernels};
use crate::codegen::TILE_ALIGNMENT;
use crate::library::axis::{LEFT, PRODUCT, RIGHT};
use crate::library::simd::MAX_TRANSPOSE;

/// The depth of a cache block (BLIS's KC). A strip of the left operand stays in L1 while panels stream past it.
pub const BLOCK_DEPTH: usize = 256;
/// The depth of a block that is one panel wide.
const DEEP_BLOCK_DEPTH: usize = 768;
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
const PANEL_COLUMNS: usize = 64;
/// The block depth for an uncached operand with few rows to multiply. It is small enough to be prefetched in time, and
/// a prologue can make it.
const SHALLOW_DEPTH: usize = TILE_ALIGNMENT;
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
/// The most columns of a tile that a kernel reads or writes. It keeps the tile in the second-level cache.
const MAX_TILE_COLUMNS: usize = 512;
/// The most rows of a left operand that a prologue makes at once.
pub const PROLOGUE_ROWS: usize = 192;
/// A packed form may be at most this many halves of its operand's size, or reading it would cost more than packing.
const MAX_PACKED_HALVES: usize = 3;

/// The cost model, in cycles of one core. The estimates are rough: they rank plans and size tasks.
mod cost {
    /// The throughput and the latency of vector multiply-adds.
    pub const FMAS_PER_CYCLE: f64 = 2.0;
    pub const FMA_LATENCY: f64 = 4.0;
    /// Setting up and storing a register tile, counted as extra steps of the depth.
    pub const TILE_OVERHEAD_STEPS: f64 = 3.0;
    /// One call of a micro-kernel.
    pub const CALL: f64 = 20.0;
    /// Moving one element from scratch memory to the product.
    pub const SCRATCH_ELEMENT: f64 = 2.0;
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
    pub const WIDE_TRANSPOSE_BYTE: f64 = 0.08;
    pub const AMX_TRANSPOSE_BYTE: f64 = 0.12;
    pub const GATHER_BYTE: f64 = 0.4;
    /// One byte that is read in place from rows too far apart for the hardware to prefetch.
    pub const STRIDED_BYTE: f64 = 0.08;
    /// One element that a prologue computes.
    pub const PROLOGUE_ELEMENT: f64 = 0.5;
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

#[derive(Clone)]
pub struct Plan {
    pub(super) kernels: &'static MicroKernels,
    pub(super) shape: Contraction,
    /// The sizes of the batch, rows, columns and depth.
    pub(super) sizes: [usize; 4],
    /// Whether the operands have changed places, so that this computes the transposed product.
    pub(super) swapped: bool,
    /// For the operands in their new places.
    pub(super) context: Context,
    pub(super) method: Method,
    pub(super) left: Operand,
    pub(super) right: Operand,
    pub(super) block_depth: usize,
    pub(super) block_columns: usize,
    /// The depth is cut into parts of this length, so that threads can share a small product of long operands.
    pub(super) part_depth: usize,
    /// Whether blocks are a few steps deep and very wide, to read the right operand at the speed of memory.
    pub(super) streams: bool,
    /// Whether the micro-kernels write to scratch memory, from which a second pass makes the product.
    pub(super) uses_scratch: bool,
    /// An estimate of the work, in cycles of one core.
    pub(super) cycles: f64,
}

impl Plan {
    pub(super) fn by(
        method: Method,
        shape: Contraction,
        kernels: &'static MicroKernels,
        swapped: bool,
        context: Context,
    ) -> Self {
        let mut plan = Self::outline(shape, kernels, swapped, method, context);
        match method {
            Method::RegisterTiles => plan.tiles(),
            Method::Dots => plan.dots(),
            Method::AmxTiles => plan.amx_tiles(),
        }
        plan
    }

    /// For a depthwise convolution.
    pub(super) fn with_channels(shape: Contraction, kernels: &'static MicroKernels, context: Context) -> Self {
        let mut plan = Self::by(Method::RegisterTiles, shape, kernels, false, context);
        plan.left = Operand { access: Access::InPlace, contiguity: Contiguity::None, prefetch_strides: None };
        plan
    }

    /// The same plan for a right operand that is packed already, unless that form would be much larger.
    pub(super) fn prepacked(&self) -> Option<Self> {
        let ([batch, _, columns, depth], mut plan) = (self.sizes, self.clone());
        plan.right.access = if self.method == Method::Dots { Access::Lines } else { Access::Panels };
        let bytes = batch * columns * depth * self.kernels.operand_bytes;
        let is_strided =
            self.right.access == Access::InPlace && self.block_depth == SHALLOW_DEPTH && depth > SHALLOW_DEPTH;
        let saved = if is_strided { cost::STRIDED_BYTE } else { self.cycles_per_byte(self.right) } - cost::READ_BYTE;
        plan.cycles -= saved * (batch * columns * self.packed_line_bytes()) as f64;
        (saved > 0.0 && 2 * plan.packed_bytes() <= MAX_PACKED_HALVES * bytes).then_some(plan)
    }

    /// Takes another plan's order of sums.
    pub(super) fn sum_like(&mut self, other: &Self) {
        (self.block_depth, self.part_depth, self.streams) = (other.block_depth, other.part_depth, false);
        self.block_columns = self.block_columns.min(MAX_TILE_COLUMNS);
        self.uses_scratch |= self.part_depth < self.sizes[3];
    }

    /// As [`Plans::pitches`](super::Plans::pitches).
    pub(super) fn pitches(&self) -> [usize; 3] {
        let [_, rows, columns, _] = self.sizes;
        let widest = columns.min(self.block_columns.next_multiple_of(self.column_unit()));
        let operand = |array: usize, lines: usize| {
            pitch(self.kernels.operand_bytes * if self.is_along_depth(array) { self.block_depth } else { lines })
        };
        let (left, right) = (operand(LEFT, rows.min(PROLOGUE_ROWS)), operand(RIGHT, widest));
        let sums =
            if self.uses_scratch { MAX_TILE_COLUMNS.min(if self.swapped { rows } else { columns }) } else { widest };
        let product = pitch(sums * self.kernels.sum_bytes);
        if self.swapped { [right, left, product] } else { [left, right, product] }
    }

    /// Tasks cut the columns at multiples of this.
    pub(super) fn column_unit(&self) -> usize {
        let [_, right, product] = self.context.has_kernel;
        match self.method {
            Method::Dots if self.groups_columns() => DOT_ROWS,
            Method::Dots => DOT_COLUMNS,
            _ => self.kernels.tile_columns.max(if right || product { TILE_ALIGNMENT } else { 1 }),
        }
    }

    /// Whether dot products take a group of columns at once, since there are too few rows. Only packed columns need
    /// that: any others can change places with the rows.
    pub(super) fn groups_columns(&self) -> bool {
        self.sizes[1] < DOT_ROWS && self.right.access == Access::Lines
    }

    /// Whether an operand's neighbours along the depth are neighbours in memory.
    pub(super) fn is_along_depth(&self, array: usize) -> bool {
        self.shape.depth.step(array) == self.kernels.operand_bytes
    }

    /// Whether each column has its own element of the left operand.
    pub(super) fn has_channels(&self) -> bool {
        self.shape.columns.step(LEFT) != 0
    }

    fn outline(
        shape: Contraction,
        kernels: &'static MicroKernels,
        swapped: bool,
        method: Method,
        context: Context,
    ) -> Self {
        let bytes = kernels.operand_bytes;
        let sizes = [&shape.batch, &shape.rows, &shape.columns, &shape.depth].map(Axis::size);
        let operand = |array: usize, lines: &Axis| {
            let across =
                lines.has_vectors(array, bytes) && (lines.size() >= MAX_TRANSPOSE || shape.depth.step(array) != bytes);
            let along = if shape.depth.has_vectors(array, bytes) { Contiguity::Depth } else { Contiguity::None };
            // The right operand is fetched ahead from one matrix to the next.
            let matrices = if array == RIGHT { sizes[0] } else { 1 };
            let large = matrices * lines.size() * sizes[3] * bytes > UNCACHED_BYTES;
            let is_stored = !(context.has_kernel[array] || (array == LEFT && context.has_window));
            Operand {
                access: Access::InPlace,
                contiguity: if across { Contiguity::Across } else { along },
                prefetch_strides: lines.stride(array).zip(shape.depth.stride(array)).filter(|_| large && is_stored),
            }
        };
        let (left, right) = (operand(LEFT, &shape.rows), operand(RIGHT, &shape.columns));
        let [_, _, block_columns, depth] = sizes;
        // An epilogue takes blocks of whole vectors of the product's own columns.
        let uses_scratch = match method {
            Method::Dots => context.has_kernel[PRODUCT],
            _ => !shape.columns.is_contiguous(PRODUCT, kernels.sum_bytes) || (swapped && context.has_kernel[PRODUCT]),
        };
        Self {
            kernels,
            shape,
            sizes,
            swapped,
            context,
            method,
            left,
            right,
            block_depth: depth,
            block_columns,
            part_depth: depth,
            streams: false,
            uses_scratch,
            cycles: 0.0,
        }
    }

    fn tiles(&mut self) {
        let kernels = self.kernels;
        let (shape, [batch, rows, columns, depth]) = (&self.shape, self.sizes);
        let &MicroKernels { operand_bytes, sum_bytes, lanes, steps, tile_columns, .. } = kernels;
        let widens = operand_bytes != sum_bytes;

        let (has_prologue, is_computed) = (self.context.has_prologue(), self.context.has_kernel[RIGHT]);
        self.block_depth =
            even_blocks(depth, BLOCK_DEPTH * steps, if has_prologue { TILE_ALIGNMENT } else { DEPTH_ALIGNMENT });
        let block_bytes = if self.has_wide_vectors() && rows >= MANY_ROWS { LARGE_BLOCK_BYTES } else { BLOCK_BYTES };
        self.block_columns = (block_bytes * steps / (self.block_depth * sum_bytes))
            .min(self.most_columns())
            .next_multiple_of(tile_columns);
        let readable = steps == 1
            && (!widens || rows <= WIDENING_ROWS)
            && shape.columns.is_contiguous(RIGHT, operand_bytes)
            && shape.depth.stride(RIGHT).is_some();
        let row_bytes = if is_computed { self.block_columns * operand_bytes } else { shape.depth.step(RIGHT) };
        let span = self.block_depth * row_bytes;
        let small = span <= SMALL_BLOCK_BYTES || shape.depth.step(RIGHT) <= PANEL_COLUMNS * sum_bytes;
        if !(readable && (small || rows <= FEW_ROWS || (rows <= 2 * FEW_ROWS && span <= UNCACHED_BYTES))) {
            self.right.access = Access::Panels;
        }
        let uncached = depth * columns * operand_bytes > UNCACHED_BYTES && !self.context.has_kernel[LEFT];
        if uncached && steps == 1 && self.right.contiguity == Contiguity::Across && columns > SHORT_ROW_VECTORS * lanes
        {
            if !is_computed && rows <= if widens { WIDENING_ROWS } else { STREAMING_ROWS } {
                (self.streams, self.block_depth, self.block_columns) = (true, STREAMS, STREAMED_BLOCK_COLUMNS);
                self.right.prefetch_strides = None;
                self.uses_scratch |= self.context.has_kernel[PRODUCT];
            } else if rows <= if is_computed { 2 * FEW_ROWS } else { FEW_ROWS } {
                (self.block_depth, self.block_columns) = (SHALLOW_DEPTH, SHALLOW_BLOCK_COLUMNS);
            }
        }

        let scattered = shape.depth.step(LEFT) * self.block_depth.min(depth) > SCATTERED_BYTES
            && columns > 2 * tile_columns
            && !self.context.has_kernel[LEFT];
        if widens || (scattered && self.left.contiguity == Contiguity::Across) {
            self.left.access =
                if self.left.contiguity == Contiguity::Across && steps == 1 { Access::Panels } else { Access::Lines };
        }

        // Narrow, deep blocks read a transposed operand in long runs, and pass over the product less often. They read
        // the left operand again for each, so that must need no packing.
        let is_transposed = self.right.access == Access::Panels && self.right.contiguity == Contiguity::Depth;
        let is_left_plain = self.left.access == Access::InPlace && !has_prologue;
        if self.has_wide_vectors() && is_transposed && is_left_plain && depth > BLOCK_DEPTH && columns > tile_columns {
            let most = if rows > 2 * FEW_ROWS { DEEP_BLOCK_DEPTH } else { BLOCK_DEPTH };
            (self.block_depth, self.block_columns) = (even_blocks(depth, most, DEPTH_ALIGNMENT), tile_columns);
            // Its rows are long enough for the hardware to prefetch.
            self.left.prefetch_strides = None;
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
        let moving = if self.uses_scratch { cost::SCRATCH_ELEMENT * (rows * columns) as f64 } else { 0.0 };
        self.cycles =
            batch as f64 * ((rows / STRIP_ROWS) as f64 * strip(STRIP_ROWS) + edge + moving + self.reading_cycles());
    }

    fn dots(&mut self) {
        let kernels = self.kernels;
        let [batch, rows, columns, depth] = self.sizes;
        for (array, operand) in [(LEFT, &mut self.left), (RIGHT, &mut self.right)] {
            if kernels.operand_bytes != kernels.sum_bytes || !self.shape.depth.is_contiguous(array, kernels.sum_bytes) {
                operand.access = Access::Lines;
            }
        }
        self.block_depth = even_blocks(depth, DOT_BLOCK_DEPTH, DOT_DEPTH_ALIGNMENT);
        self.block_columns = DOT_BLOCK_COLUMNS;
        let (grouped, others) = if self.groups_columns() { (columns, rows) } else { (rows, columns) };
        let vectors = (grouped.next_multiple_of(DOT_ROWS) * others) as f64;
        let per_vector = if others == 1 { cost::DOT_VECTOR } else { cost::SHARED_DOT_VECTOR };
        let sums = vectors * (depth.div_ceil(kernels.lanes) as f64 * per_vector + cost::HORIZONTAL_SUM);
        self.cycles = batch as f64 * (sums + cost::CALL + self.reading_cycles());
    }

    fn amx_tiles(&mut self) {
        let kernels = self.kernels;
        let (shape, [batch, rows, columns, depth]) = (&self.shape, self.sizes);
        let (bytes, amx_depth) = (kernels.operand_bytes, AMX_SIDE * kernels.steps);
        for (array, lines, operand) in [(LEFT, &shape.rows, &mut self.left), (RIGHT, &shape.columns, &mut self.right)] {
            operand.access = if array == LEFT { Access::Lines } else { Access::Panels };
            operand.contiguity = match () {
                _ if shape.depth.has_runs(array, bytes, amx_depth) && depth > 1 => Contiguity::Depth,
                _ if lines.is_contiguous(array, bytes) => Contiguity::Across,
                _ => Contiguity::None,
            };
        }
        self.block_depth = even_blocks(depth, BLOCK_DEPTH * kernels.steps, amx_depth);
        self.block_columns = (LARGE_BLOCK_BYTES / (self.block_depth * bytes))
            .min(self.most_columns())
            .next_multiple_of(kernels.tile_columns);
        // AMX uses all of the L2 cache's capacity and bandwidth, so the next block is not prefetched.
        self.right.prefetch_strides = None;
        let is_whole = rows.is_multiple_of(AMX_SIDE) && depth.is_multiple_of(amx_depth);
        let is_even = shape.depth.is_contiguous(LEFT, bytes) && shape.rows.stride(LEFT).is_some();
        if is_whole && is_even && columns <= FEW_COLUMNS && !self.context.has_kernel[LEFT] {
            self.left.access = Access::InPlace;
            self.left.prefetch_strides = None;
        }

        let amx_tiles = (rows.div_ceil(AMX_SIDE) * columns.div_ceil(AMX_SIDE)) as f64;
        let bands = rows.div_ceil(BAND_ROWS) as f64;
        let moving = if self.uses_scratch { cost::SCRATCH_ELEMENT * (rows * columns) as f64 } else { 0.0 };
        let products = amx_tiles * (cost::AMX_MULTIPLY * depth.div_ceil(amx_depth) as f64 + cost::AMX_STORE)
            + cost::AMX_BAND * bands;
        self.cycles = batch as f64 * (products + moving + self.reading_cycles()) + cost::AMX_SETUP;
    }

    fn has_wide_vectors(&self) -> bool {
        self.kernels.lanes * self.kernels.sum_bytes == 64
    }

    fn most_columns(&self) -> usize {
        if self.context.has_kernel == [false; 3] { MAX_BLOCK_COLUMNS } else { MAX_TILE_COLUMNS }
    }

    fn packed_line_bytes(&self) -> usize {
        self.sizes[3].div_ceil(self.kernels.steps) * self.kernels.sum_bytes
    }

    fn cycles_per_byte(&self, operand: Operand) -> f64 {
        match (operand.access, operand.contiguity) {
            (Access::InPlace, _) => cost::READ_BYTE,
            (Access::Panels, Contiguity::Across) | (Access::Lines, Contiguity::Depth) => cost::COPY_BYTE,
            (Access::Panels, Contiguity::Depth) if self.kernels.steps == 1 => {
                if self.has_wide_vectors() {
                    cost::WIDE_TRANSPOSE_BYTE
                } else {
                    cost::TRANSPOSE_BYTE
                }
            }
            (_, Contiguity::Across | Contiguity::Depth) if self.method == Method::AmxTiles => cost::AMX_TRANSPOSE_BYTE,
            _ => cost::GATHER_BYTE,
        }
    }

    /// The cost of bringing one pair of matrices to the kernel.
    fn reading_cycles(&self) -> f64 {
        let [_, rows, columns, depth] = self.sizes;
        let line = |operand: Operand, array: usize| {
            let computed = if self.context.has_kernel[array] { depth } else { 0 };
            self.cycles_per_byte(operand) * self.packed_line_bytes() as f64 + cost::PROLOGUE_ELEMENT * computed as f64
        };
        (rows * columns.div_ceil(self.block_columns)) as f64 * line(self.left, LEFT)
            + columns as f64 * line(self.right, RIGHT)
    }

    /// Cuts the depth into parts if the product alone is too small to share among many threads.
    pub(super) fn split_depth(&mut self) {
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
            let unit =
                (AMX_SIDE * self.kernels.steps).max(if self.context.has_prologue() { TILE_ALIGNMENT } else { 1 });
            self.part_depth = depth.div_ceil(1 << parts.ilog2()).next_multiple_of(unit);
            self.uses_scratch = true;
        }
    }
}

/// The block length that covers `size` in the fewest nearly equal blocks of at most `limit`, rounded up to a multiple
/// of `unit`.
pub fn even_blocks(size: usize, limit: usize, unit: usize) -> usize {
    size.div_ceil(size.div_ceil(limit)).next_multiple_of(unit)
}
