//! Writes a recording as an `XSpace`, the protocol buffer that JAX's profiler and XProf read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use prost::Message;
use rustc_hash::FxHashMap;
use tenon_compiler::Plan;

use super::{MAX_EVENTS, Recording, Run};

/// The names of the stats attached to events, with ids from 1. XProf knows the first two, and builds its name scope
/// line from `tf_op`.
const STAT_NAMES: [&str; 5] = ["hlo_module", "tf_op", "source", "kind", "step"];

/// Keeps the plane ids of CPU devices apart from those of an accelerator plugin in the same trace.
const CPU_PLANE_ID_BASE: i64 = 256;

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
    #[prost(string, repeated, tag = "3")]
    warnings: Vec<String>,
}

#[derive(Clone, Message)]
struct Plane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, Metadata>,
}

#[derive(Clone, Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    /// Nanoseconds since 1970.
    #[prost(int64, tag = "3")]
    origin: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

/// Its times are in picoseconds.
#[derive(Clone, Message)]
struct Event {
    #[prost(int64, tag = "1")]
    metadata: i64,
    #[prost(int64, optional, tag = "2")]
    offset: Option<i64>,
    #[prost(int64, tag = "3")]
    duration: i64,
}

/// An `XEventMetadata`, shared by all events of one program or step. Without stats, it also serves as an
/// `XStatMetadata`.
#[derive(Clone, PartialEq, Message)]
struct Metadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    stats: Vec<Stat>,
}

#[derive(Clone, PartialEq, Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(string, tag = "5")]
    text: String,
}

pub(super) fn write(mut recording: Recording) -> Vec<u8> {
    recording.runs.sort_by_key(|run| (run.device, run.time.start));
    let planes = recording.runs.chunk_by(|a, b| a.device == b.device).map(|runs| plane(&recording, runs)).collect();
    let warning = format!("Tenon recorded only the first {MAX_EVENTS} events");
    Space { planes, warnings: recording.is_cut_short.then_some(warning).into_iter().collect() }.encode_to_vec()
}

/// Builds one device's plane from its runs, sorted by start. A track is a pair of lines, for programs and kernels; runs
/// that overlap in time go on separate tracks.
fn plane(recording: &Recording, runs: &[Run]) -> Plane {
    let (platform, device) = runs[0].device;
    // Viewers tell devices apart by a small number, also across plugins, and show only those with a known prefix.
    let id = device as i64 + if platform == "tenon_cpu" { CPU_PLANE_ID_BASE } else { 0 };
    let mut plane = Plane { id, name: format!("/device:CUSTOM:{platform}:{device}"), ..Plane::default() };
    let named = |(id, name): (i64, &str)| (id, Metadata { id, name: name.into(), stats: Vec::new() });
    plane.stat_metadata = (1..).zip(STAT_NAMES).map(named).collect();

    let (started, clock) = recording.started;
    let origin = clock.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let picoseconds = |time: Duration| (time.as_nanos() as i64).saturating_mul(1000);
    let (mut ids, mut ends) = (FxHashMap::default(), Vec::<Instant>::new());
    for run in runs {
        let track = ends.iter().position(|&end| end <= run.time.start).unwrap_or(ends.len());
        if track == ends.len() {
            ends.push(run.time.end);
            for name in ["Programs", "Kernels"] {
                let name = if track == 0 { name.into() } else { format!("{name} {}", track + 1) };
                plane.lines.push(Line { id: plane.lines.len() as i64, name, origin, events: Vec::new() });
            }
        }
        ends[track] = run.time.end;
        let mut add = |step: Option<usize>, time: &Range<Instant>| {
            let id = *ids.entry((Arc::as_ptr(&run.plan), step)).or_insert_with(|| {
                let id = plane.event_metadata.len() as i64 + 1;
                plane.event_metadata.insert(id, Metadata { id, ..metadata(&run.plan, step)? });
                Some(id)
            });
            let (offset, duration) = (Some(picoseconds(time.start - started)), picoseconds(time.end - time.start));
            let events = &mut plane.lines[2 * track + usize::from(step.is_some())].events;
            events.extend(id.map(|metadata| Event { metadata, offset, duration }));
        };
        add(None, &run.time);
        run.steps.iter().for_each(|(step, time)| add(Some(*step), time));
    }
    plane
}

/// `None` for a step that is not worth showing.
fn metadata(plan: &Plan, step: Option<usize>) -> Option<Metadata> {
    let Some(step) = step else { return Some(Metadata { name: plan.name.clone(), ..Metadata::default() }) };
    let (kind, location) = plan.describe(&plan.steps[step])?;
    let location = location.cloned().unwrap_or_default();
    let name = location.name.as_deref().unwrap_or(&kind).to_owned();
    let texts = [
        Some(plan.name.clone()),
        location.name.map(|name| format!("{name}:")),
        location.source.map(|source| source.to_string()),
        Some(kind),
        Some(step.to_string()),
    ];
    let stats = (1..).zip(texts).filter_map(|(name, text)| Some(Stat { name, text: text? })).collect();
    Some(Metadata { id: 0, name, stats })
}
