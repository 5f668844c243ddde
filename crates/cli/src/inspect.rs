//! `kilnc inspect`.

use crate::flags::{ModelFiles, ModelFlags};
use crate::page;
use crate::summary::summary;
use crate::terminal::{self, progress, table};
use clap::Args;
use kilnc_codegen::{Miss, Report, Target};
use kilnc_ir::Result;
use kilnc_ir::escape;
use kilnc_ir::{Origin, Port, Program, State, StateKind};
use kilnc_nn::types::ValueInfo;
use kilnc_pipeline::entries::Entry;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::output::{self, Outputs};
use kilnc_pipeline::{Compiled, report};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    files: ModelFiles,
    /// Also list each kernel, with the nodes that it computes
    #[arg(long)]
    kernels: bool,
    /// Also write a page with the interface, the arena and the kernels
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    let mut all = arguments.flags.options(Target::portable())?.for_each_target();
    if all.len() > 1 {
        terminal::note("this is the first target of the list; `compile` sums up all");
    }
    let options = all.remove(0);
    let models = arguments.files.load(&options)?;
    for entry in &models.entries {
        terminal::print(&(heading(entry) + &contents(&entry.item)))?;
    }
    let compile = || {
        let optimized = crate::optimize_entries(crate::lower_entries(&models, &options)?, &options)?;
        Ok((progress("generating C", || Compiled::new(&optimized, Some(&models), &options))?, optimized))
    };
    // What the models declare helps to choose the flags that a refusal asks for.
    let (compiled, optimized) = compile().or_else(|error| {
        let declared = models.entries.iter().map(|entry| heading(entry) + &declared_interface(&entry.item));
        terminal::print(&String::from_iter(declared)).and(Err(error))
    })?;

    let mut text =
        String::from_iter(optimized.iter().map(|entry| heading(entry) + &interface(&entry.item.program)));
    text += &format!("\nCompiled\n{}", summary(models.main(), &optimized, &compiled.code, &options));
    for (entry, report) in optimized.iter().zip(compiled.code.reports()) {
        text += &(heading(entry) + &peak(report));
        if arguments.kernels {
            text += &format!("\nKernels\n{}", kernels(report));
            text += &misses(report);
        }
    }
    if let Some(path) = &arguments.html {
        let file = models.entries[0].item.path.as_deref().and_then(Path::file_name).unwrap_or_default();
        let mut parts = Vec::new();
        for (entry, report) in optimized.iter().zip(compiled.code.reports()) {
            parts.push(page::Part { entry: entry.name.entry.as_deref(), program: &entry.item.plain, report });
        }
        let page = page::render(&file.to_string_lossy(), &parts, options.back.target);
        let mut outputs = Outputs::sparing(output::sources(models.all(), &options));
        outputs.stage(path, page.as_bytes())?;
        outputs.commit()?;
    }
    terminal::print(&text)
}

fn heading<T>(entry: &Entry<T>) -> String {
    entry.name.entry.as_ref().map_or(String::new(), |name| format!("\nEntry {}\n", escape(name)))
}

fn contents(model: &Model) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let kilnc_nn::Contents { about, operators } = model.front_end.contents();
    for operator in operators.iter() {
        *counts.entry(escape(operator)).or_default() += 1;
    }
    let mut counts: Vec<(String, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|entry| std::cmp::Reverse(entry.1));

    let cell = |entry: Option<&(String, usize)>| {
        entry.map_or(Default::default(), |(name, n)| [n.to_string(), name.clone()])
    };
    let rows: Vec<Vec<String>> =
        counts.chunks(4).map(|row| (0..4).flat_map(|n| cell(row.get(n))).collect()).collect();
    format!("Operators ({})\n{}", escape(&about.join(", ")), table("><><><><", &rows))
}

fn interface(program: &Program) -> String {
    let row = |role: &str, port: &Port| {
        let mut notes = Vec::new();
        notes.extend(port.quantization.map(|q| format!("scale {}, zero point {}", q.scale, q.zero_point)));
        notes.extend(port.labels.as_ref().map(|_| "a column for each key of its maps".to_owned()));
        vec![role.into(), escape(&port.name), escape(&report::port_type(port)), notes.join("; ")]
    };
    let dims = program.dims.iter().map(|dim| {
        let bound = if dim.is_unbounded() { "no bound".into() } else { format!("up to {}", dim.range().max) };
        vec!["dimension".into(), escape(dim.name()), bound, String::new()]
    });
    let inputs = program.inputs.iter().map(|port| row("input", port));
    let state = |state: &State| {
        let note = match &state.kind {
            StateKind::Carried { output, growing_axis: None } => format!("from {}", escape(output)),
            StateKind::Carried { output, growing_axis: Some(axis) } => {
                format!("from {}; grows along axis {axis}", escape(output))
            }
            StateKind::Variable | StateKind::Resource => "a variable of the model".into(),
            StateKind::Ring => "earlier positions".into(),
            _ => return None,
        };
        let kind = report::port_type(&Port::tensor(&state.name, state.before.clone()));
        Some(vec!["state".into(), escape(&state.name), kind, note])
    };
    let outputs = program.outputs.iter().map(|port| row("output", port));
    let rows: Vec<_> =
        dims.chain(inputs).chain(outputs).chain(program.states.iter().filter_map(state)).collect();
    format!("\nInterface\n{}", table("<<<<", &rows))
}

fn declared_interface(model: &Model) -> String {
    let row = |role: &str, value: &ValueInfo| {
        let declared =
            value.declared.as_ref().map_or(String::new(), |declared| escape(&declared.to_string()));
        vec![role.into(), escape(&value.name), declared]
    };
    let inputs = model.inputs.iter().map(|value| row("input", value));
    let rows: Vec<_> = inputs.chain(model.outputs.iter().map(|value| row("output", value))).collect();
    format!("\nInterface, as declared\n{}\n", table("<<<", &rows))
}

/// The arrays that are alive where the arena is fullest, largest first, each with the kernel that first writes it.
fn peak(report: &Report) -> String {
    const ARRAYS_SHOWN: usize = 12;
    let mut changes = vec![0i64; report.kernels.len() + 1];
    for part in &report.allocations {
        changes[part.first_kernel] += part.bytes as i64;
        changes[part.last_kernel + 1] -= part.bytes as i64;
    }
    let alive = changes.iter().scan(0, |alive, change| {
        *alive += change;
        Some(*alive)
    });
    let fullest = alive.enumerate().min_by_key(|(_, bytes)| -bytes).filter(|(_, bytes)| *bytes > 0);
    let Some((kernel, bytes)) = fullest else { return String::new() };
    let mut parts: Vec<_> = report
        .allocations
        .iter()
        .filter(|part| (part.first_kernel..=part.last_kernel).contains(&kernel))
        .collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
    let nodes = |kernel: usize| node_list(&report.kernels[kernel].origins);
    let rows: Vec<Vec<String>> = (parts.iter().take(ARRAYS_SHOWN))
        .map(|part| {
            vec![terminal::bytes(part.bytes), format!("at {}", part.offset_bytes), nodes(part.writer)]
        })
        .collect();
    format!(
        "\nAlive at the peak: {} during {}\n{}",
        terminal::bytes(bytes as u64),
        nodes(kernel),
        table("><<", &rows)
    )
}

fn kernels(report: &Report) -> String {
    let mut rows = vec![["function", "MACs", "weights", "schedule", "nodes"].map(String::from).to_vec()];
    rows.extend(report.kernels.iter().map(|kernel| {
        let macs = match kernel.macs_per_pass {
            None => "open".into(),
            Some(macs) if kernel.is_in_unbounded_loop => format!("{} a step", terminal::count(macs)),
            Some(macs) => terminal::count(macs),
        };
        let weights = terminal::bytes(kernel.weight_bytes);
        vec![kernel.function.clone(), macs, weights, kernel.schedule.clone(), node_list(&kernel.origins)]
    }));
    table("<>><<", &rows)
}

fn misses(report: &Report) -> String {
    let row = |miss: Miss| {
        let kernel = &report.kernels[miss.kernel];
        vec![format!("{}%", miss.percent()), kernel.function.clone(), node_list(&kernel.origins), miss.cause]
    };
    let rows = Vec::from_iter(report.misses().into_iter().map(row));
    if rows.is_empty() {
        return String::new();
    }
    format!(
        "\nSlower than the target allows, with their estimated shares of the time\n{}",
        table("><<<", &rows)
    )
}

/// A kernel's operators, and the end of the name of the first, short enough for a table.
pub fn node_list(origins: &[Origin]) -> String {
    const OPERATORS_SHOWN: usize = 6;
    const NAME_CHARACTERS: usize = 36;
    let mut operators: Vec<String> =
        origins.iter().take(OPERATORS_SHOWN).map(|node| escape(&node.operator)).collect();
    operators.extend(
        (origins.len() > OPERATORS_SHOWN).then(|| format!("{} more", origins.len() - OPERATORS_SHOWN)),
    );
    let Some(first) = origins.first().filter(|node| !node.name.is_empty()) else {
        return operators.join(" + ");
    };
    let hidden = first.name.chars().count().saturating_sub(NAME_CHARACTERS);
    let name: String = first.name.chars().skip(hidden).collect();
    format!("{} ({}{})", operators.join(" + "), if hidden > 0 { "..." } else { "" }, escape(&name))
}
