//! The factorizations of [`LinearAlgebra`], a block to each matrix.

use tenon_ir::{ElementType, LinearAlgebra, Operation, SingularVectors, TensorType, infer};
use tenon_runtime::device::DeviceError;

use super::{Function, buffer, number_type};
use crate::unit::{THREADS, Unit};

/// The bytes of the templates' `Rotation`.
const ROTATION_BYTES: usize = 24;

/// Writes the arguments of a template, which are the matrices at `position` in the batch.
struct Arguments<'a> {
    unit: &'a mut Unit,
    function: Function,
    matrices: usize,
    count: usize,
}

impl Arguments<'_> {
    fn add(&mut self, ty: &str, pointer: crate::program::Pointer, [rows, columns]: [usize; 2]) -> String {
        let name = format!("array{}", self.count);
        self.count += 1;
        self.function = self.function.clone().unrestricted_pointer(ty, &name, pointer);
        format!("nth({name}, position, {rows}, {columns})")
    }

    fn scratch_of(&mut self, ty: &str, bytes: usize, shape: [usize; 2]) -> String {
        if shape.contains(&0) {
            return empty(ty);
        }
        let pointer =
            self.unit.scratch([self.matrices, shape[0], shape[1]].into_iter().fold(bytes, usize::saturating_mul));
        self.add(ty, pointer, shape)
    }

    fn scratch(&mut self, element: ElementType, shape: [usize; 2]) -> String {
        self.scratch_of(entry_type(element), element.bytes(), shape)
    }

    /// Threads rotate a row each, so neighbouring rows are neighbours in memory.
    fn basis(&mut self, element: ElementType, [rows, columns]: [usize; 2]) -> String {
        format!("{}.transposed()", self.scratch(element, [columns, rows]))
    }

    /// The two diagonals, and the rotations of a step on them.
    fn diagonals(&mut self, order: usize) -> String {
        let numbers = self.scratch(ElementType::F64, [2, order]);
        format!("{numbers}, {}", self.scratch_of("Rotation", ROTATION_BYTES, [2, order]))
    }
}

fn entry_type(element: ElementType) -> &'static str {
    if element == ElementType::I32 { "i32" } else { number_type(element) }
}

fn empty(ty: &str) -> String {
    format!("Matrix<{ty}>{{}}")
}

/// The source files that an operation needs, in dependency order.
fn files(operation: LinearAlgebra) -> &'static [&'static str] {
    match operation {
        LinearAlgebra::Lu | LinearAlgebra::TridiagonalSolve { .. } => &["elimination.cu"],
        LinearAlgebra::Eigh { .. } | LinearAlgebra::Svd(_) => &["reflectors.cu", "hermitian.cu"],
        LinearAlgebra::Schur => &["reflectors.cu", "schur.cu"],
        LinearAlgebra::Eig { .. } => &["reflectors.cu", "schur.cu", "eigenvectors.cu"],
        _ => &["reflectors.cu"],
    }
}

pub(super) fn write(unit: &mut Unit, operation: LinearAlgebra, operands: &[TensorType]) -> Result<(), DeviceError> {
    use LinearAlgebra::*;

    let results = infer::result_types(&Operation::LinearAlgebra(operation), &Vec::from_iter(operands));
    let results = results.map_err(|error| DeviceError::Bug(error.to_string()))?;
    ["complex.cu", "block.cu"].iter().chain(files(operation)).for_each(|file| unit.include(file));
    let TensorType { element, ref shape } = operands[operation.matrix_operand()];
    let (batch, number) = (&shape[..shape.len() - 2], number_type(element));
    let (matrices, rows, columns) = (batch.iter().product(), shape[batch.len()], shape[batch.len() + 1]);
    let (long, short) = (rows.max(columns), rows.min(columns));

    let mut arguments = Arguments { unit, function: Function::new([]), matrices, count: 0 };
    let sizes = |ty: &TensorType| [ty.shape[batch.len()], ty.shape.get(batch.len() + 1).copied().unwrap_or(1)];
    let array = |(at, ty): (usize, &TensorType)| arguments.add(entry_type(ty.element), buffer(at), sizes(ty));
    let mut list: Vec<String> = operands.iter().chain(&results).enumerate().map(array).collect();
    let (template, mut before) = (operation.name(), String::new());
    match operation {
        Lu | Qr | PivotedQr | Hessenberg | Tridiagonal => {}
        ReflectorProduct => list.push("0".into()),
        ApplyReflectors { left_side, adjoint } => {
            before = format!("fill({}, {});", list[3], list[2]);
            list.remove(2);
            list.push(format!("{left_side}, {adjoint}"));
        }
        TridiagonalSolve { perturb } => {
            let (systems, upper) = (matrices * columns, arguments.scratch(element, [3 * rows, columns]));
            let [below, on, above, b, x] = [0, 1, 2, 3, 4].map(|at| &list[at]);
            let call = format!(
                "each_item({systems}ll, [&](i64 system) {{ const i64 position = system / {columns}; \
                 const int column = system % {columns}; \
                 tridiagonal_solve<{perturb}>({below}.start, {on}.start, {above}.start, {b}, {x}, column, \
                 Matrix<{number}>{{&{upper}(0, column), {rows}, 3, {}, {columns}}}); }});",
                3 * columns
            );
            arguments.function.line(&call).launch_each(unit, systems);
            return Ok(());
        }
        Eigh { vectors } => {
            list.extend((!vectors).then(|| empty(number)));
            list.extend([[rows, rows], [rows - 1, 1]].map(|shape| arguments.scratch(element, shape)));
            list.extend([arguments.basis(element, [usize::from(vectors) * rows, rows]), arguments.diagonals(rows)]);
        }
        // The transpose of a wide matrix has the transposes of its factors, exchanged.
        Svd(vectors) => {
            list.resize(4, empty(number));
            if rows < columns {
                list.swap(2, 3);
                [0, 2, 3].into_iter().for_each(|at| list[at] += ".transposed()");
            }
            let (wanted, width) = (
                usize::from(vectors != SingularVectors::None),
                if vectors == SingularVectors::Full { long } else { short },
            );
            list.extend([[long, short], [short, 1], [short - 1, 1]].map(|shape| arguments.scratch(element, shape)));
            list.extend([[wanted * long, width], [wanted * short, short]].map(|shape| arguments.basis(element, shape)));
            list.push(arguments.diagonals(short));
        }
        Eig { left, right } => {
            let wanted = usize::from(left || right) * rows;
            for (position, _) in [(2, left), (3, right)].into_iter().filter(|side| !side.1) {
                list.insert(position, empty(number_type(results[0].element)));
            }
            list.extend([arguments.scratch(element, [rows, rows]), arguments.basis(element, [wanted, rows])]);
            let lists = [(element, rows - 1), (ElementType::I32, rows), (ElementType::F64, rows)];
            list.extend(lists.map(|(element, length)| arguments.scratch(element, [length, 1])));
            list.extend([[wanted, rows]; 2].map(|shape| arguments.scratch(ElementType::C128, shape)));
        }
        Schur => {
            list.extend([arguments.basis(element, [rows, rows]), arguments.scratch(element, [rows - 1, 1])]);
            list.push(arguments.scratch(ElementType::I32, [rows, 1]));
        }
    }
    let widest = operands.iter().flat_map(sizes).max().unwrap_or(1);
    let threads = (widest.next_power_of_two() * if short >= 32 { 4 } else { 1 }).min(THREADS);
    let call = format!("each_block({matrices}ll, [&](i64 position) {{ {before} {template}({}); }});", list.join(", "));
    arguments.function.line(&call).launch(unit, matrices, threads);
    Ok(())
}
