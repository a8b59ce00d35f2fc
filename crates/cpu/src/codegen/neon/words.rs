//! Addresses and counters, in general registers.

use dynasmrt::DynasmApi;

use super::{Emitter, FRAME, WORD_REGISTERS};
use crate::codegen::allocate::ValueLocation;
use crate::codegen::program::{Limit, Word};

/// An immediate of `add` or `cmp`, and a scaled offset of a load or a store, is less than this.
const IMMEDIATES: i64 = 1 << 12;

impl Emitter<'_> {
    /// The register that holds a word: its own, or else `scratch`.
    pub(super) fn read_word(&mut self, word: Word, scratch: u8) -> u8 {
        match self.allocation.words[word.0 as usize] {
            _ if word == Word::FRAME => FRAME,
            ValueLocation::Register(number) => WORD_REGISTERS[number],
            ValueLocation::Frame(offset) => {
                self.load_word(scratch, offset);
                scratch
            }
            ValueLocation::Constant(_) => unreachable!("only vectors are constants"),
        }
    }

    pub(super) fn load_word(&mut self, to: u8, offset: usize) {
        let (base, offset) = self.reach((FRAME, offset as i64), 8);
        emit!(self; ldr X(to), [XSP(base), offset]);
    }

    /// Lets `write` compute into a register, which is `x2` if `to` lives in the frame.
    pub(super) fn define_word(&mut self, to: Word, write: impl FnOnce(&mut Self, u8)) {
        match self.allocation.words[to.0 as usize] {
            ValueLocation::Register(number) => write(self, WORD_REGISTERS[number]),
            ValueLocation::Frame(offset) => {
                write(self, 2);
                let (base, offset) = self.reach((FRAME, offset as i64), 8);
                emit!(self; str x2, [XSP(base), offset]);
            }
            ValueLocation::Constant(_) => unreachable!("only vectors are constants"),
        }
    }

    /// An address in the form that an access of `bytes` can encode. It may use `x3` and `x5`.
    pub(super) fn reach(&mut self, (base, offset): (u8, i64), bytes: usize) -> (u8, u32) {
        if offset % bytes as i64 == 0 && (0..IMMEDIATES).contains(&(offset / bytes as i64)) {
            return (base, offset as u32);
        }
        self.add_constant(3, base, offset);
        (3, 0)
    }

    pub(super) fn immediate(&mut self, to: u8, value: i64) {
        let part = |value: i64, shift: u32| u32::from((value >> shift) as u16);
        if value < 0 {
            emit!(self; movn X(to), part(!value, 0));
        } else {
            emit!(self; movz X(to), part(value, 0));
        }
        for shift in [16, 32, 48].into_iter().filter(|&shift| part(value, shift) != part(value >> 63, 0)) {
            emit!(self; movk X(to), part(value, shift), lsl shift);
        }
    }

    /// It may use `x5`.
    pub(super) fn add_constant(&mut self, to: u8, from: u8, value: i64) {
        let magnitude = value.unsigned_abs() as u32;
        if (0..IMMEDIATES).contains(&value) {
            emit!(self; add XSP(to), XSP(from), magnitude);
        } else if (1 - IMMEDIATES..0).contains(&value) {
            emit!(self; sub XSP(to), XSP(from), magnitude);
        } else {
            self.immediate(5, value);
            emit!(self; add X(to), X(from), x5);
        }
    }

    /// It may use `x5`.
    pub(super) fn add_scaled(&mut self, to: u8, base: Option<u8>, term: u8, factor: i64) {
        const ZERO: u8 = 31;
        let base = base.unwrap_or(ZERO);
        if factor > 0 && factor.count_ones() == 1 {
            emit!(self; add X(to), X(base), X(term), lsl factor.ilog2());
        } else {
            self.immediate(5, factor);
            emit!(self; madd X(to), X(term), x5, X(base));
        }
    }

    pub(super) fn compare_words(&mut self, value: u8, limit: Limit) {
        let limit = match limit {
            Limit::Constant(limit @ 0..IMMEDIATES) => return emit!(self; cmp XSP(value), limit as u32),
            Limit::Constant(limit) => {
                self.immediate(4, limit);
                4
            }
            Limit::Word(limit) => self.read_word(limit, 4),
        };
        emit!(self; cmp X(value), X(limit));
    }

    /// Moves a lane to a general register, zero-extended.
    pub(super) fn extract(&mut self, to: u8, from: u8, lane: u32, is_wide: bool) {
        if is_wide { emit!(self; umov X(to), V(from).D[lane]) } else { emit!(self; umov W(to), V(from).S[lane]) }
    }

    pub(super) fn insert(&mut self, to: u8, lane: u32, from: u8, is_wide: bool) {
        if is_wide { emit!(self; ins V(to).D[lane], X(from)) } else { emit!(self; ins V(to).S[lane], W(from)) }
    }

    pub(super) fn splat(&mut self, to: u8, from: u8, is_wide: bool) {
        if is_wide { emit!(self; dup V(to).D2, X(from)) } else { emit!(self; dup V(to).S4, W(from)) }
    }
}
