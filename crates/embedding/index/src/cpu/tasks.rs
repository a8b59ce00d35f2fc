//! Sharing work among the threads, and letting the compiler vectorize it.

use std::ops::Range;

use tenon_kernel_api::cpu::Host;
use tenon_kernel_api::isa::Isa;

/// Fewer bytes than this do not pay for waking another core.
const TASK_BYTES: usize = 1 << 16;
/// Several tasks per thread balance the load when a thread starts late or gets longer bags.
const TASKS_PER_THREAD: usize = 16;

/// How many tasks suit work that moves so many bytes.
pub fn task_count(host: &dyn Host, bytes: usize) -> usize {
    if host.threads() == 1 { 1 } else { (bytes / TASK_BYTES).clamp(1, host.threads() * TASKS_PER_THREAD) }
}

pub(super) fn share(items: usize, task: usize, tasks: usize) -> Range<usize> {
    items * task / tasks..items * (task + 1) / tasks
}

/// Cuts `items`, each of which moves about `bytes`, into ranges for the threads.
pub fn each_range(host: &dyn Host, items: usize, bytes: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    let tasks = task_count(host, items.saturating_mul(bytes));
    host.run(tasks, &|task| body(share(items, task, tasks)));
}

/// Calls `body`, compiled for the instruction set. Mark the closure, and all it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(isa: Isa, body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        match isa {
            // SAFETY: the processor has just been asked.
            Isa::Avx512 if isa.is_available() => return unsafe { avx512(body) },
            // SAFETY: as above.
            Isa::Avx2 if isa.is_available() => return unsafe { avx2(body) },
            _ => {}
        }
    }
    let _ = isa;
    body()
}
