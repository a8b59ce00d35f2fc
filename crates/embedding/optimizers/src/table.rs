//! How a table is stored.

use tenon_embedding_index::bags::check_limit;
use tenon_ir::ElementType;
use tenon_kernel_api::require;
use tenon_kernel_api::{Call, Result};

/// The bytes of a quantized row before its codes: a scale and a bias, each an `f16`.
pub const HEADER_BYTES: usize = 4;
pub const MAX_COLUMNS: usize = 1 << 20;

/// Numbered as in `tables.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Int8,
    Int4,
}

impl Format {
    pub const FLOATS: &[ElementType] = &[ElementType::F32, ElementType::F16, ElementType::Bf16];

    /// The format of one of the [`FLOATS`](Self::FLOATS).
    pub fn of(element: ElementType) -> Self {
        match element {
            ElementType::F16 => Self::F16,
            ElementType::Bf16 => Self::Bf16,
            _ => Self::F32,
        }
    }

    #[inline(always)]
    pub fn row_bytes(self, width: usize) -> usize {
        match self {
            Self::F32 => 4 * width,
            Self::F16 | Self::Bf16 => 2 * width,
            Self::Int8 => HEADER_BYTES + width,
            Self::Int4 => HEADER_BYTES + width / 2,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// Its position among the call's buffers.
    pub buffer: usize,
    pub rows: usize,
    /// The numbers in a row, from 1 to [`MAX_COLUMNS`].
    pub width: usize,
    pub format: Format,
}

impl Table {
    /// Table `number` is the operand at `position`. `code_bits` is 0 for a table of floats.
    pub fn read(call: &Call<'_>, position: usize, number: usize, code_bits: usize) -> Result<Self> {
        require!(matches!(code_bits, 0 | 4 | 8), "the code_bits of table {number} must be 0, 4 or 8, not {code_bits}");
        let elements = if code_bits == 0 { Format::FLOATS } else { &[ElementType::U8] };
        let ty = call.operand(position, &format!("table {number}"), elements, Some(2))?;
        let (format, width) = match code_bits {
            0 => (Format::of(ty.element), ty.shape[1]),
            8 => (Format::Int8, ty.shape[1].saturating_sub(HEADER_BYTES)),
            _ => (Format::Int4, ty.shape[1].saturating_sub(HEADER_BYTES) * 2),
        };
        require!(width > 0, "the rows of table {number}, which is {ty}, hold no numbers");
        check_limit(width, MAX_COLUMNS, "columns in a table")?;
        Ok(Self { buffer: position, rows: ty.shape[0], width, format })
    }

    #[inline(always)]
    pub fn row_bytes(&self) -> usize {
        self.format.row_bytes(self.width)
    }
}
