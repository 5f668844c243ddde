//! Writes `glue.h`, which tells `driver.c` how to call one model.

use kilnc_codegen::{Generated, Options};
use kilnc_ir::{Port, Program};
use kilnc_pipeline::entries::Entry;

fn input_count(program: &Program) -> usize {
    Port::buffers_of(&program.inputs).len()
}

fn buffer_count(program: &Program) -> usize {
    input_count(program) + Port::buffers_of(&program.outputs).len()
}

fn dims(program: &Program) -> Vec<String> {
    (0..program.dims.len()).map(|n| format!("kc_dims[{n}]")).collect()
}

/// A C expression with the value for the entry that is called.
fn by_entry(entries: &[Entry<&Program>], value: impl Fn(&Entry<&Program>) -> String) -> String {
    let (last, others) = entries.split_last().expect("there is an entry");
    let choices =
        others.iter().enumerate().map(|(n, entry)| format!("kc_entry == {n} ? {} : ", value(entry)));
    format!("({}{})", String::from_iter(choices), value(last))
}

pub fn glue(entries: &[Entry<&Program>], code: &Generated, options: &Options) -> String {
    let name = &options.model_name;
    let programs = || entries.iter().map(|entry| entry.item);
    let run = |entry: &Entry<&Program>| {
        let mut arguments = vec!["kc_arena".to_owned()];
        arguments.extend(dims(entry.item));
        arguments.extend((0..buffer_count(entry.item)).map(|n| format!("kc_buffers[{n}]")));
        format!("{}_run({})", entry.name.prefix(name).unwrap_or(name.clone()), arguments.join(", "))
    };
    // Only the main entry's dimensions are arguments of the arena's size.
    let arena_dims = if entries[0].name.is_main { dims(entries[0].item) } else { Vec::new() };
    let arena_bytes = match code.report.arena_bytes {
        Some(bytes) if entries.len() > 1 => format!("(size_t){bytes}"),
        _ => format!("{name}_arena_bytes({})", arena_dims.join(", ")),
    };
    let has_state = programs().any(|program| !program.states.is_empty());
    let most = |counts: Vec<usize>| counts.into_iter().max().unwrap_or(0).to_string();
    let macros = [
        ("DIMS", by_entry(entries, |entry| entry.item.dims.len().to_string())),
        ("INPUTS", by_entry(entries, |entry| input_count(entry.item).to_string())),
        ("BUFFERS", by_entry(entries, |entry| buffer_count(entry.item).to_string())),
        ("MOST_DIMS", most(programs().map(|program| program.dims.len()).collect())),
        ("MOST_BUFFERS", most(programs().map(buffer_count).collect())),
        ("MOST_STATES", most(programs().map(|program| program.states.len()).collect())),
        ("KERNELS", most(code.reports().map(|report| report.kernels.len()).collect())),
        ("LANES", if options.profile { options.target.level_here().lanes } else { 1 }.to_string()),
        ("HAS_FMA", u8::from(options.target.level_here().has_fma).to_string()),
        ("ARENA_ALIGN", format!("{}_ARENA_ALIGN", name.to_uppercase())),
        ("ARENA_BYTES", arena_bytes),
        ("STATE_BYTES", code.report.state_bytes.to_string()),
        ("RESET", if has_state { format!("{name}_reset(kc_arena)") } else { "(void)0".into() }),
        ("GROWS", by_entry(entries, |entry| u8::from(entry.item.has_growing_state()).to_string())),
        ("LOAD", format!("{name}_load")),
        ("PROFILE", format!("{name}_profile")),
        ("TRACES", u8::from(options.trace).to_string()),
        ("TRACE", format!("{name}_trace")),
        ("RUN", by_entry(entries, run)),
    ];
    let lines = macros.map(|(name, text)| format!("#define KC_{name} {text}\n"));
    format!("#include \"model.h\"\n{}", lines.concat())
}
