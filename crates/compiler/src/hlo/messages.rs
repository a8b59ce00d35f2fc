//! The parts of XLA's protocol buffers for HLO that Tenon fills.

use prost::Message;
use tenon_ir::{ElementType, TensorType};

const TUPLE: i32 = 13;

#[derive(Message)]
pub struct ModuleWithConfig {
    #[prost(message, optional, tag = "1")]
    pub module: Option<Module>,
    #[prost(message, optional, tag = "2")]
    pub config: Option<Config>,
}

#[derive(Message)]
pub struct Config {
    #[prost(message, optional, tag = "1")]
    pub signature: Option<Signature>,
    #[prost(int64, tag = "4")]
    pub replicas: i64,
    #[prost(int64, tag = "5")]
    pub partitions: i64,
}

#[derive(Message)]
pub struct Module {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Each comes after those that it calls.
    #[prost(message, repeated, tag = "3")]
    pub computations: Vec<Computation>,
    #[prost(message, optional, tag = "4")]
    pub signature: Option<Signature>,
    #[prost(int64, tag = "6")]
    pub entry: i64,
    #[prost(message, optional, tag = "8")]
    pub aliases: Option<Aliases>,
}

#[derive(Message)]
pub struct Aliases {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Alias>,
}

#[derive(Message)]
pub struct Alias {
    #[prost(int64, repeated, tag = "1")]
    pub result: Vec<i64>,
    #[prost(int64, tag = "2")]
    pub parameter: i64,
    /// 1 means that the result may take the parameter's memory.
    #[prost(int32, tag = "4")]
    pub kind: i32,
}

#[derive(Clone, Message)]
pub struct Signature {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Shape>,
    #[prost(message, optional, tag = "2")]
    pub result: Option<Shape>,
    #[prost(string, repeated, tag = "3")]
    pub names: Vec<String>,
}

#[derive(Message)]
pub struct Computation {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub instructions: Vec<Instruction>,
    #[prost(int64, tag = "5")]
    pub id: i64,
    #[prost(int64, tag = "6")]
    pub root: i64,
}

#[derive(Message)]
pub struct Instruction {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub opcode: String,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<Shape>,
    #[prost(message, optional, tag = "7")]
    pub metadata: Option<Metadata>,
    #[prost(message, optional, tag = "8")]
    pub literal: Option<Literal>,
    #[prost(int64, tag = "9")]
    pub parameter_number: i64,
    #[prost(string, tag = "11")]
    pub fusion_kind: String,
    #[prost(int64, tag = "13")]
    pub tuple_index: i64,
    #[prost(int64, repeated, tag = "14")]
    pub dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "17")]
    pub slices: Vec<Slice>,
    #[prost(int64, repeated, tag = "20")]
    pub dynamic_slice_sizes: Vec<i64>,
    #[prost(string, tag = "28")]
    pub custom_call_target: String,
    #[prost(message, optional, tag = "30")]
    pub dot: Option<Dot>,
    #[prost(int64, tag = "35")]
    pub id: i64,
    #[prost(int64, repeated, tag = "36")]
    pub operands: Vec<i64>,
    #[prost(int64, repeated, tag = "38")]
    pub computations: Vec<i64>,
    #[prost(string, tag = "43")]
    pub backend_config: String,
    #[prost(message, repeated, tag = "49")]
    pub groups: Vec<Integers>,
    #[prost(message, repeated, tag = "52")]
    pub source_target_pairs: Vec<Pair>,
    #[prost(string, tag = "63")]
    pub comparison_direction: String,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A scalar, in the one list that suits its type.
#[derive(Message)]
pub struct Literal {
    #[prost(message, optional, tag = "1")]
    pub shape: Option<Shape>,
    #[prost(bool, repeated, tag = "2")]
    pub bools: Vec<bool>,
    #[prost(int32, repeated, tag = "4")]
    pub i32s: Vec<i32>,
    #[prost(int64, repeated, tag = "5")]
    pub i64s: Vec<i64>,
    #[prost(uint32, repeated, tag = "6")]
    pub u32s: Vec<u32>,
    #[prost(float, repeated, tag = "8")]
    pub f32s: Vec<f32>,
    #[prost(double, repeated, tag = "9")]
    pub f64s: Vec<f64>,
}

#[derive(Message)]
pub struct Slice {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub limit: i64,
    #[prost(int64, tag = "3")]
    pub stride: i64,
}

#[derive(Message)]
pub struct Dot {
    #[prost(int64, repeated, tag = "1")]
    pub left_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub right_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub left_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub right_batch: Vec<i64>,
}

#[derive(Message)]
pub struct Pair {
    #[prost(int64, tag = "1")]
    pub source: i64,
    #[prost(int64, tag = "2")]
    pub target: i64,
}

/// A group of devices, or a layout's axes from the fastest.
#[derive(Clone, Message)]
pub struct Integers {
    #[prost(int64, repeated, tag = "1")]
    pub list: Vec<i64>,
}

#[derive(Clone, Message)]
pub struct Shape {
    #[prost(int32, tag = "2")]
    element: i32,
    #[prost(int64, repeated, tag = "3")]
    dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub parts: Vec<Shape>,
    #[prost(message, optional, tag = "5")]
    layout: Option<Integers>,
    #[prost(bool, repeated, tag = "6")]
    is_dynamic: Vec<bool>,
}

pub fn integers(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

impl Shape {
    pub fn array(ty: &TensorType) -> Self {
        let layout = Integers { list: (0..ty.rank() as i64).rev().collect() };
        Self {
            element: primitive_type(ty.element),
            dimensions: integers(&ty.shape),
            parts: Vec::new(),
            layout: (ty.element != ElementType::Token).then_some(layout),
            is_dynamic: vec![false; ty.rank()],
        }
    }

    pub fn tuple(parts: Vec<Self>) -> Self {
        Self { element: TUPLE, parts, ..Self::default() }
    }
}

#[rustfmt::skip]
fn primitive_type(element: ElementType) -> i32 {
    use ElementType::*;
    match element {
        Bool => 1, I8 => 2, I16 => 3, I32 => 4, I64 => 5, U8 => 6, U16 => 7, U32 => 8, U64 => 9, F16 => 10, F32 => 11,
        F64 => 12, C64 => 15, Bf16 => 16, Token => 17, C128 => 18, F8E5M2 => 19, F8E4M3Fn => 20, I4 => 21, U4 => 22,
        F8E4M3B11Fnuz => 23, F8E5M2Fnuz => 24, F8E4M3Fnuz => 25, I2 => 26, U2 => 27, F8E4M3 => 28, F8E3M4 => 29,
        F4E2M1Fn => 32, F8E8M0Fnu => 33, F6E3M2Fn => 35, F6E2M3Fn => 36, F8E5M3Fnu => 37,
    }
}
