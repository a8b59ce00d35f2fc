//! A client's settings. Each is a client option, or else the environment variable `TENON_` + its name in capitals.

use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use tenon_sdk::{ClientOptions, Error, Result};

use crate::device::DeviceSettings;

const NAMES: [&str; 5] = ["threads", "peer_timeout", "fallback", "dump", "log"];
/// Prefixes of backend-specific options. A backend ignores a prefix unless it has options with it, so one set of
/// options suits every platform.
const FAMILIES: [&str; 4] = ["cpu_", "gpu_", "mpi_", "cache_"];
/// JAX passes these to every plugin once `jax.distributed` is initialized.
const DISTRIBUTED_NAMES: [&str; 3] = ["node_id", "num_nodes", "partition_index"];
/// These say what a host expects, so no environment variable sets them. XLA's `preallocate` changes only speed.
const HOST_NAMES: [&str; 3] = ["platform_name", "xla_conventions", "preallocate"];
const MAX_COUNT: usize = 4096;
/// Long enough for another process to compile a large program, or to write a checkpoint.
const PEER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_SECONDS: f64 = 1e6;

pub(crate) struct Settings {
    pub device: DeviceSettings,
    pub compiler: tenon_compiler::Options,
    pub log: Log,
    /// How long a run waits for another process, or for the host to start it on its other devices.
    pub peer_timeout: Duration,
    /// Do as XLA's own client does where PJRT leaves a choice: see `docs/settings.md`.
    pub xla_conventions: bool,
}

impl Settings {
    /// `own_names` are those of the backend's own options.
    pub fn read(options: &ClientOptions, own_names: &[&str]) -> Result<Self> {
        let foreign_families = FAMILIES.iter().filter(|&family| !own_names.iter().any(|own| own.starts_with(family)));
        let is_known = |name: &str| {
            [&NAMES, own_names, &DISTRIBUTED_NAMES, &HOST_NAMES].iter().any(|names: &&[&str]| names.contains(&name))
                || foreign_families.clone().any(|family| name.starts_with(family))
        };
        if let Some((name, _)) = options.iter().find(|(name, _)| !is_known(name)) {
            let known = [own_names, &NAMES].concat().join(", ");
            return Err(Error::invalid(format_args!("there is no client option {name:?}; the options are {known}")));
        }

        let find = |name| Setting::find(options, name);
        let mut compiler = tenon_compiler::Options::default();
        if let Some(setting) = find("fallback") {
            compiler.deny_fallback = setting.choice(&[("allow", false), ("deny", true)])?;
        }
        compiler.dump = find("dump").map(|setting| PathBuf::from(setting.value));
        let levels = [("off", Log::Off), ("info", Log::Info), ("debug", Log::Debug)];
        Ok(Self {
            device: DeviceSettings {
                threads: find("threads").map(|setting| setting.count()).transpose()?,
                memory_fraction: Setting::option(options, "memory_fraction").map(|it| it.fraction()).transpose()?,
                job: None,
                dump: compiler.dump.clone(),
                options: options.clone(),
            },
            compiler,
            log: find("log").map_or(Ok(Log::Off), |setting| setting.choice(&levels))?,
            peer_timeout: find("peer_timeout").map_or(Ok(PEER_TIMEOUT), |setting| setting.seconds())?,
            xla_conventions: Setting::option(options, "xla_conventions").map_or(Ok(false), |it| it.switch())?,
        })
    }
}

/// A value that the user gave, and where.
pub struct Setting {
    origin: String,
    pub value: OsString,
}

impl Setting {
    /// An empty value counts as none.
    pub(crate) fn find(options: &ClientOptions, name: &str) -> Option<Self> {
        let (origin, value) = match options.get(name) {
            Some(value) => (format!("the client option {name}"), value.to_string().into()),
            None => {
                let variable = format!("TENON_{}", name.to_uppercase());
                let value = std::env::var_os(&variable)?;
                (variable, value)
            }
        };
        (!value.is_empty()).then_some(Self { origin, value })
    }

    /// For a setting that has no environment variable.
    fn option(options: &ClientOptions, name: &str) -> Option<Self> {
        options.get(name).and_then(|_| Self::find(options, name))
    }

    pub fn word(&self) -> String {
        self.value.to_string_lossy().trim().to_lowercase()
    }

    pub fn count(&self) -> Result<usize> {
        let count = self.word().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
        count.ok_or_else(|| self.refusal(&format!("a whole number from 1 to {MAX_COUNT}")))
    }

    pub fn numbers(&self) -> Result<Vec<usize>> {
        let numbers: Option<Vec<usize>> = self.word().split(',').map(|number| number.trim().parse().ok()).collect();
        let differ = |numbers: &Vec<usize>| numbers.iter().enumerate().all(|(at, it)| !numbers[..at].contains(it));
        numbers.filter(differ).ok_or_else(|| self.refusal("a list of different numbers, such as 0,2"))
    }

    fn seconds(&self) -> Result<Duration> {
        let seconds = self.word().parse().ok().filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds));
        let expected = || self.refusal(&format!("a number of seconds from 0.001 to {MAX_SECONDS}"));
        seconds.map(Duration::from_secs_f64).ok_or_else(expected)
    }

    pub fn bytes(&self) -> Result<usize> {
        const UNITS: [(&str, u32); 5] = [("kib", 10), ("mib", 20), ("gib", 30), ("tib", 40), ("", 0)];
        let word = self.word();
        let bytes = UNITS.iter().find_map(|(unit, shift)| {
            word.strip_suffix(unit)?.trim_end().parse::<usize>().ok()?.checked_mul(1 << shift)
        });
        bytes.filter(|&bytes| bytes > 0).ok_or_else(|| self.refusal("a number of bytes, such as 1048576 or 512MiB"))
    }

    pub fn fraction(&self) -> Result<f64> {
        let fraction = self.word().parse().ok().filter(|&fraction| 0.0 < fraction && fraction <= 1.0);
        fraction.ok_or_else(|| self.refusal("above 0 and at most 1"))
    }

    pub fn switch(&self) -> Result<bool> {
        self.choice(&[("on", true), ("off", false), ("true", true), ("false", false), ("1", true), ("0", false)])
    }

    fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.word();
        choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.refusal(&format!("one of {}", names.join(", ")))
        })
    }

    pub fn refusal(&self, expected: &str) -> Error {
        Error::invalid(format_args!("{} must be {expected}, not {:?}", self.origin, self.value))
    }
}

/// How much one client says on standard error. There is no global logger, since the process is the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Log {
    Off,
    /// Clients, compilations and fallbacks.
    Info,
    /// Every run too.
    Debug,
}

impl Log {
    pub fn write(self, level: Self, message: fmt::Arguments<'_>) {
        if self >= level {
            // One write keeps the line whole, and a closed stream is no reason to fail.
            let _ = std::io::stderr().write_all(format!("tenon: {message}\n").as_bytes());
        }
    }
}
