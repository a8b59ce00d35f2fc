//! The sizes past which a program is refused. Those of types and nested functions are in [`tenon_ir`].

/// The depth to which regions, attributes, types and locations may nest in the input.
pub const NESTING: usize = 100;
/// The depth to which calls and regions, counted together, may nest once calls are inlined.
pub const CALL_DEPTH: usize = 256;
/// The operations in a file, and the size of a program once calls are inlined, counting each instruction, and every
/// four operands or results.
pub const PROGRAM_SIZE: usize = 1 << 20;
/// The parts of a tuple type, counting those of the tuples within it.
pub const TUPLE_SIZE: usize = 1 << 16;
/// The entries of one dictionary of attributes.
pub const DICTIONARY_SIZE: usize = 1 << 12;
