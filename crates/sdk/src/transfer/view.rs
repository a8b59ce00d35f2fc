//! An array that another library holds in a device's memory.

use crate::{Promise, Shape};

/// A dense, row-major array that the host lends, to be read and never written. Dropping it gives the memory back.
#[derive(Debug)]
pub struct DeviceView {
    pub(crate) shape: Shape,
    pub(crate) address: usize,
    pub(crate) stream: usize,
    pub(crate) released: Option<Promise>,
}

impl DeviceView {
    /// The array's type.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Where it starts, which need not be aligned.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The vendor's stream whose work so far must end before the array is read. Zero is the default stream.
    pub fn stream(&self) -> usize {
        self.stream
    }
}

impl Drop for DeviceView {
    fn drop(&mut self) {
        if let Some(promise) = self.released.take() {
            promise.complete(Ok(()));
        }
    }
}
