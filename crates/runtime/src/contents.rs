//! A shared reference to an array that may still be being computed.

use std::sync::{Arc, OnceLock};

use tenon_sdk::{Event, Promise, Result};

use crate::memory::Block;

/// Buffers, queued work and external references all hold a block through a `Contents` or through its `Arc`. So a run
/// that holds the only reference may overwrite the block in place.
#[derive(Clone)]
pub(crate) enum Contents {
    Present(Arc<Block>),
    /// The slot is filled before the event succeeds.
    Promised(Event, Slot),
}

type Slot = Arc<OnceLock<Arc<Block>>>;

impl Contents {
    /// Contents that the returned [`Delivery`] will supply, all with one event.
    pub fn promise(count: usize) -> (Vec<Self>, Event, Delivery) {
        let (event, promise) = Event::pending();
        let slots: Vec<Slot> = (0..count).map(|_| Slot::default()).collect();
        let contents = slots.iter().map(|slot| Self::Promised(event.clone(), Arc::clone(slot))).collect();
        (contents, event, Delivery { slots, promise })
    }

    pub fn ready(&self) -> Event {
        match self {
            Self::Present(_) => Event::ready(),
            Self::Promised(event, _) => event.clone(),
        }
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Self::Present(_) => true,
            Self::Promised(event, _) => event.is_ready(),
        }
    }

    /// Gives a promised array its memory now, so that its address is known before its contents are. The delivery then
    /// copies into that memory. `None` if the array is there already.
    ///
    /// The host must be able to address both that memory and the one that will be delivered.
    pub fn reserve(&self, allocate: impl FnOnce() -> Result<Block>) -> Option<Arc<Block>> {
        let Self::Promised(_, slot) = self else { return None };
        let block = Arc::new(allocate().ok()?);
        Some(Arc::clone(slot.get_or_init(|| block)))
    }

    /// Waits for the block.
    pub async fn resolve(self) -> Result<Arc<Block>> {
        match self {
            Self::Present(block) => Ok(block),
            Self::Promised(event, slot) => {
                event.await?;
                Ok(Arc::clone(slot.get().expect("the slot is filled before the event succeeds")))
            }
        }
    }
}

/// Supplies promised contents. Dropping it fails them.
pub(crate) struct Delivery {
    slots: Vec<Slot>,
    promise: Promise,
}

impl Delivery {
    pub fn deliver(self, outcome: Result<impl IntoIterator<Item = Arc<Block>>>) {
        // Drop the slots before waking any waiter, so that the next run holds the only reference to its donated
        // arguments.
        let outcome = outcome.map(|blocks| {
            for (slot, block) in self.slots.into_iter().zip(blocks) {
                let kept = slot.get_or_init(|| Arc::clone(&block));
                if !Arc::ptr_eq(kept, &block) {
                    // SAFETY: `reserve` has put a block of the same size there, which the host can address like this
                    // one, and which nobody reads before the promise completes.
                    unsafe {
                        let contents = block.contents();
                        kept.place()
                            .address
                            .pointer::<u8>()
                            .copy_from_nonoverlapping(contents.as_ptr(), contents.len());
                    }
                }
            }
        });
        self.promise.complete(outcome);
    }
}
