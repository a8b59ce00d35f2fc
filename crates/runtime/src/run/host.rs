//! The steps that a run leaves to the host: its callbacks and its foreign functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tenon_compiler::plan::{BufferId, Plan, Step};
use tenon_ir::Operation;
use tenon_sdk::{Channels, Event, ExecuteOptions, Result};

use super::queued::Batch;
use super::{Frame, locate};
use crate::foreign::{Call, Invocation, Resources, Stage, States};
use crate::memory::DeviceState;
use crate::scheduler::lend_thread;

thread_local! {
    /// For each device, the end of the last run that this thread left in the background and that calls the host. A
    /// callback starts with none, since the runs that it starts cannot wait for the one that it belongs to.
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
    pub fn new(owner: &Arc<DeviceState>, channels: &Channels, options: &ExecuteOptions<'_>) -> Box<Self> {
        let previous = LATEST.with_borrow_mut(|latest| {
            latest.retain(|(_, end)| !end.is_ready());
            latest.iter().find(|(device, _)| device.as_ptr() == Arc::as_ptr(owner)).map(|(_, end)| end.clone())
        });
        let resources = Resources::new(owner, options);
        Box::new(Self { previous: previous.unwrap_or(Event::ready()), channels: channels.clone(), resources })
    }

    /// Has the next such run that this thread starts on the device wait for `end`.
    pub fn go_on_after(owner: &Arc<DeviceState>, end: Event) {
        LATEST.with_borrow_mut(|latest| {
            latest.retain(|(device, _)| device.as_ptr() != Arc::as_ptr(owner));
            latest.push((Arc::downgrade(owner), end));
        });
    }
}

fn call_host<T>(call: impl FnOnce() -> T) -> T {
    let outer = LATEST.take();
    let result = lend_thread(call);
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
}

/// A run's dealings with the host.
pub(super) struct Visit<'a> {
    host: &'a Host,
    calls: BTreeMap<usize, (&'a Call, &'a States)>,
}

impl<'a> Frame<'a> {
    /// Takes every foreign call through the stages that come before a run.
    pub(super) async fn prepare_host<'h>(
        &self,
        host: &'h Host,
        mut batch: Option<&mut Batch<'a>>,
    ) -> Result<Box<Visit<'h>>>
    where
        'a: 'h,
    {
        let calls = self.program.host_steps.as_ref().map(|steps| &steps.0);
        let states = host.resources.states(calls.map_or(0, BTreeMap::len));
        let calls =
            calls.into_iter().flatten().zip(states).map(|((&position, call), states)| (position, (call, states)));
        let visit = Box::new(Visit { host, calls: calls.collect() });
        for stage in [Stage::Prepare, Stage::Initialize] {
            for (&position, (call, _)) in &visit.calls {
                if let (true, Step::Host { buffers, location, .. }) =
                    (call.has(stage), &self.program.plan.steps[position])
                {
                    let invoked = self.invoke(&visit, position, stage, buffers, batch.as_deref_mut()).await;
                    invoked.map_err(|error| locate(&error, location))?;
                }
            }
        }
        Ok(visit)
    }

    pub(super) async fn serve(
        &self,
        visit: &Visit<'_>,
        position: usize,
        operation: &Operation,
        buffers: &[BufferId],
        batch: Option<&mut Batch<'a>>,
    ) -> Result<()> {
        let (owner, channels) = (&self.program.owner, &visit.host.channels);
        let (&Operation::Send(channel) | &Operation::Receive { channel, .. }) = operation else {
            return self.invoke(visit, position, Stage::Execute, buffers, batch).await;
        };
        if let Some(batch) = batch {
            batch.drain().await?;
        }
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

    async fn invoke(
        &self,
        visit: &Visit<'_>,
        position: usize,
        stage: Stage,
        buffers: &[BufferId],
        batch: Option<&mut Batch<'a>>,
    ) -> Result<()> {
        let (owner, (call, states)) = (&self.program.owner, visit.calls[&position]);
        let addresses = buffers.iter().map(|&id| self.place(id).address);
        let mut invocation = Invocation::in_run(call, &visit.host.resources, states, addresses);
        let mut end = Event::ready();
        // SAFETY: these are the step's buffers, and the frame lives until the device has finished. The steps so far are
        // over or on the stream, and the next starts after `end`, which is awaited below.
        let mut start = |stream| end = call_host(|| unsafe { invocation.start(stage, stream) });
        match batch {
            Some(batch) => batch.lend_stream(&mut |stream| start(Some(stream)))?,
            None => owner.finish().await.map(|()| start(None))?,
        }
        owner.scheduler.on_device(end.into_future()).await
    }
}
