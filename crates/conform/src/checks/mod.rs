//! The checks, a module for each group.

mod buffers;
mod devices;
mod donation;
mod errors;
mod events;
mod executables;
mod execution;
mod lifetimes;
mod memories;
mod operations;
mod plugin;
mod programs;
mod serialization;
mod skew;
mod topologies;
mod transfers;

use crate::host::{Host, Library, Result, Stop};
use crate::{Error, Outcome, Verdict, pattern};

type Body = Box<dyn Fn(&mut Library) -> Result>;

pub struct Check {
    /// The group, a slash, and a name within the group.
    pub name: String,
    /// What the plugin must do, as a sentence.
    pub demand: String,
    /// Whether no host could do without this, so that it may not be unsupported.
    pub is_required: bool,
    body: Body,
}

impl Check {
    fn required(&mut self) {
        self.is_required = true;
    }

    pub(crate) fn run(&self, library: &mut Library) -> Outcome {
        let Err(stop) = (self.body)(library) else {
            return Outcome { verdict: Verdict::Passed, detail: String::new() };
        };
        let (verdict, detail) = match stop {
            Stop::Skipped(reason) => (Verdict::Skipped, reason.to_owned()),
            _ if !stop.is_unsupported() => (Verdict::Failed, stop.to_string()),
            _ if self.is_required => (Verdict::Failed, format!("every host needs this, but {stop}")),
            _ => (Verdict::Unsupported, stop.to_string()),
        };
        Outcome { verdict, detail }
    }
}

struct Group {
    name: &'static str,
    checks: Vec<Check>,
}

impl Group {
    fn add(&mut self, name: &str, demand: &str, body: impl Fn(&Host) -> Result + 'static) -> &mut Check {
        self.add_with_library(name, demand, move |library| body(library.host()?))
    }

    /// For a check that opens clients of its own.
    fn add_with_library(
        &mut self,
        name: &str,
        demand: &str,
        body: impl Fn(&mut Library) -> Result + 'static,
    ) -> &mut Check {
        let name = format!("{}/{name}", self.name);
        self.checks.push_mut(Check { name, demand: demand.to_owned(), is_required: false, body: Box::new(body) })
    }
}

/// Every check, the simplest groups first.
pub(crate) fn all_checks() -> Vec<Check> {
    let group = |name, fill: fn(&mut Group)| {
        let mut group = Group { name, checks: Vec::new() };
        fill(&mut group);
        group.checks
    };
    let groups = [
        group("plugin", plugin::fill),
        group("devices", devices::fill),
        group("transfers", transfers::fill),
        group("buffers", buffers::fill),
        group("events", events::fill),
        group("executables", executables::fill),
        group("execution", execution::fill),
        group("memories", memories::fill),
        group("donation", donation::fill),
        group("errors", errors::fill),
        group("serialization", serialization::fill),
        group("topologies", topologies::fill),
        group("lifetimes", lifetimes::fill),
        group("skew", skew::fill),
        group("operations", operations::fill),
    ];
    groups.into_iter().flatten().collect()
}

/// The checks whose names contain any of `filters`, if there are some, and none of `skips`. `*` stands for any text.
pub fn select(filters: &[String], skips: &[String]) -> Result<Vec<Check>, Error> {
    let mut checks = all_checks();
    let has = |check: &Check, part: &String| pattern::matches(&format!("*{part}*"), &check.name);
    if let Some(part) = filters.iter().chain(skips).find(|part| !checks.iter().any(|check| has(check, part))) {
        return Err(Error::NoMatch(part.clone()));
    }
    checks.retain(|check| filters.is_empty() || filters.iter().any(|part| has(check, part)));
    checks.retain(|check| !skips.iter().any(|part| has(check, part)));
    if checks.is_empty() { Err(Error::NothingLeft) } else { Ok(checks) }
}
