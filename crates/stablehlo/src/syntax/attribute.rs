//! Attributes. Cloning one is cheap, since the input may name a large one many times.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use smallvec::SmallVec;
use tenon_ir::{Dimensions, ElementType, Literal, TensorType};

use super::Type;
use super::types::require_static;
use crate::error::{Result, ensure};
use crate::limits;

/// Enough for a pair of numbers for each dimension.
const LONGEST_LIST: usize = 2 * TensorType::MAX_RANK;

/// Bytes from the input, which need not be UTF-8.
#[derive(Clone, Debug)]
pub enum Text<'a> {
    Borrowed(&'a [u8]),
    Unescaped(Rc<[u8]>),
}

impl Deref for Text<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Unescaped(bytes) => bytes,
        }
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self::Borrowed(text.as_bytes())
    }
}

#[derive(Clone, Debug)]
pub enum Attribute<'a> {
    Unit,
    /// A number or a truth value, by its encoding.
    Scalar(ElementType, u64),
    /// A string, a symbol or a member of an enumeration.
    Text(Text<'a>),
    Elements(Rc<Elements>),
    List(Rc<[Attribute<'a>]>),
    Dictionary(Dictionary<'a>),
    Type(Rc<Type>),
    /// Something that has no bearing on what a program computes.
    Opaque,
}

impl<'a> Attribute<'a> {
    pub fn from_integer(value: i64) -> Self {
        Self::Scalar(ElementType::I64, value as u64)
    }

    pub fn from_integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self::List(values.into_iter().map(Self::from_integer).collect())
    }

    /// A dictionary of a few fields.
    pub fn record(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Dictionary(Dictionary(Some(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())))
    }

    /// An entry of a dictionary.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.dictionary()?.get(name)
    }

    pub fn integer(&self) -> Option<i64> {
        let &Self::Scalar(element, bits) = self else { return None };
        let unused = 64u32.checked_sub(element.bits())?;
        match element {
            _ if element.is_signed() => Some((bits << unused) as i64 >> unused),
            _ if element.is_float() => None,
            _ => (bits << unused >> unused).try_into().ok(),
        }
    }

    pub fn size(&self) -> Option<usize> {
        self.integer()?.try_into().ok()
    }

    pub fn float(&self) -> Option<f64> {
        let &Self::Scalar(element, bits) = self else { return None };
        Some(element.float_format()?.decode(bits))
    }

    pub fn flag(&self) -> Option<bool> {
        if let Self::Unit = self { Some(true) } else { self.integer().map(|value| value != 0) }
    }

    pub fn text(&self) -> Option<&[u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn elements(&self) -> Option<&Elements> {
        if let Self::Elements(elements) = self { Some(elements) } else { None }
    }

    pub fn list(&self) -> Option<&[Attribute<'a>]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn dictionary(&self) -> Option<&Dictionary<'a>> {
        if let Self::Dictionary(dictionary) = self { Some(dictionary) } else { None }
    }

    /// The entries of a vector or a matrix, in row-major order, however it is spelled.
    pub fn integers(&self) -> Option<SmallVec<[i64; 8]>> {
        match self {
            Self::Elements(elements) => {
                let (count, data) = (elements.ty.elements(), &elements.data);
                let integral = elements.ty.element.is_integer() || elements.ty.element == ElementType::Bool;
                let at = |position| data.integer(if data.ty().rank() == 0 { 0 } else { position }).try_into().ok();
                if integral && count <= LONGEST_LIST { (0..count).map(at).collect() } else { None }
            }
            Self::List(items) if items.len() <= LONGEST_LIST => {
                let rows = items.iter().map(|item| item.list().unwrap_or(std::slice::from_ref(item)));
                rows.flatten().enumerate().map(|(index, it)| it.integer().filter(|_| index < LONGEST_LIST)).collect()
            }
            _ => None,
        }
    }

    pub fn sizes(&self) -> Option<Dimensions> {
        self.integers()?.into_iter().map(|value| value.try_into().ok()).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Dictionary<'a>(Option<Rc<[(Text<'a>, Attribute<'a>)]>>);

impl<'a> Dictionary<'a> {
    pub fn new(entries: Vec<(Text<'a>, Attribute<'a>)>) -> Result<Self> {
        let (count, limit) = (entries.len(), limits::DICTIONARY_SIZE);
        ensure!(count <= limit, OverLimit, "a dictionary has {count} entries, over the limit of {limit}");
        Ok(Self((count > 0).then(|| entries.into())))
    }

    pub fn entries(&self) -> &[(Text<'a>, Attribute<'a>)] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&Attribute<'a>> {
        self.entries().iter().find(|(key, _)| **key == *name.as_bytes()).map(|(_, value)| value)
    }
}

/// A constant array.
#[derive(Debug)]
pub struct Elements {
    pub ty: TensorType,
    /// The whole array, or the scalar that fills it.
    pub data: Literal,
}

impl Elements {
    /// From the elements in memory order, or from the one that fills the array.
    pub fn new(ty: &TensorType, mut bytes: Vec<u8>) -> Result<Self> {
        let element = require_static(ty)?.element;
        ensure!(element != ElementType::Token, Invalid, "a token cannot be a constant");
        if element.bits() < 8 {
            let mask = (1 << element.bits()) - 1;
            let truth = element == ElementType::Bool;
            bytes.iter_mut().for_each(|byte| *byte = if truth { u8::from(*byte != 0) } else { *byte & mask });
        }
        let data = if bytes.len() == element.bytes() {
            Literal::new(TensorType::scalar(element), bytes)
        } else {
            ensure!(bytes.len() == ty.bytes(), Malformed, "{ty} takes {} bytes, not {}", ty.bytes(), bytes.len());
            let whole = Literal::new(ty.clone(), bytes);
            whole.splat().unwrap_or(whole)
        };
        Ok(Self { ty: ty.clone(), data })
    }

    /// From MLIR's raw form, in which truth values may be packed eight to a byte.
    pub fn from_raw(ty: &TensorType, raw: Cow<[u8]>) -> Result<Self> {
        let count = require_static(ty)?.elements();
        let filled = matches!(*raw, [0 | 0xff]);
        if ty.element == ElementType::Bool && !filled && raw.len() == count.div_ceil(8) {
            return Self::new(ty, (0..count).map(|position| raw[position / 8] >> (position % 8) & 1).collect());
        }
        Self::new(ty, raw.into_owned())
    }
}
