//! A program that is loaded on a client's devices, and how its runs start.

use std::sync::{Arc, OnceLock};
use std::task::Poll;

use tenon_sdk::{Buffer as _, CompileOptions, Error, Event, ExecuteOptions, Launch, Launched, ProgramInfo, Result};

use crate::buffer::Buffer;
use crate::client::Client;
use crate::compilation::Compilation;
use crate::contents::Contents;
use crate::memory::DeviceState;
use crate::run::{Host, List, Program};
use crate::scheduler::{catch, poll_once};
use crate::settings::Log;

/// A program compiled for one device, or for whichever each run names.
pub struct Executable {
    compilation: Compilation,
    /// Indexed by device. A portable program is loaded on each when it first runs there.
    programs: Vec<(Arc<DeviceState>, OnceLock<Arc<Program>>)>,
    log: Log,
}

impl Executable {
    /// `code` is what a serialized executable kept of an earlier compilation, if anything.
    pub(crate) fn compile(client: &Client, program: Vec<u8>, options: &CompileOptions, code: &[u8]) -> Result<Self> {
        let targets: Vec<_> = client.devices.iter().map(|state| state.device.target()).collect();
        let compilation = Compilation::new(&client.platform, &targets, program, options)?;
        let first = Arc::new(Program::load(&compilation.plan, &client.devices[compilation.first_device], code)?);
        let programs: Vec<_> = client.devices.iter().map(|device| (Arc::clone(device), OnceLock::new())).collect();
        programs[compilation.first_device].1.get_or_init(|| first);

        let log = client.platform.settings.log;
        compilation.announce(log);
        Ok(Self { compilation, programs, log })
    }

    fn program(&self, device: usize) -> Result<&Arc<Program>> {
        let (owner, program) = &self.programs[device];
        if let Some(program) = program.get() {
            return Ok(program);
        }
        let loaded = Arc::new(Program::load(&self.compilation.plan, owner, &self.code())?);
        Ok(program.get_or_init(|| loaded))
    }

    fn code(&self) -> Vec<u8> {
        self.programs[self.compilation.first_device].1.get().map(|program| program.code()).unwrap_or_default()
    }

    fn launch(&self, launch: &Launch<'_, Buffer>, options: &ExecuteOptions<'_>) -> Result<Launched<Buffer>> {
        let program = self.program(launch.device)?;
        let Compilation { info, donated, .. } = &self.compilation;
        let (name, owner) = (&info.name, &program.owner);
        let mut arguments = List::with_capacity(launch.arguments.len());
        for (index, buffer) in launch.arguments.iter().enumerate() {
            let deleted = |error: Error| Error::invalid(format_args!("argument {index} of {name}: {error}"));
            arguments.push(buffer.contents().map_err(deleted)?);
        }
        // Only a run that will start consumes its arguments.
        for &index in donated.iter().filter(|&&index| options.may_donate(index)) {
            launch.arguments[index].delete();
        }
        let buffers = |contents: &mut dyn Iterator<Item = Contents>| {
            let outputs = info.outputs.iter().zip(contents);
            outputs.map(|(port, it)| Buffer::new(owner, port.memory_kind, port.shape.clone(), it)).collect()
        };

        let host = program.calls_host().then(|| Host::new(owner, &launch.channels, options));
        let is_next = host.as_ref().is_none_or(|host| host.previous.is_ready());
        let on_caller = program.is_brief() && is_next && arguments.iter().all(Contents::is_ready);
        let thread = if on_caller { "on the caller's thread" } else { "in the background" };
        self.log.write(Log::Debug, format_args!("running {name:?} on device {} {thread}", owner.id));
        let mut run = Box::pin(Arc::clone(program).run(arguments, host));
        let outcome = match if on_caller { poll_once(run.as_mut()) } else { Poll::Pending } {
            Poll::Ready(Ok(blocks)) => {
                return Ok(Launched::new(buffers(&mut blocks.into_iter().map(Contents::Present)), Event::ready()));
            }
            // JAX would keep a failed token, and fail every later effect with it.
            Poll::Ready(Err(error)) if program.calls_host() => return Err(error),
            failed_or_pending => failed_or_pending,
        };

        // Any other failure reaches the host through the outputs, wherever the run took place.
        let (contents, done, delivery) = Contents::promise(info.outputs.len());
        if let Poll::Ready(failure) = outcome {
            delivery.deliver(failure);
        } else {
            if program.calls_host() {
                Host::go_on_after(owner, done.clone());
            }
            owner.scheduler.spawn(async move { delivery.deliver(catch(run.as_mut()).await) });
            owner.scheduler.wait_for_room();
        }
        Ok(Launched::new(buffers(&mut contents.into_iter()), done))
    }
}

impl tenon_sdk::Executable for Executable {
    type Buffer = Buffer;

    fn info(&self) -> ProgramInfo {
        self.compilation.info.clone()
    }

    fn execute(&self, launches: &[Launch<'_, Buffer>], options: &ExecuteOptions<'_>) -> Result<Vec<Launched<Buffer>>> {
        launches.iter().map(|launch| self.launch(launch, options)).collect()
    }

    fn serialize(&self) -> Result<Vec<u8>> {
        Ok(self.compilation.serialize(self.code()))
    }

    fn report(&self, topic: &str) -> Option<String> {
        self.compilation.report(topic)
    }
}
