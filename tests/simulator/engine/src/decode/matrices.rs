//! Matrix instructions, and the loads and asynchronous copies that feed them.

use super::{Decoded, Decoder, Opcode, unknown};
use crate::matrix::INSTRUCTIONS;
use crate::program::{Access, Action, Collective, Multiply, Step, Strength};
use crate::syntax::{Operand, Space, Type};

const WORD: Type = Type::Unsigned(32);

impl Decoder<'_> {
    pub(super) fn multiply(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        let flushes = opcode.name == "wave" && opcode.take("ftz");
        let name = [&[opcode.name][..], &std::mem::take(&mut opcode.modifiers)].concat().join(".");
        let (&[Type::Single, element, other, Type::Single], [to, a, b, c]) = (&opcode.types[..], operands) else {
            return Err(unknown());
        };
        let mut known =
            INSTRUCTIONS.iter().filter(|it| it.name == name && it.elements.contains(&element) && other == element);
        let instruction = known.next().ok_or_else(unknown)?;
        let bits = [element.bits(), element.bits(), 32, 32].map(|bits| bits as usize);
        for (position, operand) in [a, b, c, to].into_iter().enumerate() {
            if 32 * operand.members().len() != instruction.layouts[position.min(2)].0 * bits[position] {
                return Err("an operand has the wrong number of registers".into());
            }
        }
        self.meet(Collective::Converge, None, &[])?;
        let from = [
            self.sources(a.members(), WORD)?,
            self.sources(b.members(), WORD)?,
            self.sources(c.members(), Type::Single)?,
        ];
        let to = to.members().iter().map(|to| self.destination(to)).collect::<Decoded<_>>()?;
        let multiply = Multiply { instruction, element, flushes, to, from, position: self.position };
        self.block().steps.push(Step::Multiply(Box::new(multiply)));
        Ok(())
    }

    fn plain_access(&mut self, action: Action, address: &Operand, space: Space) -> Decoded<Access> {
        let (space, base, offset) = self.address(address, space)?;
        let (base, loaded, operands) = (base.unwrap_or_else(|| self.constant(0)), Vec::new(), Vec::new());
        let (strength, position) = (Strength::Weak, self.position);
        Ok(Access { action, space, element: WORD, base, offset, loaded, operands, strength, used: !0, position })
    }

    pub(super) fn load_matrices(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        let ([to, address], space) = (operands, opcode.space()) else { return Err(unknown()) };
        let is_known =
            ["sync", "aligned", "m8n8", "x4"].iter().all(|it| opcode.take(it)) && opcode.types == [Type::Unsigned(16)];
        if !is_known || to.members().len() != 4 {
            return Err(unknown());
        }
        self.meet(Collective::Converge, None, &[])?;
        let access = self.plain_access(Action::LoadMatrices { transposes: opcode.take("trans") }, address, space)?;
        let loaded = to.members().iter().map(|to| self.destination(to)).collect::<Decoded<_>>()?;
        self.block().steps.push(Step::Access(Box::new(Access { loaded, ..access })));
        Ok(())
    }

    pub(super) fn copy_asynchronously(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        let step = match (opcode.take("async").then(|| opcode.mode()).ok_or_else(unknown)??, operands) {
            ("commit_group", []) => Step::CommitCopies,
            ("wait_group", &[Operand::Integer(pending)]) => Step::WaitForCopies(pending as u32),
            (cache @ ("ca" | "cg"), [to, from, size @ Operand::Integer(bytes), length @ ..])
                if (*bytes == 16 || (cache == "ca" && [4, 8].contains(bytes)))
                    && length.len() <= 1
                    && [opcode.space(), opcode.space()] == [Space::Shared, Space::Global] =>
            {
                let (mut load, mut store) = (
                    self.plain_access(Action::Load, from, Space::Global)?,
                    self.plain_access(Action::Store, to, Space::Shared)?,
                );
                load.operands.push(self.source(length.first().unwrap_or(size), WORD)?);
                // These only give the store its size.
                store.operands = vec![self.constant(0); *bytes as usize / 4];
                Step::Copy(Box::new([load, store]))
            }
            _ => return Err(unknown()),
        };
        self.block().steps.push(step);
        Ok(())
    }
}
