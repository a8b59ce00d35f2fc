//! `tenon plugins`. No library is loaded into this process: see [`probe`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};
use tenon_loader::{Candidate, check_hardware, discover};

use super::{json_text, parse_seconds, probe};
use crate::error::{Error, Result};
use crate::selection::Selection;
use crate::table::{align, indent, list};

const NONE_FOUND: &str = "No plugin was found. Put one beside this program, name its folder in TENON_PLUGIN_PATH, or \
                          install the Python package tenon-pjrt.\n";

#[derive(clap::Args)]
pub struct Options {
    /// Give up on a plugin after this many seconds
    #[arg(long, default_value = "30", value_parser = parse_seconds)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct PluginListing {
    name: String,
    path: PathBuf,
    origin: String,
    /// As [`probe::run`] gives them.
    facts: Json,
    /// An earlier plugin of this name that loads, and so is the one that the name stands for.
    hidden_by: Option<PathBuf>,
}

pub fn execute(selection: &Selection, options: &Options) -> Result<String> {
    let mut entries: Vec<PluginListing> = Vec::new();
    for (name, path, origin) in wanted(selection.plugin.as_deref())? {
        let facts = match check_hardware(&path) {
            Ok(()) => {
                probe::run(&path, options.timeout).map_err(|source| Error::Probe { path: path.clone(), source })?
            }
            Err(error) => json!({ "unusable": error.to_string(), "remedy": error.remedy() }),
        };
        let earlier = entries.iter().find(|entry| entry.name == name && !entry.facts["api_version"].is_null());
        let hidden_by = earlier.map(|entry| entry.path.clone());
        entries.push(PluginListing { name, path, origin, facts, hidden_by });
    }
    Ok(match &entries[..] {
        _ if options.json => json_text(&entries.iter().map(PluginListing::json).collect()),
        [] => NONE_FOUND.into(),
        _ => entries.iter().map(PluginListing::text).collect::<Vec<_>>().join("\n"),
    })
}

/// The name, path and origin of each plugin to show.
fn wanted(plugin: Option<&OsStr>) -> Result<Vec<(String, PathBuf, String)>> {
    if let Some(path) = plugin.filter(|name| name.as_bytes().contains(&b'/')).map(Path::new) {
        let unreadable = |source| Error::Unreadable { path: path.to_owned(), source };
        let absolute = path.metadata().and_then(|_| std::path::absolute(path)).map_err(unreadable)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        return Ok(vec![(name, absolute, "--plugin".into())]);
    }
    let (found, others): (Vec<_>, Vec<_>) =
        discover().into_iter().partition(|candidate| plugin.is_none_or(|name| is_called(candidate, name)));
    if let (Some(name), []) = (plugin, &found[..]) {
        return Err(Error::NoSuchPlugin { name: name.to_owned(), found: list(others.iter().map(|it| &it.name)) });
    }
    Ok(found.into_iter().map(|it| (it.name, it.path, it.origin.to_string())).collect())
}

/// `Plugin::find` knows these names too, but it loads libraries to choose among them.
fn is_called(candidate: &Candidate, name: &OsStr) -> bool {
    let short = candidate.name.strip_prefix("tenon_");
    let family = if matches!(short, Some("cuda" | "rocm")) { &["gpu", "tenon_gpu"][..] } else { &[] };
    let mut names = [&candidate.name[..]].into_iter().chain(short).chain(family.iter().copied());
    names.any(|known| name.eq_ignore_ascii_case(known))
}

impl PluginListing {
    fn text(&self) -> String {
        let fact =
            |name: &str| (!self.facts[name].is_null()).then(|| [name.into(), fact_text(name, &self.facts[name])]);
        let attributes = self.facts["attributes"].as_object().into_iter().flatten();
        let mut rows = vec![["path".into(), self.path.display().to_string()], ["found".into(), self.origin.clone()]];
        rows.extend(self.hidden_by.iter().map(|path| ["hidden by".into(), path.display().to_string()]));
        rows.extend(fact("api_version"));
        rows.extend(attributes.map(|(name, value)| [name.clone(), fact_text(name, value)]));
        rows.extend(["extensions", "devices", "unusable", "remedy"].into_iter().filter_map(fact));
        format!("{}\n{}", self.name, indent(&align(&rows)))
    }

    fn json(&self) -> Json {
        let hidden_by = self.hidden_by.as_ref().map(|path| path.to_string_lossy());
        let path = self.path.to_string_lossy();
        let mut entry = json!({ "name": self.name, "path": path, "found": self.origin, "hidden_by": hidden_by });
        for name in ["api_version", "attributes", "extensions", "devices", "unusable", "remedy"] {
            entry[name] = self.facts[name].clone();
        }
        entry
    }
}

fn fact_text(name: &str, value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Array(parts) if name.ends_with("_version") => list(parts).replace(", ", "."),
        Json::Array(items) => list(items.iter().map(|item| fact_text("", item))),
        _ => value.to_string(),
    }
}
