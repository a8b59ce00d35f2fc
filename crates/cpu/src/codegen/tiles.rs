//! Prologues and epilogues: kernels that a product runs on one block of a matrix at a time.
//!
//! The matrix itself is never stored. Each block lives in a *tile*, which is scratch memory of one task's own. Places in
//! the matrix are byte offsets from its start, as if it were dense in memory.

use std::ops::Range;

use num_integer::gcd;
use smallvec::SmallVec;
use tenon_compiler::library::TileKernel;
use tenon_kernel::{Access, Buffer, Cell, Expression, Index, Kernel, Statement, Term, walk};
use tenon_runtime::device::Address;
use tenon_runtime::float_mode::with_flushing;

use super::CompiledKernel;
use super::program::{BOUND_WORDS, FIRST_ARGUMENT};

/// A block starts and ends at a multiple of this many columns, or at the last one. So its loops need no masks.
pub(crate) const TILE_ALIGNMENT: usize = 32;

type Extents = SmallVec<[usize; 4]>;

/// How a kernel's grid lies on the matrix, and the matrix in a tile.
pub(crate) struct TileLayout {
    /// The grid's axes over the rows, and then those over the columns.
    extents: [Extents; 2],
    element_bytes: usize,
    /// The bytes of a row in the matrix.
    row_bytes: usize,
    /// The distance between a tile's rows.
    pub pitch: usize,
    streams: SmallVec<[Stream; 4]>,
}

/// Another argument that has one element for each of the matrix's, and probably in the same order.
struct Stream {
    buffer: usize,
    /// The bits that it has for each column of a row.
    bits: usize,
    /// How many of the matrix's rows share one of its own, as those of a packed array do.
    packed_rows: usize,
}

impl TileLayout {
    /// For tiles whose rows are `pitch` bytes apart. Also returns the kernel to compile for them.
    pub fn new(tile: &TileKernel, element_bytes: usize, pitch: usize) -> (Self, Kernel) {
        let (mut kernel, columns) = (tile.kernel.clone(), tile.columns);
        let (mut index, mut inner, mut extents) = (Index::default(), 1, [Extents::new(), Extents::new()]);
        for &axis in tile.kernel.grid.iter().rev() {
            let (extent, is_column) = (kernel.extent(axis), inner < columns);
            let alignment = match () {
                () if !is_column => 1,
                () if TILE_ALIGNMENT.is_multiple_of(inner * extent) => extent,
                () if !TILE_ALIGNMENT.is_multiple_of(inner) => 1,
                () if inner * extent == columns => TILE_ALIGNMENT / inner,
                () => gcd(TILE_ALIGNMENT / inner, extent),
            };
            kernel.box_alignments.insert(0, alignment);
            extents[usize::from(is_column)].insert(0, extent);
            let stride = if is_column { inner } else { inner / columns * (pitch / element_bytes) };
            (index, inner) = (index + Index::from(axis) * stride as i64, inner * extent);
        }
        kernel.reindex(Buffer::Argument(0), &index);
        // An argument with an alias counts as changing, so no load of whole registers reaches outside the block.
        kernel.aliases.push((0, 0));

        let is_repeat = |argument: usize| kernel.aliases.iter().any(|alias| alias.0 == argument);
        let mut word_loads = Vec::new();
        walk(&kernel.body, &mut |statement| {
            if let Statement::Define(value) = statement
                && let Expression::Load(Access { buffer, cell: Cell::I32, index }) = kernel.expression(*value)
                && kernel.grid.last().is_some_and(|&last| index.coefficient(Term::Axis(last)) == 1)
            {
                word_loads.push(*buffer);
            }
        });
        let stream = |(argument, &bytes): (usize, &usize)| {
            let bits = 8 * bytes / inner;
            let packed_rows = if bits == 4 && word_loads.contains(&Buffer::Argument(argument)) { 8 } else { 1 };
            (bits >= 4 && bits.is_power_of_two() && !is_repeat(argument)).then(|| Stream {
                buffer: argument - 1,
                bits: bits * packed_rows,
                packed_rows,
            })
        };
        let streams = kernel.arguments.iter().enumerate().filter_map(stream).collect();
        (Self { extents, element_bytes, row_bytes: columns * element_bytes, pitch, streams }, kernel)
    }
}

pub(crate) struct TileCode {
    pub layout: TileLayout,
    pub kernel: CompiledKernel,
    /// Whether the kernel treats subnormal numbers as zero, which the product around it may do in any case.
    pub flushes: bool,
}

/// A prologue or an epilogue with its other arguments.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub(crate) code: &'a TileCode,
    pub(crate) buffers: &'a [Address],
}

impl Tile<'_> {
    pub fn pitch(&self) -> usize {
        self.code.layout.pitch
    }

    pub fn row_bytes(&self) -> usize {
        self.code.layout.row_bytes
    }

    pub fn columns(&self) -> usize {
        self.row_bytes() / self.code.layout.element_bytes
    }

    /// The scratch memory that [`run`](Self::run) needs.
    pub fn frame_bytes(&self) -> usize {
        self.code.kernel.entry.frame_bytes
    }

    /// Where a block of this size lies in each large array that the kernel walks in step with the matrix: the start, and
    /// the number, length and spacing of its runs of bytes.
    pub fn streams(&self, offset: usize, [rows, columns]: [usize; 2]) -> impl Iterator<Item = (*const u8, [usize; 3])> {
        let TileLayout { element_bytes, row_bytes, ref streams, .. } = self.code.layout;
        let (row, column) = (offset / row_bytes, offset % row_bytes / element_bytes);
        let all_columns = self.columns();
        streams.iter().map(move |&Stream { buffer, bits, packed_rows }| {
            let start = self.buffers[buffer].offset((row / packed_rows * all_columns + column) * bits / 8);
            (
                start.pointer::<u8>().cast_const(),
                [rows.div_ceil(packed_rows), columns * bits / 8, all_columns * bits / 8],
            )
        })
    }

    /// Runs the kernel on the block of this size that starts at `offset`, and lies at `tile`.
    ///
    /// # Safety
    ///
    /// The block is within the matrix and aligned to [`TILE_ALIGNMENT`]. The buffers are the kernel's, and nothing else
    /// uses the block's part of those that it writes. `frame` is aligned to 64 bytes and has room.
    pub unsafe fn run(&self, tile: *mut u8, offset: usize, [rows, columns]: [usize; 2], frame: *mut u8) {
        let TileCode { layout, kernel, flushes } = self.code;
        let (row, column_bytes) = (offset / layout.row_bytes, offset % layout.row_bytes);
        let (column, [row_axes, column_axes]) = (column_bytes / layout.element_bytes, &layout.extents);
        let steps = &kernel.entry.work_split.steps;
        // SAFETY: The frame has a word for each argument and bound. The kernel's index for the tile counts from the
        // start of the matrix, so moving the address back by as much makes it reach the tile.
        with_flushing(*flushes, || unsafe {
            let arguments = frame.cast::<Address>().add(FIRST_ARGUMENT);
            let origin = Address::from_pointer(tile).0.wrapping_sub(row * layout.pitch + column_bytes);
            arguments.write(Address(origin));
            arguments.add(1).copy_from_nonoverlapping(self.buffers.as_ptr(), self.buffers.len());
            let bounds = arguments.add(1 + self.buffers.len()).cast::<[usize; BOUND_WORDS]>();
            let set = |axis: usize, extent: usize, range: Range<usize>| {
                let whole_strips = range.end.min(extent & !(steps[axis] - 1));
                bounds.add(axis).write([range.start, whole_strips, usize::from(range.end == extent)]);
            };
            let mut next_row = row;
            while next_row < row + rows {
                next_row += first_box(row_axes, next_row..row + rows, |axis, range| set(axis, row_axes[axis], range));
                let mut next = column;
                while next < column + columns {
                    let set = |axis: usize, range| set(row_axes.len() + axis, column_axes[axis], range);
                    next += first_box(column_axes, next..column + columns, set);
                    kernel.call(frame);
                }
            }
        });
    }
}

/// Finds the largest box of the axes that starts a range of their row-major positions. Tells `set` its range on each
/// axis, and returns its size.
#[inline]
fn first_box(extents: &[usize], range: Range<usize>, set: impl Fn(usize, Range<usize>)) -> usize {
    let (mut position, mut size, mut is_whole) = (range.start, 1, true);
    for (axis, &extent) in extents.iter().enumerate().rev() {
        let start;
        (position, start) = if axis == 0 { (0, position) } else { (position / extent, position % extent) };
        let fitting = if size == 1 { range.len() } else { range.len() / size };
        let count = if is_whole { fitting.min(extent - start) } else { 1 };
        set(axis, start..start + count);
        (size, is_whole) = (size * count, is_whole && count == extent);
    }
    size
}
