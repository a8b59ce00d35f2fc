//! Runs NEON kernels on another processor, by way of `emulator.c`. Library routines still run here.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::ops::Range;
use std::process::{Child, Command, Stdio};

use tenon_compiler::plan::Routine;
use tenon_cpu::codegen::{Image, assemble};
use tenon_cpu::isa::Isa;
use tenon_runtime::device::{Device, DeviceError, Loaded, Queue, Work};

/// The harness, built for aarch64. `cargo xtask test neon` sets it.
pub const SETTING: &str = "TENON_TEST_EMULATED";
/// Like threads, each call does a part of a kernel.
const PARTS: usize = 2;

thread_local!(static EMULATOR: RefCell<Option<Child>> = const { RefCell::new(None) });

pub struct Emulated {
    /// For each kernel, its code and the sizes of its arguments.
    kernels: Vec<Option<(Image, Vec<usize>)>>,
    others: Box<dyn Loaded>,
}

impl Emulated {
    pub fn load(routines: &[Routine], device: &dyn Device) -> Self {
        let kernel = |routine: &Routine| match routine {
            Routine::Kernel(kernel) => Some((assemble(&[kernel], Isa::Neon).unwrap()?, kernel.arguments.to_vec())),
            _ => None,
        };
        Self { kernels: routines.iter().map(kernel).collect(), others: device.load(routines).unwrap() }
    }
}

/// The union of ranges, with those that overlap joined.
fn regions(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = kept.end.max(if overlaps { next.end } else { 0 });
        overlaps
    });
    ranges
}

fn exchange(request: &[u8], answer: &mut [u8]) {
    // It is taken out meanwhile, so that one that has died is not used again.
    let mut emulator = EMULATOR.take().unwrap_or_else(|| {
        let mut command = Command::new("qemu-aarch64");
        command.arg(std::env::var_os(SETTING).unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().expect("qemu-aarch64 is installed")
    });
    emulator.stdin.as_mut().unwrap().write_all(request).unwrap();
    if emulator.stdout.as_mut().unwrap().read_exact(answer).is_err() {
        panic!("the emulator ended with {}", emulator.wait().unwrap());
    }
    EMULATOR.set(Some(emulator));
}

impl Loaded for Emulated {
    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(self)
    }
}

impl Queue for &Emulated {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        let [Work::Launch { routine, buffers, .. }] = sequence else {
            unreachable!("the harness submits single launches")
        };
        let Some((image, sizes)) = &self.kernels[*routine] else {
            // SAFETY: the contracts are the same.
            return unsafe { self.others.queue().submit(sequence) };
        };
        let starts = buffers.iter().map(|buffer| buffer.address.pointer::<u8>().expose_provenance());
        let arguments: Vec<_> = starts.zip(sizes).map(|(start, size)| start..start + size).collect();
        let (regions, entry) = (regions(arguments.clone()), &image.entries[0]);
        // SAFETY: the regions are made of the caller's buffers, which the tests can all write, and lie apart.
        let mut contents: Vec<&mut [u8]> = (regions.iter())
            .map(|it| unsafe {
                std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(it.start), it.len())
            })
            .collect();
        let words = |words: &[usize]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        let parts = PARTS.min(entry.units());
        for part in 0..parts {
            let mut request = [words(&[image.bytes.len()]), image.bytes.clone()].concat();
            request.extend(words(&[entry.offset, entry.frame_bytes.next_multiple_of(64)]));
            request.extend(words(&entry.bounds(part, parts)));
            request.extend(words(&[regions.len()]));
            for bytes in &contents {
                request.extend(words(&[bytes.len()]));
                request.extend_from_slice(bytes);
            }
            request.extend(words(&[arguments.len()]));
            for argument in &arguments {
                let region =
                    regions.iter().position(|it| it.start <= argument.start && argument.end <= it.end).unwrap();
                request.extend(words(&[region, argument.start - regions[region].start]));
            }
            let mut answer = vec![0; regions.iter().map(Range::len).sum()];
            exchange(&request, &mut answer);
            let mut rest = &answer[..];
            contents.iter_mut().for_each(|bytes| rest.read_exact(bytes).unwrap());
        }
        Ok(())
    }
}
