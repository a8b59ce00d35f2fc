//! The key-value store through which the processes of a job find each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use crate::boundary::StoreCallbacks;
use crate::{Error, ErrorCode, Result};

/// A store that the host keeps for all the processes of a job. It answers until the host destroys the client. Cloning
/// is cheap.
#[derive(Clone)]
pub struct KeyValueStore(Arc<RwLock<Option<StoreCallbacks>>>);

impl KeyValueStore {
    pub(crate) fn new(callbacks: StoreCallbacks) -> Self {
        Self(Arc::new(RwLock::new(Some(callbacks))))
    }

    /// Stores a value. A host may refuse a key that already has one.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.with(|callbacks| callbacks.put(key, value))
    }

    /// Blocks until some process has stored a value under the key, and fails if none has within `timeout`.
    pub fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.with(|callbacks| callbacks.get(key, timeout))
    }

    fn with<T>(&self, call: impl FnOnce(&StoreCallbacks) -> Result<T>) -> Result<T> {
        let gone = || Error::new(ErrorCode::FailedPrecondition, "the client is closed, and with it the host's store");
        call(self.0.read_recursive().as_ref().ok_or_else(gone)?)
    }

    /// Waits for the calls under way, and refuses any more.
    pub(crate) fn close(&self) {
        *self.0.write() = None;
    }
}

impl fmt::Debug for KeyValueStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeyValueStore").finish_non_exhaustive()
    }
}
