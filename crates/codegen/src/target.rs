//! Targets: what the scheduler needs to know about a processor.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// ISO C99.
    #[default]
    Portable,
    /// AVX2 and FMA.
    X86_64V3,
    /// AVX-512.
    X86_64V4,
    /// NEON.
    Aarch64,
    /// The DSP extension, which the M7 and M33 have too.
    CortexM4,
    /// Helium with floats, which the M85 has too.
    CortexM55,
}

impl Target {
    pub const ALL: [Target; 6] = [
        Target::Portable,
        Target::X86_64V3,
        Target::X86_64V4,
        Target::Aarch64,
        Target::CortexM4,
        Target::CortexM55,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Target::Portable => "portable",
            Target::X86_64V3 => "x86-64-v3",
            Target::X86_64V4 => "x86-64-v4",
            Target::Aarch64 => "aarch64",
            Target::CortexM4 => "cortex-m4",
            Target::CortexM55 => "cortex-m55",
        }
    }

    /// The target of this name; `native` is the best one that this host runs.
    pub fn from_name(name: &str) -> Option<Target> {
        if name == "native" {
            Some(Target::native())
        } else {
            Target::ALL.into_iter().find(|t| t.name() == name)
        }
    }

    pub fn native() -> Target {
        Target::ALL.into_iter().rev().find(|target| target.runs_here()).unwrap_or_default()
    }

    pub fn runs_here(self) -> bool {
        match self {
            Target::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Target::X86_64V3 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Target::X86_64V4 => {
                is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
            }
            _ => self == Target::Aarch64 && cfg!(target_arch = "aarch64"),
        }
    }

    /// Whether memory is scarce, and there is no file system to load weights from.
    pub fn is_microcontroller(self) -> bool {
        matches!(self, Target::CortexM4 | Target::CortexM55)
    }

    /// `None` where the C may be built for any processor.
    pub(crate) fn pointer_bytes(self) -> Option<u64> {
        (self != Target::Portable).then_some(if self.is_microcontroller() { 4 } else { 8 })
    }

    /// 32-bit elements in a vector register.
    pub fn lanes(self) -> usize {
        match self {
            Target::Portable | Target::CortexM4 => 1,
            Target::X86_64V3 => 8,
            Target::X86_64V4 => 16,
            Target::Aarch64 | Target::CortexM55 => 4,
        }
    }

    /// Registers that a tile may fill. Portable code assumes 32 scalar ones, or a compiler that vectorises.
    pub(crate) fn registers(self) -> usize {
        match self {
            Target::Portable => 22,
            Target::X86_64V3 => 16,
            Target::CortexM4 | Target::CortexM55 => 8,
            Target::X86_64V4 | Target::Aarch64 => 32,
        }
    }

    /// Whether this is an application processor, where it pays to trade memory for fewer operations.
    pub(crate) fn has_caches(self) -> bool {
        matches!(self, Target::X86_64V3 | Target::X86_64V4 | Target::Aarch64)
    }

    /// The first- and second-level data caches of a typical core.
    pub(crate) fn cache_bytes(self) -> [usize; 2] {
        match self {
            Target::X86_64V4 => [32 << 10, 1 << 20],
            _ => [32 << 10, 512 << 10],
        }
    }

    pub(crate) fn arena_align(self) -> u64 {
        if self == Target::Portable || self.is_microcontroller() { 8 } else { 64 }
    }
}
