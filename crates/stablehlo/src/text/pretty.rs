//! The pretty forms. Most are `operands, keyword = value {attributes} : types`.

use std::rc::Rc;

use super::Parser;
use super::operations::PartialOperation;
use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Type};

/// The attribute that a keyword of a pretty form stands for.
fn attribute_name<'a>(operation: &str, keyword: &'a str) -> &'a str {
    match (operation, keyword) {
        ("broadcast", "sizes") => "broadcast_sizes",
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("dynamic_slice", "sizes") => "slice_sizes",
        ("fft", "length") => "fft_length",
        ("fft", "type") => "fft_type",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("pad", "low") => "edge_padding_low",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        ("transpose", "dims") => "permutation",
        ("convolution", "lhs_dilate") => "lhs_dilation",
        ("convolution", "pad") => "padding",
        ("convolution", "reverse") => "window_reversal",
        ("convolution", "rhs_dilate") => "rhs_dilation",
        ("convolution", "stride") => "window_strides",
        (_, "config") => "einsum_config",
        (_, "dim") => "dimension",
        (_, "dims") => "dimensions",
        (_, "precision") => "precision_config",
        _ => keyword,
    }
}

impl<'a> Parser<'a> {
    pub(super) fn pretty(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        match draft.name.pair() {
            ("builtin", "module") => self.module(draft),
            ("func", "func") => self.function(draft),
            ("stablehlo", "while") => self.while_loop(draft),
            ("stablehlo", "reduce") => self.reduce(draft),
            ("chlo", "scan") => self.scan(draft),
            ("sdy", "manual_computation" | "named_computation") => self.computation(draft),
            ("stablehlo", "composite") => {
                draft.set("name", Attribute::Text(self.input.string()?));
                self.items(draft)?;
                if self.input.sees("(") {
                    draft.regions = self.within("()", |parser| parser.region(Vec::new()))?;
                }
                self.attributes_and_signature(draft)
            }
            _ => self.without_regions(draft),
        }
    }

    #[inline(never)] // Keeps the frames of nested regions small.
    fn without_regions(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        match draft.name.pair() {
            ("func" | "stablehlo" | "sdy", "return") => return self.terminator(draft),
            ("stablehlo" | "chlo" | "sdy", "constant") => return self.constant(draft),
            ("func", "call") | ("stablehlo", "custom_call") => {
                let attribute = if draft.name.dialect == "func" { "callee" } else { "call_target_name" };
                draft.set(attribute, Attribute::Text(self.input.symbol()?));
                draft.operands = self.within("()", Self::operand)?.into();
            }
            ("stablehlo", "compare") => {
                draft.set("comparison_direction", Attribute::Text(self.input.word()?.into()));
                for _ in 0..2 {
                    self.input.expect(",")?;
                    draft.operands.push(self.operand()?);
                }
                if self.input.eat(",") {
                    draft.set("compare_type", Attribute::Text(self.input.word()?.into()));
                }
            }
            ("stablehlo", "get_tuple_element") => {
                draft.operands.push(self.operand()?);
                self.input.expect("[")?;
                draft.set("index", self.number(false)?);
                self.input.expect("]")?;
            }
            ("stablehlo", "slice") => self.slice(draft)?,
            ("stablehlo", "convolution") => {
                draft.operands = self.within("()", Self::operand)?.into();
                self.items(draft)?;
            }
            ("stablehlo", "optimization_barrier") => {
                self.optional_attributes(draft)?;
                if self.input.eat("(") {
                    return self.input.expect(")");
                }
                self.items(draft)?;
            }
            ("chlo", "top_k") => {
                self.input.expect("(")?;
                self.items(draft)?;
                self.input.expect(")")?;
            }
            ("sdy", "mesh") => {
                draft.set("sym_name", Attribute::Text(self.input.symbol()?));
                self.input.expect("=")?;
                draft.set("mesh", self.mesh()?);
                return self.optional_attributes(draft);
            }
            ("sdy", _) => self.shardy_operation(draft)?,
            ("builtin", "unrealized_conversion_cast") => {
                self.items(draft)?;
                self.input.expect(":")?;
                let inputs = self.types()?;
                self.input.expect("to")?;
                draft.results = self.types()?;
                return self.check_operands(draft, &inputs);
            }
            ("stablehlo" | "chlo", _) => self.items(draft)?,
            ("func", word) => return Err(error!(Malformed, "expected an operation, found `{word:.40}`")),
            (dialect, _) => return Err(error!(Unsupported, "the dialect `{dialect:.40}` is not part of StableHLO")),
        }
        self.optional_attributes(draft)?;
        self.input.expect(":")?;
        self.signature(draft)
    }

    /// Operands and `keyword = value` pairs, with commas between them.
    fn items(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        while self.input.sees("%") || self.input.sees_word() {
            if self.input.sees("%") {
                draft.operands.push(self.operand()?);
            } else {
                self.keyword_value(draft)?;
            }
            if !self.input.eat(",") {
                break;
            }
        }
        Ok(())
    }

    fn keyword_value(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        let keyword = self.input.word()?;
        self.input.expect("=")?;
        match keyword {
            "batching_dims" => self.dimension_pair(draft, "lhs_batching_dimensions", "rhs_batching_dimensions")?,
            "contracting_dims" => {
                self.dimension_pair(draft, "lhs_contracting_dimensions", "rhs_contracting_dimensions")?
            }
            "dim_numbers" => draft.extend(self.convolution_dimensions()?),
            "window" => drop(self.nested(|parser| parser.within("{}", |parser| parser.keyword_value(draft)))?),
            "format" => {
                let format = self.input.word()?;
                let bits = format.strip_prefix('e').and_then(|rest| rest.split_once('m'));
                let bits = bits.and_then(|(exponent, mantissa)| exponent.parse().ok().zip(mantissa.parse().ok()));
                let (exponent, mantissa) =
                    bits.ok_or_else(|| error!(Malformed, "`{format:.40}` is no format like e5m10"))?;
                draft.set("exponent_bits", Attribute::from_integer(exponent));
                draft.set("mantissa_bits", Attribute::from_integer(mantissa));
            }
            _ => {
                let is_number = matches!(self.input.peek(), Some(b'-' | b'0'..=b'9'));
                let value = if is_number { self.number(false)? } else { self.attribute()? };
                draft.set(attribute_name(draft.name.operation, keyword), value);
            }
        }
        Ok(())
    }

    /// `[...] x [...]`
    fn dimension_pair(&mut self, draft: &mut PartialOperation<'a>, left: &'a str, right: &'a str) -> Result<()> {
        draft.set(left, self.attribute()?);
        self.input.expect("x")?;
        draft.set(right, self.attribute()?);
        Ok(())
    }

    /// `%operand [start:limit:stride, ...]`
    fn slice(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        draft.operands.push(self.operand()?);
        let ranges = self.within("[]", |parser| {
            let start = parser.input.size()?;
            parser.input.expect(":")?;
            Ok([start, parser.input.size()?, if parser.input.eat(":") { parser.input.size()? } else { 1 }])
        })?;
        for (field, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            draft.set(name, Attribute::from_integers(ranges.iter().map(|range| range[field] as i64)));
        }
        Ok(())
    }

    fn terminator(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        self.optional_attributes(draft)?;
        if !self.input.sees("%") {
            return Ok(());
        }
        self.items(draft)?;
        self.optional_attributes(draft)?;
        self.input.expect(":")?;
        let types = self.types()?;
        self.check_operands(draft, &types)
    }

    fn constant(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        // A constant whose declared type differs from its value's is printed much like the generic form.
        if self.input.eat("(") {
            self.input.expect(")")?;
            return self.attributes_and_signature(draft);
        }
        self.optional_attributes(draft)?;
        let value = self.attribute()?;
        draft.results.push(match &value {
            Attribute::Elements(elements) => Rc::new(Type::Tensor(elements.ty.clone())),
            Attribute::Type(ty) => ty.clone(),
            _ => return Err(error!(Malformed, "expected a dense array")),
        });
        draft.set("value", value);
        Ok(())
    }

    /// A function type, or one of the short forms that leave out what the operation implies.
    fn signature(&mut self, draft: &mut PartialOperation<'a>) -> Result<()> {
        let types = if self.input.sees("(") { self.within("()", Self::ty)? } else { self.types()? };
        if self.input.eat("->") {
            draft.results = self.result_types()?;
            return self.check_operands(draft, &types);
        }
        let inputs = match (draft.name.operation, &types[..]) {
            ("optimization_barrier", _) => types.clone(),
            ("select", [condition, choice]) => vec![condition.clone(), choice.clone(), choice.clone()],
            ("tuple", [tuple]) if let Type::Tuple { parts, .. } = &**tuple => parts.clone(),
            ("complex", [result]) if let Type::Tensor(ty) = &**result => {
                let part = Rc::new(Type::Tensor(ty.with_element(ty.element.component())));
                vec![part; 2]
            }
            _ => {
                ensure!(types.len() == 1, Malformed, "expected `->` after the operands' types");
                vec![types[0].clone(); draft.operands.len()]
            }
        };
        draft.results = match draft.name.operation {
            "optimization_barrier" => types,
            "sharding_group" => Vec::new(),
            _ => types[types.len() - 1..].to_vec(),
        };
        self.check_operands(draft, &inputs)
    }
}
