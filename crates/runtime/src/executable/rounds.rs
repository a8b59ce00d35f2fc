//! Running devices that share the host's threads as one task.
//!
//! In each round, every runnable device advances to its next barrier, in parallel with the others. So a collective
//! costs two fork-joins on threads that are already awake, and many devices fit on a few cores.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use tenon_sdk::Result;
use tenon_sdk::fork::Mutex;

use crate::contents::Delivery;
use crate::memory::DeviceState;
use crate::run::Submitted;

type Outcome = Result<Submitted>;

/// One device's run, which does not panic.
pub(super) struct DeviceRun {
    pub run: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    pub delivery: Delivery,
}

/// Marks one device's run as runnable, and wakes the task that polls the rounds.
struct RunWaker {
    is_woken: AtomicBool,
    task: Arc<Mutex<Option<Waker>>>,
}

impl Wake for RunWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        let task = self.task.lock().take();
        task.into_iter().for_each(Waker::wake);
    }
}

struct Running {
    waker: Arc<RunWaker>,
    state: Mutex<(DeviceRun, Poll<Outcome>)>,
}

/// `first` is any of the devices.
pub(super) async fn run(first: Arc<DeviceState>, runs: Vec<DeviceRun>) {
    let (task, threads) =
        (Arc::<Mutex<Option<Waker>>>::default(), first.device.threads().expect("rounds need threads"));
    let start = |device_run| Running {
        waker: Arc::new(RunWaker { is_woken: true.into(), task: Arc::clone(&task) }),
        state: Mutex::new((device_run, Poll::Pending)),
    };
    let (mut running, mut round) = (runs.into_iter().map(start).collect::<Vec<_>>(), Vec::new());
    poll_fn(|context| {
        while !running.is_empty() {
            round.clear();
            round.extend((0..running.len()).filter(|&it| running[it].waker.is_woken.swap(false, SeqCst)));
            if round.is_empty() {
                *task.lock() = Some(context.waker().clone());
                if running.iter().any(|it| it.waker.is_woken.load(SeqCst)) {
                    continue;
                }
                return Poll::Pending;
            }
            threads.side_by_side(round.len(), &|position| {
                let Running { waker, state } = &running[round[position]];
                let (device_run, outcome) = &mut *state.lock();
                *outcome = device_run.run.as_mut().poll(&mut Context::from_waker(&Arc::clone(waker).into()));
            });
            // Delivering results runs host callbacks, so it happens here and not on the compute threads.
            for ended in running.extract_if(.., |it| it.state.get_mut().1.is_ready()) {
                if let (device_run, Poll::Ready(outcome)) = ended.state.into_inner() {
                    // Devices that share threads have no stream, so their results are complete.
                    device_run.delivery.deliver(outcome.map(|submitted| submitted.results));
                }
            }
        }
        Poll::Ready(())
    })
    .await;
}
