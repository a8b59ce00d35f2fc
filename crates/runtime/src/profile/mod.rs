//! Gathers the timings of runs while a host asks for them.

mod space;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use tenon_compiler::Plan;
use tenon_sdk::fork::Mutex;
use tenon_sdk::{Profiler, Result};

/// The most events in a recording. Trace viewers load about this many, and a long loop could otherwise exhaust memory.
pub(crate) const MAX_EVENTS: usize = 1 << 20;

pub(crate) static RECORDER: Recorder = Recorder { is_on: AtomicBool::new(false), recording: Mutex::new(None) };

pub(crate) struct Recorder {
    is_on: AtomicBool,
    recording: Mutex<Option<Recording>>,
}

struct Recording {
    started: (Instant, SystemTime),
    runs: Vec<Run>,
    events: usize,
    is_cut_short: bool,
}

/// A run that has ended.
pub(crate) struct Run {
    pub plan: Arc<Plan>,
    /// The platform, and the position among its devices.
    pub device: (&'static str, usize),
    pub time: Range<Instant>,
    /// Each executed step's position in the plan, with its start and end.
    pub steps: Vec<(usize, Range<Instant>)>,
    pub is_cut_short: bool,
}

impl Recorder {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn add(&self, mut run: Run) {
        let mut recording = self.recording.lock();
        let Some(recording) = recording.as_mut().filter(|it| it.started.0 <= run.time.start) else { return };
        let room = MAX_EVENTS.saturating_sub(recording.events);
        if run.is_cut_short || run.steps.len() >= room {
            recording.is_cut_short = true;
            self.is_on.store(false, Relaxed);
            run.steps.truncate(room);
        }
        recording.events += 1 + run.steps.len();
        recording.runs.push(run);
    }
}

impl Profiler for Recorder {
    fn start(&self) -> Result<()> {
        let started = (Instant::now(), SystemTime::now());
        *self.recording.lock() = Some(Recording { started, runs: Vec::new(), events: 0, is_cut_short: false });
        self.is_on.store(true, Relaxed);
        Ok(())
    }

    fn stop(&self) -> Result<Vec<u8>> {
        self.is_on.store(false, Relaxed);
        let recording = self.recording.lock().take();
        Ok(recording.map(space::write).unwrap_or_default())
    }
}
