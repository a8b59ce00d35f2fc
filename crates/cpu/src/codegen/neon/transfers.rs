//! Loads and stores. None touches a byte outside its lanes' cells.

use dynasmrt::DynasmApi;
use tenon_kernel::Cell;

use super::Emitter;
use crate::codegen::program::{AccessPattern, Address, Transfer, Vector};

/// A general register and an offset from it.
type Location = (u8, i64);

/// The size of a transfer in bytes, if a single instruction can move it.
fn whole_bytes(transfer: &Transfer) -> Option<usize> {
    let bytes = usize::from(transfer.lanes) * transfer.cell.bytes();
    (matches!(transfer.pattern, AccessPattern::Contiguous | AccessPattern::Uniform) && matches!(bytes, 4 | 8 | 16))
        .then_some(bytes)
}

impl Emitter<'_> {
    /// Loads 4, 8 or 16 bytes into the start of a register.
    pub(super) fn load_vector(&mut self, to: u8, from: Location, bytes: usize) {
        let (base, offset) = self.reach(from, bytes);
        match bytes {
            4 => emit!(self; ldr S(to), [XSP(base), offset]),
            8 => emit!(self; ldr D(to), [XSP(base), offset]),
            _ => emit!(self; ldr Q(to), [XSP(base), offset]),
        }
    }

    /// Stores the first 4, 8 or 16 bytes of a register.
    pub(super) fn store_vector(&mut self, from: u8, to: Location, bytes: usize) {
        let (base, offset) = self.reach(to, bytes);
        match bytes {
            4 => emit!(self; str S(from), [XSP(base), offset]),
            8 => emit!(self; str D(from), [XSP(base), offset]),
            _ => emit!(self; str Q(from), [XSP(base), offset]),
        }
    }

    pub(super) fn prefetch(&mut self, address: Address) {
        // `prfm pldl2keep, [base, offset]`, a form that the assembler lacks.
        const PRFM: u32 = 0xF980_0002;
        let location = self.locate(address);
        let (base, offset) = self.reach(location, 8);
        emit!(self; .u32 PRFM | (offset / 8) << 10 | u32::from(base) << 5);
    }

    /// Computes an address as a base and an offset. The base may be `x2`.
    fn locate(&mut self, Address { base, index, displacement }: Address) -> Location {
        let base = self.read_word(base, 2);
        let Some((index, scale)) = index else { return (base, displacement.into()) };
        let index = self.read_word(index, 4);
        self.add_scaled(2, Some(base), index, scale.into());
        (2, displacement.into())
    }

    /// Calls `access` with each lane and the address of its cell.
    fn each_cell(&mut self, transfer: &Transfer, access: impl Fn(&mut Self, u32, u8, u32)) {
        let ((base, start), size) = (self.locate(transfer.address), transfer.cell.bytes());
        let offsets =
            if let AccessPattern::Indexed { offsets, .. } = transfer.pattern { self.read(offsets, 1) } else { 1 };
        for lane in 0..u32::from(transfer.lanes) {
            let cell = match transfer.pattern {
                AccessPattern::Uniform | AccessPattern::Contiguous => (base, start + i64::from(lane) * size as i64),
                AccessPattern::Strided(stride) => (base, start + i64::from(lane) * i64::from(stride)),
                AccessPattern::Indexed { first, .. } => {
                    emit!(self; smov x3, V(offsets).S[u32::from(first) + lane]);
                    self.add_scaled(3, Some(base), 3, size as i64);
                    (3, start)
                }
            };
            let (base, offset) = self.reach(cell, size);
            access(self, lane, base, offset);
        }
    }

    /// Gives the register that has the result, which is `to` or a scratch one.
    pub(super) fn load(&mut self, to: u8, transfer: &Transfer) -> u8 {
        let (cell, is_uniform) = (transfer.cell, transfer.pattern == AccessPattern::Uniform);
        let is_wide = cell.bytes() == 8;
        let Some(bytes) = whole_bytes(transfer) else {
            // `to` may be the register that holds the offsets, so build the result in a scratch register.
            let to = if matches!(transfer.pattern, AccessPattern::Indexed { .. }) { 3 } else { to };
            self.each_cell(transfer, |this, lane, base, offset| {
                match cell {
                    Cell::I8 => emit!(this; ldrsb w4, [XSP(base), offset]),
                    Cell::U8 => emit!(this; ldrb w4, [XSP(base), offset]),
                    Cell::I16 => emit!(this; ldrsh w4, [XSP(base), offset]),
                    Cell::U16 => emit!(this; ldrh w4, [XSP(base), offset]),
                    Cell::I32 | Cell::F32 => emit!(this; ldr w4, [XSP(base), offset]),
                    Cell::I64 | Cell::F64 => emit!(this; ldr x4, [XSP(base), offset]),
                }
                if lane == 0 { this.splat(to, 4, is_wide) } else { this.insert(to, lane, 4, is_wide) }
            });
            return to;
        };
        let from = self.locate(transfer.address);
        self.load_vector(to, from, bytes);
        match cell {
            Cell::I8 => emit!(self; sxtl V(to).H8, V(to).B8; sxtl V(to).S4, V(to).H4),
            Cell::U8 => emit!(self; uxtl V(to).H8, V(to).B8; uxtl V(to).S4, V(to).H4),
            Cell::I16 => emit!(self; sxtl V(to).S4, V(to).H4),
            Cell::U16 => emit!(self; uxtl V(to).S4, V(to).H4),
            _ if is_uniform => self.broadcast(to, to, is_wide),
            _ => {}
        }
        to
    }

    pub(super) fn store(&mut self, from: Vector, transfer: &Transfer) {
        let (from, size) = (self.read(from, 0), transfer.cell.bytes());
        let Some(bytes) = whole_bytes(transfer) else {
            return self.each_cell(transfer, |this, lane, base, offset| {
                this.extract(4, from, lane, size == 8);
                match size {
                    1 => emit!(this; strb w4, [XSP(base), offset]),
                    2 => emit!(this; strh w4, [XSP(base), offset]),
                    4 => emit!(this; str w4, [XSP(base), offset]),
                    _ => emit!(this; str x4, [XSP(base), offset]),
                }
            });
        };
        match size {
            1 => emit!(self; xtn v3.h4, V(from).S4; xtn v3.b8, v3.h8),
            2 => emit!(self; xtn v3.h4, V(from).S4),
            _ => {}
        }
        let to = self.locate(transfer.address);
        self.store_vector(if size < 4 { 3 } else { from }, to, bytes);
    }
}
