//! The devices of one run in this process, and their meetings.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;
use tenon_sdk::{Error, ErrorCode, Event, Promise, Result};

use super::Exchanges;
use crate::device::{Address, Place};
use crate::links::silence;
use crate::run::Ticket;

/// What a member tells the others at a meeting.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub input: Place,
    pub output: Place,
    /// The vendor's stream, for a library.
    pub stream: Address,
}

pub(super) struct Party {
    pub launch_id: i32,
    /// The end of the previous run that spans processes, if this one does.
    pub previous: Event,
    /// All of the members take one turn, so that no two runs stand in different orders on two devices.
    pub ticket: OnceLock<Arc<Ticket>>,
    /// One task polls the members, in rounds. The last to arrive at a meeting then waits for the next round too, or else
    /// it would do alone what comes next.
    in_rounds: bool,
    state: Mutex<State>,
    seated: Condvar,
    /// Dropping it lets the next run that spans processes begin.
    end: Mutex<Option<Promise>>,
}

struct State {
    seats: Vec<Seat>,
    /// How many members have neither ended nor wait at a meeting. Those that have yet to start count.
    active: usize,
    ended: usize,
    /// The first. No collective begins after it.
    failure: Option<Error>,
}

#[derive(Default)]
struct Seat {
    is_taken: bool,
    /// The meeting at which it waits.
    meeting: Option<usize>,
    offer: Option<Offer>,
    waker: Option<Waker>,
}

impl Party {
    pub fn new(exchanges: &Exchanges, launch_id: i32, in_rounds: bool) -> Self {
        let (previous, end) = exchanges.spans_processes.then(|| exchanges.world.take_place()).unzip();
        let seats: Vec<_> = exchanges.devices.iter().map(|_| Seat::default()).collect();
        Self {
            launch_id,
            previous: previous.unwrap_or(Event::ready()),
            ticket: OnceLock::new(),
            in_rounds,
            state: Mutex::new(State { active: seats.len(), ended: 0, seats, failure: None }),
            seated: Condvar::new(),
            end: Mutex::new(end),
        }
    }

    pub fn is_vacant(&self, seat: usize) -> bool {
        !self.state.lock().seats[seat].is_taken
    }

    pub fn take_seat(&self, seat: usize) {
        self.state.lock().seats[seat].is_taken = true;
        self.seated.notify_one();
    }

    /// Fails the run unless the host has started it on all of these devices in time.
    pub fn watch(self: &Arc<Self>, ids: Vec<usize>, timeout: Duration) {
        let party = Arc::clone(self);
        let watch = move || {
            let vacant = |state: &State| state.seats.iter().position(|seat| !seat.is_taken);
            let mut state = party.state.lock();
            party.seated.wait_while_for(&mut state, |state| vacant(state).is_some(), timeout);
            if let Some(seat) = vacant(&state) {
                fail(state, silence(&format!("device {}, on which the run was never started,", ids[seat]), timeout));
                drop(party.end.lock().take());
            }
        };
        if let Err(error) = std::thread::Builder::new().name("tenon-watch".into()).spawn(watch) {
            self.fail(Error::new(ErrorCode::ResourceExhausted, format_args!("cannot start a thread: {error}")));
        }
    }

    /// Gives the run's first failure, which may be this one.
    pub fn fail(&self, error: Error) -> Error {
        fail(self.state.lock(), error)
    }

    pub fn check(&self) -> Result<()> {
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Notes that a member will come to no more meetings.
    pub fn leave(&self) {
        let mut state = self.state.lock();
        (state.active, state.ended) = (state.active - 1, state.ended + 1);
        if state.ended == state.seats.len() {
            drop(state);
            let end = self.end.lock().take();
            return drop(end);
        }
        end_if_stuck(state);
    }

    /// The offers that these seats made to a meeting. They stand until the next.
    pub fn offers(&self, seats: &[Option<usize>]) -> SmallVec<[Option<Offer>; 8]> {
        let state = self.state.lock();
        seats.iter().map(|&seat| state.seats[seat?].offer).collect()
    }

    /// Waits until all of `seats` have come to the same meeting, and says whether this one came last. Unless `is_bound`,
    /// a failure of the run ends the wait, and the meeting then takes place for nobody.
    pub async fn meet(
        &self,
        own: usize,
        meeting: usize,
        seats: impl DoubleEndedIterator<Item = usize> + Clone,
        offer: Option<Offer>,
        is_bound: bool,
    ) -> Result<bool> {
        let is_last = self.arrive(own, meeting, seats, offer, is_bound)?;
        let mut must_yield = is_last && self.in_rounds;
        poll_fn(|context| {
            if std::mem::take(&mut must_yield) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let state = &mut *self.state.lock();
            match (state.seats[own].meeting, &state.failure) {
                (None, _) => Poll::Ready(Ok(is_last)),
                (Some(_), Some(failure)) if !is_bound => {
                    (state.seats[own].meeting, state.active) = (None, state.active + 1);
                    Poll::Ready(Err(failure.clone()))
                }
                (Some(_), _) => {
                    state.seats[own].waker = Some(context.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await
    }

    fn arrive(
        &self,
        own: usize,
        meeting: usize,
        seats: impl DoubleEndedIterator<Item = usize> + Clone,
        offer: Option<Offer>,
        is_bound: bool,
    ) -> Result<bool> {
        let mut state = self.state.lock();
        if let Some(failure) = state.failure.as_ref().filter(|_| !is_bound) {
            return Err(failure.clone());
        }
        let seat = &mut state.seats[own];
        (seat.meeting, seat.offer) = (Some(meeting), offer.or(seat.offer));
        state.active -= 1;
        // Members tend to come in order, so the search for one that is missing starts at the end.
        if seats.clone().rev().any(|seat| state.seats[seat].meeting != Some(meeting)) {
            end_if_stuck(state);
            return Ok(false);
        }
        let mut wakers = SmallVec::<[Waker; 8]>::new();
        for seat in seats {
            (state.seats[seat].meeting, state.active) = (None, state.active + 1);
            wakers.extend(state.seats[seat].waker.take());
        }
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        Ok(true)
    }
}

fn end_if_stuck(state: MutexGuard<'_, State>) {
    if state.active == 0 {
        let message = "a collective waits for devices that have ended or wait at another: the members of a group must \
                       all take the branches, and make the trips, that lead to it";
        fail(state, Error::invalid(message));
    }
}

fn fail(mut state: MutexGuard<'_, State>, error: Error) -> Error {
    let first = state.failure.get_or_insert(error).clone();
    let wakers: Vec<Waker> = state.seats.iter_mut().filter_map(|seat| seat.waker.take()).collect();
    drop(state);
    wakers.into_iter().for_each(Waker::wake);
    first
}
