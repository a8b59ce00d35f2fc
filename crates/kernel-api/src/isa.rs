//! The instruction sets that there is code for, and the choice among them.

use crate::DeviceError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// AVX-512 F, BW, DQ and VL, on top of [`Avx2`](Self::Avx2).
    Avx512,
    /// AVX2, FMA and F16C.
    Avx2,
    /// The Advanced SIMD instructions of aarch64.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
}

impl Isa {
    /// Fastest first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    /// The spelling in `TENON_CPU_ISA`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    /// The `f32` elements in one vector register.
    pub fn lanes(self) -> usize {
        match self {
            Self::Avx512 | Self::Portable => 16,
            Self::Avx2 => 8,
            Self::Neon => 4,
        }
    }

    /// Whether this processor and its operating system can run it.
    #[cfg(target_arch = "x86_64")]
    pub fn is_available(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Avx512 => {
                Self::Avx2.is_available() && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            Self::Neon => false,
            Self::Portable => true,
        }
    }

    /// Whether this processor and its operating system can run it.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn is_available(self) -> bool {
        self == Self::Portable || (self == Self::Neon && cfg!(target_arch = "aarch64"))
    }

    /// Those that can run here, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// The fastest that can run here.
    pub fn detect() -> Self {
        Self::available().next().unwrap_or(Self::Portable)
    }

    /// The one that a value of `TENON_CPU_ISA` names or, without one, the fastest.
    pub fn choose(setting: Option<&str>) -> Result<Self, DeviceError> {
        let Some(setting) = setting.map(str::trim).filter(|setting| !setting.is_empty()) else {
            return Ok(Self::detect());
        };
        match Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(setting)) {
            Some(isa) if isa.is_available() => Ok(isa),
            Some(isa) => {
                let available = Self::available().map(Self::name).collect::<Vec<_>>().join(", ");
                let name = isa.name();
                Err(DeviceError::Invalid(format!("TENON_CPU_ISA is {name}, but this processor runs only {available}")))
            }
            None => Err(DeviceError::Invalid(format!(
                "TENON_CPU_ISA must be avx512, avx2, neon or portable, but is {setting:?}"
            ))),
        }
    }
}
