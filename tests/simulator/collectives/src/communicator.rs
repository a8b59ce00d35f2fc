//! One rank of a communicator, and its work on a stream.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use simulator_driver::{Handle, Settings, Vendor, report};

use crate::driver::{Driver, check};
use crate::mailbox::{Mailbox, Number};
use crate::{Calls, Error, Operation, Outcome};

const NAP: Duration = Duration::from_micros(200);
/// What an output holds if its collective was cut short.
const POISON: u8 = 0xA5;

pub struct Communicator {
    driver: &'static Driver,
    context: Handle,
    device: i32,
    mailbox: Mailbox,
    pub size: usize,
    pub blocks: bool,
    state: Mutex<State>,
    is_aborted: AtomicBool,
    failure: OnceLock<Error>,
}

struct State {
    /// The ranks whose first letter has yet to come.
    strangers: Vec<usize>,
    /// The calls that a communicator which does not block puts on their streams only when it is asked how it is doing.
    deferred: Vec<Operation>,
    /// How many letters have gone to each rank, and are expected from it.
    sent: Vec<u64>,
    expected: Vec<u64>,
    /// For each stream, pinned memory and its size. The last is in use.
    staging: BTreeMap<Handle, Vec<(u64, usize)>>,
}

/// One communicator's part in a group of calls.
struct Round {
    communicator: Arc<Communicator>,
    stream: Handle,
    trades: Vec<Trade>,
}

struct Trade {
    operation: Operation,
    /// The places in pinned memory of the input and the output.
    staged: [u64; 2],
    sends: Vec<(Number, std::ops::Range<usize>)>,
    receives: Vec<Number>,
}

impl Communicator {
    pub fn new(driver: &'static Driver, name: String, rank: usize, size: usize, blocks: bool) -> Outcome<Self> {
        let (mut context, mut device, mailbox) = (0, 0, Mailbox { name, rank });
        check((driver.get_device)(&mut device)).and_then(|()| check((driver.get_context)(&mut context)))?;
        for peer in 0..size {
            let sent = mailbox.send(Number { peer, serial: 0 }, &size.to_string(), &[]);
            sent.map_err(|error| Error::Misused(format!("cannot write a temporary file: {error}")))?;
        }
        let (strangers, sent, expected) = ((0..size).collect(), vec![1; size], vec![1; size]);
        let state = Mutex::new(State { strangers, deferred: Vec::new(), sent, expected, staging: BTreeMap::new() });
        Ok(Self {
            driver,
            context,
            device,
            mailbox,
            size,
            blocks,
            state,
            is_aborted: false.into(),
            failure: OnceLock::new(),
        })
    }

    pub fn shares_a_device_with(&self, other: &Self) -> bool {
        (&self.mailbox.name, self.device) == (&other.mailbox.name, other.device)
    }

    pub fn accept(&self, operation: &Operation) -> Outcome {
        let state = self.state.lock();
        if !(state.strangers.is_empty() && state.deferred.is_empty()) {
            return Err(Error::Misused("the communicator's last call is still in progress".into()));
        }
        operation.check(self.mailbox.rank, self.size)
    }

    /// Takes what is in progress further, and says how it stands.
    pub fn advance(self: &Arc<Self>) -> Outcome {
        let deferred = {
            let mut state = self.state.lock();
            state.strangers.retain(|&peer| {
                let letter = self.mailbox.take(Number { peer, serial: 0 });
                letter.inspect(|(size, _)| self.expect(peer, &self.size.to_string(), size)).is_none()
            });
            if !state.strangers.is_empty() {
                return Err(Error::InProgress);
            }
            std::mem::take(&mut state.deferred)
        };
        if let Err(error) = enqueue(vec![(Arc::clone(self), deferred)]) {
            self.failure.get_or_init(|| error);
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn expect(&self, peer: usize, own: &str, theirs: &str) {
        if own != theirs {
            self.fail(format!("mismatched collective: rank {} has {own}, and rank {peer} {theirs}", self.mailbox.rank));
        }
    }

    /// A host function must not call the driver, so this is not among the findings that it counts.
    fn fail(&self, finding: String) {
        report(&finding);
        self.failure.get_or_init(|| Error::Misused(finding));
    }

    /// Calls `poll` until it has an answer, or there will be none.
    fn wait<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let started = Instant::now();
        while !self.is_aborted.load(SeqCst) && self.failure.get().is_none() {
            if let Some(answer) = poll() {
                return Some(answer);
            }
            static TIMEOUT: OnceLock<Duration> = OnceLock::new();
            if started.elapsed() > *TIMEOUT.get_or_init(|| Settings::read(Vendor::Cuda).timeout) {
                self.fail(format!("timeout: rank {} of {} waits for ever for its peers", self.mailbox.rank, self.size));
            }
            std::thread::sleep(NAP);
        }
        None
    }

    pub fn close(&self, aborts: bool) {
        self.is_aborted.fetch_or(aborts, SeqCst);
        let staging = std::mem::take(&mut self.state.lock().staging);
        let _ = self.driver.within(self.context, || {
            (self.driver.synchronize)();
            staging.into_values().flatten().try_for_each(|(address, _)| check((self.driver.free)(address)))
        });
        if aborts || self.failure.get().is_some() {
            self.mailbox.clear(self.size);
        }
    }

    fn plan(self: Arc<Self>, operations: Vec<Operation>) -> Outcome<Round> {
        let stream = operations[0].stream;
        if operations.iter().any(|operation| operation.stream != stream) {
            return Err(Error::Misused("the simulator takes one stream for each communicator in a group".into()));
        }
        let mut state = self.state.lock();
        let bytes: usize = operations.iter().flat_map(|operation| operation.sizes(self.size)).sum();
        let blocks = state.staging.entry(stream).or_default();
        if blocks.last().is_none_or(|&(_, size)| size < bytes) {
            let (mut address, size) = (0, bytes.next_power_of_two());
            self.driver.within(self.context, || check((self.driver.allocate)(&mut address, size, 1)))?;
            blocks.push((address, size));
        }
        let mut next = blocks[blocks.len() - 1].0;
        let number = |counts: &mut [u64], peer: usize| {
            counts[peer] += 1;
            Number { peer, serial: counts[peer] - 1 }
        };
        let trade = |operation: Operation| Trade {
            staged: operation.sizes(self.size).map(|bytes| {
                next += bytes as u64;
                next - bytes as u64
            }),
            sends: operation
                .sends(self.size)
                .into_iter()
                .map(|(to, range)| (number(&mut state.sent, to), range))
                .collect(),
            receives: operation.sources(self.size).map(|from| number(&mut state.expected, from)).collect(),
            operation,
        };
        let trades = operations.into_iter().map(trade).collect();
        drop(state);
        Ok(Round { communicator: self, stream, trades })
    }
}

/// Carries out the calls of a group that has ended.
pub fn run_group(calls: Calls) -> Outcome {
    let (blocking, others): (Calls, Calls) = calls.into_iter().partition(|(communicator, _)| communicator.blocks);
    for (new, _) in blocking.iter().filter(|(_, operations)| operations.is_empty()) {
        let outcome = new.wait(|| Some(new.advance()).filter(|it| !matches!(it, Err(Error::InProgress))));
        outcome.unwrap_or(Err(Error::Driver))?;
    }
    enqueue(blocking)?;
    let outcome = if others.is_empty() { Ok(()) } else { Err(Error::InProgress) };
    others.into_iter().for_each(|(communicator, operations)| communicator.state.lock().deferred = operations);
    outcome
}

fn enqueue(calls: Calls) -> Outcome {
    let calls = calls.into_iter().filter(|(_, operations)| !operations.is_empty());
    let rounds: Vec<_> =
        calls.map(|(communicator, operations)| communicator.plan(operations).map(Arc::new)).collect::<Outcome<_>>()?;
    // A copy between two places on the host waits, so every rank is under way before any gets its output.
    for round in &rounds {
        let driver = round.communicator.driver;
        for Trade { operation, staged, .. } in &round.trades {
            let [bytes, _] = operation.sizes(round.communicator.size);
            check((driver.download)(staged[0], operation.input, bytes, round.stream))?;
        }
        check((driver.call_host)(round.stream, trade, Arc::into_raw(Arc::clone(round)).expose_provenance()))?;
    }
    for round in &rounds {
        for Trade { operation, staged, .. } in &round.trades {
            let [_, bytes] = operation.sizes(round.communicator.size);
            check((round.communicator.driver.upload)(operation.output, staged[1], bytes, round.stream))?;
        }
    }
    Ok(())
}

extern "C" fn trade(round: usize) {
    // SAFETY: this is what `enqueue` gave the driver, which calls once at most.
    let round = unsafe { Arc::from_raw(std::ptr::with_exposed_provenance::<Round>(round)) };
    let communicator = &round.communicator;
    let staged = |trade: &Trade, side: usize| {
        let bytes = trade.operation.sizes(communicator.size)[side];
        // SAFETY: the memory is freed only after the stream's work, and between the copies nothing else uses it.
        unsafe { std::slice::from_raw_parts_mut(trade.staged[side] as *mut u8, bytes) }
    };
    for trade in round.trades.iter().filter(|_| !communicator.is_aborted.load(SeqCst)) {
        for (number, range) in &trade.sends {
            let sent = communicator.mailbox.send(*number, &trade.operation.subject(), &staged(trade, 0)[range.clone()]);
            if let Some(error) = sent.err().filter(|_| !communicator.is_aborted.load(SeqCst)) {
                communicator.fail(format!("internal error: cannot write a temporary file: {error}"));
            }
        }
    }
    for trade in &round.trades {
        let receive = |&number: &Number| {
            let (subject, contents) = communicator.wait(|| communicator.mailbox.take(number))?;
            communicator.expect(number.peer, &trade.operation.subject(), &subject);
            communicator.failure.get().is_none().then_some(contents)
        };
        match trade.receives.iter().map(receive).collect() {
            Some(received) => staged(trade, 1).copy_from_slice(&trade.operation.combine(received)),
            None => staged(trade, 1).fill(POISON),
        }
    }
}
