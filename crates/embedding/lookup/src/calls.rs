//! The signatures of the custom calls, checked once for every platform.

use tenon_embedding_index::bags::status_type;
use tenon_embedding_optimizers::table::{Format, Table};
use tenon_embedding_optimizers::update::{Optimizer, Update};
use tenon_ir::ElementType::F32;
use tenon_ir::TensorType;
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

use crate::layout::OutputLayout;

/// The position of the weights, in a call that has them.
pub const WEIGHTS: usize = 2;

/// The tables that end the operands.
fn tables(call: &Call<'_>, first: usize) -> Result<Vec<Table>> {
    let count = call.operands().len().saturating_sub(first);
    require!(count > 0, "operand {first} must be a table, but there are only {} operands", call.operands().len());
    let code_bits = call.sizes("code_bits")?.unwrap_or_else(|| vec![0; count]);
    require!(code_bits.len() == count, "there are {count} tables, but code_bits for {}", code_bits.len());
    code_bits.into_iter().enumerate().map(|(number, bits)| Table::read(call, first + number, number, bits)).collect()
}

fn weights_type(layout: &OutputLayout) -> TensorType {
    TensorType::new(F32, &[layout.bags.lookups])
}

/// `(indices, offsets, [weights], tables...) -> (output, status)`
pub struct Lookup {
    pub layout: OutputLayout,
    pub is_weighted: bool,
    pub format: Format,
    /// The position of the output among the buffers.
    pub output: usize,
}

impl Lookup {
    pub const TARGET: &str = "tenon_embedding_lookup";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&[OutputLayout::ATTRIBUTES, &["weighted", "code_bits"]].concat())?;
        let is_weighted = call.flag("weighted")?;
        let layout = OutputLayout::read(call, tables(call, WEIGHTS + usize::from(is_weighted))?)?;
        if is_weighted {
            call.expect_operand(WEIGHTS, "the weights", &weights_type(&layout))?;
        }
        let element =
            call.results().first().map(|ty| ty.element).filter(|it| Format::FLOATS.contains(it)).unwrap_or(F32);
        let output = call.operands().len();
        call.expect(output, &[layout.output.with_element(element), status_type()], &[])?;
        Ok(Self { layout, is_weighted, format: Format::of(element), output })
    }
}

/// `(indices, offsets, gradient, tables...) -> (weights_gradient, status)`
pub struct WeightsGradient {
    pub layout: OutputLayout,
    /// The position of the weights' gradient among the buffers.
    pub output: usize,
}

impl WeightsGradient {
    pub const TARGET: &str = "tenon_embedding_weights_gradient";
    pub const GRADIENT: usize = 2;

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&[OutputLayout::ATTRIBUTES, &["code_bits"]].concat())?;
        let (layout, output) = (OutputLayout::read(call, tables(call, Self::GRADIENT + 1)?)?, call.operands().len());
        call.expect_operand(Self::GRADIENT, "the gradient", &layout.output)?;
        call.expect(output, &[weights_type(&layout), status_type()], &[])?;
        Ok(Self { layout, output })
    }
}

/// `(indices, offsets, [weights], gradient, learning_rate, step, tables..., moments...)
/// -> (tables..., moments..., status)`
pub struct Backward {
    pub layout: OutputLayout,
    pub is_weighted: bool,
    pub update: Update,
}

impl Backward {
    pub const TARGET: &str = "tenon_embedding_update";

    pub fn read(call: &Call<'_>) -> Result<Self> {
        call.expect_attributes(&[OutputLayout::ATTRIBUTES, Optimizer::ATTRIBUTES, &["weighted"]].concat())?;
        let is_weighted = call.flag("weighted")?;
        let update = Update::read(call, WEIGHTS + usize::from(is_weighted))?;
        let layout = OutputLayout::read(call, update.tables.clone())?;
        if is_weighted {
            call.expect_operand(WEIGHTS, "the weights", &weights_type(&layout))?;
        }
        call.expect_operand(update.gradient, "the gradient", &layout.output)?;
        Ok(Self { layout, is_weighted, update })
    }
}
