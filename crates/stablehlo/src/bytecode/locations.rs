//! The encodings of source locations.

use super::cursor::entry;
use super::tables::{Encoding, Tables};
use crate::error::Result;
use crate::syntax::LocationLayer;

const CALL_SITE: u64 = 10;
const FILE_POINT: u64 = 11;
const FUSED: u64 = 12;
const FUSED_WITH_METADATA: u64 = 13;
const NAMED: u64 = 14;
const FILE_RANGE: u64 = 22;

impl<'a> Tables<'a> {
    /// The outermost layer of the location that is attribute `index`.
    pub fn layer(&mut self, index: usize) -> Result<LocationLayer<'a>> {
        let entry = entry("attribute", &self.attributes, index)?;
        let (Encoding::Builtin, mut data) = (entry.encoding, entry.data) else { return Ok(LocationLayer::Unknown) };
        Ok(match data.number()? {
            CALL_SITE => LocationLayer::Within(data.index()?),
            FUSED | FUSED_WITH_METADATA if data.count()? > 0 => LocationLayer::Within(data.index()?),
            NAMED => LocationLayer::Named(self.text(&mut data)?, data.index()?),
            FILE_POINT => LocationLayer::File(self.text(&mut data)?, data.number()?, data.number()?),
            FILE_RANGE => {
                let (file, count) = (self.text(&mut data)?, data.number()?);
                let line = if count > 0 { data.number()? } else { 0 };
                LocationLayer::File(file, line, if count > 1 { data.number()? } else { 0 })
            }
            _ => LocationLayer::Unknown,
        })
    }
}
