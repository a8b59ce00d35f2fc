//! Asynchronous collectives in the form that JAX gives them from 0.11.1 on: a pair of custom calls, such as
//! `all-gather-start` and `all-gather-done`, with the settings as JSON.
//!
//! The collective runs at its start, so a future is just its value. The same holds for `stablehlo.async_start`.

use std::rc::Rc;

use serde_json::Value as Json;
use tenon_ir::{ElementType, TensorType, Value, Values};

use super::Importer;
use crate::error::{Result, error};
use crate::syntax::{Attribute, Definitions, Dictionary, Elements, Name, Operation};

/// The start of a custom call's name, and the operation that it stands for.
const COLLECTIVES: [(&str, &str); 6] = [
    ("all-gather", "all_gather"),
    ("all-reduce", "all_reduce"),
    ("all-to-all", "all_to_all"),
    ("collective-broadcast", "collective_broadcast"),
    ("collective-permute", "collective_permute"),
    ("reduce-scatter", "reduce_scatter"),
];

/// The name of a setting, and that of the operation's attribute.
const SETTINGS: [(&str, &str); 8] = [
    ("all_gather_dimension", "all_gather_dim"),
    ("channel_id", "channel_id"),
    ("concat_dimension", "concat_dimension"),
    ("permutation", "source_target_pairs"),
    ("replica_groups", "replica_groups"),
    ("scatter_dimension", "scatter_dimension"),
    ("split_dimension", "split_dimension"),
    ("use_global_device_ids", "use_global_device_ids"),
];

/// The collective that a custom call names, if its name ends in `suffix`.
pub fn collective(target: &[u8], suffix: &str) -> Option<&'static str> {
    let stem = target.strip_suffix(suffix.as_bytes())?;
    COLLECTIVES.iter().find(|(known, _)| known.as_bytes() == stem).map(|&(_, operation)| operation)
}

/// A number, a truth value, or a matrix of devices.
fn attribute(setting: &Json) -> Option<Attribute<'static>> {
    let Some(rows) = setting.as_array() else {
        return setting.as_i64().or(setting.as_bool().map(i64::from)).map(Attribute::from_integer);
    };
    let rows: Vec<_> = rows.iter().map(Json::as_array).collect::<Option<_>>()?;
    let numbers: Vec<i64> = rows.iter().copied().flatten().map(Json::as_i64).collect::<Option<_>>()?;
    let width = rows.first().map_or(0, |row| row.len());
    let ty =
        rows.iter().all(|row| row.len() == width).then(|| TensorType::new(ElementType::I64, &[rows.len(), width]))?;
    let bytes = numbers.into_iter().flat_map(i64::to_le_bytes).collect();
    Some(Attribute::Elements(Rc::new(Elements::new(&ty, bytes).ok()?)))
}

impl<'p> Importer<'p> {
    pub(super) fn start_collective(
        &mut self,
        call: &Operation<'p>,
        name: &'static str,
        operands: &[Value],
    ) -> Result<Values> {
        let text =
            call.attribute("mhlo.frontend_attributes").and_then(|it| it.field("async_collective_config")?.text());
        let text = text.ok_or_else(|| error!(Invalid, "the attribute `async_collective_config` is missing"))?;
        self.charge(text.len() / 16)?;
        let settings: Json = serde_json::from_slice(text)
            .map_err(|reason| error!(Invalid, "`async_collective_config` is not JSON: {reason}"))?;
        let mut properties = Vec::new();
        for (key, renamed) in SETTINGS {
            if let Some(setting) = settings.get(key) {
                let wrong = || error!(Invalid, "the setting `{key}` must be a number or a matrix of numbers");
                properties.push((renamed.into(), attribute(setting).ok_or_else(wrong)?));
            }
        }
        let operation = Operation {
            name: Name { dialect: "stablehlo", operation: name },
            operands: call.operands.clone(),
            results: Definitions::default(),
            properties: Dictionary::new(properties)?,
            attributes: Dictionary::default(),
            regions: Vec::new(),
            location: call.location,
        };
        let combiner = super::collective::reduces(name).then(|| self.called_scalar_function(call)).transpose()?;
        self.collective_with(&operation, combiner, operands)
    }
}
