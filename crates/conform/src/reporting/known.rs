//! The file of known failures: on each line, a check's name or a pattern, and then the reason.

use std::path::Path;

use crate::checks::all_checks;
use crate::{Error, pattern};

#[derive(Default)]
pub struct KnownFailures {
    /// Patterns and their reasons.
    entries: Vec<(String, String)>,
}

impl KnownFailures {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|source| Error::Unreadable { path: path.into(), source })?;
        let (checks, mut entries) = (all_checks(), Vec::new());
        for (text, line) in decode(&bytes).replace("\r\n", "\n").split(['\n', '\r']).map(str::trim).zip(1..) {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let (name, reason) = text.split_once([' ', '\t', ':', '#']).unwrap_or((text, ""));
            let (name, reason) = (name.to_owned(), reason.trim_start_matches([' ', '\t', ':', '#']));
            if !checks.iter().any(|check| pattern::matches(&name, &check.name)) {
                return Err(Error::UnknownCheck { path: path.into(), line, name });
            }
            if reason.is_empty() {
                return Err(Error::NoReason { path: path.into(), line, name });
            }
            entries.push((name, reason.to_owned()));
        }
        Ok(Self { entries })
    }

    pub fn reason(&self, name: &str) -> Option<&str> {
        self.entries.iter().find(|(pattern, _)| pattern::matches(pattern, name)).map(|(_, reason)| reason.as_str())
    }
}

/// UTF-8, or the UTF-16 that PowerShell writes.
fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
