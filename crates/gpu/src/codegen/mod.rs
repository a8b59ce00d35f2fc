//! Writes a kernel as a function of the C dialect.
//!
//! Each grid position is run by a [`ThreadGroup`], in the sense of CUDA's cooperative groups: a thread block may hold
//! several. A *wave* is what NVIDIA calls a warp.
//!
//! All threads of a group compute the values outside loops, and the first thread stores them. The threads divide the
//! iterations of a `For`, reduce and scan through shuffles and shared memory, and meet at a barrier wherever their
//! accesses may conflict. Control flow is uniform across a block, so a group with no grid position still runs, but is
//! *inactive*: its memory accesses are predicated off.

mod collectives;
mod expressions;
mod footprint;
mod inline;
mod layout;
mod loops;
mod registers;
mod statements;
mod text;
mod variation;

use footprint::Footprint;
pub(crate) use inline::{scalar_function, tile_kernel};
use layout::BlockLayout;
use registers::Register;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_kernel::{Access, Buffer, Kernel, Statement, walk};
use text::{Text, line, nest};

use crate::program::{Argument, Pointer};
use crate::unit::{Launch, MAX_BLOCKS, Unit, index_types};

/// The shared memory of a block that local buffers may take. The rest of its 48 KB is for collectives.
pub(crate) const LOCAL_BYTES: usize = 32 << 10;
/// A lone thread keeps a local buffer of this size in registers, if every index into it is constant.
const PRIVATE_BYTES: usize = 64;
/// A function may have 4 KB of parameters.
const MAX_PARAMETERS: usize = 480;

/// The threads that run one grid position, or one iteration of a loop that has loops within it.
#[derive(Clone)]
struct ThreadGroup {
    /// A power of two.
    size: usize,
    /// The difference in `threadIdx.x` between consecutive threads of the group.
    stride: usize,
    /// An expression for this thread's rank in the group.
    thread_rank: String,
    /// An expression for whether the group has work, or `None` if it always does.
    active: Option<String>,
    /// Whether every thread of the block is here, which shuffles need.
    is_converged: bool,
}

impl ThreadGroup {
    /// A single thread, which may have diverged from the rest of its block.
    fn alone() -> Self {
        Self { size: 1, stride: 1, thread_rank: "0".into(), active: None, is_converged: false }
    }

    /// `condition`, restricted to active groups.
    fn and(&self, condition: &str) -> String {
        self.active.as_ref().map_or_else(|| condition.into(), |active| format!("{active} && {condition}"))
    }

    /// The condition that selects the thread that stores, or `None` if every thread does.
    fn leader(&self) -> Option<String> {
        if self.size == 1 { self.active.clone() } else { Some(self.and(&format!("{} == 0", self.thread_rank))) }
    }
}

struct Writer<'a> {
    kernel: &'a Kernel,
    layout: BlockLayout,
    wave: usize,
    text: Text,
    /// An expression for each argument's address.
    arguments: Vec<String>,
    registers: FxHashMap<Access, Register>,
    /// The most cells of 8 bytes that a collective needs in shared memory.
    exchange_cells: usize,
    names: usize,
}

pub(crate) fn write(unit: &mut Unit, kernel: &Kernel) {
    if kernel.body.is_empty() {
        return;
    }
    let layout = BlockLayout::choose(kernel, unit.wave);
    let (mut parameters, arguments) = parameters(unit, kernel, layout);
    let mut writer = Writer::new(kernel, layout, unit.wave, arguments);
    let (blocks, scratch_bytes) = writer.grid();
    if scratch_bytes > 0 {
        parameters.push(("char* scratch".into(), Argument::Pointer(unit.scratch(scratch_bytes))));
    }

    let mut sizes = [&kernel.arguments[..], &kernel.locals, &[blocks.saturating_mul(layout.threads())]].concat();
    sizes.push(kernel.positions(&kernel.grid));
    walk(&kernel.body, &mut |statement| match statement {
        Statement::For { axes, .. } => sizes.push(kernel.positions(axes)),
        Statement::Serial { axis, .. } => sizes.push(kernel.extent(*axis)),
        _ => {}
    });
    let mut body = index_types(sizes);
    if writer.exchange_cells > 0 {
        body += &format!("  __shared__ u64 exchange[{}];\n", writer.exchange_cells);
    }
    unit.launch(Launch { blocks, threads: layout.threads(), parameters, body: body + &writer.text.finish() });
}

/// The function's parameters, and an expression for each argument's address.
fn parameters(unit: &mut Unit, kernel: &Kernel, layout: BlockLayout) -> (Vec<(String, Argument)>, Vec<String>) {
    let count = kernel.arguments.len();
    let buffer = |index| Argument::Pointer(Pointer::Buffer { index, offset: 0 });
    if count <= MAX_PARAMETERS {
        // Aliased arguments share one name, so that no two `__restrict__` pointers access the same memory.
        let names = (0..count).map(|index| match footprint::memory(kernel, Buffer::Argument(index)) {
            Buffer::Argument(first) | Buffer::Local(first) => format!("a{first}"),
        });
        // Accesses through `__restrict__` may move across barriers, so omit it where threads communicate.
        let touched = Footprint::of(kernel, &kernel.body);
        let declare = |index| {
            let is_shared = layout.group_size > 1 && touched.revisits(Buffer::Argument(index), kernel);
            (format!("char* {}a{index}", if is_shared { "" } else { "__restrict__ " }), buffer(index))
        };
        return ((0..count).map(declare).collect(), names.collect());
    }
    let table = ("char** table".to_owned(), Argument::Pointer(unit.scratch(8 * count)));
    for first in (0..count).step_by(MAX_PARAMETERS) {
        let indices = first..count.min(first + MAX_PARAMETERS);
        let body = indices.clone().map(|index| format!("  table[{index}] = a{index};\n")).collect();
        let parameters = indices.map(|index| (format!("char* a{index}"), buffer(index))).chain([table.clone()]);
        unit.launch(Launch { blocks: 1, threads: 1, parameters: parameters.collect(), body });
    }
    (vec![table], (0..count).map(|index| format!("table[{index}]")).collect())
}

impl<'a> Writer<'a> {
    fn new(kernel: &'a Kernel, layout: BlockLayout, wave: usize, arguments: Vec<String>) -> Self {
        let (text, registers) = Default::default();
        Self { kernel, layout, wave, text, arguments, registers, exchange_cells: 0, names: 0 }
    }

    /// A unique variable name.
    fn fresh(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// Writes the whole function. Returns the number of blocks that it has work for, and its scratch bytes.
    fn grid(&mut self) -> (usize, usize) {
        let (kernel, BlockLayout { group_size, groups, is_interleaved }) = (self.kernel, self.layout);
        let (positions, threads) = (kernel.positions(&kernel.grid), self.layout.threads());
        let combines_updates = group_size == 1 && groups >= self.wave && collectives::has_colliding_updates(kernel);
        let is_alone = group_size == 1 && !combines_updates;
        let width =
            if is_alone { self.width(&kernel.grid, &kernel.body, positions / layout::SATURATING_THREADS) } else { 1 };
        let blocks = (positions / width).saturating_mul(group_size).div_ceil(threads);
        let (group_index, thread_rank) = match (is_interleaved, group_size > threads) {
            (true, _) => (format!("threadIdx.x % {groups}"), format!("threadIdx.x / {groups}")),
            (_, true) => ("0".into(), format!("blockIdx.x % {} * {threads} + threadIdx.x", group_size / threads)),
            _ => (format!("threadIdx.x / {group_size}"), format!("threadIdx.x % {group_size}")),
        };
        line!(self, "const Index group_index = {group_index}, thread_rank = {thread_rank};");
        let heading = match blocks > MAX_BLOCKS {
            true => format!("for (Index block = blockIdx.x; block < {blocks}; block += gridDim.x)"),
            false => {
                line!(self, "const Index block = blockIdx.x;");
                String::new()
            }
        };
        let scratch_bytes;
        nest!(self, "{heading}" => {
            let blocks_per_group = group_size.div_ceil(threads);
            line!(self, "const Index position = (block / {blocks_per_group} * {groups} + group_index) * {width};");
            let active = (positions / width % groups != 0).then(|| format!("position < {positions}"));
            let stride = if is_interleaved { groups } else { 1 };
            let thread_rank = "thread_rank".into();
            let group = ThreadGroup { size: group_size, stride, thread_rank, active, is_converged: true };
            if group.size > 1 {
                self.choose_registers(&group);
            }
            scratch_bytes = self.locals(positions);
            if is_alone {
                self.guarded(group.active, |this| {
                    this.iteration(&kernel.grid, "position", width, &kernel.body, &[], |_| {})
                });
            } else {
                self.counters(&kernel.grid, "position");
                self.block(&kernel.body, &group);
                if blocks > MAX_BLOCKS && group.size > 1 {
                    line!(self, "__syncthreads();");
                }
            }
        });
        (blocks, scratch_bytes)
    }

    /// Declares the local buffers: in shared memory while it lasts, smallest first, and then in scratch memory.
    fn locals(&mut self, positions: usize) -> usize {
        let BlockLayout { group_size, groups, .. } = self.layout;
        let mut locals: Vec<_> = self.kernel.locals.iter().copied().zip(0..).collect();
        locals.retain(|&(bytes, local)| bytes > 0 && self.registers.keys().all(|it| it.buffer != Buffer::Local(local)));
        locals.sort_unstable();
        let (mut shared, mut scratch, mut indexed) = (0, 0, FxHashSet::default());
        for statement in &self.kernel.body {
            footprint::accesses(self.kernel, statement, &mut |it, _| {
                indexed.extend(it.index.as_constant().is_none().then_some(it.buffer));
            });
        }
        for (bytes, local) in locals {
            // With more alignment than its size has, the compiler would widen loads past a buffer's end.
            let (alignment, room) = (1 << bytes.trailing_zeros().min(4), bytes.next_multiple_of(16));
            if group_size == 1 && bytes <= PRIVATE_BYTES && !indexed.contains(&Buffer::Local(local)) {
                line!(self, "Pack<u8, {alignment}> own{local}[{}];", bytes / alignment);
                line!(self, "char* const l{local} = (char*)own{local};");
            } else if shared + room * groups <= LOCAL_BYTES {
                shared += room * groups;
                line!(self, "__shared__ Pack<u8, {alignment}> shared{local}[{groups}][{}];", bytes / alignment);
                line!(self, "char* const l{local} = (char*)shared{local}[group_index];");
            } else {
                line!(self, "char* const l{local} = scratch + {scratch} + (i64)position * {room};");
                scratch += room * positions;
            }
        }
        scratch
    }
}
