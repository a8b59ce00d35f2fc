//! What the fuzz targets share: the real runtime and CPU backend, in memory that shows a stray access.
//!
//! # Invariants
//!
//! - A target passes if its input is refused, or compiles and runs within its buffers.
//! - A panic, a fault, an `INTERNAL` error, a timeout or a large allocation is a finding.

mod guarded;
mod mutation;
mod program;

use std::sync::LazyLock;

pub use mutation::replace_word;
pub use program::exercise;
use tenon_cpu::isa::Isa;
use tenon_loader::{Client, ClientOptions, ErrorCode, Plugin};
use tenon_runtime::Runtime;

const DEVICES: usize = 8;

/// One for each instruction set that this processor has.
static CLIENTS: LazyLock<Vec<Client>> = LazyLock::new(|| {
    // SAFETY: the SDK's tables live for ever.
    let plugin = unsafe { Plugin::from_table(tenon_sdk::function_table::<Runtime<guarded::GuardedCpu>>()) }.unwrap();
    // The reference evaluator has no bound on its time.
    let options = ClientOptions::new().set("cpu_devices", DEVICES as i64).set("threads", 1).set("fallback", "deny");
    Isa::available().map(|isa| plugin.client_with(&options.clone().set("cpu_isa", isa.name())).unwrap()).collect()
});

/// The input picks the instruction set, so that a finding repeats.
pub fn client(input: &[u8]) -> &'static Client {
    &CLIENTS[input.len() % CLIENTS.len()]
}

/// Lets any refusal pass but one that blames Tenon.
#[track_caller]
pub fn unless_refused<T>(outcome: tenon_loader::Result<T>) -> Option<T> {
    if let Err(error) = &outcome {
        assert!(error.code() != ErrorCode::Internal, "{error}");
    }
    outcome.ok()
}
