//! Collectives in the host's memory. Members in this process read each other's buffers, and the rest send messages.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tenon_ir::{Exchange, MemorySpace, Reduction};
use tenon_sdk::Result;

use super::fold::{copy, fold};
use super::member::{GroupBuffers, Participant};
use super::rendezvous::MemberBuffers;
use crate::device::{Address, DeviceError, Place};
use crate::links::Message;

impl Participant<'_> {
    /// # Safety
    ///
    /// As for [`Member::exchange`](super::Member::exchange). The host can address the buffers, and the input is
    /// complete.
    pub async unsafe fn on_host(&self, own: MemberBuffers) -> Result<()> {
        let (group_buffers, _) = self.publish(own).await?;
        self.work_then_barrier(async {
            // SAFETY: by each member's caller, and no member passes the closing barrier before all have done their
            // work.
            unsafe {
                match self.kind.exchange {
                    Exchange::AllReduce(reduction) | Exchange::ReduceScatter(reduction) => {
                        self.reduce(reduction, own, &group_buffers).await
                    }
                    _ => self.rearrange(own, &group_buffers).await,
                }
            }
        })
        .await
    }

    /// For a device that can copy only whole buffers, and only to and from the host.
    ///
    /// # Safety
    ///
    /// As for [`Member::exchange`](super::Member::exchange), and the input is complete.
    pub async unsafe fn through_host(&self, own: MemberBuffers) -> Result<()> {
        let (owner, mut output) = (self.member.owner(), try_with_capacity(self.output_bytes())?);
        output.resize(self.output_bytes(), 0);
        // SAFETY: by the caller. The copies have the buffers' sizes, and outlive any message.
        unsafe {
            let input = owner.read(own.input, self.kind.bytes).await?;
            let [from, to] = [input.as_ptr(), output.as_mut_ptr()]
                .map(|start| Place { space: MemorySpace::UnpinnedHost, address: Address::from_pointer(start) });
            if let Err(error) = self.on_host(MemberBuffers { input: from, output: to, ..own }).await {
                self.release((input, output));
                return Err(error);
            }
            owner.write(&output, own.output).await
        }
    }

    /// # Safety
    ///
    /// The published buffers stay valid until the group's next barrier.
    async unsafe fn rearrange(&self, own: MemberBuffers, group_buffers: &GroupBuffers) -> Result<()> {
        let (mut messages, threads) = (self.outgoing(own), self.member.owner().device.threads());
        if self.gets_zeros() {
            // SAFETY: by the caller.
            unsafe { own.output.address.pointer::<u8>().write_bytes(0, self.kind.bytes) };
        }
        for from in self.positions() {
            let Some(piece) = self.piece(from, self.position) else { continue };
            let to = own.output.address.offset(self.offset(from));
            match group_buffers[from] {
                // SAFETY: by the caller. Inputs are only read, and each member writes its own output.
                Some(buffers) => unsafe { copy(threads, buffers.input.address.offset(piece.start), to, piece.len()) },
                None => messages.push(self.message(true, from, to, 0..piece.len())),
            }
        }
        // SAFETY: as above.
        unsafe { self.post(&messages) }.await
    }

    /// # Safety
    ///
    /// The published buffers stay valid until the group's next barrier.
    async unsafe fn reduce(
        &self,
        reduction: Reduction,
        own: MemberBuffers,
        group_buffers: &GroupBuffers,
    ) -> Result<()> {
        let (piece, is_shared) =
            (self.piece(self.position, self.position), matches!(self.kind.exchange, Exchange::AllReduce(_)));
        let Range { start, end } = piece.clone().unwrap_or_default();
        let mut received = try_with_capacity((end - start) * self.remote().count())?;
        let (mut messages, mut next) = (self.outgoing(own), Address::from_pointer(received.as_mut_ptr()));
        let mut sources = SmallVec::<[Address; 8]>::new();
        for (from, buffers) in group_buffers.iter().enumerate().filter(|_| piece.is_some()) {
            sources.push(buffers.map_or(next, |buffers| buffers.input.address.offset(start)));
            if buffers.is_none() {
                messages.push(self.message(true, from, next, 0..end - start));
                next = next.offset(end - start);
            }
        }
        // SAFETY: by the caller, and `received` has room and outlives the messages.
        if let Err(error) = unsafe { self.post(&messages) }.await {
            self.release(received);
            return Err(error);
        }
        let destinations: SmallVec<[Address; 8]> = match is_shared {
            true => group_buffers.iter().flatten().map(|buffers| buffers.output.address.offset(start)).collect(),
            false => [own.output.address].into_iter().collect(),
        };
        let threads = self.member.owner().device.threads();
        // SAFETY: by the caller. No other member touches this piece of any array in this process.
        unsafe { fold(threads, (reduction, self.kind.element), &sources, &destinations, end - start) };
        if !is_shared {
            return Ok(());
        }

        messages.clear();
        for other in self.remote() {
            messages
                .extend(self.piece(other, other).map(|theirs| self.message(true, other, own.output.address, theirs)));
            messages.extend(piece.clone().map(|ours| self.message(false, other, own.output.address, ours)));
        }
        // SAFETY: by the caller. The pieces of other processes have been sent, so their memory may be overwritten.
        unsafe { self.post(&messages) }.await
    }

    /// The positions of the members in other processes.
    fn remote(&self) -> impl Iterator<Item = usize> {
        self.positions().filter(|&position| self.group.local_ranks[position].is_none())
    }

    /// The messages with the pieces of this member's input that other processes need.
    fn outgoing(&self, own: MemberBuffers) -> Vec<Message> {
        let message = |to| Some(self.message(false, to, own.input.address, self.piece(self.position, to)?));
        self.remote().filter_map(message).collect()
    }

    fn message(&self, is_incoming: bool, other: usize, array: Address, range: Range<usize>) -> Message {
        let exchanges = &self.member.exchanges;
        let (other, own) = (&exchanges.world.devices[self.group.ids[other]], self.member.owner().index);
        let (from, to) = if is_incoming { (other.index as usize, own) } else { (own, other.index as usize) };
        Message {
            is_incoming,
            process: other.process as usize,
            pair: from * exchanges.max_local_devices + to,
            pairs: exchanges.max_local_devices * exchanges.max_local_devices,
            label: self.kind.label,
            address: array.offset(range.start),
            bytes: range.len(),
        }
    }

    /// # Safety
    ///
    /// As for [`Messenger::post`](crate::links::Messenger::post).
    async unsafe fn post(&self, messages: &[Message]) -> Result<()> {
        let Some(messenger) = self.member.exchanges.messenger.as_ref().filter(|_| !messages.is_empty()) else {
            return Ok(());
        };
        messenger.check()?;
        self.member.has_messages_in_flight.store(true, Relaxed);
        // SAFETY: by the caller.
        self.member.owner().complete(unsafe { messenger.post(messages) }).await?;
        self.member.has_messages_in_flight.store(false, Relaxed);
        Ok(())
    }

    /// Frees memory after a failure, unless a message may still use it.
    fn release<T>(&self, memory: T) {
        if self.member.has_messages_in_flight() {
            std::mem::forget(memory);
        }
    }
}

/// An empty vector with this capacity.
fn try_with_capacity(bytes: usize) -> Result<Vec<u8>> {
    let mut try_with_capacity = Vec::new();
    try_with_capacity.try_reserve_exact(bytes).map_err(|_| DeviceError::OutOfMemory { bytes })?;
    Ok(try_with_capacity)
}
