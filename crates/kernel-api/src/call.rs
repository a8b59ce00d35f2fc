//! Reading a custom call's signature and configuration, with errors that name what is wrong.

use tenon_ir::{Attribute, CustomCall, ElementKind, ElementType, Literal, TensorType};

use crate::DeviceError;

pub type Result<T> = std::result::Result<T, DeviceError>;

/// Refuses a call, as the program's fault, unless a condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::DeviceError::Invalid(format!($($message)+))),
        }
    };
}

/// One call in a program. Its buffers will be its operands, then its results; an aliased pair is the same buffer.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    call: &'a CustomCall,
    operands: &'a [TensorType],
}

impl<'a> Call<'a> {
    pub fn new(call: &'a CustomCall, operands: &'a [TensorType]) -> Self {
        Self { call, operands }
    }

    pub fn operands(&self) -> &'a [TensorType] {
        self.operands
    }

    pub fn results(&self) -> &'a [TensorType] {
        &self.call.results
    }

    /// The type of an operand that must have one of these element types and, if one is given, this rank.
    pub fn operand(
        &self,
        position: usize,
        name: &str,
        elements: &[ElementType],
        rank: Option<usize>,
    ) -> Result<&'a TensorType> {
        let count = self.operands.len();
        require!(position < count, "operand {position} must be {name}, but there are only {count} operands");
        let ty = &self.operands[position];
        let listed = || elements.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        require!(elements.contains(&ty.element), "operand {position} ({name}) must hold {}, but is {ty}", listed());
        let rank = rank.unwrap_or(ty.rank());
        require!(ty.rank() == rank, "operand {position} ({name}) must have rank {rank}, but is {ty}");
        Ok(ty)
    }

    pub fn expect_operand(&self, position: usize, name: &str, expected: &TensorType) -> Result<()> {
        let ty = self.operand(position, name, &[expected.element], None)?;
        require!(ty == expected, "operand {position} ({name}) must be {expected}, but is {ty}");
        Ok(())
    }

    /// Checks the rest of the signature. Each alias is an operand and the result that is computed in its memory.
    pub fn expect(&self, operands: usize, results: &[TensorType], aliases: &[(usize, usize)]) -> Result<()> {
        require!(self.operands.len() == operands, "it takes {operands} operands, not {}", self.operands.len());
        let found = self.results();
        require!(found.len() == results.len(), "it gives {} results, not {}", results.len(), found.len());
        for (position, (found, expected)) in found.iter().zip(results).enumerate() {
            require!(found == expected, "result {position} must be {expected}, but is {found}");
        }
        let [mut found, mut expected] = [self.call.aliases.clone(), aliases.to_vec()];
        found.sort_unstable();
        expected.sort_unstable();
        let differ = |these: &[(usize, usize)], those: &[(usize, usize)]| {
            these.iter().copied().find(|pair| those.binary_search(pair).is_err())
        };
        match (differ(&expected, &found), differ(&found, &expected)) {
            (Some((operand, result)), _) => Err(DeviceError::Invalid(format!(
                "output_operand_aliases must give operand {operand} to result {result}"
            ))),
            (_, Some((operand, result))) => {
                Err(DeviceError::Invalid(format!("result {result} cannot be an alias of operand {operand}")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses any other attribute, so that a misspelt one is not taken for an absent one.
    pub fn expect_attributes(&self, known: &[&str]) -> Result<()> {
        match &self.call.configuration {
            Attribute::Dictionary(entries) => entries.keys().try_for_each(|name| {
                require!(known.contains(&name.as_str()), "it has no attribute {name:?}, only {}", known.join(", "));
                Ok(())
            }),
            Attribute::Bytes(text) if text.is_empty() => Ok(()),
            _ => Err(DeviceError::Invalid("its backend_config must be a dictionary".into())),
        }
    }

    /// An attribute that is a non-negative integer, if it is there.
    pub fn size(&self, name: &str) -> Result<Option<usize>> {
        self.read(name, "a non-negative integer", |value| size(scalar(value)?, 0))
    }

    /// An attribute that is an array or a list of non-negative integers, if it is there.
    pub fn sizes(&self, name: &str) -> Result<Option<Vec<usize>>> {
        self.read(name, "an array of non-negative integers", |value| match value {
            Attribute::Array(array) if array.ty().rank() == 1 => {
                (0..array.ty().elements()).map(|position| size(array, position)).collect()
            }
            Attribute::List(items) => items.iter().map(|item| size(scalar(item)?, 0)).collect(),
            _ => None,
        })
    }

    /// An attribute that is a real number of any type, if it is there.
    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        let is_real = |it: &&Literal| it.ty().element != ElementType::Bool && !it.ty().element.is_complex();
        self.read(name, "a number", |value| scalar(value).filter(is_real).map(|it| it.float(0)))
    }

    /// An attribute that is true or false. An absent one is false.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let flag = |value| scalar(value).filter(|it| it.ty().element == ElementType::Bool).map(|it| it.bits(0) != 0);
        Ok(self.read(name, "true or false", flag)?.unwrap_or(false))
    }

    /// A string attribute, if it is there, mapped to its value in `choices`.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let listed = choices.iter().map(|(text, _)| format!("{text:?}")).collect::<Vec<_>>().join(", ");
        self.read(name, &format!("one of {listed}"), |value| match value {
            Attribute::Bytes(found) => choices.iter().find(|(text, _)| text.as_bytes() == found).map(|it| it.1),
            _ => None,
        })
    }

    /// An attribute that has no default: `call.required("bits", Call::size)`.
    pub fn required<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| DeviceError::Invalid(format!("it needs the attribute {name}")))
    }

    fn read<T>(&self, name: &str, kind: &str, convert: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<Option<T>> {
        let Attribute::Dictionary(entries) = &self.call.configuration else { return Ok(None) };
        let wrong = || DeviceError::Invalid(format!("the attribute {name} must be {kind}"));
        entries.get(name).map(|value| convert(value).ok_or_else(wrong)).transpose()
    }
}

fn scalar(value: &Attribute) -> Option<&Literal> {
    if let Attribute::Array(array) = value { Some(array).filter(|it| it.ty().rank() == 0) } else { None }
}

fn size(array: &Literal, position: usize) -> Option<usize> {
    let is_integer = matches!(array.ty().element.kind(), ElementKind::Signed | ElementKind::Unsigned);
    is_integer.then(|| array.integer(position).try_into().ok()).flatten()
}
