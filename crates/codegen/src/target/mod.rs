//! Targets, as data. Each file describes a base processor and its features; nothing else knows one by name.

macro_rules! bodies {
    ($($name:ident $body:expr;)*) => { &[$((stringify!($name), $body)),*] };
}

mod aarch64;
mod aligned;
mod armv7;
mod avx;
mod condition;
mod cortex_m0;
mod cortex_m3;
mod cortex_m4;
mod cortex_m55;
mod costs;
mod dot;
mod helium_loops;
mod portable;
mod portable_levels;
mod rounding;
mod rv32imc;
mod smlad;
mod sse2;
mod thumb;
mod timing;
mod wasm;
mod x86_64;

pub(crate) use costs::Costs;
pub use dot::Dot;
pub(crate) use dot::{DotCost, Form, InnerLoop, InnerLoopWriter, TileRow};
pub use timing::{Instruction, Timing};

use kilnc_ir::Elem;

/// Makes the list of targets, and the names by which the `kilnc` crate offers them.
macro_rules! targets {
    ($($(#[$doc:meta])* $variant:ident = $target:expr,)*) => {
        static TARGETS: &[Target] = &[$($target),*];

        /// The processor that the C is written for.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum TargetName {
            $($(#[$doc])* $variant,)*
            /// The best target that this machine runs.
            Native,
        }
    };
}

// Of the targets that a machine runs, the last is its best.
targets! {
    /// ISO C99, for any compiler and processor, with vectors where the compiler's macros show them.
    #[default]
    Portable = portable_levels::PORTABLE,
    /// Every x86-64 processor: SSE2, AVX2 or AVX-512, with or without VNNI, chosen at run time.
    X86_64 = x86_64::ANY,
    /// AVX2 and FMA.
    X86_64V3 = x86_64::V3,
    /// AVX2 and FMA, with AVX-VNNI.
    X86_64V3Vnni = x86_64::V3_VNNI,
    /// AVX-512.
    X86_64V4 = x86_64::V4,
    /// AVX-512 with VNNI.
    X86_64V4Vnni = x86_64::V4_VNNI,
    /// 64-bit Arm with NEON, and with the products of bytes that it finds at run time.
    Aarch64 = aarch64::NEON,
    /// 64-bit Arm with its dot products of bytes.
    Aarch64Dotprod = aarch64::DOTPROD,
    /// 64-bit Arm with its matrix products of bytes.
    Aarch64I8mm = aarch64::I8MM,
    /// 32-bit Arm application cores with NEON.
    Armv7Neon = armv7::NEON,
    /// WebAssembly with its 128-bit vectors.
    WasmSimd128 = wasm::SIMD128,
    /// Cortex-M0.
    CortexM0 = cortex_m0::CORTEX_M0,
    /// Cortex-M0+ and M23.
    CortexM0Plus = cortex_m0::CORTEX_M0_PLUS,
    /// Cortex-M3.
    CortexM3 = cortex_m3::CORTEX_M3,
    /// Cortex-M4.
    CortexM4 = cortex_m4::CORTEX_M4,
    /// Cortex-M7.
    CortexM7 = cortex_m4::CORTEX_M7,
    /// Cortex-M33 with the DSP extension.
    CortexM33 = cortex_m4::CORTEX_M33,
    /// Cortex-M55.
    CortexM55 = cortex_m55::CORTEX_M55,
    /// Cortex-M85.
    CortexM85 = cortex_m55::CORTEX_M85,
    /// 32-bit RISC-V with multiplication, such as the ESP32-C3.
    Rv32imc = rv32imc::RV32IMC,
}

/// The data caches of one core.
#[derive(Clone, Copy)]
pub struct Caches {
    pub first_bytes: usize,
    pub second_bytes: usize,
}

const TYPICAL_CACHES: Caches = Caches { first_bytes: 32 << 10, second_bytes: 512 << 10 };

/// A quarter of the stack that WebAssembly's linker gives a program.
const STACK_PANEL_BYTES: usize = 16 << 10;

pub struct Target {
    pub name: &'static str,
    pub(crate) condition: condition::Condition,
    /// 32-bit elements in a vector register; 1 for scalar code.
    pub lanes: usize,
    /// Those that a tile may fill.
    pub(crate) registers: usize,
    /// Those for floats, where they are others.
    pub(crate) float_registers: Option<usize>,
    /// `None` where the C may be built for any processor.
    pub(crate) pointer_bytes: Option<u64>,
    /// Of the arena and the constants.
    pub(crate) align_bytes: u64,
    /// Those of a typical core, if it pays to order loops and to prefetch for them.
    pub(crate) caches: Option<Caches>,
    pub(crate) costs: &'static Costs,
    /// The cycles of its instructions, where its manual has a table of them.
    pub timing: Option<Timing>,
    /// Whether it pays to take more memory for fewer operations, and not the reverse.
    pub spends_memory: bool,
    /// No files to load weights from.
    pub is_bare_metal: bool,
    pub has_threads: bool,
    /// Whether a multiplication and an addition of floats are one instruction, which rounds once.
    pub has_fma: bool,
    /// Whether that is written out in all scalar code, and not only in the sums of code with vectors.
    pub(crate) fuses_scalars: bool,
    /// Whether quantised layers rescale without floats, unless the user says otherwise.
    pub prefers_fixed_point: bool,
    /// The preferred one first.
    pub dots: &'static [Dot],
    /// The C that tests for a dot instruction for bytes, where some of the processors only have one for 16-bit words.
    pub byte_dot_test: Option<&'static str>,
    pub(crate) c: Dialect,
    /// Better processors that get kernels of their own, the best first. Each runs where the prelude's
    /// `kc_includes(kc_level(), number)` holds, or where the dialect's `level_macros` give `KC_LANES` at least that number.
    pub levels: &'static [(u8, &'static Target)],
    /// Packed weights lie in strips of a multiple of this many columns, so that a wider level can read them too.
    pub(crate) strip_multiple: usize,
    /// Whether weights are packed in one way whatever the schedule, so that levels of any width can read them.
    pub(crate) has_fixed_layout: bool,
    pub runs_here: fn() -> bool,
    /// For machines that do not run it.
    pub emulation: Option<Emulation>,
}

/// The bodies of vector primitives by name, in the notation of `c/primitives.rs`.
pub(crate) type Bodies = &'static [(&'static str, &'static str)];

/// How the C asks for the processor's instructions.
pub(crate) struct Dialect {
    /// Whether GNU C's attributes may be used.
    pub is_gnu: bool,
    /// The lines that include them, for code with vectors.
    pub intrinsics: &'static str,
    /// The `target` attribute of kernels, so that they need no flag.
    pub features: &'static str,
    /// Whether a loaded vector that several operations share must be held in a register against the C compiler.
    pub holds_loads: bool,
    /// Follows the includes.
    pub prelude: &'static str,
    /// The lines that choose among the levels when the C is compiled. `None` where they are chosen at run time.
    pub level_macros: Option<&'static str>,
    /// The types of vectors of floats and of integers, if they are not GNU C's.
    pub vectors: Option<[&'static str; 2]>,
    /// The type of a comparison's outcome, if it is no vector of masks.
    pub predicate: Option<&'static str>,
    /// The first table that has a primitive gives its body.
    pub primitives: &'static [Bodies],
    /// Better bodies, each table under a condition of the preprocessor.
    pub primitives_if: &'static [(&'static str, Bodies)],
    /// Bodies for helpers on scalars, by name, where ISO C would compile to slow code.
    pub scalars: Bodies,
    /// Whether scalar exponentials, logarithms and the like are kilnc's own routines, and not the C library's.
    pub has_own_math: bool,
    /// Statements that copy this many bytes to `to` from `from`, where the library's `memcpy` is worse.
    pub copy: fn(usize) -> Option<String>,
    /// Statements that set this many bytes at `to` to `byte`.
    pub fill: fn(usize) -> Option<String>,
}

/// How to build for the target on a Debian machine, and run it in an emulator.
pub struct Emulation {
    pub compiler: &'static str,
    pub compiler_packages: &'static str,
    pub flags: &'static str,
    /// A flag that the C cannot be built with, and what to do instead.
    pub refused_flag: Option<[&'static str; 2]>,
    pub emulator: &'static str,
    pub emulator_package: &'static str,
    pub emulator_flags: &'static [&'static str],
    /// `None` for a program that an operating system starts.
    pub board: Option<Board>,
}

pub struct Board {
    pub model: &'static str,
    /// Where the processor looks first: for its vectors, or for its first instruction.
    pub start: u32,
    pub emulator_flags: &'static str,
    /// Those that give the C library its files through semihosting.
    pub link_flags: &'static str,
    /// Start and size of the memory that holds code and constants.
    pub flash: (u32, u32),
    pub ram: (u32, u32),
}

impl Target {
    pub fn all() -> &'static [Target] {
        TARGETS
    }

    pub fn portable() -> &'static Target {
        &TARGETS[0]
    }

    /// The best that this machine runs.
    pub fn native() -> &'static Target {
        TARGETS.iter().rfind(|target| (target.runs_here)()).unwrap_or(Target::portable())
    }

    pub fn from_name(name: &str) -> Option<&'static Target> {
        if name == "native" {
            Some(Target::native())
        } else {
            TARGETS.iter().find(|target| target.name == name)
        }
    }

    pub fn of(name: TargetName) -> &'static Target {
        if name == TargetName::Native { Target::native() } else { &TARGETS[name as usize] }
    }

    /// The level that runs on this machine, where the C compiler has no flag that names a processor.
    pub fn level_here(&self) -> &Target {
        let mut running = self.levels.iter().map(|(_, level)| *level).filter(|level| (level.runs_here)());
        let level = if self.chooses_by_macros() { running.next_back() } else { running.next() };
        level.unwrap_or(self)
    }

    /// Whether the C compiler's macros choose among the levels, so that a build has one body of each kernel.
    pub fn chooses_by_macros(&self) -> bool {
        self.c.level_macros.is_some()
    }

    /// Whether kernels that differ only in sizes share a function. A core that runs one instruction at a time would
    /// pay for each stride that is no constant.
    pub(crate) fn shares_functions(&self) -> bool {
        self.spends_memory
    }

    /// Whether a level has a better body for the primitive than those below it. Its first table lists such.
    pub(crate) fn adds_primitive(&self, name: &str) -> bool {
        self.c.primitives.first().is_some_and(|bodies| bodies.iter().any(|(own, _)| *own == name))
    }

    /// The same target with slower code that takes less RAM: with no levels, or with smaller tiles.
    pub fn leaner(&self) -> Option<&'static Target> {
        if self.chooses_by_macros() {
            return Some(&portable::SCALAR);
        }
        cortex_m4::WITH_SMALL_TILES.iter().find(|lean| lean.name == self.name)
    }

    /// The most bytes of a panel, on a level that keeps them on the stack so that the arena stays the scalar code's.
    pub(crate) fn stack_panel_bytes(&self) -> Option<usize> {
        (self.has_fixed_layout && self.lanes > 1).then_some(STACK_PANEL_BYTES)
    }

    /// Without known caches, schedules keep their working sets as small as for common ones.
    pub fn caches_or_typical(&self) -> Caches {
        self.caches.unwrap_or(TYPICAL_CACHES)
    }

    /// The registers that a tile of this type may fill.
    pub(crate) fn registers_for(&self, elem: Elem) -> usize {
        match self.float_registers {
            Some(count) if elem.is_float() => count,
            _ => self.registers,
        }
    }
}

impl Default for &Target {
    fn default() -> Self {
        Target::portable()
    }
}

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// The text for each number below `count`, joined.
fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}
