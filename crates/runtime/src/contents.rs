//! A shared reference to an array that may still be being computed.

use std::sync::{Arc, OnceLock};

use tenon_sdk::{Event, Promise, Result};

use crate::memory::Block;
use crate::run::Submitted;

/// Buffers, queued work and external references all hold a block through a `Contents` or through its `Arc`. So a run
/// that holds the only reference may overwrite the block in place.
#[derive(Clone)]
pub(crate) enum Contents {
    Present(Arc<Block>),
    Promised {
        /// Succeeds once the slot is filled, and all work that writes the block is on its device's stream.
        queued: Event,
        /// Succeeds once that work is over. On a device without a stream, the two are one event.
        ready: Event,
        slot: Slot,
    },
}

type Slot = Arc<OnceLock<Arc<Block>>>;

impl Contents {
    /// Contents that the returned [`Delivery`] will supply, and the event with which all of them are ready.
    pub fn promise(count: usize, has_stream: bool) -> (Vec<Self>, Event, Delivery) {
        let (ready, finish) = Event::pending();
        let (queued, queue) = has_stream.then(Event::pending).unzip();
        let (queued, slots) =
            (queued.unwrap_or(ready.clone()), (0..count).map(|_| Slot::default()).collect::<Vec<_>>());
        let promised = |slot| Self::Promised { queued: queued.clone(), ready: ready.clone(), slot: Arc::clone(slot) };
        (slots.iter().map(promised).collect(), ready, Delivery { slots, queue, finish })
    }

    pub fn ready(&self) -> Event {
        match self {
            Self::Present(_) => Event::ready(),
            Self::Promised { ready, .. } => ready.clone(),
        }
    }

    /// Whether a run on the same device could take the array without waiting.
    pub fn is_queued(&self) -> bool {
        match self {
            Self::Present(_) => true,
            Self::Promised { queued, .. } => queued.is_ready(),
        }
    }

    /// Gives a promised array its memory now, so that its address is known before its contents are. The delivery then
    /// copies into that memory. `None` if the array is there already.
    ///
    /// The host must be able to address both that memory and the one that will be delivered, and the device
    /// must have no stream.
    pub fn reserve(&self, allocate: impl FnOnce() -> Result<Block>) -> Option<Arc<Block>> {
        let Self::Promised { slot, .. } = self else { return None };
        let block = Arc::new(allocate().ok()?);
        Some(Arc::clone(slot.get_or_init(|| block)))
    }

    /// Waits until the block is complete.
    pub async fn resolve(self) -> Result<Arc<Block>> {
        let (block, ready) = self.resolve_in_stream().await?;
        if let Some(ready) = ready {
            ready.await?;
        }
        Ok(block)
    }

    /// Waits until later work on the device's stream may use the block. If the block is not yet complete, also gives the
    /// event that will say whether it was computed.
    pub async fn resolve_in_stream(self) -> Result<(Arc<Block>, Option<Event>)> {
        let (queued, ready, slot) = match self {
            Self::Present(block) => return Ok((block, None)),
            Self::Promised { queued, ready, slot } => (queued, ready, slot),
        };
        queued.await?;
        let block = Arc::clone(slot.get().expect("the slot is filled before the event succeeds"));
        if ready.is_ready() { ready.await.map(|()| (block, None)) } else { Ok((block, Some(ready))) }
    }
}

/// Supplies promised contents. Dropping it fails them.
pub(crate) struct Delivery {
    slots: Vec<Slot>,
    queue: Option<Promise>,
    finish: Promise,
}

impl Delivery {
    /// Supplies complete blocks.
    pub fn deliver(self, outcome: Result<impl IntoIterator<Item = Arc<Block>>>) {
        let (outcome, finish) = self.deliver_queued(outcome);
        finish.complete(outcome);
    }

    /// Supplies a run's results at once. If the device is still computing them, the future makes them ready.
    pub fn deliver_run(self, outcome: Result<Submitted>) -> Option<impl Future<Output = ()> + Send + 'static> {
        let Ok(Submitted { results, completion: Some(completion) }) = outcome else {
            self.deliver(outcome.map(|submitted| submitted.results));
            return None;
        };
        let (_, finish) = self.deliver_queued(Ok(results));
        Some(async move { finish.complete(completion.await) })
    }

    fn deliver_queued(self, outcome: Result<impl IntoIterator<Item = Arc<Block>>>) -> (Result<()>, Promise) {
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
        if let Some(queue) = self.queue {
            queue.complete(outcome.clone());
        }
        (outcome, self.finish)
    }
}
