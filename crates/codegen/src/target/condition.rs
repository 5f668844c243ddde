//! What the C compiler's macros must show for a target.

/// Conditions of the preprocessor.
#[derive(Clone, Copy)]
pub struct Condition {
    /// The C builds where this holds. It is empty for C that builds anywhere.
    pub builds: &'static str,
    /// A list takes the target only where this holds too, as the processor might otherwise lack its instructions.
    pub chosen: &'static str,
    /// Completes "This C is for ...".
    pub processor: &'static str,
}

pub const ANYWHERE: Condition = Condition { builds: "", chosen: "", processor: "any processor" };

pub const X86_64: Condition = Condition {
    builds: "defined(__x86_64__) || defined(_M_X64)",
    chosen: "!defined(__ILP32__) && (defined(__SSE2__) || defined(_M_X64))",
    processor: "x86-64",
};

pub const fn x86_64_with(chosen: &'static str) -> Condition {
    Condition { chosen, ..X86_64 }
}

pub const AARCH64: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__AARCH64EL__) && defined(__ARM_NEON)",
    chosen: "",
    processor: "64-bit Arm with NEON, under gcc or clang",
};

pub const fn aarch64_with(chosen: &'static str) -> Condition {
    Condition { chosen, ..AARCH64 }
}

pub const ARMV7_NEON: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_NEON)",
    chosen: "",
    processor: "32-bit Arm with NEON, under gcc or clang with -mfpu=neon-vfpv4 or -mfpu=neon",
};

pub const WASM: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__wasm__)",
    chosen: "defined(__wasm_simd128__)",
    processor: "WebAssembly, under clang",
};

pub const THUMB: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__ARMEL__)",
    chosen: "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'",
    processor: "a Cortex-M, under gcc or clang",
};

pub const THUMB_2: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 2",
    processor: "a Cortex-M3 or better, under gcc or clang with its -mcpu",
    ..THUMB
};

/// These cores' loops read words at any address.
const ALLOWS_UNALIGNED: &str =
    "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && defined(__ARM_FEATURE_UNALIGNED)";

pub const THUMB_DSP: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_FEATURE_DSP) && __ARM_ARCH >= 7",
    processor: "a Cortex-M with the DSP extension, under gcc or clang with its -mcpu",
    chosen: ALLOWS_UNALIGNED,
};

pub const HELIUM: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE == 3",
    processor: "a Cortex-M with Helium, under gcc or clang with its -mcpu and -mfloat-abi=hard or softfp",
    chosen: ALLOWS_UNALIGNED,
};

pub const RV32: Condition = Condition {
    builds: "defined(__GNUC__) && defined(__riscv) && __riscv_xlen == 32",
    chosen: "defined(__riscv_mul) && !defined(__riscv_32e)",
    processor: "32-bit RISC-V, under gcc or clang",
};
