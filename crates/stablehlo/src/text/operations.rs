//! What all operations share: values and their names, regions, and the generic form.

use std::rc::Rc;

use smallvec::SmallVec;

use super::Parser;
use super::attributes::Entries;
use super::types::Types;
use crate::error::{Result, ensure, error};
use crate::syntax::{
    Attribute, Definitions, Dictionary, Name, Operation, Region, Text, Type, ValueId, count_operations,
};

/// The attributes that text groups into a structure, and VHLO lists one by one.
const STRUCTURES: [&str; 5] = [
    "algorithm",
    "dimension_numbers",
    "dot_dimension_numbers",
    "ragged_dot_dimension_numbers",
    "scatter_dimension_numbers",
];

/// More than any of those structures has.
const MOST_FIELDS: usize = 16;

pub type Arguments<'a> = Vec<Argument<'a>>;
pub type Argument<'a> = (&'a str, Rc<Type>);

/// An operation while it is parsed.
pub struct PartialOperation<'a> {
    pub name: Name<'a>,
    pub operands: SmallVec<[ValueId; 4]>,
    pub results: Types,
    pub attributes: Entries<'a>,
    pub regions: Vec<Region<'a>>,
}

impl<'a> PartialOperation<'a> {
    pub fn set(&mut self, name: &'a str, value: Attribute<'a>) {
        self.extend(vec![(name.into(), value)]);
    }

    pub fn extend(&mut self, entries: Entries<'a>) {
        for (name, value) in entries {
            match value.dictionary().filter(|_| STRUCTURES.iter().any(|it| *it.as_bytes() == *name)) {
                Some(fields) if fields.entries().len() <= MOST_FIELDS => {
                    self.attributes.extend_from_slice(fields.entries());
                }
                _ => self.attributes.push((name, value)),
            }
        }
    }
}

/// Splits off the dialect, which `module` and the operations of `func` may omit.
pub fn name(whole: &str) -> Name<'_> {
    let implied = (if whole == "module" { "builtin" } else { "func" }, whole);
    let (dialect, operation) = whole.split_once('.').unwrap_or(implied);
    Name { dialect, operation }
}

impl<'a> Parser<'a> {
    pub(super) fn operation(&mut self) -> Result<Operation<'a>> {
        count_operations(&mut self.operation_count, 1)?;
        let line_and_column = self.input.line_and_column();
        let mut names = Vec::new();
        if self.input.sees("%") {
            names = self.until("=", |parser| {
                Ok((parser.input.prefixed("%")?, if parser.input.eat(":") { parser.input.size()? } else { 1 }))
            })?;
        }
        let is_generic = self.input.sees("\"");
        if !is_generic && !self.input.sees_word() {
            return Err(self.input.unexpected("an operation"));
        }
        let whole = match self.input.key()? {
            Text::Borrowed(bytes) if let Ok(whole) = str::from_utf8(bytes) => whole,
            _ => return Err(error!(Malformed, "an operation's name must be plain text")),
        };
        let (operands, results, attributes, regions) = Default::default();
        let mut draft = PartialOperation { name: name(whole), operands, results, attributes, regions };
        let parsed = if is_generic { self.generic(&mut draft) } else { self.pretty(&mut draft) };
        parsed.and_then(|()| self.finish(draft, &names, line_and_column)).map_err(|error| error.within(name(whole)))
    }

    #[inline(never)] // Keeps the frames of nested regions small.
    fn finish(
        &mut self,
        draft: PartialOperation<'a>,
        names: &[(&'a str, usize)],
        place: (usize, usize),
    ) -> Result<Operation<'a>> {
        let PartialOperation { name, operands, results, attributes, regions } = draft;
        let here = |error: crate::Error| error.at(&super::locations::in_text(place));
        let (named, count) = (names.iter().fold(0usize, |sum, name| sum.saturating_add(name.1)), results.len());
        if !names.is_empty() && named != count {
            return Err(here(error!(Invalid, "{named} results are named, but the operation has {count}")));
        }
        let results = self.define(results)?;
        let mut next = results.first;
        for &(name, count) in names {
            self.give_name(name, next, count).map_err(here)?;
            next += count as ValueId;
        }
        let declared = self.optional_location()?;
        let (properties, location) = (Dictionary::new(attributes)?, self.locations.operation(declared, place));
        Ok(Operation { name, operands, results, properties, attributes: Dictionary::default(), regions, location })
    }

    /// `(operands) <{properties}> (regions) {attributes} : (types) -> types`
    fn generic(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        draft.operands = self.within("()", Self::operand)?.into();
        ensure!(!self.input.sees("["), Unsupported, "branches between blocks are not part of StableHLO");
        if self.input.eat("<") {
            draft.extend(self.dictionary()?);
            self.input.expect(">")?;
        }
        if self.input.sees("(") {
            draft.regions = self.within("()", |parser| parser.region(Vec::new()))?;
        }
        self.attributes_and_signature(draft)
    }

    pub(super) fn optional_attributes(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        if self.input.sees("{") {
            draft.extend(self.dictionary()?);
        }
        Ok(())
    }

    /// `{attributes} : (types) -> types`
    pub(super) fn attributes_and_signature(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        self.optional_attributes(draft)?;
        self.input.expect(":")?;
        let (inputs, outputs) = self.function_type()?;
        draft.results = outputs;
        self.check_operands(draft, &inputs)
    }

    pub(super) fn check_operands(&self, draft: &PartialOperation, declared: &[Rc<Type>]) -> Result<()> {
        let (count, types) = (draft.operands.len(), declared.len());
        ensure!(count == types, Invalid, "there are {count} operands, but {types} types for them");
        for (position, (&operand, declared)) in draft.operands.iter().zip(declared).enumerate() {
            let actual = &self.value_types[operand as usize];
            // Tuples are compared tensor by tensor where they are used.
            let agree = match (&**actual, &**declared) {
                (Type::Tensor(actual), Type::Tensor(declared)) => actual == declared,
                (actual, declared) => {
                    std::mem::discriminant(actual) == std::mem::discriminant(declared)
                        && actual.size() == declared.size()
                }
            };
            ensure!(agree, Invalid, "operand {position} is declared as {declared}, but is {actual}");
        }
        Ok(())
    }

    pub(super) fn operand(&mut self) -> Result<ValueId> {
        let name = self.input.prefixed("%")?;
        let &(first, count) = self.names.get(name).ok_or_else(|| error!(Invalid, "%{name:.60} is not defined"))?;
        let index = if self.input.eat("#") { self.input.size()? } else { 0 };
        ensure!(index < count, Invalid, "%{name:.60} has {count} values, and no value {index}");
        Ok(first + index as ValueId)
    }

    pub(super) fn define(&mut self, types: Types) -> Result<Definitions> {
        let first = self.value_types.len() as ValueId;
        self.value_types.extend_from_slice(&types);
        ensure!(self.value_types.len() <= i32::MAX as usize, OverLimit, "there are over {} values", i32::MAX);
        Ok(Definitions { first, types: types.into() })
    }

    fn give_name(&mut self, name: &'a str, first: ValueId, count: usize) -> Result<()> {
        ensure!(self.names.insert(name, (first, count)).is_none(), Invalid, "%{name:.60} is defined twice");
        self.defined.push(name);
        Ok(())
    }

    /// `%name: type loc(...)`
    pub(super) fn argument(&mut self) -> Result<Argument<'a>> {
        Ok(self.located_argument()?.0)
    }

    fn located_argument(&mut self) -> Result<(Argument<'a>, Option<usize>)> {
        let name = self.input.prefixed("%")?;
        self.input.expect(":")?;
        let ty = self.ty()?;
        Ok(((name, ty), self.argument_location()?))
    }

    /// `{ ^label(arguments): operations }`. A pretty form may have declared the arguments already.
    pub(super) fn region(&mut self, mut arguments: Arguments<'a>) -> Result<Region<'a>> {
        self.nested(|parser| {
            parser.input.expect("{")?;
            let mut locations = Vec::new();
            if arguments.is_empty() && parser.input.sees("^") {
                parser.input.prefixed("^")?;
                if parser.input.sees("(") {
                    (arguments, locations) = parser.within("()", Self::located_argument)?.into_iter().unzip();
                }
                parser.input.expect(":")?;
            }
            let outer = parser.defined.len();
            let (names, types): (Vec<_>, _) = arguments.into_iter().unzip();
            let argument_locations = (0..).zip(locations).filter_map(|(number, it)| Some((number, it?))).collect();
            let mut region = Region { arguments: parser.define(types)?, argument_locations, operations: Vec::new() };
            for (name, value) in names.into_iter().zip(region.arguments.first..) {
                parser.give_name(name, value, 1)?;
            }
            while !parser.input.eat("}") {
                ensure!(!parser.input.sees("^"), Unsupported, "a region has several blocks, where StableHLO has one");
                region.operations.push(parser.operation()?);
            }
            for name in parser.defined.drain(outer..) {
                parser.names.remove(name);
            }
            Ok(region)
        })
    }
}
