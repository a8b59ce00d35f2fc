//! Branches, calls, and the instructions at which threads meet.

use super::names::{Binding, Scope};
use super::{Decoded, Decoder, Opcode, unknown};
use crate::program::{Collective, End, Meeting, Shuffle, Slot, Step};
use crate::syntax::{Operand, Type};

const DEEPEST_CALL: usize = 32;
const WORD: Type = Type::Unsigned(32);

impl<'a> Decoder<'a> {
    pub(super) fn transfer(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        opcode.take("uni");
        let end = match (opcode.name, operands) {
            ("nanosleep", _) => return Ok(()),
            ("call", [results @ Operand::List(_), Operand::Name(name, _), arguments @ ..]) => {
                return self.call(name, results.members(), arguments);
            }
            ("call", [Operand::Name(name, _), arguments @ ..]) => return self.call(name, &[], arguments),
            ("bra", [label]) => End::Jump(self.label(label)?),
            ("brx", [index, table]) if opcode.take("idx") => {
                let Binding::Targets(labels) = self.binding(table)? else { return Err("expected a table".into()) };
                let targets = labels.iter().map(|label| self.label(label)).collect::<Decoded<_>>()?;
                End::Table { index: self.source(index, WORD)?, targets }
            }
            ("ret", []) => self.returns.last().map_or(End::Exit, |&block| End::Jump(block)),
            ("exit", []) => End::Exit,
            ("trap", []) => End::Trap,
            _ => return Err(unknown()),
        };
        let next = self.new_block();
        self.end(end, next);
        Ok(())
    }

    fn call(&mut self, name: &str, results: &[Operand], arguments: &[Operand]) -> Decoded {
        let next = self.new_block();
        if name == "__assertfail" {
            self.end(End::Trap, next);
            return Ok(());
        }
        let function = self.unit.functions.iter().find(|function| function.name == name);
        let function = function.ok_or_else(|| format!("the function {name} is not defined"))?;
        if self.returns.len() == DEEPEST_CALL {
            return Err("the simulator does not run recursive functions".into());
        }
        let mut scope = Scope::default();
        let actual = results.iter().chain(arguments.iter().flat_map(Operand::members));
        for (formal, actual) in function.results.iter().chain(&function.parameters).zip(actual) {
            scope.insert(formal.name, self.binding(actual)?);
        }
        let callers = std::mem::take(&mut self.scopes);
        self.returns.push(next);
        self.scope(scope, &function.body)?;
        self.returns.pop();
        self.scopes = callers;
        self.end(End::Jump(next), next);
        Ok(())
    }

    /// Ends the block with a meeting, and gives its two results.
    pub(super) fn meet(
        &mut self,
        kind: Collective,
        members: Option<&Operand>,
        operands: &[Operand],
    ) -> Decoded<[Slot; 2]> {
        let members = members.map(|members| self.source(members, WORD)).transpose()?;
        let (given, zero) = (self.sources(operands, WORD)?, self.constant(0));
        let from = std::array::from_fn(|index| given.get(index).copied().unwrap_or(zero));
        let (to, next) = ([self.temporary(), self.temporary()], self.new_block());
        self.end(End::Meet(Meeting { kind, members, to, from, next }), next);
        Ok(to)
    }

    pub(super) fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        opcode.modifiers.retain(|it| !matches!(*it, "cta" | "aligned"));
        match (opcode.mode()?, operands) {
            ("warp", [members]) if opcode.take("sync") => {
                self.meet(Collective::WaveBarrier, Some(members), &[]).map(drop)
            }
            ("sync", [_]) => self.meet(Collective::Barrier, None, &[]).map(drop),
            ("red", [to, _, _]) => {
                let counts = self.meet(Collective::Barrier, None, &operands[2..])?;
                let function = match opcode.mode()? {
                    "popc" => rows!(|yes: u64| yes),
                    "or" => rows!(|yes: u64| yes != 0),
                    "and" => rows!(|_yes: u64, no: u64| no == 0),
                    _ => return Err(unknown()),
                };
                self.assign(to, function, &counts)
            }
            _ => Err(unknown()),
        }
    }

    /// The `wave` instructions are not PTX. They stand for AMD's, in code from the stand-in hipRTC.
    pub(super) fn collective(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Decoded {
        let (name, is_masked) = (opcode.name, opcode.name != "wave" && opcode.take("sync"));
        let (to, from, members) = match operands {
            [] if name == "wave" && opcode.take("sync") => {
                return self.meet(Collective::WaveBarrier, None, &[]).map(drop);
            }
            [to] if name == "activemask" => {
                let to = self.destination(to)?;
                self.block().steps.push(Step::ActiveMask { to });
                return Ok(());
            }
            [to, from @ .., members] if is_masked => (to.members(), from, Some(members)),
            [to, from @ ..] if name == "wave" => (to.members(), from, None),
            _ => return Err(unknown()),
        };
        let (mode, of) = (opcode.mode()?, opcode.type_at(0)?);
        let kind = match (name, mode) {
            ("shfl", "up") => Collective::Shuffle(Shuffle::Up),
            ("shfl", "down") => Collective::Shuffle(Shuffle::Down),
            ("shfl", "bfly") => Collective::Shuffle(Shuffle::Butterfly),
            ("shfl", "idx") => Collective::Shuffle(Shuffle::Index),
            ("wave", "permute") => Collective::Shuffle(Shuffle::Permute),
            ("vote", "all" | "any" | "uni" | "ballot") | ("wave", "ballot") => Collective::Ballot,
            ("match", "any" | "all") => Collective::Match(of),
            ("redux", _) if !of.is_integer() => return Err(unknown()),
            ("redux", "add") => Collective::Reduce(of, |a, b| a + b),
            ("redux", "min") => Collective::Reduce(of, i128::min),
            ("redux", "max") => Collective::Reduce(of, i128::max),
            ("redux", "and") => Collective::Reduce(of, |a, b| a & b),
            ("redux", "or") => Collective::Reduce(of, |a, b| a | b),
            ("redux", "xor") => Collective::Reduce(of, |a, b| a ^ b),
            _ => return Err(unknown()),
        };
        let results = self.meet(kind, members, from)?;
        to.iter().enumerate().try_for_each(|(index, to)| {
            let function = match (name, mode, index) {
                ("vote", "all", _) | ("match", "all", 1) => rows!(|_yes: u64, no: u64| no == 0),
                ("vote", "any", _) => rows!(|yes: u64| yes != 0),
                ("vote", "uni", _) => rows!(|yes: u64, no: u64| yes == 0 || no == 0),
                ("match", "all", _) => rows!(|yes: u64, no: u64| if no == 0 { yes } else { 0 }),
                (_, _, 0) => rows!(|first: u64| first),
                _ => rows!(|_first: u64, second: u64| second),
            };
            self.assign(to, function, &results)
        })
    }
}
