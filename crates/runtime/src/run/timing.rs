//! Timing the steps of a run, while a profile is being recorded.

use std::sync::Arc;
use std::time::Instant;

use tenon_sdk::Result;

use super::LoadedPlan;
use super::dispatch::Dispatcher;
use crate::profile::{MAX_EVENTS, RECORDER, Run};

/// A device's stamps hold resources, so they are read when there are this many.
const MAX_STAMPS: usize = 1024;

/// Each step lasts from its mark to the next.
pub(super) struct Timeline<'a> {
    program: &'a LoadedPlan,
    started: Instant,
    /// The position of the step that each mark begins, if it begins one.
    marks: Vec<Option<usize>>,
    /// The times of the marks read so far. Later marks are still timestamps on the device.
    times: Vec<Instant>,
}

impl<'a> Timeline<'a> {
    pub fn if_wanted(program: &'a LoadedPlan) -> Option<Box<Self>> {
        let new = || Box::new(Self { program, started: Instant::now(), marks: Vec::new(), times: Vec::new() });
        RECORDER.is_on().then(new)
    }

    pub async fn begin(&mut self, step: usize, dispatcher: &mut Dispatcher<'a>) -> Result<()> {
        if self.marks.len() > MAX_EVENTS {
            return Ok(());
        }
        if self.marks.len() - self.times.len() >= MAX_STAMPS {
            self.pause(dispatcher).await?;
        }
        self.mark(Some(step).filter(|_| self.marks.len() < MAX_EVENTS), dispatcher).await
    }

    pub async fn end(mut self: Box<Self>, dispatcher: &mut Dispatcher<'a>) -> Result<()> {
        self.pause(dispatcher).await?;
        let Self { program: LoadedPlan { plan, owner, .. }, started, marks, times } = *self;
        let steps = marks.iter().zip(times.windows(2)).filter_map(|(&step, times)| Some((step?, times[0]..times[1])));
        RECORDER.add(Run {
            plan: Arc::clone(plan),
            device: (owner.platform, owner.id),
            time: started..Instant::now(),
            steps: steps.collect(),
            is_cut_short: marks.len() > MAX_EVENTS,
        });
        Ok(())
    }

    async fn mark(&mut self, step: Option<usize>, dispatcher: &mut Dispatcher<'a>) -> Result<()> {
        self.marks.push(step);
        if dispatcher.has_stream {
            dispatcher.stamp()
        } else {
            dispatcher.drain().await.map(|()| self.times.push(Instant::now()))
        }
    }

    /// Ends the current step, and reads the time of every pending mark.
    async fn pause(&mut self, dispatcher: &mut Dispatcher<'a>) -> Result<()> {
        self.mark(None, dispatcher).await?;
        if dispatcher.has_stream {
            // Device timestamps are relative. The last one has just been reached, so anchor it to the host's clock.
            let (stamps, now) = (dispatcher.take_stamps().await?, Instant::now());
            let earliest = self.times.last().copied().unwrap_or(self.started);
            self.times.extend(stamps.into_iter().map(|ago| now - ago.min(now - earliest)));
            self.times.resize(self.marks.len(), now);
        }
        Ok(())
    }
}
