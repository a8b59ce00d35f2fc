//! Source locations. They may use aliases that come later in the file, so they are resolved at its end.

use rustc_hash::FxHashMap;
use tenon_ir::Location;

use super::Parser;
use crate::error::Result;
use crate::syntax::{self, LocationLayer};

#[derive(Default)]
pub struct Locations<'a> {
    layers: Vec<LocationLayer<'a>>,
    aliases: FxHashMap<&'a str, usize>,
    /// For each operation, the location that it declares, and its line and column in the text.
    operations: Vec<(Option<usize>, (usize, usize))>,
}

pub fn in_text((line, column): (usize, usize)) -> Location {
    Location { name: None, source: Some(format!("line {line}, column {column}").into()) }
}

impl<'a> Locations<'a> {
    fn add(&mut self, layer: LocationLayer<'a>) -> usize {
        self.layers.push(layer);
        self.layers.len() - 1
    }

    fn alias(&mut self, name: &'a str) -> usize {
        *self.aliases.entry(name).or_insert_with(|| {
            self.layers.push(LocationLayer::Unknown);
            self.layers.len() - 1
        })
    }

    pub fn define(&mut self, name: &'a str, layer: usize) {
        let alias = self.alias(name);
        self.layers[alias] = LocationLayer::Within(layer);
    }

    /// Gives the position that the operation's location will have.
    pub fn operation(&mut self, declared: Option<usize>, line_and_column: (usize, usize)) -> usize {
        self.operations.push((declared, line_and_column));
        self.operations.len() - 1
    }

    pub fn resolve(self) -> Result<Vec<Location>> {
        let resolve = |&(declared, line_and_column): &(Option<usize>, _)| {
            let location = declared.map(|layer| syntax::resolve(layer, |index| Ok(self.layers[index].clone())));
            let Location { name, source } = location.transpose()?.unwrap_or_default();
            Ok(Location { name, source: source.or_else(|| in_text(line_and_column).source) })
        };
        self.operations.iter().map(resolve).collect()
    }
}

impl Parser<'_> {
    /// Gives the position that an argument's location will have, if it has one.
    pub(super) fn argument_location(&mut self) -> Result<Option<usize>> {
        let declared = self.optional_location()?;
        Ok(declared.map(|_| self.locations.operation(declared, self.input.line_and_column())))
    }

    pub(super) fn optional_location(&mut self) -> Result<Option<usize>> {
        if self.input.eat("loc") { self.layer_in_parentheses().map(Some) } else { Ok(None) }
    }

    fn layer_in_parentheses(&mut self) -> Result<usize> {
        self.input.expect("(")?;
        let layer = self.layer()?;
        self.input.expect(")").map(|()| layer)
    }

    fn layer(&mut self) -> Result<usize> {
        self.nested(|parser| {
            let layer = if parser.input.sees("#") {
                return parser.input.prefixed("#").map(|name| parser.locations.alias(name));
            } else if parser.input.eat("unknown") {
                LocationLayer::Unknown
            } else if parser.input.eat("callsite") {
                // Only the callee is kept, and the chain of callers may be far longer than the limit on nesting.
                let mut whole = parser.input.clone();
                whole.skip_brackets()?;
                parser.input.expect("(")?;
                let callee = parser.layer()?;
                parser.input.expect("at")?;
                parser.input = whole;
                LocationLayer::Within(callee)
            } else if parser.input.eat("fused") {
                if parser.input.sees("<") {
                    parser.input.skip_brackets()?;
                }
                parser.within("[]", Self::layer)?.first().copied().map_or(LocationLayer::Unknown, LocationLayer::Within)
            } else {
                let text = parser.input.string()?;
                if parser.input.eat(":") {
                    let (line, column) = parser.file_range()?;
                    LocationLayer::File(text, line as u64, column as u64)
                } else if parser.input.sees("(") {
                    LocationLayer::Named(text, parser.layer_in_parentheses()?)
                } else {
                    LocationLayer::Named(text, parser.locations.add(LocationLayer::Unknown))
                }
            };
            Ok(parser.locations.add(layer))
        })
    }

    /// The start of `line`, `line:column`, `line:column to :column` or `line:column to line:column`.
    fn file_range(&mut self) -> Result<(usize, usize)> {
        let line = self.input.size()?;
        let column = if self.input.eat(":") { self.input.size()? } else { 0 };
        if self.input.eat("to") {
            if !self.input.sees(":") {
                self.input.size()?;
            }
            self.input.expect(":")?;
            self.input.size()?;
        }
        Ok((line, column))
    }
}
