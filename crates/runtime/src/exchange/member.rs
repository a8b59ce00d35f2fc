//! One device's part in the collectives of one run.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tenon_ir::MemorySpace;
use tenon_sdk::{Error, ErrorCode, Result};

use super::party::{Offer, Party};
use super::{Exchanges, Group, Kind};
use crate::device::{Address, Place};
use crate::links::{CallMember, CollectiveCall, CollectiveLibrary, Links};
use crate::memory::DeviceState;
use crate::run::{Dispatcher, Ticket};
use crate::scheduler::catch;

/// The meeting of all the members before a run's first step. The others have the numbers of their kinds.
const OPENING: usize = usize::MAX;

/// Dropping it tells the others that it will come to no more meetings.
pub(crate) struct Member {
    pub(super) exchanges: Arc<Exchanges>,
    party: Arc<Party>,
    seat: usize,
    pub(super) has_messages_under_way: AtomicBool,
}

/// A member's part in one collective.
pub(super) struct Part<'a> {
    pub member: &'a Member,
    pub kind: &'a Kind,
    pub group: &'a Group,
    pub position: usize,
    meeting: usize,
}

impl Member {
    pub(super) fn new(exchanges: &Arc<Exchanges>, party: &Arc<Party>, seat: usize) -> Self {
        party.take_seat(seat);
        Self { exchanges: Arc::clone(exchanges), party: Arc::clone(party), seat, has_messages_under_way: false.into() }
    }

    pub(super) fn owner(&self) -> &Arc<DeviceState> {
        &self.exchanges.devices[self.seat]
    }

    /// Waits until the run may begin. It is called once this member's arguments are ready.
    pub async fn begin(&self, needs_ticket: bool) -> Result<Option<Arc<Ticket>>> {
        let _ = self.party.previous.clone().await;
        self.check_library()?;
        self.exchanges.messenger.as_ref().map_or(Ok(()), |messenger| messenger.check())?;
        if !needs_ticket {
            return Ok(None);
        }
        // Every member must have its arguments before the run takes a ticket, or later runs could wait for ever.
        self.party.meet(self.seat, OPENING, 0..self.exchanges.devices.len(), None, false).await?;
        let ticket = self.party.ticket.get_or_init(|| Ticket::reserve(&self.exchanges.devices[0]));
        Ok(Some(Arc::clone(ticket).wait().await))
    }

    /// Fails if the vendor's library has, since the work that it was given may then have left anything in its buffers.
    pub fn check_library(&self) -> Result<()> {
        if let Links::Library(library) = &self.exchanges.links { Ok(library.check()?) } else { Ok(()) }
    }

    /// Whether a failure has left messages that may yet read or write the run's memory.
    pub fn has_messages_under_way(&self) -> bool {
        self.has_messages_under_way.load(Relaxed)
    }

    /// Ends the members that wait for this one, in any process.
    pub fn fail(&self, error: &Error) {
        let named = Error::new(error.code(), format_args!("device {} failed: {error}", self.owner().id));
        let first = self.party.fail(named);
        match (&self.exchanges.links, &self.exchanges.messenger) {
            (Links::Library(library), _) if self.exchanges.spans_processes => library.give_up(first.message()),
            (_, Some(messenger)) => messenger.give_up(first.message()),
            _ => {}
        }
    }

    /// Carries out the collective at this position of the plan. On a stream, it may still be under way afterwards.
    ///
    /// # Safety
    ///
    /// These are the step's buffers, which only the steps so far write. They stay valid until the device has finished,
    /// and for ever if [`Self::has_messages_under_way`] then. The future is polled to its end.
    pub async unsafe fn exchange(
        &self,
        step: usize,
        [input, output]: [Place; 2],
        dispatcher: &mut Dispatcher<'_>,
    ) -> Result<()> {
        let (meeting, owner) = (self.exchanges.steps[&step], self.owner());
        let kind = &self.exchanges.kinds[meeting];
        let (group, position) = &kind.places[self.seat];
        let part = Part { member: self, kind, group, position: *position, meeting };
        let mut offer = Offer { input, output, stream: Address(0) };
        if let Links::Library(library) = &self.exchanges.links {
            dispatcher.lend_stream(&mut |stream| offer.stream = stream)?;
            // SAFETY: by each member's caller, and the steps so far are on the streams.
            return unsafe { part.start(&**library, offer) }.await;
        }
        dispatcher.drain().await?;
        // SAFETY: by each member's caller, and the steps so far are over.
        unsafe {
            match &self.exchanges.links {
                Links::Peers(arithmetic) => part.between_peers(&**arithmetic, offer).await,
                _ if owner.device.is_host_addressable(MemorySpace::Device) => part.on_host(offer).await,
                _ => part.through_host(offer).await,
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail(&Error::new(ErrorCode::Aborted, "its run was dropped"));
        }
        self.party.leave();
    }
}

/// By position in the group, for the members in this process.
pub(super) type Offers = SmallVec<[Option<Offer>; 8]>;

impl Part<'_> {
    /// The first meeting. After it succeeds, the member must come to the later ones. It says who came last.
    pub async fn open(&self, offer: Offer) -> Result<(Offers, bool)> {
        let Member { party, seat, .. } = self.member;
        let is_last = party.meet(*seat, self.meeting, self.seats(), Some(offer), false).await?;
        Ok((party.offers(&self.group.seats), is_last))
    }

    /// Does this member's work, and whatever becomes of that, waits until the others have done theirs.
    pub async fn together(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Member { party, seat, .. } = self.member;
        let outcome = catch(pin!(work)).await.inspect_err(|error| self.member.fail(error));
        party.meet(*seat, self.meeting, self.seats(), None, true).await?;
        outcome.and(party.check())
    }

    fn seats(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.group.local().map(|(_, seat)| seat)
    }

    /// One member makes the call for all, so a library never waits for a device of this process that will not come.
    ///
    /// # Safety
    ///
    /// As for [`CollectiveLibrary::start`], for the offer of each member.
    async unsafe fn start(&self, library: &dyn CollectiveLibrary, offer: Offer) -> Result<()> {
        let (offers, is_last) = self.open(offer).await?;
        let member = |(position, seat): (usize, usize)| {
            let (Offer { input, output, stream }, index) =
                (offers[position]?, self.member.exchanges.devices[seat].index);
            Some(CallMember { position, index, stream, input: input.address, output: output.address })
        };
        self.together(async {
            if !is_last {
                return Ok(());
            }
            let members: SmallVec<[_; 8]> = self.group.local().filter_map(member).collect();
            let Kind { ref exchange, element, bytes, .. } = *self.kind;
            let call = CollectiveCall { exchange, element, bytes, group: &self.group.ids, members: &members };
            // SAFETY: by the caller.
            Ok(unsafe { library.start(&call) }?)
        })
        .await
    }
}
