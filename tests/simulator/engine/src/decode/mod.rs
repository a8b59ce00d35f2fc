//! Lowers the syntax tree to kernels. Calls are inlined, and an involved instruction becomes several simple steps.

#[macro_use]
mod functions;

mod accesses;
mod bits;
mod comparison;
mod control;
mod conversion;
mod float;
mod integer;
mod layout;
mod matrices;
mod names;
mod opcode;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::memory::Memory;
use crate::program::{Block, BlockIndex, End, Function, Kernel, Module, Slot, Step};
use crate::syntax::{self, Instruction, Operand, Space, Statement, Type, Unit};
use names::{Binding, Scope};
use opcode::Opcode;

type Decoded<T = ()> = Result<T, String>;

fn unknown() -> String {
    "the simulator does not know this instruction".into()
}

impl Module {
    /// Reads PTX, and allocates its variables on `device`.
    pub fn load(text: &str, memory: &mut Memory, device: usize) -> Result<Self, String> {
        let unit = syntax::parse(text)?;
        let mut module = Self { kernels: FxHashMap::default(), variables: FxHashMap::default() };
        match module.fill(&unit, text.into(), memory, device) {
            Ok(()) => Ok(module),
            Err(error) => {
                module.unload(memory);
                Err(error)
            }
        }
    }

    pub fn unload(&self, memory: &mut Memory) {
        self.variables.values().for_each(|&(address, _)| memory.free(address));
    }

    fn fill(&mut self, unit: &Unit, text: Arc<str>, memory: &mut Memory, device: usize) -> Decoded {
        let globals = || unit.variables.iter().filter(|variable| variable.space == Space::Global);
        for variable in globals() {
            let address = memory.allocate(Some(device), variable.bytes).ok_or("no memory for a variable")?;
            self.variables.insert(variable.name.into(), (address, variable.bytes));
        }
        for variable in globals() {
            let mut bytes = vec![0; variable.bytes];
            for (value, target) in variable.initial.iter().zip(bytes.chunks_mut(variable.element.bytes())) {
                let bits = match value {
                    Operand::Name(name, offset) => {
                        self.variables.get(*name).map(|it| it.0.wrapping_add_signed(*offset))
                    }
                    _ => value.literal(variable.element),
                };
                let bits = bits.ok_or_else(|| format!("cannot read the initial value of {}", variable.name))?;
                target.copy_from_slice(&bits.to_le_bytes()[..target.len()]);
            }
            memory.initialize(self.variables[variable.name].0, &bytes);
        }
        for function in unit.functions.iter().filter(|function| function.is_kernel) {
            let mut decoder = Decoder::new(unit, &self.variables);
            decoder.entry(function).map_err(|error| format!("{error}: {}", syntax::quote(&text, decoder.position)))?;
            let mut kernel = Kernel { text: text.clone(), ..decoder.kernel };
            layout::order_blocks(&mut kernel, &decoder.written);
            layout::share_slots(&mut kernel);
            self.kernels.insert(function.name.into(), Arc::new(kernel));
        }
        Ok(())
    }
}

struct Decoder<'a> {
    unit: &'a Unit<'a>,
    globals: &'a FxHashMap<String, (u64, usize)>,
    kernel: Kernel,
    scopes: Vec<Scope<'a>>,
    constants: FxHashMap<u64, Slot>,
    /// The address of each shared variable, which is the same in every inlined copy of a function.
    shared: FxHashMap<&'a str, u64>,
    /// The blocks in the order of the text. The last is being written.
    written: Vec<BlockIndex>,
    /// Where each function that is being inlined returns to.
    returns: Vec<BlockIndex>,
    /// The condition code of extended-precision arithmetic.
    carry: Slot,
    /// What a pragma said about the next load.
    used_bytes: Option<u32>,
    position: u32,
}

impl<'a> Decoder<'a> {
    fn new(unit: &'a Unit<'a>, globals: &'a FxHashMap<String, (u64, usize)>) -> Self {
        Self {
            unit,
            globals,
            kernel: Kernel { blocks: vec![Block::default()], slots: 1, ..Kernel::default() },
            scopes: Vec::new(),
            constants: FxHashMap::default(),
            shared: FxHashMap::default(),
            written: vec![0],
            returns: Vec::new(),
            carry: 0,
            used_bytes: None,
            position: 0,
        }
    }

    fn entry(&mut self, function: &'a syntax::Function<'a>) -> Decoded {
        self.kernel.name = function.name.into();
        self.kernel.most_threads = function.most_threads;
        self.kernel.required_threads = function.required_threads;
        let mut scope = Scope::default();
        for parameter in &function.parameters {
            let start = self.kernel.parameter_bytes().next_multiple_of(parameter.alignment);
            self.kernel.parameters.push(start..start + parameter.bytes);
            scope.insert(parameter.name, Binding::Variable(Space::Parameter, start as u64));
        }
        self.scope(scope, &function.body)
    }

    fn scope(&mut self, mut scope: Scope<'a>, statements: &'a [Statement<'a>]) -> Decoded {
        for statement in statements {
            match statement {
                Statement::Label(name) => scope.insert(name, Binding::Label(self.new_block())),
                Statement::Targets(name, labels) => scope.insert(name, Binding::Targets(labels)),
                Statement::Variable(variable) => scope.insert(variable.name, self.declare(variable)?),
                Statement::Registers(name, count) => {
                    let first = self.kernel.slots;
                    self.kernel.slots += count.unwrap_or(1);
                    scope.insert(name, count.map_or(Binding::Register(first), |it| Binding::Registers(first, it)))
                }
                _ => None,
            };
        }
        self.scopes.push(scope);
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.scope(Scope::default(), inner)?,
                Statement::Label(name) => {
                    let block = self.label(&Operand::Name(name, 0))?;
                    self.end(End::Jump(block), block);
                }
                Statement::Pragma(text) => self.used_bytes = accesses::used_bytes(text),
                Statement::Instruction(instruction) => self.guarded(instruction)?,
                _ => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn guarded(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        self.position = instruction.position;
        self.block().instructions += 1;
        let (mut opcode, operands) = (Opcode::split(instruction.opcode), &instruction.operands[..]);
        if let Some(guard) = &instruction.guard {
            let (condition, other) = (self.source(guard, Type::Predicate)?, self.new_block());
            if let ("bra", [label]) = (opcode.name, operands) {
                let taken = self.label(label)?;
                self.end(End::Branch { condition, taken, other }, other);
                return Ok(());
            }
            let taken = self.new_block();
            self.end(End::Branch { condition, taken, other }, taken);
            self.instruction(&mut opcode, operands)?;
            self.end(End::Jump(other), other);
        } else {
            self.instruction(&mut opcode, operands)?;
        }
        opcode.modifiers.first().map_or(Ok(()), |it| Err(format!("the simulator does not know the modifier .{it}")))
    }

    fn instruction(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        match opcode.name {
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" => self.transfer(opcode, operands),
            "bar" | "barrier" => self.barrier(opcode, operands),
            "mma" | "wave" if opcode.types.len() > 1 => self.multiply(opcode, operands),
            "ldmatrix" => self.load_matrices(opcode, operands),
            "cp" => self.copy_asynchronously(opcode, operands),
            "shfl" | "vote" | "match" | "redux" | "activemask" | "wave" => self.collective(opcode, operands),
            "ld" | "ldu" | "st" | "atom" | "red" => self.access(opcode, operands),
            "membar" | "fence" | "prefetch" => self.fence(opcode),
            name => {
                let (to, from) = operands.split_first().ok_or_else(unknown)?;
                match name {
                    "mov" => self.copy(opcode, to, from),
                    "cvt" => self.convert(opcode, to, from),
                    "cvta" | "isspacep" => self.convert_address(opcode, to, from),
                    "setp" | "set" | "selp" | "slct" => self.comparison(opcode, to, from),
                    "and" | "or" | "xor" | "not" | "cnot" | "shl" | "shr" | "shf" | "popc" | "clz" | "brev"
                    | "bfind" | "bfe" | "bfi" | "prmt" | "lop3" | "bmsk" | "szext" => self.bitwise(opcode, to, from),
                    _ if opcode.type_at(0)?.is_integer() => self.integer(opcode, to, from),
                    _ => self.float(opcode, to, from),
                }
            }
        }
    }

    fn block(&mut self) -> &mut Block {
        &mut self.kernel.blocks[self.written[self.written.len() - 1]]
    }

    fn new_block(&mut self) -> BlockIndex {
        self.kernel.blocks.push(Block::default());
        self.kernel.blocks.len() - 1
    }

    /// Ends the block that is being written, and goes on in `next`.
    fn end(&mut self, end: End, next: BlockIndex) {
        let position = self.position;
        let block = self.block();
        (block.end, block.position) = (end, position);
        self.written.push(next);
    }

    fn emit(&mut self, to: Slot, function: Function, sources: &[Slot]) {
        let zero = self.constant(0);
        let from = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(zero));
        self.block().steps.push(Step::Compute { function, to, from });
    }

    fn compute(&mut self, function: Function, sources: &[Slot]) -> Slot {
        let to = self.temporary();
        self.emit(to, function, sources);
        to
    }

    fn assign(&mut self, to: &Operand, function: Function, sources: &[Slot]) -> Decoded {
        let to = self.destination(to)?;
        self.emit(to, function, sources);
        Ok(())
    }
}
