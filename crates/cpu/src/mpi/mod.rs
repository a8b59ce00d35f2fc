//! Messages between processes, through MPI.
//!
//! Only non-blocking MPI calls are used, so every wait for another process can time out. The caller polls briefly, and
//! then hands the polling to a progress thread.

mod api;
mod lifetime;

use std::ffi::c_int;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tenon_runtime::device::{Address, DeviceError, Progress};
use tenon_runtime::links::{Job, Message, Messenger};

use self::api::{Api, Handle, Result};
use self::lifetime::Library;

/// MPI counts in `int`s. Pieces far below that limit also show that a long transfer is moving.
const PIECE_BYTES: usize = 64 << 20;
/// The tag of the notice by which a process that has failed tells the others why.
const NOTICE_TAG: c_int = 0;
const NOTICE_BYTES: usize = 1024;
/// How long a process that has failed tries to get its notices out.
const NOTICE_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a run polls for itself. Hearing back from another thread costs tens of microseconds.
const CALLER_POLL_TIME: Duration = Duration::from_micros(500);
/// MPI makes progress only inside its calls, so the progress thread busy-polls for this long before it sleeps between
/// polls.
const BUSY_POLL_TIME: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

pub(crate) struct Mpi(Arc<Shared>);

struct Shared {
    library: &'static Library,
    /// A copy of the world, in which ranks are the numbers of the job's processes.
    communicator: Handle,
    /// The largest tag.
    tags: usize,
    job: Job,
    failure: OnceLock<DeviceError>,
    watched: Mutex<Watched>,
    wakeup: Condvar,
    /// Held while a notice is looked for and taken, so that only one receive is posted for it.
    listening: Mutex<()>,
}

#[derive(Default)]
struct Watched {
    transfers: Vec<(Arc<Mutex<Transfer>>, Waker)>,
    is_closed: bool,
}

/// The messages of one call to [`Messenger::post`].
struct Transfer {
    /// The requests in flight, each with its peer process.
    requests: Vec<(Handle, usize)>,
    /// When a request last completed.
    since: Instant,
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("tenon-mpi".into()).spawn(work);
    thread.map(drop).map_err(|error| DeviceError::Exhausted(format!("cannot start a thread: {error}")))
}

impl Mpi {
    /// Every process of the job must call this.
    pub fn connect(job: &Job, named: Option<&Path>) -> Result<Self> {
        let (library, process, processes) = (Library::get(named)?, job.process, job.processes);
        let opened = library.collectively(job.timeout, move |api| open_communicator(api, process, processes));
        let (communicator, tags) =
            opened.ok_or_else(|| job.silence("MPI, which waits for every process to start it,"))??;
        let shared = Arc::new(Shared {
            library,
            communicator,
            tags,
            job: job.clone(),
            failure: OnceLock::new(),
            watched: Mutex::default(),
            wakeup: Condvar::new(),
            listening: Mutex::new(()),
        });
        let watched = Arc::clone(&shared);
        spawn(move || watched.watch()).map(|()| Self(shared))
    }
}

fn open_communicator(api: &Api, process: usize, processes: usize) -> Result<(Handle, usize)> {
    let (world, mut size, mut communicator) = (api.constants.world, 0, Handle::default());
    let (mut limit, mut has_limit) = (std::ptr::null(), 0);
    // SAFETY: MPI has started, and each pointer is to what the call writes. The attribute is the address of an integer.
    unsafe {
        api.check((api.size)(world, &mut size))?;
        if size as usize != processes {
            return Err(DeviceError::Invalid(format!(
                "the job has {processes} processes, but MPI sees {size}: start them all with the mpirun of its library"
            )));
        }
        api.check((api.split)(world, 0, process as c_int, &mut communicator))?;
        api.check((api.handle_errors)(communicator, api.constants.errors_return))?;
        api.check((api.attribute)(world, api.constants.tag_limit_key, &mut limit, &mut has_limit))?;
        Ok((communicator, if has_limit != 0 { *limit } else { i16::MAX.into() } as usize))
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        self.0.watched.lock().is_closed = true;
        self.0.wakeup.notify_one();
    }
}

impl Messenger for Mpi {
    unsafe fn post(&self, messages: &[Message]) -> Progress {
        // SAFETY: by the caller.
        let requests = self.0.guarded(|api| unsafe { self.0.start(api, messages) })?;
        let (shared, started) = (Arc::clone(&self.0), Instant::now());
        let transfer = Arc::new(Mutex::new(Transfer { requests, since: started }));
        Ok(Some(Box::pin(std::future::poll_fn(move |context| {
            if shared.advance(&mut transfer.lock())? {
                return Poll::Ready(Ok(()));
            }
            if started.elapsed() < CALLER_POLL_TIME {
                // Other devices of this process get to post theirs meanwhile.
                context.waker().wake_by_ref();
            } else {
                let transfers = &mut shared.watched.lock().transfers;
                transfers.retain(|(other, _)| !Arc::ptr_eq(other, &transfer));
                transfers.push((Arc::clone(&transfer), context.waker().clone()));
                shared.wakeup.notify_one();
            }
            Poll::Pending
        }))))
    }

    fn check(&self) -> Result<()> {
        self.0.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn give_up(&self, reason: &str) {
        self.0.fail(DeviceError::Unavailable(format!("the processes are out of step, since {reason}")), reason);
    }
}

impl Shared {
    /// Calls MPI unless an earlier call has failed. Any failure is permanent.
    fn guarded<T>(&self, calls: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => self.library.call(calls).inspect_err(|error| self.fail(error.clone(), &error.to_string())),
        }
    }

    /// # Safety
    ///
    /// As for [`Messenger::post`].
    unsafe fn start(&self, api: &Api, messages: &[Message]) -> Result<Vec<(Handle, usize)>> {
        let mut requests = Vec::with_capacity(messages.len());
        // Post receives first, so that MPI need not buffer an incoming message.
        let (incoming, outgoing) =
            (messages.iter().filter(|it| it.is_incoming), messages.iter().filter(|it| !it.is_incoming));
        for &Message { is_incoming, process, pair, pairs, label, address, bytes } in incoming.chain(outgoing) {
            let labels = std::num::NonZero::new((self.tags / pairs) as u64).ok_or_else(|| {
                DeviceError::Unsupported(format!(
                    "{} devices in a process, with this MPI's {} tags,",
                    pairs.isqrt(),
                    self.tags
                ))
            })?;
            let tag = (1 + (label % labels) as usize * pairs + pair) as c_int;
            for offset in (0..bytes).step_by(PIECE_BYTES) {
                let (call, mut request) = (if is_incoming { api.receive } else { api.send }, Handle::default());
                let (address, count, byte) =
                    (address.offset(offset), PIECE_BYTES.min(bytes - offset), api.constants.byte);
                // SAFETY: by the caller.
                api.check(unsafe {
                    call(address, count as c_int, byte, process as c_int, tag, self.communicator, &mut request)
                })?;
                requests.push((request, process));
            }
        }
        Ok(requests)
    }

    /// Whether all of a transfer's messages have ended.
    fn advance(&self, transfer: &mut Transfer) -> Result<bool> {
        if transfer.requests.is_empty() {
            return Ok(true);
        }
        self.guarded(|api| {
            if drop_ended(api, &mut transfer.requests)? {
                transfer.since = Instant::now();
            }
            let Some(&(_, process)) = transfer.requests.first() else { return Ok(true) };
            self.listen(api)?;
            let is_late = transfer.since.elapsed() > self.job.timeout;
            if is_late { Err(self.job.silence(&format!("process {process}"))) } else { Ok(false) }
        })
    }

    /// Fails if another process has sent a failure notice.
    fn listen(&self, api: &Api) -> Result<()> {
        let Some(_listening) = self.listening.try_lock() else { return Ok(()) };
        let (constants, mut has_come, mut request) = (&api.constants, 0, Handle::default());
        // SAFETY: the pointer is to an integer.
        api.check(unsafe {
            (api.probe)(constants.any_source, NOTICE_TAG, self.communicator, &mut has_come, constants.no_status)
        })?;
        if has_come == 0 {
            return Ok(());
        }
        let notice = Box::leak(Box::new([0u8; NOTICE_BYTES]));
        let (address, count) = (Address::from_pointer(notice.as_mut_ptr()), NOTICE_BYTES as c_int);
        // SAFETY: the buffer has room, and is never freed.
        api.check(unsafe {
            (api.receive)(
                address,
                count,
                constants.byte,
                constants.any_source,
                NOTICE_TAG,
                self.communicator,
                &mut request,
            )
        })?;
        let reason = match wait_briefly(api, vec![(request, 0)])? {
            true => String::from_utf8_lossy(notice).trim_end_matches('\0').to_owned(),
            false => "another process has failed".into(),
        };
        // Everyone has had the same notice, so it is not passed on.
        self.library.skip_finalize();
        Err(self.failure.get_or_init(|| DeviceError::Unavailable(reason)).clone())
    }

    /// Fails every current and future transfer, and tells the other processes why.
    fn fail(&self, error: DeviceError, reason: &str) {
        if self.failure.set(error).is_err() {
            return;
        }
        self.library.skip_finalize();
        let notice = format!("process {} gave up: {reason}", self.job.process).leak();
        let (address, count) = (Address::from_pointer(notice.as_ptr()), notice.len().min(NOTICE_BYTES) as c_int);
        // A process that misses the notice will time out instead.
        let _ = self.library.call(|api| {
            let tell = |process: usize| {
                let (byte, mut request) = (api.constants.byte, Handle::default());
                // SAFETY: the text has that many bytes, and is never freed.
                let status = unsafe {
                    (api.send)(address, count, byte, process as c_int, NOTICE_TAG, self.communicator, &mut request)
                };
                (status == 0).then_some((request, process))
            };
            wait_briefly(api, (0..self.job.processes).filter(|&it| it != self.job.process).filter_map(tell).collect())
        });
    }

    fn watch(&self) {
        let (mut watched, mut since) = (self.watched.lock(), Instant::now());
        while !watched.is_closed {
            if watched.transfers.is_empty() {
                self.wakeup.wait(&mut watched);
                since = Instant::now();
                continue;
            }
            let mut transfers = std::mem::take(&mut watched.transfers);
            MutexGuard::unlocked(&mut watched, || {
                let is_over =
                    |(transfer, _): &mut (Arc<Mutex<Transfer>>, _)| self.advance(&mut transfer.lock()).unwrap_or(true);
                for (_, waker) in transfers.extract_if(.., is_over) {
                    since = Instant::now();
                    Waker::wake(waker);
                }
                if since.elapsed() > BUSY_POLL_TIME {
                    std::thread::sleep(POLL_INTERVAL)
                } else {
                    std::thread::yield_now()
                }
            });
            watched.transfers.append(&mut transfers);
        }
    }
}

/// Takes the requests that have ended out of the list, and says whether there were any.
fn drop_ended(api: &Api, requests: &mut Vec<(Handle, usize)>) -> Result<bool> {
    let (count, mut status) = (requests.len(), 0);
    requests.retain_mut(|(request, _)| {
        let mut has_ended = 0;
        if status == 0 {
            // SAFETY: the request is under way, and the other pointer is to an integer.
            status = unsafe { (api.test)(request, &mut has_ended, api.constants.no_status) };
        }
        has_ended == 0 || status != 0
    });
    api.check(status).map(|()| requests.len() < count)
}

/// Whether the requests ended within [`NOTICE_TIMEOUT`].
fn wait_briefly(api: &Api, mut requests: Vec<(Handle, usize)>) -> Result<bool> {
    let started = Instant::now();
    while !requests.is_empty() && started.elapsed() < NOTICE_TIMEOUT {
        drop_ended(api, &mut requests)?;
        std::thread::yield_now();
    }
    Ok(requests.is_empty())
}
