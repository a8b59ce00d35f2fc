//! Loads, stores, atomics and fences.

use super::functions::Value;
use super::names::Binding;
use super::{Decoded, Decoder, Opcode, unknown};
use crate::program::{Access, Action, Slot, Step, Strength};
use crate::rounding::{Rounding, SINGLE, two_sum};
use crate::syntax::{Operand, Space, Type};

const SCOPES: [&str; 5] = ["cta", "cluster", "gpu", "sys", "gl"];
const CACHE_HINTS: [&str; 8] = ["nc", "ca", "cg", "cs", "lu", "wb", "wt", "weak"];

/// The bytes that the next load needs, if the pragma names them.
pub fn used_bytes(pragma: &str) -> Option<u32> {
    let mask = pragma.strip_prefix("used_bytes_mask ")?;
    mask.strip_prefix("0x").map_or(mask.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}

impl Decoder<'_> {
    pub(super) fn fence(&mut self, opcode: &mut Opcode) -> Decoded {
        // A fence that only reaches its block publishes nothing that the checks follow.
        if opcode.name != "prefetch" && opcode.take_any(&SCOPES).ok_or_else(unknown)? != "cta" {
            self.block().steps.push(Step::Fence);
        }
        opcode.modifiers.clear();
        Ok(())
    }

    pub(super) fn access(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        let (element, space) = (opcode.type_at(0)?, opcode.space());
        opcode.modifiers.retain(|it| !CACHE_HINTS.contains(it) && !it.starts_with("L1::") && !it.starts_with("L2::"));
        opcode.take_any(&SCOPES);
        let count = opcode.take_with(|it| it.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        let order = opcode.take_any(&["volatile", "cv", "relaxed", "acquire", "release", "acq_rel"]);
        let (action, loaded, address, given) = match (opcode.name, operands) {
            ("ld" | "ldu", [to, address]) => (Action::Load, to.members(), address, &[][..]),
            ("st", [address, from]) => (Action::Store, &[][..], address, from.members()),
            ("atom", [to, address, given @ ..]) => (atomic(opcode, element, space)?, to.members(), address, given),
            ("red", [address, given @ ..]) => (atomic(opcode, element, space)?, &[][..], address, given),
            _ => return Err(unknown()),
        };
        let (strength, is_well_formed) = match (&action, order) {
            (Action::Atomic(_), _) => (Strength::Atomic, count == 1 && !given.is_empty()),
            (_, order) => {
                let strength = |it| if matches!(it, "volatile" | "cv") { Strength::Volatile } else { Strength::Atomic };
                (order.map_or(Strength::Weak, strength), loaded.len() + given.len() == count)
            }
        };
        if !is_well_formed || !matches!(count * element.bytes(), 1 | 2 | 4 | 8 | 16 | 32) {
            return Err(unknown());
        }
        let loaded = loaded.iter().map(|to| self.destination(to)).collect::<Decoded<Vec<_>>>()?;
        let (operands, (space, base, offset)) = (self.sources(given, element)?, self.address(address, space)?);
        let used = self.used_bytes.take().unwrap_or(!0);
        if let (Space::Parameter, Action::Load, None) = (space, &action, base) {
            for (index, to) in loaded.into_iter().enumerate() {
                let offset = (offset as usize).saturating_add(index * element.bytes());
                if offset.saturating_add(element.bytes()) > self.kernel.parameter_bytes() {
                    return Err("this reads past the parameters".into());
                }
                self.block().steps.push(Step::Parameter { to, offset, element });
            }
            return Ok(());
        }
        if matches!(order, Some("release" | "acq_rel")) {
            self.block().steps.push(Step::Fence);
        }
        let (base, position) = (base.unwrap_or_else(|| self.constant(0)), self.position);
        let access = Access { action, space, element, base, offset, loaded, operands, strength, used, position };
        self.block().steps.push(Step::Access(Box::new(access)));
        Ok(())
    }

    /// The space, register and offset of an address. A variable knows its space better than the instruction does.
    pub(super) fn address(&mut self, operand: &Operand, space: Space) -> Decoded<(Space, Option<Slot>, u64)> {
        let Operand::Address(address) = operand else { return Err("expected an address".into()) };
        match **address {
            Operand::Integer(address) => Ok((space, None, address)),
            Operand::Name(name, offset) => match self.find(name)? {
                // The parameters of an inlined function are local variables.
                Binding::Register(slot) if space == Space::Parameter && !self.returns.is_empty() => {
                    Ok((Space::Local, Some(slot), offset as u64))
                }
                Binding::Register(slot) => Ok((space, Some(slot), offset as u64)),
                Binding::Variable(space, start) => Ok((space, None, start.wrapping_add_signed(offset))),
                _ => Err(format!("{name} has no address")),
            },
            _ => Err("expected an address".into()),
        }
    }
}

fn atomic(opcode: &mut Opcode, of: Type, space: Space) -> Decoded<Action> {
    opcode.take("noftz");
    Ok(Action::Atomic(match opcode.mode()? {
        "add" if of.is_integer() => Box::new(|old, a, _| old.wrapping_add(a)),
        // In global memory, this flushes subnormal numbers.
        "add" if of == Type::Single && space != Space::Shared => {
            Box::new(|old, a, _| SINGLE.flush((f32::read(SINGLE.flush(old)) + f32::read(SINGLE.flush(a))).write()))
        }
        "add" => Box::new(move |old, a, _| {
            of.each([old, a, 0, 0], |[old, a, ..]| of.round(two_sum(of.real(old), of.real(a)), Rounding::Nearest))
        }),
        "exch" => Box::new(|_, a, _| a),
        _ if !of.is_integer() => return Err(unknown()),
        "min" => Box::new(move |old, a, _| of.integer(old).min(of.integer(a)) as u64),
        "max" => Box::new(move |old, a, _| of.integer(old).max(of.integer(a)) as u64),
        "and" => Box::new(|old, a, _| old & a),
        "or" => Box::new(|old, a, _| old | a),
        "xor" => Box::new(|old, a, _| old ^ a),
        "cas" => Box::new(move |old, expected, new| if old == of.extend(expected) { new } else { old }),
        "inc" => Box::new(move |old, limit, _| if old >= of.extend(limit) { 0 } else { old + 1 }),
        "dec" => Box::new(move |old, limit, _| if old == 0 || old > of.extend(limit) { limit } else { old - 1 }),
        _ => return Err(unknown()),
    }))
}
