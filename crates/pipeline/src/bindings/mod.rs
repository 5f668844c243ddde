//! Writes a safe `no_std` Rust interface to the generated C.

mod method;

use crate::Compiled;
use crate::report::types::Port;
use kilnc_ir::{Error, Result, Status};

/// A larger arena in a value would overflow a thread's stack, so it lies on the heap.
const LARGEST_INLINE_ARENA: u64 = 256 << 10;

/// The text has items alone, so that it can be a module's file or be included in one.
pub fn rust(compiled: &Compiled) -> Result<String> {
    if !compiled.further_weights.is_empty() {
        return Err(Error::new("Rust bindings include one weight file, and these targets have several")
            .remedy("name one target, or choose it in a build script with `target_for_triple`"));
    }
    let report = &compiled.report;
    let is_bare_metal = compiled.targets.iter().any(|target| target.is_bare_metal);
    let own_sizes = report.targets.iter().map(|target| target.arena_bytes);
    let sizes: Option<Vec<u64>> = own_sizes.chain([report.arena_bytes]).collect();
    let arena_bytes = sizes.and_then(|sizes| sizes.into_iter().max());
    let inline_bytes = arena_bytes.filter(|&bytes| is_bare_metal || bytes <= LARGEST_INLINE_ARENA);

    let (declarations, methods): (String, String) =
        compiled.functions.iter().map(|function| method::of(function, &compiled.name, arena_bytes)).unzip();
    let has_state = !report.state.is_empty();
    let grows = report.state.iter().any(|state| state.output.is_some() && state.axis.is_some());
    let parts = [
        include_str!("model.rs.in"),
        if inline_bytes.is_some() {
            include_str!("inline_arena.rs.in")
        } else {
            include_str!("heap_arena.rs.in")
        },
        if has_state { include_str!("state.rs.in") } else { "\nfn start(_arena: *mut u8) {}\n" },
        if grows { include_str!("truncate.rs.in") } else { "" },
        if compiled.code.weights.is_some() { include_str!("weights.rs.in") } else { "\nfn attach() {}\n" },
    ];
    // The names of ports are the user's text, so they go in last.
    let mut text = parts.concat();
    for (mark, part) in [
        ("@VERSION", env!("CARGO_PKG_VERSION").to_owned()),
        ("@VARIANTS\n", for_each_status(|status| format!("    /// {status}\n    {status:?},\n"))),
        (
            "@NUMBERS\n",
            for_each_status(|status| format!("        {} => Err(Error::{status:?}),\n", status as i32)),
        ),
        ("@TEXTS\n", for_each_status(|status| format!("            Error::{status:?} => \"{status}\",\n"))),
        ("@BYTES", inline_bytes.or(arena_bytes).unwrap_or(0).to_string()),
        ("@model", compiled.name.clone()),
        ("@DECLARATIONS\n", declarations),
        ("@METHODS", methods),
    ] {
        text = text.replace(mark, &part);
    }
    Ok(text + &scales("INPUT", &report.inputs) + &scales("OUTPUT", &report.outputs))
}

fn for_each_status(line: impl Fn(Status) -> String) -> String {
    Status::ALL.into_iter().map(line).collect()
}

fn scales(side: &str, ports: &[Port]) -> String {
    let mut text = String::new();
    for (number, port) in ports.iter().enumerate() {
        let Some(steps) = &port.quantization else { continue };
        text += &format!(
            "\n/// A real value is `(q - zero point) * scale`.\n\
             #[allow(dead_code)]\npub const {side}{number}_SCALE: f32 = {:?};\n\
             /// The quantised value of a real zero.\n\
             #[allow(dead_code)]\npub const {side}{number}_ZERO_POINT: i32 = {};\n",
            steps.scale, steps.zero_point
        );
    }
    text
}
