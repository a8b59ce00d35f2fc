//! Builds a vector program, with common subexpression elimination and loop-invariant code motion.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_kernel::Buffer;

use super::interleave::PendingStores;
use crate::codegen::program::{
    Instruction, Label, Machine, Operation, Pattern, Register, Transfer, Vector, VectorProgram, Word,
};

pub(super) struct Writer {
    pub machine: Machine,
    pub pending: Vec<PendingStores>,
    program: VectorProgram,
    /// The scopes around the current one, outermost first.
    enclosing: Vec<Scope>,
    current: Scope,
    /// The depth of the scope in which each register is written.
    vector_depths: Vec<usize>,
    word_depths: Vec<usize>,
    /// The register that holds what a pure instruction gives. A load's key has the version of its buffer too.
    known: FxHashMap<(Instruction, usize), u32>,
    constants: FxHashMap<Pattern, Vector>,
    versions: FxHashMap<Buffer, usize>,
}

#[derive(Default)]
struct Scope {
    instructions: Vec<Instruction>,
    known: Vec<(Instruction, usize)>,
    /// The buffers that anything within it stores to.
    written: Vec<Buffer>,
    /// Instructions are never hoisted above this depth.
    floor: usize,
}

/// A placeholder for the result register in an instruction's lookup key.
const UNNAMED: u32 = u32::MAX;

impl Writer {
    pub fn new(machine: Machine) -> Self {
        let mut writer = Self {
            machine,
            pending: Vec::new(),
            program: VectorProgram::default(),
            enclosing: Vec::new(),
            current: Scope::default(),
            vector_depths: Vec::new(),
            word_depths: Vec::new(),
            known: FxHashMap::default(),
            constants: FxHashMap::default(),
            versions: FxHashMap::default(),
        };
        writer.variable_word();
        writer
    }

    pub fn finish(self, frame_bytes: usize) -> VectorProgram {
        VectorProgram {
            instructions: self.current.instructions,
            words: self.word_depths.len(),
            frame_bytes,
            ..self.program
        }
    }

    fn depth(&self) -> usize {
        self.enclosing.len()
    }

    fn scope(&mut self, depth: usize) -> &mut Scope {
        self.enclosing.get_mut(depth).unwrap_or(&mut self.current)
    }

    /// Starts a scope. Nothing is hoisted out of a scope that `is_rare`, since it would then always run.
    pub fn open(&mut self, written: &[Buffer], is_rare: bool) {
        self.flush_pending(None);
        written.iter().for_each(|&buffer| self.invalidate(buffer));
        let floor = if is_rare { self.depth() + 1 } else { self.current.floor };
        let scope = Scope { written: written.into(), floor, ..Scope::default() };
        self.enclosing.push(std::mem::replace(&mut self.current, scope));
    }

    /// Ends a scope. Its instructions come after those that moved out of it.
    pub fn close(&mut self) {
        self.flush_pending(None);
        let outer = self.enclosing.pop().expect("a scope is open");
        let scope = std::mem::replace(&mut self.current, outer);
        for key in &scope.known {
            self.known.remove(key);
        }
        self.current.instructions.extend(scope.instructions);
    }

    pub fn label(&mut self) -> Label {
        self.program.labels += 1;
        Label(self.program.labels as u32 - 1)
    }

    /// A register that may be written several times. What is computed from it stays within the current scope.
    pub fn variable(&mut self) -> Vector {
        self.program.vectors.push(None);
        self.vector_depths.push(self.depth());
        Vector(self.vector_depths.len() as u32 - 1)
    }

    pub fn variable_word(&mut self) -> Word {
        self.word_depths.push(self.depth());
        Word(self.word_depths.len() as u32 - 1)
    }

    /// Pins a variable to the current scope: instructions that read it can be hoisted this far and no further.
    pub fn rebind(&mut self, variable: Vector) {
        self.vector_depths[variable.0 as usize] = self.depth();
    }

    pub fn rebind_word(&mut self, variable: Word) {
        self.word_depths[variable.0 as usize] = self.depth();
    }

    /// Whether a register is computed outside the current scope, so that work on it alone moves out too.
    pub fn is_invariant(&self, vector: Vector) -> bool {
        self.vector_depths[vector.0 as usize].max(self.current.floor) < self.depth()
    }

    pub fn is_constant(&self, vector: Vector) -> bool {
        self.program.vectors[vector.0 as usize].is_some()
    }

    pub fn word_depth(&self, word: Word) -> usize {
        self.word_depths[word.0 as usize]
    }

    pub fn pattern(&mut self, pattern: Pattern) -> Vector {
        *self.constants.entry(pattern).or_insert_with(|| {
            self.program.vectors.push(Some(pattern));
            self.vector_depths.push(0);
            Vector(self.vector_depths.len() as u32 - 1)
        })
    }

    /// A constant whose lanes `lane` gives.
    pub fn lanes(&mut self, is_wide: bool, lane: impl Fn(usize) -> u64) -> Vector {
        self.pattern(std::array::from_fn(|at| {
            if is_wide { (lane(at / 2) >> (at % 2 * 32)) as u32 } else { lane(at) as u32 }
        }))
    }

    /// Adds an instruction here, as it is.
    pub fn push(&mut self, instruction: Instruction) {
        self.flush_pending(None);
        self.current.instructions.push(instruction);
    }

    pub fn copy(&mut self, to: Vector, from: Vector) {
        self.push(Instruction::Compute { to, operation: Operation::Copy, operands: smallvec![from] });
    }

    pub fn compute(&mut self, operation: Operation, operands: &[Vector]) -> Vector {
        self.vector(|to| Instruction::Compute { to, operation, operands: operands.into() })
    }

    /// Emits a pure instruction, or reuses an equal one. `make` builds the instruction from its result register.
    pub fn vector(&mut self, make: impl FnOnce(Vector) -> Instruction) -> Vector {
        Vector(self.pure(make(Vector(UNNAMED)), 0, 0))
    }

    pub fn word(&mut self, make: impl FnOnce(Word) -> Instruction) -> Word {
        Word(self.pure(make(Word(UNNAMED)), 0, 0))
    }

    pub fn load(&mut self, buffer: Buffer, transfer: Transfer) -> Vector {
        self.flush_pending(Some(buffer));
        let scopes = self.enclosing.iter().chain([&self.current]).enumerate();
        let pinned = scopes.filter(|(_, scope)| scope.written.contains(&buffer)).map(|(depth, _)| depth).last();
        let version = self.versions.get(&buffer).copied().unwrap_or(0);
        Vector(self.pure(Instruction::Load { to: Vector(UNNAMED), transfer }, version, pinned.unwrap_or(0)))
    }

    pub fn store(&mut self, buffer: Buffer, transfer: Transfer, from: Vector) {
        self.flush_pending(Some(buffer));
        self.store_now(buffer, transfer, from);
    }

    /// Emits a store without flushing the pending stores first.
    pub fn store_now(&mut self, buffer: Buffer, transfer: Transfer, from: Vector) {
        self.invalidate(buffer);
        self.current.instructions.push(Instruction::Store { from, transfer });
    }

    fn invalidate(&mut self, buffer: Buffer) {
        *self.versions.entry(buffer).or_default() += 1;
    }

    fn pure(&mut self, instruction: Instruction, version: usize, least_depth: usize) -> u32 {
        let key = (instruction, version);
        if let Some(&register) = self.known.get(&key) {
            return register;
        }
        let (mut instruction, mut depth, mut result) = (key.0.clone(), least_depth.max(self.current.floor), 0);
        instruction.visit(|register, is_written| {
            let (number, depths) = match register {
                Register::Vector(vector) => (&mut vector.0, &mut self.vector_depths),
                Register::Word(word) => (&mut word.0, &mut self.word_depths),
            };
            if is_written {
                (*number, result) = (depths.len() as u32, depths.len() as u32);
                depths.push(depth);
            } else {
                depth = depth.max(depths[*number as usize]);
            }
        });
        self.program.vectors.resize(self.vector_depths.len(), None);
        self.known.insert(key.clone(), result);
        let scope = self.scope(depth);
        scope.instructions.push(instruction);
        scope.known.push(key);
        result
    }
}
