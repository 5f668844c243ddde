//! One exact way to run a case. The setups of a target follow from its fields.

use crate::Turn;
use kilnc_codegen::Target;
use kilnc_host::machine::Machine;
use std::fmt;
use std::path::Path;

const WARNINGS: &str = "-Wall -Wextra -Werror";
const STRICT_C99: &str = "-std=c99 -pedantic -Wvla";
const CLANG: &str = "clang-19";

/// Each changes the frames on the stack, whose stated bound must hold under all.
const FIRMWARE_FLAGS: [&str; 5] = ["-O2", "-Os", "-O3", "-fstack-protector-all", "-finstrument-functions"];

/// Flags under which a target's C takes other branches of its `#if` lines.
const FEATURE_FLAGS: [(&str, &str); 3] =
    [("aarch64", "-march=armv8.2-a+dotprod"), ("aarch64", "-march=armv8.6-a"), ("armv7-neon", "-mfpu=neon")];

#[derive(Clone)]
pub enum Setup {
    Interpreted(Stage),
    Built(Build),
}

/// What an interpreter runs.
#[derive(Clone, Copy)]
pub enum Stage {
    Lowered,
    Optimized(&'static Target),
    Loops { target: &'static Target, threads: usize },
}

#[derive(Clone)]
pub struct Build {
    pub target: &'static Target,
    /// The number of the level that runs, whatever the processor has. It is 0 for the target's base.
    pub level: Option<u8>,
    pub machine: Machine,
    /// The C compiler with its flags.
    pub cc: String,
    pub sanitizes: bool,
    /// Whether the case is also built for two threads, which must give the same bits as one.
    pub compares_threads: bool,
    /// Whether it is a failure that the C has no loop for the threads, or no choice of a level.
    pub must_apply: bool,
}

fn host_compiler() -> String {
    std::env::var("CC").unwrap_or(Machine::Host.compiler().program.into())
}

impl Build {
    fn on_host(target: &'static Target, cc: String) -> Build {
        Build {
            target,
            level: None,
            machine: Machine::Host,
            cc,
            sanitizes: false,
            compares_threads: false,
            must_apply: false,
        }
    }

    pub fn portable() -> Build {
        Build::on_host(Target::portable(), format!("{} -O1 {STRICT_C99} {WARNINGS}", host_compiler()))
    }

    pub fn sanitized() -> Build {
        Build { sanitizes: true, ..Build::on_host(Target::native(), host_compiler()) }
    }

    pub fn threaded() -> Build {
        Build { compares_threads: true, ..Build::on_host(Target::native(), host_compiler()) }
    }

    pub fn clang() -> Build {
        Build::on_host(Target::native(), format!("{CLANG} {WARNINGS}"))
    }

    pub fn tcc() -> Build {
        Build::on_host(Target::portable(), "tcc".into())
    }

    /// The target at each of its levels, and under each flag that changes its C.
    pub fn all_of(target: &'static Target, turn: Turn) -> Vec<Build> {
        if target.chooses_by_macros() {
            return Build::for_each_width(target);
        }
        let mut base = Build::for_processor(target, target);
        if base.machine.board().is_some() {
            let chosen = turn.choose(target.name, FIRMWARE_FLAGS.to_vec());
            return chosen.into_iter().map(|flags| base.with_flags(flags)).collect();
        }
        let mut builds = Vec::new();
        for (name, flags) in FEATURE_FLAGS {
            if name == target.name {
                builds.push(base.with_flags(flags));
            }
        }
        for &(number, processor) in target.levels {
            builds.push(Build { level: Some(number), ..Build::for_processor(target, processor) });
            base.level = Some(0);
        }
        builds.push(base);
        builds
    }

    /// The C without vectors, with each width of them, and with each processor's own primitives.
    fn for_each_width(target: &'static Target) -> Vec<Build> {
        let on_host = Build::for_processor(target, target);
        let mut builds =
            vec![on_host.with_flags("-DKILNC_LANES=1"), on_host.with_flags("-DKILNC_LANES=4 -U__SSE2__")];
        for &(lanes, processor) in target.levels {
            let is_extension = lanes > 4 && (processor.runs_here)();
            let features = if is_extension { " -march=native" } else { "" };
            builds.push(
                Build::for_processor(target, processor)
                    .with_flags(&format!("-DKILNC_LANES={lanes}{features}")),
            );
        }
        for (name, flags) in [("aarch64", STRICT_C99), ("wasm-simd128", "-msimd128")] {
            let processor = Target::from_name(name).expect("a target has this name");
            builds.push(Build::for_processor(target, processor).with_flags(flags));
        }
        builds
    }

    /// Builds the target's C for the best stand-in that this machine has for the processor.
    fn for_processor(target: &'static Target, processor: &'static Target) -> Build {
        match Machine::for_target(processor) {
            Ok(Machine::Host) => {
                Build::on_host(target, format!("{} {STRICT_C99} {WARNINGS}", host_compiler()))
            }
            Ok(machine) => {
                let usual = machine.compiler().program;
                let compiler = if usual == "clang" { CLANG } else { usual };
                Build { machine, ..Build::on_host(target, format!("{compiler} {WARNINGS}")) }
            }
            // QEMU has no AVX-512 and no VNNI, so SIMDe stands in for their intrinsics.
            Err(_) => {
                let headers = Path::new(env!("CARGO_MANIFEST_DIR")).join("simde");
                let headers = shlex::try_quote(headers.to_str().unwrap_or_default()).unwrap_or_default();
                // Inlining its functions would take most of the build's time.
                let flags =
                    "-O0 -Wno-psabi -DSIMDE_NO_INLINE -Dalways_inline=unused '-Dtarget(features)=unused'";
                Build::on_host(target, format!("{} {flags} -I {headers}", host_compiler()))
            }
        }
    }

    fn with_flags(&self, flags: &str) -> Build {
        Build { cc: format!("{} {flags}", self.cc), ..self.clone() }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Stage::Lowered => write!(f, "the IR as lowered"),
            Stage::Optimized(target) => write!(f, "the IR optimised for {}", target.name),
            Stage::Loops { target, threads } => {
                write!(f, "the loop IR of {} with --threads {threads}", target.name)
            }
        }
    }
}

/// Builds with the same text can share a program.
impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.target.name)?;
        match self.level {
            Some(0) => write!(f, " at its base level")?,
            Some(number) => write!(f, " at level {number}")?,
            None => {}
        }
        if self.sanitizes {
            write!(f, " under the sanitizers")?;
        }
        if self.compares_threads {
            write!(f, " on two threads")?;
        }
        write!(f, " by `{}`", self.cc)
    }
}
