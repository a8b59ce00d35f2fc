//! Makes library calls of products. Transpositions and slices around a product become the call's strides.

use tenon_ir::{Dot, Function, Instruction, Operation, Precision, Value, Values};
use tenon_kernel::{Index, Term};

use super::{Call, Role};
use crate::error::{Error, Result};
use crate::library::{self, LibraryCall, MatrixProduct};
use crate::view::{self, View};

/// A position in a stack of matrices, as an affine function of its coordinates.
struct Coordinates {
    space: tenon_kernel::Builder,
    terms: Vec<Option<Term>>,
    position: Index,
}

impl Coordinates {
    fn dense(shape: &[usize]) -> Self {
        let mut space = tenon_kernel::Builder::new();
        let terms: Vec<_> = shape.iter().map(|&size| (size > 1).then(|| Term::Axis(space.axis(size)))).collect();
        let mut position = Index::default();
        for (term, stride) in terms.iter().zip(view::strides(shape)) {
            term.iter().for_each(|&term| position.add_term(term, stride));
        }
        Self { space, terms, position }
    }

    /// Composes the position with `view`, if the result is still strided and `accept` returns true. Returns whether it
    /// did.
    fn follow(&mut self, view: &View, accept: impl Fn(&library::View) -> bool) -> bool {
        let Ok(next) = view.apply(&self.position, |index, divisor| view::divide(&self.space, index, divisor)) else {
            return false;
        };
        let previous = std::mem::replace(&mut self.position, next);
        let accepted = self.position.terms().iter().all(|&(_, stride)| stride > 0) && accept(&self.view());
        if !accepted {
            self.position = previous;
        }
        accepted
    }

    /// A dimension of size 1 is given a stride of 1.
    fn view(&self) -> library::View {
        let stride = |term: &Option<Term>| term.map_or(1, |term| self.position.coefficient(term) as usize);
        let (batch, matrix) = self.terms.split_at(self.terms.len() - 2);
        library::View {
            offset: self.position.constant as usize,
            batch_strides: batch.iter().map(stride).collect(),
            row_stride: stride(&matrix[0]),
            column_stride: stride(&matrix[1]),
        }
    }
}

/// The array behind an operand's transpositions, slices and reshapes, and the operand's view of it.
fn operand_view(function: &Function, roles: &[Role], mut value: Value) -> (Value, library::View) {
    let elements = function.ty(value).elements();
    let mut coordinates = Coordinates::dense(&function.ty(value).shape);
    let is_matrix = |view: &library::View| view.row_stride.min(view.column_stride) == 1;
    // A transposition that an earlier product writes directly has no operand in memory.
    while let Some(position) = function.position(value).filter(|&position| matches!(roles[position], Role::Inline))
        && let instruction = &function.instructions()[position]
        && !matches!(instruction.operation, Operation::DynamicSlice(_))
        && let Some(view) = View::of(function, instruction)
        // Looking through a slice puts all of its operand in memory.
        && (function.position(instruction.operands[0]).is_none() || function.ty(instruction.operands[0]).elements() <= 4 * elements)
        && coordinates.follow(&view, is_matrix)
    {
        value = instruction.operands[0];
    }
    (value, coordinates.view())
}

/// Builds the call for a matrix product, and returns the value that the call writes: the product itself, a transpose of
/// it, or its sum with the operand that `addend` finds.
pub(super) fn matrix_product<'a>(
    function: &Function,
    roles: &[Role],
    instruction: &Instruction,
    dot: &Dot,
    only_user: &[Option<&Instruction>],
    addend: impl Fn(&Instruction) -> Option<Value>,
) -> Result<(Value, Role<'a>)> {
    let left_type = function.ty(instruction.operands[0]);
    let shape = &function.ty(instruction.results[0]).shape;
    let (&[ref batch @ .., rows, columns], 32..) = (&shape[..], dot.element.bits()) else {
        return Err(Error::Bug(format!("the product at {} was not expanded", instruction.location)));
    };
    let mut coordinates = Coordinates::dense(shape);
    let (mut result, mut end) = (instruction.results[0], instruction.results[0]);
    let mut added = None;
    while let Some(user) = only_user[end.index()] {
        end = user.results.first().copied().unwrap_or(end);
        match &user.operation {
            Operation::Reshape(_) => {}
            Operation::Transpose(permutation) => {
                let inverse =
                    (0..permutation.len()).filter_map(|it| permutation.iter().position(|&source| source == it));
                let is_dense = |view: &library::View| {
                    (columns > 1 && view.column_stride == 1) || (rows > 1 && view.row_stride == 1)
                };
                if !coordinates.follow(&View::along(&function.ty(end).shape, inverse), is_dense) {
                    break;
                }
                result = end;
            }
            _ => {
                added = addend(user);
                result = if added.is_some() { end } else { result };
                break;
            }
        }
    }
    let [(left_value, left), (right_value, right)] =
        [0, 1].map(|side| operand_view(function, roles, instruction.operands[side]));
    let mut inputs = [left_value, right_value];
    let mut call = MatrixProduct {
        element: left_type.element,
        precision: dot.precision,
        batch: batch.into(),
        rows,
        columns,
        depth: left_type.shape[left_type.rank() - 1],
        left,
        right,
        product: coordinates.view(),
        accumulates: added.is_some(),
    };
    if call.product.column_stride != 1 {
        // The transposed product is the product of the transposes, exchanged.
        (call.rows, call.columns, inputs) = (columns, rows, [right_value, left_value]);
        std::mem::swap(&mut call.left, &mut call.right);
        for view in [&mut call.left, &mut call.right, &mut call.product] {
            std::mem::swap(&mut view.row_stride, &mut view.column_stride);
        }
    }
    let inputs: Values = inputs.into_iter().chain(added).collect();
    Ok((result, Call::library(LibraryCall::MatrixProduct(call), &inputs, &[result])))
}

pub(super) fn ragged_product<'a>(
    function: &Function,
    roles: &[Role],
    instruction: &Instruction,
    precision: Precision,
) -> Role<'a> {
    let [(left_value, left), (right_value, right)] =
        [0, 1].map(|side| operand_view(function, roles, instruction.operands[side]));
    let [left_type, right_type, sizes_type] = [0, 1, 2].map(|position| function.ty(instruction.operands[position]));
    // An array that the groups share has no stride from one to the next.
    let by_group = |mut view: library::View| {
        view.batch_strides.resize(1, 0);
        view
    };
    let product = MatrixProduct {
        element: left_type.element,
        precision,
        batch: sizes_type.shape.clone(),
        rows: left_type.shape[0],
        columns: right_type.shape[right_type.rank() - 1],
        depth: left_type.shape[1],
        left: by_group(left),
        right: by_group(right),
        product: by_group(Coordinates::dense(&function.ty(instruction.results[0]).shape).view()),
        accumulates: false,
    };
    let call = LibraryCall::RaggedProduct { product, has_ragged_rows: right_type.rank() == 3 };
    Call::library(call, &[left_value, right_value, instruction.operands[2]], &instruction.results)
}
