//! Bitcasts that pack or unpack sub-byte elements. Each such element is stored in a byte of its own, so the bits must
//! be shifted.

use tenon_ir::{Builder, ElementKind, ElementType, SliceRange, TensorType, Value};

use crate::error::Result;
use crate::rewrite::formula::{Array, Formula};

/// The type that holds the bits of a narrow element as a number.
fn holder(element: ElementType) -> Option<ElementType> {
    if element.kind() == ElementKind::Bool { Some(element) } else { ElementType::integer(false, element.bits()) }
}

/// The result, unless the bitcast keeps every byte as it is, or involves a float of six bits.
pub(super) fn bitcast(builder: &mut Builder, operand: Value, result: &TensorType) -> Result<Option<Value>> {
    let source = builder.ty(operand).clone();
    let splits = source.element.bits() > result.element.bits();
    let (wide, narrow) = if splits { (&source, result) } else { (result, &source) };
    let width = narrow.element.bits() as usize;
    // The wider elements are processed a byte at a time, unless they are themselves narrower than a byte.
    let unit = if wide.element.bits() >= 8 { Some(ElementType::U8) } else { holder(wide.element) };
    let (Some(unit), Some(part)) = (unit, holder(narrow.element)) else { return Ok(None) };
    let parts = unit.bits() as usize / width;
    if parts < 2 || width >= 8 {
        return Ok(None);
    }
    let matrix = [narrow.elements() / parts, parts];
    Formula::build(builder, |formula| {
        let operand = formula.array(operand);
        let shifts = operand.with(|builder| builder.iota(TensorType::new(ElementType::U8, &matrix), 1)) * width as u64;
        if splits {
            let units = operand.bitcast(unit).convert(ElementType::U8).reshape(&matrix[..1]);
            let units = units.with(|builder| builder.broadcast(units.value, &matrix, &[0]));
            let fields = (units >> shifts) & ((1u64 << width) - 1);
            return Some(fields.convert(part).bitcast(result.element).reshape(&result.shape).value);
        }
        let placed = operand.bitcast(part).convert(ElementType::U8).reshape(&matrix) << shifts;
        let column = |at| placed.with(|builder| builder.slice_along(placed.value, 1, SliceRange::new(at, at + 1)));
        let units: Array = (1..parts).fold(column(0), |units, at| units | column(at)).convert(unit);
        let grouped =
            if result.element.bytes() > 1 { vec![result.elements(), result.element.bytes()] } else { vec![matrix[0]] };
        Some(units.reshape(&grouped).bitcast(result.element).reshape(&result.shape).value)
    })
}
