//! `kilnc processor`: what this machine's processor can run. Python asks before it loads a built session.

use kilnc_codegen::Target;
use serde_json::{Value as Json, json};

/// The `targets` that run here, and the `extensions` of the instruction set. An extension is named by the macro
/// that a C compiler defines when it may use it.
pub fn description() -> Json {
    let targets = Target::all().iter().filter(|target| (target.runs_here)());
    let extensions = extensions().into_iter().filter(|(_, is_present)| *is_present);
    json!({
        "targets": Vec::from_iter(targets.map(|target| target.name)),
        "extensions": Vec::from_iter(extensions.map(|(name, _)| name)),
    })
}

#[cfg(target_arch = "x86_64")]
fn extensions() -> Vec<(&'static str, bool)> {
    vec![
        ("__SSE3__", is_x86_feature_detected!("sse3")),
        ("__SSSE3__", is_x86_feature_detected!("ssse3")),
        ("__SSE4_1__", is_x86_feature_detected!("sse4.1")),
        ("__SSE4_2__", is_x86_feature_detected!("sse4.2")),
        ("__SSE4A__", is_x86_feature_detected!("sse4a")),
        ("__POPCNT__", is_x86_feature_detected!("popcnt")),
        ("__LZCNT__", is_x86_feature_detected!("lzcnt")),
        ("__MOVBE__", is_x86_feature_detected!("movbe")),
        ("__BMI__", is_x86_feature_detected!("bmi1")),
        ("__BMI2__", is_x86_feature_detected!("bmi2")),
        ("__F16C__", is_x86_feature_detected!("f16c")),
        ("__FMA__", is_x86_feature_detected!("fma")),
        ("__GFNI__", is_x86_feature_detected!("gfni")),
        ("__AVX__", is_x86_feature_detected!("avx")),
        ("__AVX2__", is_x86_feature_detected!("avx2")),
        ("__AVXVNNI__", is_x86_feature_detected!("avxvnni")),
        ("__AVXVNNIINT8__", is_x86_feature_detected!("avxvnniint8")),
        ("__AVXVNNIINT16__", is_x86_feature_detected!("avxvnniint16")),
        ("__AVX512F__", is_x86_feature_detected!("avx512f")),
        ("__AVX512BW__", is_x86_feature_detected!("avx512bw")),
        ("__AVX512CD__", is_x86_feature_detected!("avx512cd")),
        ("__AVX512DQ__", is_x86_feature_detected!("avx512dq")),
        ("__AVX512VL__", is_x86_feature_detected!("avx512vl")),
        ("__AVX512VNNI__", is_x86_feature_detected!("avx512vnni")),
        ("__AVX512VBMI__", is_x86_feature_detected!("avx512vbmi")),
        ("__AVX512VBMI2__", is_x86_feature_detected!("avx512vbmi2")),
        ("__AVX512BITALG__", is_x86_feature_detected!("avx512bitalg")),
        ("__AVX512VPOPCNTDQ__", is_x86_feature_detected!("avx512vpopcntdq")),
        ("__AVX512BF16__", is_x86_feature_detected!("avx512bf16")),
        ("__AVX512FP16__", is_x86_feature_detected!("avx512fp16")),
    ]
}

#[cfg(target_arch = "aarch64")]
fn extensions() -> Vec<(&'static str, bool)> {
    use std::arch::is_aarch64_feature_detected;
    vec![
        ("__ARM_FEATURE_ATOMICS", is_aarch64_feature_detected!("lse")),
        ("__ARM_FEATURE_QRDMX", is_aarch64_feature_detected!("rdm")),
        ("__ARM_FEATURE_FP16_VECTOR_ARITHMETIC", is_aarch64_feature_detected!("fp16")),
        ("__ARM_FEATURE_FP16_FML", is_aarch64_feature_detected!("fhm")),
        ("__ARM_FEATURE_COMPLEX", is_aarch64_feature_detected!("fcma")),
        ("__ARM_FEATURE_FRINT", is_aarch64_feature_detected!("frintts")),
        ("__ARM_FEATURE_SHA3", is_aarch64_feature_detected!("sha3")),
        ("__ARM_FEATURE_DOTPROD", is_aarch64_feature_detected!("dotprod")),
        ("__ARM_FEATURE_MATMUL_INT8", is_aarch64_feature_detected!("i8mm")),
        ("__ARM_FEATURE_BF16_VECTOR_ARITHMETIC", is_aarch64_feature_detected!("bf16")),
        ("__ARM_FEATURE_SVE", is_aarch64_feature_detected!("sve")),
        ("__ARM_FEATURE_SVE2", is_aarch64_feature_detected!("sve2")),
    ]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn extensions() -> Vec<(&'static str, bool)> {
    Vec::new()
}
