//! The hash table for common subexpression elimination.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use tenon_ir::{Function, Instruction, Operation, Value};

/// Instructions, each as its hash and its position. With no copy of them, the table of a large program stays in cache.
#[derive(Default)]
pub(super) struct Seen(HashTable<(Key, u32)>);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key(u32);

impl Key {
    pub fn of(operation: &Operation, operands: &[Value]) -> Self {
        Self(FxBuildHasher.hash_one((operation, operands)) as u32)
    }

    /// The table uses both the high and the low bits of a hash, so the key is repeated in both halves.
    fn widened(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

impl Seen {
    pub fn find<'a>(
        &self,
        function: &'a Function,
        key: Key,
        operation: &Operation,
        operands: &[Value],
    ) -> Option<&'a Instruction> {
        let alike = self.0.iter_hash(key.widened()).filter(|entry| entry.0 == key);
        let mut instructions = alike.map(|entry| &function.instructions()[entry.1 as usize]);
        instructions.find(|it| it.operands[..] == *operands && it.operation == *operation)
    }

    /// Notes the function's last instruction, which has this key.
    pub fn note_last(&mut self, function: &Function, key: Key) {
        let position = function.instructions().len() as u32 - 1;
        self.0.insert_unique(key.widened(), (key, position), |entry| entry.0.widened());
    }
}
