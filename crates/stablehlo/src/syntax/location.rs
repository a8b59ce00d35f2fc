//! Source locations, which MLIR writes in layers.

use std::sync::Arc;

use tenon_ir::Location;

use super::Text;
use crate::error::Result;
use crate::limits;

/// Names and paths are cut to this many bytes, since each location holds its own copy.
const LONGEST_TEXT: usize = 512;

/// One layer of a location. It refers to the next layer by its position in the front end's table.
#[derive(Clone)]
pub enum LocationLayer<'a> {
    Unknown,
    /// A path, a line and a column.
    File(Text<'a>, u64, u64),
    Named(Text<'a>, usize),
    /// The callee of a call site, or the first of several fused locations.
    Within(usize),
}

fn shortened<'t>(text: &'t Text) -> std::borrow::Cow<'t, str> {
    String::from_utf8_lossy(&text[..text.len().min(LONGEST_TEXT)])
}

/// The outermost name and the innermost source of the location at `index`. Layers past the limit are ignored.
pub fn resolve<'a>(mut index: usize, mut layer: impl FnMut(usize) -> Result<LocationLayer<'a>>) -> Result<Location> {
    let mut location = Location::default();
    for _ in 0..limits::NESTING {
        index = match layer(index)? {
            LocationLayer::Unknown => break,
            LocationLayer::File(path, line, column) => {
                location.source = Some(format!("{}:{line}:{column}", shortened(&path)).into());
                break;
            }
            LocationLayer::Named(name, inner) => {
                // JAX wraps the user's name for an operation in the primitive's, which ends in a colon.
                if location.name.is_none() && !name.ends_with(b":") {
                    location.name = Some(Arc::from(shortened(&name)));
                }
                inner
            }
            LocationLayer::Within(inner) => inner,
        };
    }
    Ok(location)
}
