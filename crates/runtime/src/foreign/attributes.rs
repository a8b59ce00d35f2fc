//! A custom call's configuration, laid out as handlers read it.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;

use tenon_ir::{Attribute, ElementType};
use tenon_sdk::abi::Versioned;
use tenon_sdk::abi::ffi::*;
use tenon_sdk::{Error, Result};

use super::data_type;

pub(super) struct Attributes {
    pub dictionary: XLA_FFI_Attrs,
    _parts: Parts,
}

// SAFETY: the pointers lead only into the parts, which nothing writes.
unsafe impl Send for Attributes {}
// SAFETY: as above.
unsafe impl Sync for Attributes {}

impl Attributes {
    pub fn new(configuration: &Attribute) -> Result<Self> {
        let mut parts = Parts::default();
        let dictionary = match configuration {
            Attribute::Dictionary(entries) => parts.dictionary(entries)?,
            Attribute::Bytes(text) if matches!(text.trim_ascii(), b"" | b"{}") => parts.dictionary(&BTreeMap::new())?,
            _ => return Err(Error::unsupported("the backend_config of a foreign function must be a dictionary")),
        };
        Ok(Self { dictionary, _parts: parts })
    }
}

/// Owns the allocations that the FFI structs point into. Their addresses never change.
#[derive(Default)]
struct Parts(Vec<Box<dyn Any>>);

impl Parts {
    fn keep<T: 'static>(&mut self, mut list: Vec<T>) -> *mut T {
        let start = list.as_mut_ptr();
        self.0.push(Box::new(list));
        start
    }

    fn text(&mut self, text: &[u8]) -> *mut XLA_FFI_ByteSpan {
        let ptr = self.keep([text, &[0]].concat()).cast();
        self.keep(vec![XLA_FFI_ByteSpan { ptr, len: text.len() }])
    }

    /// A copy that is aligned for any element.
    fn numbers(&mut self, bytes: &[u8]) -> *mut c_void {
        let word = |bytes: &[u8]| u128::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        self.keep(bytes.chunks(size_of::<u128>()).map(word).collect()).cast()
    }

    fn array(&mut self, element: ElementType, bytes: &[u8]) -> Result<(XLA_FFI_AttrType, *mut c_void)> {
        let (dtype, data) = (data_type(element, false)?, self.numbers(bytes));
        let array = XLA_FFI_Array { dtype, size: bytes.len() / element.bytes(), data };
        Ok((XLA_FFI_AttrType_ARRAY, self.keep(vec![array]).cast()))
    }

    fn value(&mut self, name: &str, value: &Attribute) -> Result<(XLA_FFI_AttrType, *mut c_void)> {
        match value {
            Attribute::Bytes(text) => Ok((XLA_FFI_AttrType_STRING, self.text(text).cast())),
            Attribute::Array(scalar) if scalar.ty().rank() == 0 => {
                let (dtype, value) = (data_type(scalar.ty().element, false)?, self.numbers(scalar.bytes()));
                Ok((XLA_FFI_AttrType_SCALAR, self.keep(vec![XLA_FFI_Scalar { dtype, value }]).cast()))
            }
            Attribute::Array(array) => self.array(array.ty().element, array.bytes()),
            Attribute::List(items) => {
                let (mut element, mut bytes) = (None, Vec::new());
                for item in items {
                    match item {
                        Attribute::Array(it)
                            if it.ty().rank() == 0 && *element.get_or_insert(it.ty().element) == it.ty().element =>
                        {
                            bytes.extend(it.bytes());
                        }
                        _ => {
                            let message =
                                format_args!("the attribute {name:?} is a list, but not of one kind of number");
                            return Err(Error::unsupported(message));
                        }
                    }
                }
                self.array(element.unwrap_or(ElementType::I64), &bytes)
            }
            Attribute::Dictionary(entries) => {
                let dictionary = self.dictionary(entries)?;
                Ok((XLA_FFI_AttrType_DICTIONARY, self.keep(vec![dictionary]).cast()))
            }
        }
    }

    fn dictionary(&mut self, entries: &BTreeMap<String, Attribute>) -> Result<XLA_FFI_Attrs> {
        let names = entries.keys().map(|name| self.text(name.as_bytes())).collect();
        let (types, values) = entries.iter().map(|(name, value)| self.value(name, value)).collect::<Result<_>>()?;
        Ok(XLA_FFI_Attrs {
            struct_size: XLA_FFI_Attrs::OLDEST_SIZE,
            extension_start: std::ptr::null_mut(),
            size: entries.len() as i64,
            types: self.keep(types),
            names: self.keep(names),
            attrs: self.keep(values),
        })
    }
}
