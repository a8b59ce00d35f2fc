//! `tenon devices`.

use serde_json::json;
use tenon_loader::{Attributes, Device};

use super::{attributes_json, json_text};
use crate::error::Result;
use crate::program::if_supported;
use crate::selection::Selection;
use crate::table::{align, list};

#[derive(clap::Args)]
pub struct Options {
    /// Also list the CPU device that is colocated with each accelerator
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct DeviceListing {
    platform: String,
    /// The number that an accelerator shares with the CPU device that is paired with it. Only `--all` asks for it.
    colocation_id: Option<i64>,
    id: i32,
    kind: String,
    memories: Vec<String>,
    attributes: Attributes,
}

pub fn execute(selection: &Selection, options: &Options) -> Result<String> {
    let client = selection.client()?;
    let entries: Vec<_> = if options.all {
        client
            .all_devices()?
            .iter()
            .map(|it| DeviceListing::read(&it.device, it.colocation_id))
            .collect::<Result<_>>()?
    } else {
        client.devices().iter().map(|device| DeviceListing::read(device, None)).collect::<Result<_>>()?
    };
    let (platform, version) = (client.platform_name(), client.platform_version());
    if options.json {
        let devices: Vec<_> = entries.iter().map(|entry| entry.json(options.all)).collect();
        return Ok(json_text(&json!({ "platform": platform, "version": version, "devices": devices })));
    }
    let mut rows = vec![["platform", "colocation", "id", "kind", "memories", "attributes"].map(String::from)];
    rows.extend(entries.iter().map(DeviceListing::row));
    let table = if options.all {
        align(&rows)
    } else {
        align(&rows.into_iter().map(|[_, _, rest @ ..]| rest).collect::<Vec<_>>())
    };
    Ok(format!("{platform}: {version}\n\n{table}"))
}

impl DeviceListing {
    fn read(device: &Device, colocation_id: Option<i64>) -> Result<Self> {
        let memories = if_supported(device.memories())?.unwrap_or_default();
        Ok(Self {
            platform: device.client().platform_name().into(),
            colocation_id,
            id: device.id(),
            kind: device.kind().into(),
            memories: memories.iter().map(|memory| memory.kind().into()).collect(),
            attributes: if_supported(device.attributes())?.unwrap_or_default(),
        })
    }

    fn row(&self) -> [String; 6] {
        let attributes = self.attributes.iter().map(|(name, value)| format!("{name}={value}"));
        let colocation = list(self.colocation_id);
        [
            self.platform.clone(),
            colocation,
            self.id.to_string(),
            self.kind.clone(),
            list(&self.memories),
            list(attributes),
        ]
    }

    fn json(&self, all: bool) -> serde_json::Value {
        let attributes = attributes_json(&self.attributes);
        let mut entry =
            json!({ "id": self.id, "kind": self.kind, "memories": self.memories, "attributes": attributes });
        if all {
            (entry["platform"], entry["colocation_id"]) = (json!(self.platform), json!(self.colocation_id));
        }
        entry
    }
}
