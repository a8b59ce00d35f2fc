//! A simulated device whose addresses are not pointers, and whose work is put off until someone waits for it.
//!
//! Its custom calls copy their operand to their result: `gate` after waiting for [`Machine::close_gate`]'s promise,
//! while `fail` and `panic` do as they say.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_compiler::plan::Routine;
use tenon_compiler::{Hardware, Target};
use tenon_ir::MemorySpace;
use tenon_loader::{Client, ClientOptions, Plugin};
use tenon_runtime::Runtime;
use tenon_runtime::device::*;
use tenon_sdk::{Event, Promise};

/// No pointer has this bit, so the host crashes if it follows one of these addresses.
const REMOTE: usize = 1 << 62;
pub const CAPACITY: usize = 1 << 20;

type Deferred = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Default)]
struct State {
    blocks: BTreeMap<usize, Vec<u8>>,
    allocations: usize,
    queue: Vec<Deferred>,
    /// Each launch of `gate` takes the first.
    gates: VecDeque<Event>,
    /// Until this ends, the device finishes nothing.
    stall: Option<Event>,
    /// What each load was given as earlier code.
    offered_code: Vec<String>,
}

impl State {
    /// Panics on memory that is freed or too short.
    fn bytes(&mut self, address: Address, length: usize) -> &mut [u8] {
        if length == 0 {
            return &mut [];
        }
        if address.0 & REMOTE == 0 {
            // SAFETY: any other address is host memory that the runtime keeps until the work is finished.
            return unsafe { std::slice::from_raw_parts_mut(address.pointer(), length) };
        }
        let (start, block) = self.blocks.range_mut(..=address.0).next_back().unwrap();
        &mut block[address.0 - start..][..length]
    }

    fn copy(&mut self, from: Address, to: Address, length: usize) {
        let contents = self.bytes(from, length).to_vec();
        self.bytes(to, length).copy_from_slice(&contents);
    }
}

/// What all the devices of one client share.
#[derive(Clone, Default)]
pub struct Machine(Arc<Mutex<State>>);

thread_local! {
    static OPENING: RefCell<Machine> = RefCell::default();
}

impl Machine {
    pub fn open() -> (Client, Self) {
        let machine = Self::default();
        OPENING.set(machine.clone());
        (Self::open_with(&ClientOptions::new()).unwrap(), machine)
    }

    pub fn open_with(options: &ClientOptions) -> tenon_loader::Result<Client> {
        Self::plugin().client_with(options)
    }

    pub fn plugin() -> Plugin {
        // SAFETY: the SDK's tables live for ever.
        unsafe { Plugin::from_table(tenon_sdk::function_table::<Runtime<Self>>()) }.unwrap()
    }

    pub fn offered_code(&self) -> Vec<String> {
        self.0.lock().offered_code.clone()
    }

    pub fn close_gate(&self) -> Promise {
        let (event, promise) = Event::pending();
        self.0.lock().gates.push_back(event);
        promise
    }

    pub fn stall(&self) -> Promise {
        let (event, promise) = Event::pending();
        self.0.lock().stall = Some(event);
        promise
    }

    pub fn live_blocks(&self) -> usize {
        self.0.lock().blocks.len()
    }

    pub fn allocations(&self) -> usize {
        self.0.lock().allocations
    }
}

impl Backend for Machine {
    const PLATFORM: &'static str = "remote";

    fn open(_: &DeviceSettings) -> Result<Vec<Arc<dyn Device>>, DeviceError> {
        let device: Arc<dyn Device> = Arc::new(Remote { machine: OPENING.take(), target: target() });
        Ok(vec![device; 2])
    }

    fn model(name: &str, _: &DeviceSettings) -> Result<Arc<dyn Model>, DeviceError> {
        if !name.starts_with("mark") {
            return Err(DeviceError::Invalid(format!("there is no model {name}")));
        }
        Ok(Arc::new(Mark(name.into(), target())))
    }
}

fn target() -> Target {
    let custom_calls = ["gate", "fail", "panic"].map(str::to_owned).into();
    Target { custom_calls, hardware: Hardware { local_bytes: 1 << 14, ..Hardware::default() }, ..Target::default() }
}

struct Mark(String, Target);

impl Model for Mark {
    fn kind(&self) -> &str {
        &self.0
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn target(&self) -> &Target {
        &self.1
    }

    fn compile(&self, _: &[Routine]) -> Result<CompiledRoutines, DeviceError> {
        Ok(CompiledRoutines { code: format!("code for {}", self.0).into(), scratch: Default::default() })
    }
}

struct Remote {
    machine: Machine,
    target: Target,
}

impl Device for Remote {
    fn kind(&self) -> &str {
        "simulated"
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn is_host_addressable(&self, _: MemorySpace) -> bool {
        false
    }

    fn allocate(&self, _: MemorySpace, bytes: usize) -> Result<Address, DeviceError> {
        if bytes > CAPACITY {
            return Err(DeviceError::OutOfMemory { bytes });
        }
        let mut state = self.machine.0.lock();
        state.allocations += 1;
        let address = REMOTE + state.allocations * 2 * CAPACITY;
        state.blocks.insert(address, vec![0xCD; bytes]);
        Ok(Address(address))
    }

    unsafe fn free(&self, _: MemorySpace, address: Address, bytes: usize) {
        assert_eq!(self.machine.0.lock().blocks.remove(&address.0).unwrap().len(), bytes);
    }

    unsafe fn transfer(&self, from: Place, to: Place, bytes: usize, _: Option<usize>) -> Progress {
        self.machine.copy(from, to, bytes);
        Ok(Some(self.machine.finish()))
    }

    fn load(&self, routines: &[Routine]) -> Result<Box<dyn Loaded>, DeviceError> {
        Ok(Box::new(Routines(self.machine.clone(), routines.to_vec())))
    }

    fn load_with_code(&self, routines: &[Routine], code: &[u8]) -> Result<Box<dyn Loaded>, DeviceError> {
        self.machine.0.lock().offered_code.push(String::from_utf8_lossy(code).into());
        self.load(routines)
    }
}

impl Machine {
    fn copy(&self, from: Place, to: Place, bytes: usize) {
        self.0.lock().queue.push(Box::new(move |state| state.copy(from.address, to.address, bytes)));
    }

    fn finish(&self) -> Pending {
        let machine = self.clone();
        let stall = machine.0.lock().stall.clone().unwrap_or(Event::ready());
        Box::pin(async move {
            stall.await.map_err(DeviceError::Foreign)?;
            let mut state = machine.0.lock();
            std::mem::take(&mut state.queue).into_iter().for_each(|work| work(&mut state));
            Ok(())
        })
    }
}

struct Routines(Machine, Vec<Routine>);

impl Loaded for Routines {
    fn code(&self) -> Vec<u8> {
        b"loaded code".into()
    }

    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(RemoteQueue { routines: self, gates: Vec::new() })
    }
}

struct RemoteQueue<'a> {
    routines: &'a Routines,
    /// The run's work does not finish until these have ended.
    gates: Vec<Event>,
}

impl Queue for RemoteQueue<'_> {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        for (position, work) in sequence.iter().enumerate() {
            match *work {
                Work::Launch { routine, ref buffers, .. } => {
                    self.launch(routine, buffers).map_err(|it| (position, it))?
                }
                Work::Copy { from, to, bytes } => self.routines.0.copy(from, to, bytes),
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Pin<Box<dyn Future<Output = Result<(), DeviceError>> + Send + '_>> {
        Box::pin(async {
            let mut opened = Ok(());
            for gate in std::mem::take(&mut self.gates) {
                opened = opened.and(gate.await.map_err(|it| DeviceError::Unavailable(it.to_string())));
            }
            opened.and(self.routines.0.finish().await)
        })
    }
}

impl RemoteQueue<'_> {
    fn launch(&mut self, routine: usize, buffers: &[Span]) -> Result<(), DeviceError> {
        let (mut state, buffers) = (self.routines.0.0.lock(), Vec::from_iter(buffers.iter().map(|it| it.address)));
        match self.routines.1[routine].clone() {
            Routine::Kernel(kernel) => state.queue.push(Box::new(move |state| {
                let read = |(&address, &length)| state.bytes(address, length).to_vec();
                let before: Vec<_> = buffers.iter().zip(&kernel.arguments).map(read).collect();
                let mut after = before.clone();
                tenon_kernel::interpret::run(&kernel, &mut after);
                for index in (0..after.len()).filter(|&index| after[index] != before[index]) {
                    state.bytes(buffers[index], after[index].len()).copy_from_slice(&after[index]);
                }
            })),
            Routine::Custom { call, operands } => {
                assert!(call.target != "panic", "the device panicked");
                if call.target == "fail" {
                    return Err(DeviceError::Unavailable("the device is lost".into()));
                }
                state.queue.push(Box::new(move |state| state.copy(buffers[0], buffers[1], operands[0].bytes())));
                self.gates.extend(state.gates.pop_front());
            }
            other => panic!("the target offers no {other:?}"),
        }
        Ok(())
    }
}
