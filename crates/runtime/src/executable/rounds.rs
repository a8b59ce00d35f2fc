//! Running devices that share the host's threads as one task.
//!
//! In each round, every device that can go on does so, side by side with the others, until its next meeting. So a
//! collective costs two forks and joins of threads that are awake, and any number of devices fit on a few cores.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use tenon_sdk::Result;
use tenon_sdk::fork::Mutex;

use crate::contents::Delivery;
use crate::memory::{Block, DeviceState};
use crate::run::List;

type Outcome = Result<List<Arc<Block>>>;

/// One device's run, which does not panic.
pub(super) struct Part {
    pub run: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    pub delivery: Delivery,
}

/// Wakes the task, if that is waiting, to poll one part.
struct Bell {
    has_rung: AtomicBool,
    task: Arc<Mutex<Option<Waker>>>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        let task = self.task.lock().take();
        task.into_iter().for_each(Waker::wake);
    }
}

struct Running {
    bell: Arc<Bell>,
    state: Mutex<(Part, Poll<Outcome>)>,
}

/// `first` is any of the devices.
pub(super) async fn run(first: Arc<DeviceState>, parts: Vec<Part>) {
    let (task, threads) =
        (Arc::<Mutex<Option<Waker>>>::default(), first.device.threads().expect("rounds need threads"));
    let start = |part| Running {
        bell: Arc::new(Bell { has_rung: true.into(), task: Arc::clone(&task) }),
        state: Mutex::new((part, Poll::Pending)),
    };
    let (mut running, mut round) = (parts.into_iter().map(start).collect::<Vec<_>>(), Vec::new());
    poll_fn(|context| {
        while !running.is_empty() {
            round.clear();
            round.extend((0..running.len()).filter(|&it| running[it].bell.has_rung.swap(false, SeqCst)));
            if round.is_empty() {
                *task.lock() = Some(context.waker().clone());
                if running.iter().any(|it| it.bell.has_rung.load(SeqCst)) {
                    continue;
                }
                return Poll::Pending;
            }
            threads.side_by_side(round.len(), &|position| {
                let Running { bell, state } = &running[round[position]];
                let (part, outcome) = &mut *state.lock();
                *outcome = part.run.as_mut().poll(&mut Context::from_waker(&Arc::clone(bell).into()));
            });
            // This calls the host, which is not for the threads that compute.
            for ended in running.extract_if(.., |it| it.state.get_mut().1.is_ready()) {
                if let (part, Poll::Ready(outcome)) = ended.state.into_inner() {
                    part.delivery.deliver(outcome);
                }
            }
        }
        Poll::Ready(())
    })
    .await;
}
