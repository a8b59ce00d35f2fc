//! The steps that a run leaves to the host: its callbacks and its foreign functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tenon_compiler::plan::{BufferId, Plan, Step};
use tenon_ir::{Devices, MemorySpace, Operation};
use tenon_sdk::{Channels, Event, ExecuteOptions, Result, float_mode};

use super::dispatch::Dispatcher;
use super::{Frame, List, LoadedPlan, locate};
use crate::device::Address;
use crate::foreign::{Call, Invocation, Resources, Stage, States};
use crate::memory::{Block, DeviceState};
use crate::scheduler::block_in_place;

thread_local! {
    /// For each device, the end event of the last background run with host calls that this thread started. The list is
    /// empty inside a callback: a run started there would deadlock if it waited for the run that made the callback.
    static LATEST: RefCell<Vec<(Weak<DeviceState>, Event)>> = const { RefCell::new(Vec::new()) };
}

/// What the host gave one device's run. It outlives the run's work on the device.
pub(crate) struct Host {
    /// The end of the run whose effects come before this one's.
    pub previous: Event,
    channels: Channels,
    resources: Resources,
}

impl Host {
    pub fn new(program: &LoadedPlan, devices: Devices, channels: &Channels, options: &ExecuteOptions<'_>) -> Box<Self> {
        let owner = &program.owner;
        let previous = LATEST.with_borrow_mut(|latest| {
            latest.retain(|(_, end)| !end.is_ready());
            latest.iter().find(|(device, _)| device.as_ptr() == Arc::as_ptr(owner)).map(|(_, end)| end.clone())
        });
        let resources = Resources::new(owner, program.rank, devices, options);
        Box::new(Self { previous: previous.unwrap_or(Event::ready()), channels: channels.clone(), resources })
    }

    /// Makes the next run with host calls that this thread starts on the device wait for `end`.
    pub fn set_latest_run(owner: &Arc<DeviceState>, end: Event) {
        LATEST.with_borrow_mut(|latest| {
            latest.retain(|(device, _)| device.as_ptr() != Arc::as_ptr(owner));
            latest.push((Arc::downgrade(owner), end));
        });
    }
}

fn call_host<T>(call: impl FnOnce() -> T) -> T {
    let outer = LATEST.take();
    let result = block_in_place(|| float_mode::with_hosts(call));
    LATEST.set(outer);
    result
}

/// A loaded plan's foreign calls, by the positions of their steps.
pub(super) struct HostSteps(BTreeMap<usize, Call>);

impl HostSteps {
    /// `None` if the plan leaves nothing to the host.
    pub fn prepare(plan: &Plan) -> Result<Option<Self>> {
        let mut calls = None::<BTreeMap<_, _>>;
        for (position, step) in plan.steps.iter().enumerate() {
            let Step::Host { operation, location, .. } = step else { continue };
            let calls = calls.get_or_insert_default();
            if let Operation::CustomCall(call) = &operation.operation {
                calls.insert(position, Call::new(call, &operation.operands).map_err(|error| locate(&error, location))?);
            }
        }
        Ok(calls.map(Self))
    }

    /// Whether any step of the plan is a callback, as opposed to a foreign function.
    pub fn has_callbacks(&self, plan: &Plan) -> bool {
        let is_callback = |position| self.0.get(&position).is_none_or(Call::is_callback);
        plan.steps.iter().enumerate().any(|(position, step)| matches!(step, Step::Host { .. }) && is_callback(position))
    }
}

/// The host's callbacks and the foreign calls of one run, with each call's per-run state.
pub(super) struct HostCalls<'a> {
    host: &'a Host,
    calls: BTreeMap<usize, (&'a Call, &'a States)>,
}

impl<'a> Frame<'a> {
    /// Takes every foreign call through the stages that come before a run.
    pub(super) async fn prepare_host<'h>(
        &self,
        host: &'h Host,
        dispatcher: &mut Dispatcher<'a>,
    ) -> Result<Box<HostCalls<'h>>>
    where
        'a: 'h,
    {
        let calls = self.program.host_steps.as_ref().map(|steps| &steps.0);
        let states = host.resources.states(calls.map_or(0, BTreeMap::len));
        let calls =
            calls.into_iter().flatten().zip(states).map(|((&position, call), states)| (position, (call, states)));
        let host_calls = Box::new(HostCalls { host, calls: calls.collect() });
        for stage in [Stage::Prepare, Stage::Initialize] {
            for (&position, (call, _)) in &host_calls.calls {
                if let (true, Step::Host { buffers, location, .. }) =
                    (call.has(stage), &self.program.plan.steps[position])
                {
                    let addresses = buffers.iter().map(|&id| self.place(id).address).collect();
                    let invoked = self.invoke(&host_calls, position, stage, addresses, Some(&mut *dispatcher)).await;
                    invoked.map_err(|error| locate(&error, location))?;
                }
            }
        }
        Ok(host_calls)
    }

    pub(super) async fn serve(
        &self,
        host_calls: &HostCalls<'_>,
        position: usize,
        operation: &Operation,
        buffers: &[BufferId],
        dispatcher: &mut Dispatcher<'a>,
    ) -> Result<()> {
        let (owner, channels) = (&self.program.owner, &host_calls.host.channels);
        let (&Operation::Send(channel) | &Operation::Receive { channel, .. }) = operation else {
            if host_calls.calls[&position].0.takes_host_arrays && !owner.device.is_host_addressable(MemorySpace::Device)
            {
                return self.invoke_on_copies(host_calls, position, buffers, dispatcher).await;
            }
            let addresses = buffers.iter().map(|&id| self.place(id).address).collect();
            return self.invoke(host_calls, position, Stage::Execute, addresses, Some(dispatcher)).await;
        };
        dispatcher.drain().await?;
        if let Operation::Send(_) = operation {
            // SAFETY: the steps so far write the buffer, and no later one has started.
            let array = unsafe { owner.read(self.place(buffers[0]), self.bytes(buffers[0])) }.await?;
            return call_host(|| channels.send(channel, array));
        }
        // The token comes first.
        let array = call_host(|| channels.receive(channel, self.bytes(buffers[1]))).await?;
        // SAFETY: the buffer is of that size and in a result or an arena, which are this frame's alone.
        unsafe { owner.write(&array, self.place(buffers[1])) }.await
    }

    /// Calls a handler that cannot reach the device's memory.
    async fn invoke_on_copies(
        &self,
        host_calls: &HostCalls<'_>,
        position: usize,
        buffers: &[BufferId],
        dispatcher: &mut Dispatcher<'a>,
    ) -> Result<()> {
        let (owner, operands) = (&self.program.owner, host_calls.calls[&position].0.operands);
        dispatcher.drain().await?;
        let allocate = |&id: &BufferId| Block::allocate(owner, MemorySpace::UnpinnedHost, self.bytes(id));
        let copies = buffers.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        for (&id, copy) in buffers.iter().zip(&copies).take(operands) {
            // SAFETY: the steps so far have written the buffer, no later one has started, and the copy is new.
            unsafe { owner.transfer(self.place(id), copy.place(), self.bytes(id), None) }.await?;
        }
        let addresses = copies.iter().map(|copy| copy.place().address).collect();
        self.invoke(host_calls, position, Stage::Execute, addresses, None).await?;
        for (&id, copy) in buffers.iter().zip(&copies).skip(operands) {
            // SAFETY: the handler has filled the copy, and the buffer is in a result or an arena of this frame.
            unsafe { owner.transfer(copy.place(), self.place(id), self.bytes(id), None) }.await?;
        }
        Ok(())
    }

    /// Calls a handler after the steps so far, on their stream if there is one. Pass no dispatcher only if those steps
    /// have finished.
    async fn invoke(
        &self,
        host_calls: &HostCalls<'_>,
        position: usize,
        stage: Stage,
        addresses: List<Address>,
        dispatcher: Option<&mut Dispatcher<'a>>,
    ) -> Result<()> {
        let (owner, (call, states)) = (&self.program.owner, host_calls.calls[&position]);
        let mut invocation = Invocation::in_run(call, &host_calls.host.resources, states, addresses.into_iter());
        let mut end = Event::ready();
        // SAFETY: these are the step's buffers or copies of them, which live until the device has finished. The steps
        // so far are over or on the stream, and the next starts after `end`, which is awaited below.
        let mut start = |stream| end = call_host(|| unsafe { invocation.start(stage, stream) });
        match dispatcher {
            Some(dispatcher) if dispatcher.has_stream => dispatcher.lend_stream(&mut |stream| start(Some(stream)))?,
            Some(dispatcher) => dispatcher.drain().await.map(|()| start(None))?,
            None => start(None),
        }
        owner.scheduler.on_device(end.into_future()).await
    }
}
