//! A plugin's profile: reading its `XSpace`, adding up its kernels, and writing it as a trace that Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, Write};

use prost::Message;
use serde_json::{Map, Value, json};

/// The lines whose events are whole runs, in Tenon's plugins and in XLA's.
const PROGRAM_LINES: [&str; 2] = ["Programs", "XLA Modules"];

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
    #[prost(string, repeated, tag = "3")]
    pub warnings: Vec<String>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    subjects: BTreeMap<i64, Subject>,
    #[prost(btree_map = "int64, message", tag = "5")]
    detail_names: BTreeMap<i64, Subject>,
}

#[derive(Message)]
struct Line {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    origin_nanoseconds: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    subject: i64,
    #[prost(int64, tag = "2")]
    offset_picoseconds: i64,
    #[prost(int64, tag = "3")]
    picoseconds: i64,
}

#[derive(PartialEq, Message)]
struct Subject {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    details: Vec<Detail>,
}

#[derive(PartialEq, Message)]
struct Detail {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(string, optional, tag = "5")]
    text: Option<String>,
}

/// All the events of one kernel.
pub struct Kernel<'a> {
    pub name: &'a str,
    pub details: BTreeMap<&'a str, &'a str>,
    pub calls: usize,
    pub seconds: f64,
}

impl Plane {
    fn kernel(&self, subject: i64) -> Kernel<'_> {
        let subject = self.subjects.get(&subject);
        let details = subject.into_iter().flat_map(|subject| &subject.details);
        let details = details.filter_map(|it| Some((&*self.detail_names.get(&it.name)?.name, it.text.as_deref()?)));
        Kernel { name: subject.map_or("", |it| &it.name), details: details.collect(), calls: 0, seconds: 0.0 }
    }
}

impl Profile {
    /// The kernels, in descending order of total time.
    pub fn kernels(&self) -> Vec<Kernel<'_>> {
        let mut kernels = BTreeMap::new();
        for (position, plane) in self.planes.iter().enumerate() {
            let lines = plane.lines.iter().filter(|line| !PROGRAM_LINES.iter().any(|it| line.name.starts_with(it)));
            for event in lines.flat_map(|line| &line.events) {
                let kernel = kernels.entry((position, event.subject)).or_insert_with(|| plane.kernel(event.subject));
                kernel.calls += 1;
                kernel.seconds += event.picoseconds.max(0) as f64 * 1e-12;
            }
        }
        let mut kernels: Vec<_> = kernels.into_values().collect();
        kernels.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        kernels
    }

    /// Writes Chrome's JSON format, whose times are in microseconds.
    pub fn write_trace(&self, out: &mut impl Write) -> io::Result<()> {
        let origin = self.planes.iter().flat_map(|plane| &plane.lines).map(|line| line.origin_nanoseconds).min();
        writeln!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        let mut separator = "";
        let mut write = |record: Value| write!(out, "{}{record}", std::mem::replace(&mut separator, ",\n"));
        for (process, plane) in (1..).zip(&self.planes) {
            write(json!({"ph": "M", "pid": process, "name": "process_name", "args": {"name": plane.name}}))?;
            for (thread, line) in (1..).zip(&plane.lines) {
                let name = json!({"name": line.name});
                write(json!({"ph": "M", "pid": process, "tid": thread, "name": "thread_name", "args": name}))?;
                let start = line.origin_nanoseconds.abs_diff(origin.unwrap_or_default()) as f64 / 1e3;
                for event in &line.events {
                    let Kernel { name, details, .. } = plane.kernel(event.subject);
                    let details: Map<_, _> = details.into_iter().map(|(key, text)| (key.into(), text.into())).collect();
                    write(json!({
                        "ph": "X", "pid": process, "tid": thread, "name": name, "args": details,
                        "ts": start + event.offset_picoseconds as f64 / 1e6, "dur": event.picoseconds as f64 / 1e6,
                    }))?;
                }
            }
        }
        writeln!(out, "\n]}}")
    }
}
