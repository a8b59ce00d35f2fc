//! The pretty forms of operations that have regions.

use std::rc::Rc;

use tenon_ir::TensorType;

use super::Parser;
use super::operations::{self, Arguments, PartialOperation};
use crate::error::{Result, ensure};
use crate::syntax::{Attribute, Definitions, Dictionary, Name, Operation, Region, Type, ValueId};

impl<'a> Parser<'a> {
    fn keyword_attributes(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        if self.input.eat("attributes") {
            draft.extend(self.dictionary()?);
        }
        Ok(())
    }

    /// `@name attributes {...} { ... }`
    pub(super) fn module(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        if self.input.sees("@") {
            draft.set("sym_name", Attribute::Text(self.input.symbol()?));
        }
        self.keyword_attributes(draft)?;
        draft.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    /// `public @name(%a: type {...}) -> (type {...}) attributes {...} { ... }`
    pub(super) fn function(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        if self.input.sees_word() {
            draft.set("sym_visibility", Attribute::Text(self.input.word()?.into()));
        }
        draft.set("sym_name", Attribute::Text(self.input.symbol()?));
        let annotated = |parser: &mut Self| {
            let ty = parser.ty()?;
            Ok((ty, if parser.input.sees("{") { parser.attribute()? } else { Attribute::Unit }))
        };
        let (mut arguments, mut locations) = (Arguments::new(), Vec::new());
        let inputs = self.within("()", |parser| {
            let name = parser.input.sees("%").then(|| parser.input.prefixed("%")).transpose()?;
            if name.is_some() {
                parser.input.expect(":")?;
            }
            let (ty, annotations) = annotated(parser)?;
            locations.extend(parser.argument_location()?.map(|location| (arguments.len(), location)));
            arguments.extend(name.map(|name| (name, ty.clone())));
            Ok((ty, annotations))
        })?;
        let outputs = match self.input.eat("->") {
            true if self.input.sees("(") => self.within("()", annotated)?,
            true => vec![(self.ty()?, Attribute::Unit)],
            false => Vec::new(),
        };
        let (inputs, input_annotations): (_, Vec<_>) = inputs.into_iter().unzip();
        let (outputs, output_annotations): (_, Vec<_>) = outputs.into_iter().unzip();
        draft.set("function_type", Attribute::Type(Rc::new(Type::Function { inputs, outputs })));
        draft.set("arg_attrs", Attribute::List(input_annotations.into()));
        draft.set("res_attrs", Attribute::List(output_annotations.into()));
        self.keyword_attributes(draft)?;
        let mut body = if self.input.sees("{") { self.region(arguments)? } else { Region::default() };
        body.argument_locations.extend(locations);
        draft.regions.push(body);
        Ok(())
    }

    /// `(%carried = %initial) : types attributes {...} cond { ... } do { ... }`
    pub(super) fn while_loop(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        let names = self.within("()", |parser| {
            let name = parser.input.prefixed("%")?;
            parser.input.expect("=")?;
            draft.operands.push(parser.operand()?);
            Ok(name)
        })?;
        if self.input.eat(":") {
            draft.results = self.types()?;
        }
        self.check_operands(draft, &draft.results)?;
        self.keyword_attributes(draft)?;
        for keyword in ["cond", "do"] {
            self.input.expect(keyword)?;
            draft.regions.push(self.region(names.iter().copied().zip(draft.results.iter().cloned()).collect())?);
        }
        Ok(())
    }

    /// `(%array init: %initial), ... applies operation across dimensions = [...] : types`, or the same with
    /// `reducer(%a: type, %b: type) ... { ... }` at the end instead of `applies`.
    pub(super) fn reduce(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        let mut initial = Vec::new();
        while self.input.eat("(") {
            draft.operands.push(self.operand()?);
            self.input.expect_all(&["init", ":"])?;
            initial.push(self.operand()?);
            self.input.expect(")")?;
            self.input.eat(",");
        }
        draft.operands.extend(initial);
        let place = self.input.line_and_column();
        let applied = self.input.eat("applies").then(|| self.input.word()).transpose()?;
        self.input.expect_all(&["across", "dimensions", "="])?;
        draft.set("dimensions", self.attribute()?);
        self.attributes_and_signature(draft)?;
        if let Some(applied) = applied {
            ensure!(
                draft.operands.len() == 2 && draft.results.len() == 1,
                Invalid,
                "`applies` needs exactly one array"
            );
            let scalar = Rc::new(Type::Tensor(TensorType::scalar(draft.results[0].tensor()?.element)));
            let arguments = self.define(vec![scalar.clone(); 2])?;
            let combined = self.define(vec![scalar])?;
            let (location, result) = (self.locations.operation(None, place), combined.first);
            let plain = |name: Name<'a>, operands: &[ValueId], results| {
                let (properties, attributes) = (Dictionary::default(), Dictionary::default());
                Operation {
                    name,
                    operands: operands.into(),
                    results,
                    properties,
                    attributes,
                    regions: vec![],
                    location,
                }
            };
            let operations = vec![
                plain(operations::name(applied), &[arguments.first, arguments.first + 1], combined),
                plain(operations::name("stablehlo.return"), &[result], Definitions::default()),
            ];
            draft.regions.push(Region { arguments, operations, ..Region::default() });
            return Ok(());
        }
        self.input.expect("reducer")?;
        let (mut accumulated, mut new) = (Arguments::new(), Arguments::new());
        while self.input.eat("(") {
            accumulated.push(self.argument()?);
            self.input.expect(",")?;
            new.push(self.argument()?);
            self.input.expect(")")?;
        }
        accumulated.append(&mut new);
        draft.regions.push(self.region(accumulated)?);
        Ok(())
    }

    /// `(inputs) inits (carries) dimension = 0 attributes {...} { ... } : types`
    pub(super) fn scan(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        draft.operands.extend(self.within("()", Self::operand)?);
        self.input.expect("inits")?;
        draft.operands.extend(self.within("()", Self::operand)?);
        self.input.expect_all(&["dimension", "="])?;
        draft.set("dimension", self.number(false)?);
        self.keyword_attributes(draft)?;
        draft.regions.push(self.region(Vec::new())?);
        self.attributes_and_signature(draft)
    }

    /// Shardy's `<"name">(operands) in_shardings=[...] ... (arguments) { ... } : types`
    pub(super) fn computation(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        if self.input.sees("<") {
            self.input.skip_brackets()?;
        }
        draft.operands = self.within("()", Self::operand)?.into();
        self.shardy_keywords(draft)?;
        let arguments = self.within("()", Self::argument)?;
        draft.regions.push(self.region(arguments)?);
        self.attributes_and_signature(draft)
    }
}
