//! Running a library call between guard pages.

use std::sync::LazyLock;

use tenon_compiler::library::LibraryCall;
use tenon_cpu::isa::Isa;
use tenon_cpu::library::prepare;
use tenon_cpu::pool::Pool;
use tenon_ir::{Literal, TensorType};
use tenon_runtime::device::Address;

use crate::library::arrays::difference;

/// A buffer that ends where an inaccessible page starts, and follows bytes that must not change.
struct Guarded {
    mapping: memmap2::MmapMut,
    range: std::ops::Range<usize>,
}

impl Guarded {
    const PAGE: usize = 1 << 16;
    /// As a float of any width, this is NaN.
    const FILLER: u8 = 0xFF;

    fn new(bytes: usize) -> Self {
        let end = (bytes + 64).next_multiple_of(Self::PAGE);
        let mut mapping = memmap2::MmapMut::map_anon(end + Self::PAGE).unwrap();
        mapping[end - bytes - 64..end].fill(Self::FILLER);
        // SAFETY: The page is the mapping's last, and nothing should touch it.
        assert_eq!(unsafe { libc::mprotect(mapping.as_mut_ptr().add(end).cast(), Self::PAGE, libc::PROT_NONE) }, 0);
        Self { mapping, range: end - bytes..end }
    }

    fn bytes(&mut self) -> &mut [u8] {
        assert!(self.mapping[self.range.start - 64..self.range.start].iter().all(|&byte| byte == Self::FILLER));
        &mut self.mapping[self.range.clone()]
    }
}

/// The lesser is enough for every kind of blocking, and the greater for threads to share one matrix.
pub fn largest_order() -> usize {
    if std::env::var_os("TENON_TEST_LARGE").is_some() { 420 } else { 104 }
}

#[track_caller]
pub fn check(call: &LibraryCall, inputs: &[Literal], expected: &[Literal], tolerance: f64) {
    let types: Vec<_> = expected.iter().map(|it| it.ty().clone()).collect();
    examine(call, inputs, &types, &|place, outputs| {
        for (got, wanted) in outputs.iter().zip(expected) {
            if let Some(difference) = difference(got, wanted, tolerance) {
                panic!("{difference} in {call:?} on {place}");
            }
        }
    });
}

/// Runs a call on each instruction set and shows its outputs to `judge`. They must not depend on the number of threads.
#[track_caller]
pub fn examine(call: &LibraryCall, inputs: &[Literal], types: &[TensorType], judge: &dyn Fn(&str, &[Literal])) {
    static POOLS: LazyLock<[Pool; 3]> = LazyLock::new(|| [1, 2, 13].map(|threads| Pool::new(Some(threads))));
    for isa in Isa::available() {
        let prepared = prepare(call, isa).unwrap();
        let outputs = POOLS.each_ref().map(|pool| {
            let mut buffers: Vec<_> =
                inputs.iter().map(Literal::ty).chain(types).map(|ty| Guarded::new(ty.bytes())).collect();
            buffers.iter_mut().zip(inputs).for_each(|(buffer, input)| buffer.bytes().copy_from_slice(input.bytes()));
            let addresses: Vec<_> =
                buffers.iter_mut().map(|it| Address::from_pointer(it.bytes().as_mut_ptr())).collect();
            // SAFETY: The buffers are distinct, and have the sizes that the call describes.
            unsafe { prepared.run(&addresses, pool).unwrap() };
            assert!(buffers.iter_mut().zip(inputs).all(|(buffer, input)| buffer.bytes() == input.bytes()));
            let outputs = buffers[inputs.len()..].iter_mut().zip(types);
            outputs.map(|(buffer, ty)| Literal::new(ty.clone(), buffer.bytes().to_vec())).collect::<Vec<_>>()
        });
        assert!(outputs.iter().all(|it| *it == outputs[0]), "threads change the result of {call:?} on {isa:?}");
        judge(isa.name(), &outputs[0]);
    }
}
