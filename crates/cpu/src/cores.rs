//! Sharing a machine's cores among the processes of a job.
//!
//! Launchers often let several processes run on the same cores. If each process started one thread per core, running
//! threads would spin while waiting for descheduled ones.

use std::{fs, thread};

use tenon_runtime::device::DeviceError;
use tenon_runtime::links::Job;

/// The number of threads that suits this process. Every process of the job must call it.
pub(crate) fn share(job: &Job) -> Result<usize, DeviceError> {
    let key = |process| format!("cores/{process}");
    let own = describe();
    job.publish(&key(job.process), own.as_bytes())?;
    let read = |process| job.look_up(&key(process), &format!("process {process}"));
    let all = (0..job.processes).map(read).collect::<Result<Vec<_>, _>>()?;
    let all: Vec<_> = all.iter().map(|it| String::from_utf8_lossy(it)).collect();
    Ok(fair_share(&own, &all).min(thread::available_parallelism().map_or(1, usize::from)))
}

/// The machine's identity, which its containers share, and then each core that this thread may run on.
fn describe() -> String {
    let machine = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    // SAFETY: zeros are an empty set, the size is the set's, and each core that is tested lies within it.
    let cores: String = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        (0..8 * size_of_val(&set)).filter(|&core| libc::CPU_ISSET(core, &set)).map(|core| format!(" {core}")).collect()
    };
    machine.trim().to_owned() + &cores
}

/// Divides each core equally among the processes that may run on it. `all` includes `own`.
fn fair_share(own: &str, all: &[impl AsRef<str>]) -> usize {
    // If the system did not say, nothing is known to be shared.
    let Some((machine, cores)) = own.split_once(' ').filter(|(machine, _)| !machine.is_empty()) else {
        return usize::MAX;
    };
    let neighbours: Vec<_> =
        all.iter().filter_map(|it| it.as_ref().split_once(' ')).filter(|it| it.0 == machine).collect();
    let sharers = |core| neighbours.iter().filter(|(_, cores)| cores.split(' ').any(|it| it == core)).count();
    let share: f64 = cores.split(' ').map(|core| 1.0 / sharers(core) as f64).sum();
    // The margin keeps a sum of thirds from falling just short.
    ((share + 1e-6) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::fair_share;

    #[test]
    fn only_processes_on_the_same_cores_share_them() {
        let all = ["a 0 1 2 3 4 5", "a 0 1 2 3 4 5", "a 0 1 2 3 4 5", "a 6 7", "b 0 1 2 3 4 5", "c 0", "c 0"];
        assert_eq!(all.map(|own| fair_share(own, &all)), [2, 2, 2, 2, 6, 1, 1]);
    }
}
