//! The graphs of one program. Launching a graph costs about as much as launching two kernels, however many it holds.
//!
//! A graph has its addresses built in, so its key lists every command and address. Capturing a graph costs several
//! plain launches of the sequence, so only a sequence that repeats is captured.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::stream::Owned;

/// Bounds the driver memory that one program's graphs hold.
const MAX_GRAPHS: usize = 32;
/// Bounds the table of sequences that have no graph yet, which is cleared when full.
const MAX_TRACKED_SEQUENCES: usize = 1024;
/// A graph that is replayed fewer times than this has cost more than it saved.
const WORTHWHILE_REPLAYS: u64 = 8;

#[derive(Default)]
pub(super) struct Graphs {
    entries: FxHashMap<Vec<usize>, CachedGraph>,
    /// How often each sequence without a graph has been submitted, by the hash of its key.
    repeat_counts: FxHashMap<u64, u64>,
    /// How many graphs were evicted before paying off. Each one raises the repeats needed for a capture.
    wasted: u64,
    clock: u64,
}

struct CachedGraph {
    /// `None` if the driver would not make one.
    graph: Option<Arc<Owned>>,
    last_used: u64,
    replays: u64,
}

impl Graphs {
    /// The graph for a sequence. Captures one if the sequence has now repeated often enough.
    pub fn find(&mut self, key: &[usize], capture: impl FnOnce() -> Option<Owned>) -> Option<Arc<Owned>> {
        self.clock += 1;
        if let Some(entry) = self.entries.get_mut(key) {
            entry.last_used = self.clock;
            entry.replays += 1;
            return entry.graph.clone();
        }
        if self.repeat_counts.len() == MAX_TRACKED_SEQUENCES {
            self.repeat_counts.clear();
        }
        let hash = FxBuildHasher.hash_one(key);
        let repeat_counts = self.repeat_counts.entry(hash).or_default();
        *repeat_counts += 1;
        if *repeat_counts < 2 + self.wasted {
            return None;
        }
        self.repeat_counts.remove(&hash);

        if self.entries.len() == MAX_GRAPHS {
            let oldest = self.entries.values().map(|entry| entry.last_used).min();
            let evicted = self.entries.extract_if(|_, entry| Some(entry.last_used) == oldest).next();
            self.wasted += u64::from(evicted.is_some_and(|(_, entry)| entry.replays < WORTHWHILE_REPLAYS));
        }
        let graph = capture().map(Arc::new);
        self.entries.insert(key.to_vec(), CachedGraph { graph: graph.clone(), last_used: self.clock, replays: 0 });
        graph
    }
}
