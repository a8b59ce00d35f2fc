//! Makes a program take and give its four-bit arrays [packed](crate::nibbles).
//!
//! Unpacking is a bitcast and some moves, which fuse into whatever reads the array. A loop or a branch that only reads one
//! is given the words too.

use rustc_hash::FxHashMap;
use tenon_ir::{BinaryOp, Builder, ElementType, Function, Operation, Padding, SliceRange, TensorType, Value};

use crate::Target;
use crate::error::Result;
use crate::nibbles::{Packing, WORD_NIBBLES};

/// Returns `None` if there is nothing to pack.
pub(crate) fn pack_nibbles(function: &Function, target: &Target) -> Result<Option<Function>> {
    let mut types = function.parameter_types().chain(function.result_types());
    let has_nibbles = target.packs_nibbles && types.any(|ty| Packing::of(ty).is_some());
    has_nibbles.then(|| rewrite(function, &vec![true; function.parameters().len()], true)).transpose()
}

/// `is_packed` says which parameters arrive packed, if their types allow it.
fn rewrite(function: &Function, is_packed: &[bool], packs_results: bool) -> Result<Function> {
    let mut builder = Builder::with_room_for(function);
    let packing = |(ty, &is_packed): (&TensorType, &bool)| Packing::of(ty).filter(|_| is_packed);
    let packings: Vec<_> = function.parameter_types().zip(is_packed).map(packing).collect();
    let mut arguments = Vec::new();
    for (ty, packing) in function.parameter_types().zip(&packings) {
        arguments.push(builder.parameter(packing.map_or(ty.clone(), Packing::stored_type))?);
    }
    // The words of each unpacked parameter.
    let mut words = FxHashMap::default();
    for ((argument, ty), packing) in arguments.iter_mut().zip(function.parameter_types()).zip(packings) {
        if let Some(packing) = packing {
            let unpacked = unpack(&mut builder, *argument, ty, packing)?;
            words.insert(unpacked, std::mem::replace(argument, unpacked));
        }
    }

    let mut results = builder.copy(function, &arguments, |builder, instruction, operands| -> Result<_> {
        // The operands that nested functions take, and the first that they only read.
        let (first, first_invariant) = match instruction.operation {
            Operation::While { .. } => (0, instruction.results.len()),
            Operation::Case(_) => (1, 1),
            _ => (0, operands.len()),
        };
        let passed =
            |(position, operand): (usize, &Value)| words.get(operand).copied().filter(|_| position >= first_invariant);
        let passed: Vec<Option<Value>> = operands.iter().enumerate().map(passed).collect();
        if passed.iter().all(Option::is_none) {
            return Ok(builder.push(instruction.operation.clone(), operands)?);
        }
        let is_packed: Vec<bool> = passed[first..].iter().map(Option::is_some).collect();
        let operation = instruction.operation.map_functions(|nested| rewrite(nested, &is_packed, false))?;
        let operands: Vec<Value> = passed.iter().zip(operands).map(|(words, &own)| words.unwrap_or(own)).collect();
        Ok(builder.push(operation, &operands)?)
    })?;
    for result in results.iter_mut().filter(|_| packs_results) {
        if let Some(packing) = Packing::of(builder.ty(*result)) {
            *result = words.get(result).map_or_else(|| pack(&mut builder, *result, packing), |&words| Ok(words))?;
        }
    }
    Ok(builder.finish(&results))
}

fn unpack(builder: &mut Builder, words: Value, ty: &TensorType, Packing { rows, columns }: Packing) -> Result<Value> {
    let elements = builder.single(Operation::Bitcast(ty.element), &[words])?;
    let elements = builder.transpose(elements, &[0, 2, 1])?;
    let padded = builder.reshape(elements, &[rows.next_multiple_of(WORD_NIBBLES), columns])?;
    let matrix = builder.slice_along(padded, 0, SliceRange::new(0, rows))?;
    Ok(builder.reshape(matrix, &ty.shape)?)
}

/// Shifts each of a word's rows into place.
fn pack(builder: &mut Builder, array: Value, packing @ Packing { rows, columns }: Packing) -> Result<Value> {
    let (bits, stored) = (builder.single(Operation::Bitcast(ElementType::U4), &[array])?, packing.stored_type());
    let (matrix, zero) =
        (builder.reshape(bits, &[rows, columns])?, builder.fill(&TensorType::scalar(ElementType::U4), 0.0)?);
    let padding =
        [rows.next_multiple_of(WORD_NIBBLES) - rows, 0].map(|high| Padding { low: 0, high: high as i64, interior: 0 });
    let padded = builder.single(Operation::Pad(padding.into()), &[matrix, zero])?;
    let grouped = builder.reshape(padded, &[stored.shape[0], WORD_NIBBLES, columns])?;
    let mut words = builder.fill(&stored, 0.0)?;
    for row in 0..WORD_NIBBLES {
        let nibbles = builder.slice_along(grouped, 1, SliceRange::new(row, row + 1))?;
        let nibbles = builder.reshape(nibbles, &stored.shape)?;
        let (nibbles, shift) = (builder.convert(nibbles, ElementType::U32)?, builder.fill(&stored, 4.0 * row as f64)?);
        let shifted = builder.binary(BinaryOp::ShiftLeft, nibbles, shift)?;
        words = builder.binary(BinaryOp::Or, words, shifted)?;
    }
    Ok(words)
}
