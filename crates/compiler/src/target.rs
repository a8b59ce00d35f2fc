//! What a backend tells the compiler about itself.

use std::fmt::Debug;
use std::sync::Arc;

use tenon_ir::{ElementType, Function, Instruction, Operation, TensorType, Values};

/// A backend, as data. The compiler asks nothing else about where a plan will run.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The operand types of [`LibraryCall::MatrixProduct`](crate::LibraryCall). Other products become kernels.
    pub matrix_types: Vec<ElementType>,
    /// A matrix product can be added to an array in place.
    pub accumulates: bool,
    /// The library's products sum this many terms apart before they add them to the total, which limits rounding errors.
    pub product_block_depth: usize,
    /// The types of [`LibraryCall::Convolution`](crate::LibraryCall). Narrower ones are widened to one of these.
    pub convolution_types: Vec<ElementType>,
    /// The types of the library's factorizations and solves.
    pub linear_algebra_types: Vec<ElementType>,
    pub offers_transpose: bool,
    /// Covers top-k too.
    pub offers_sort: bool,
    pub offers_fft: bool,
    /// The custom call targets that the backend provides. Any other is left to the host.
    pub custom_calls: Vec<String>,
    /// The fast memory that one grid position of a kernel may use for values between its loops.
    pub local_bytes: usize,
    /// The size of array that stays in the caches from one step to the next. Far larger ones are computed in such blocks.
    pub cache_bytes: Option<usize>,
    /// The fewest blocks for which that pays, given what it costs to start a kernel.
    pub fewest_blocks: usize,
    /// The library is as fast on a block of a product as on the whole, so that large products are cut up too.
    pub blocks_products: bool,
    /// The width of the panels that the library packs a right operand into, if it reads such panels in place.
    pub panel_columns: Option<usize>,
    /// The fewest grid positions that keep the device busy. Large kernels are not fused below it.
    pub parallelism: usize,
    /// A matrix product of at most this many terms is cheaper within a kernel, where it fuses, than as a call.
    pub fused_product_terms: usize,
    /// The same for a matrix times a vector, which has no reuse for the library's tiles to exploit.
    pub fused_vector_product_terms: usize,
    /// A grid position is run by a team of slow threads, as on a GPU. Little may then be left to run in order, so
    /// kernels describe their scans and scatter by atomic updates.
    pub has_teams: bool,
    /// Results must have the same bits on every run, which rules out atomic updates whose order matters.
    pub deterministic: bool,
    /// Pinned host memory is apart from the device's but within reach of its routines, so a program can keep values there.
    pub offloads: bool,
    /// Set for a backend that generates no code and runs only whole operations. The other fields then keep their
    /// defaults, and each buffer of the plan is the whole of a block.
    pub catalog: Option<Arc<dyn Catalog>>,
}

/// The operations that a backend has ready-made. The reference evaluator runs the rest.
pub trait Catalog: Debug + Send + Sync {
    /// The answer is the same each time.
    fn offers(&self, operation: &WholeOperation) -> bool;
}

/// A well-typed operation on dense arrays, other than a constant or control flow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WholeOperation {
    pub operation: Operation,
    pub operands: Vec<TensorType>,
    pub results: Vec<TensorType>,
}

impl WholeOperation {
    pub(crate) fn of(function: &Function, instruction: &Instruction) -> Self {
        let types = |values: &Values| values.iter().map(|&value| function.ty(value).clone()).collect();
        let (operands, results) = (types(&instruction.operands), types(&instruction.results));
        Self { operation: instruction.operation.clone(), operands, results }
    }
}
