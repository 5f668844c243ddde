//! What `compile` and `inspect` say of the C in a few lines: its memory, its work, and what may disappoint.

use crate::inspect::node_list;
use crate::terminal;
use kilnc_codegen::{Generated, Miss, Options, Report};
use kilnc_opt::state::{SlideReport, WholeLayer};
use kilnc_opt::{Optimized, Removed};
use kilnc_pipeline::entries::Entry;
use kilnc_pipeline::model::Model;

/// A model with less work than this is quick on any target.
const FEWEST_MACS_FOR_ADVICE: u64 = 1_000_000;

pub fn summary(
    model: Option<&Model>,
    entries: &[Entry<Optimized>],
    code: &Generated,
    all_options: &kilnc_pipeline::Options,
) -> String {
    let report = &code.report;
    let options = &all_options.back;
    let name = &options.model_name;
    let arena = report.arena_bytes.map_or_else(
        || format!("depends on open dimensions: call {name}_arena_bytes, or fix it with --max-dim"),
        terminal::bytes,
    );
    let mut rows = vec![
        ["target", options.target.name].map(String::from),
        ["arena".into(), arena],
        ["stack".into(), format!("{}, by a cautious estimate", terminal::bytes(report.stack_bytes))],
        [
            "flash".into(),
            format!("{} of constants; the code comes on top", terminal::bytes(report.embedded_weight_bytes)),
        ],
    ];
    if entries.iter().any(|entry| !entry.item.program.states.is_empty()) {
        let size = terminal::bytes(report.state_bytes);
        rows.insert(2, ["state".into(), format!("{size} of the arena; {name}_reset starts it anew")]);
    }
    if report.external_weight_bytes > 0 {
        let size = terminal::bytes(report.external_weight_bytes);
        rows.push([
            "weights".into(),
            format!("{size} in {name}.bin, which {name}_load reads into static memory"),
        ]);
    }
    if let Some(structure) = &code.structure {
        let hash = structure.hash;
        rows.push([
            "structure".into(),
            format!("{hash:016x}; `kilnc weights` writes other files for this code"),
        ]);
    }
    for (entry, report) in entries.iter().zip(code.reports()) {
        if let Some(prefix) = entry.name.prefix(name) {
            let also = if entry.name.is_main { format!(", which is also {name}_run") } else { String::new() };
            rows.push(["entry".into(), format!("{prefix}_run{also}")]);
        }
        rows.extend(work_rows(&entry.item, report, options));
    }
    rows.extend(model.and_then(|model| stored_sizes_row(model, &all_options.front)));
    if entries.iter().all(|entry| entry.name.entry.is_none()) {
        rows.extend(model.and_then(signatures_row));
    }
    if let [only] = entries {
        rows.extend(smaller_row(&only.item, report, all_options));
    }
    rows.extend(code.reports().find_map(|report| faster_row(report, options)));
    terminal::table("<<", &rows.into_iter().map(Vec::from).collect::<Vec<_>>())
}

/// What `--ram-budget` could save on a microcontroller, if that is a tenth or more.
fn smaller_row(
    optimized: &Optimized,
    report: &Report,
    options: &kilnc_pipeline::Options,
) -> Option<[String; 2]> {
    let has_budget = options.ram_budget.or(options.flash_budget).is_some();
    if has_budget || !options.back.target.is_bare_metal {
        return None;
    }
    let present = report.arena_bytes? + report.stack_bytes;
    let low = kilnc_pipeline::budget::low_budget(optimized, options)?;
    if low > present - present / 10 {
        return None;
    }
    Some([
        "smaller".into(),
        format!("--ram-budget can go as low as {low}, for arena and stack, at some cost in time"),
    ])
}

/// Adds a row for each target of a list to the summary of the first.
pub fn with_list(first: String, report: &kilnc_pipeline::report::types::Report) -> String {
    if report.targets.is_empty() {
        return first;
    }
    let mut rows = vec![["target", "arena", "stack", "constants", "weight file"].map(String::from).to_vec()];
    for listed in &report.targets {
        rows.push(vec![
            listed.target.clone(),
            listed.arena_bytes.map_or("open".into(), terminal::bytes),
            terminal::bytes(listed.stack_bytes),
            terminal::bytes(listed.embedded_weight_bytes),
            listed.weight_file.clone().unwrap_or_default(),
        ]);
    }
    format!("{first}The C compiler takes the first of these that fits:\n{}", terminal::table("<>>><", &rows))
}

/// What one entry does.
fn work_rows(optimized: &Optimized, report: &Report, options: &Options) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    let macs = match (report.macs(), report.macs_per_pass()) {
        (Some(macs), _) => terminal::count(macs),
        (None, Some(macs)) => {
            format!("depend on how long a loop runs: {} with one step,", terminal::count(macs))
        }
        (None, None) => "depend on open dimensions,".into(),
    };
    let kernels = report.kernels.len();
    rows.push(["MACs".into(), format!("{macs} in {kernels} kernel{}", if kernels == 1 { "" } else { "s" })]);
    let Removed { channels, subnormal_weights } = optimized.removed;
    let removed = [(channels, "dead or unread channel"), (subnormal_weights, "subnormal weight")];
    let counted = |(count, what): (usize, &str)| {
        format!("{} {what}{}", terminal::exact(count as u64), if count == 1 { "" } else { "s" })
    };
    let removed = Vec::from_iter(removed.into_iter().filter(|(count, _)| *count > 0).map(counted));
    rows.extend((!removed.is_empty()).then(|| ["removed".into(), removed.join(", ")]));
    rows.extend(streaming_rows(&optimized.sliding));
    let leftovers = kilnc_pipeline::report::float_leftovers(&optimized.plain);
    rows.extend((!leftovers.is_empty()).then(|| ["in float".into(), node_list(&leftovers)]));
    rows.extend(schedules_row(report, options));
    rows.extend(slow_row(report));
    rows
}

fn streaming_rows(SlideReport { layers, whole }: &SlideReport) -> Vec<[String; 2]> {
    let counted = |count: usize| format!("{count} layer{}", if count == 1 { "" } else { "s" });
    let explained =
        |layer: &WholeLayer| Some(format!("{}: {}", node_list(&layer.origins), layer.cause.as_ref()?));
    let mut lines = Vec::from_iter(whole.iter().filter_map(explained));
    let following = whole.len() - lines.len();
    lines.extend((following > 0).then(|| format!("{} after that", counted(following))));
    let streamed = (layers + whole.len() > 0).then(|| ["streamed".into(), counted(*layers)]);
    streamed.into_iter().chain(lines.into_iter().map(|line| ["whole".into(), line])).collect()
}

/// The open dimensions that no flag names, and that so have the size which the file stores.
fn stored_sizes_row(model: &Model, flags: &kilnc_nn::Options) -> Option<[String; 2]> {
    let mut sizes = Vec::new();
    for (dimension, size) in &model.stored_sizes {
        let is_constant =
            dimension.rsplit_once(':').is_some_and(|(input, _)| flags.input_values.contains_key(input));
        if !is_constant && !flags.gives_size_of(dimension) {
            sizes.push(format!("{}={size}", kilnc_ir::escape(dimension)));
        }
    }
    if sizes.is_empty() {
        return None;
    }
    Some([
        "sizes".into(),
        format!("as stored: {}; --input-dim sets another, and --max-dim leaves it open", sizes.join(", ")),
    ])
}

fn signatures_row(model: &Model) -> Option<[String; 2]> {
    let names =
        Vec::from_iter(model.other_signatures.iter().map(|name| format!("'{}'", kilnc_ir::escape(name))));
    let text = match &names[..] {
        [] => return None,
        [only] => format!("the signature {only}; --signature compiles it"),
        _ => format!("the signatures {}; --signature compiles one", names.join(", ")),
    };
    Some(["left out".into(), text])
}

/// How many kernels the file of schedules matched.
fn schedules_row(report: &Report, options: &Options) -> Option<[String; 2]> {
    let targets = options.schedules.as_ref()?.targets();
    let (matched, with_choice) = report.matched_kernels();
    let mut text = format!("{matched} from the file, {} from the cost model", with_choice - matched);
    if !targets.is_empty() && !targets.contains(&options.target.name) {
        text += &format!("; the file is for {}", targets.join(" and "));
    }
    Some(["schedules".into(), text])
}

/// The default target leaves speed unused on any processor that has a target of its own.
fn faster_row(report: &Report, options: &Options) -> Option<[String; 2]> {
    let is_small = report.macs_per_pass().is_some_and(|macs| macs < FEWEST_MACS_FOR_ADVICE);
    if is_small || !options.target.chooses_by_macros() {
        return None;
    }
    Some(["faster".into(), "--target native, or the processor's own, such as x86-64 or cortex-m4".into()])
}

/// The worst of the kernels that miss the target's best code.
fn slow_row(report: &Report) -> Option<[String; 2]> {
    let misses = report.misses();
    let mut text = miss_text(report, misses.first()?);
    if misses.len() > 1 {
        text += &format!("; `inspect --kernels` lists {} more", misses.len() - 1);
    }
    Some(["slow".into(), text])
}

fn miss_text(report: &Report, miss: &Miss) -> String {
    let kernel = &report.kernels[miss.kernel];
    let name = if kernel.origins.is_empty() { kernel.function.clone() } else { node_list(&kernel.origins) };
    format!("{name}, about {}% of the time: {}", miss.percent(), miss.cause)
}
