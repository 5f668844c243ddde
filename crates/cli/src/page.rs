//! The page of `inspect --html`: one file, with no script and nothing to fetch.

use crate::terminal::{bytes, count};
use kilnc_codegen::{KernelReport, Report, Target};
use kilnc_ir::{Origin, Port, Program};
use kilnc_pipeline::report::port_type;
use std::fmt::Write;

/// One entry's part of the page. The first report also has the figures that all share.
pub struct Part<'a> {
    pub entry: Option<&'a str>,
    pub program: &'a Program,
    pub report: &'a Report,
}

pub fn render(title: &str, parts: &[Part], target: &Target) -> String {
    let report = parts[0].report;
    let figure = |name: &str, value: String| format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
    let open = || "open".to_owned();
    let mut figures = vec![
        figure("Arena", report.arena_bytes.map_or_else(open, bytes)),
        figure("Constants in the C", bytes(report.embedded_weight_bytes)),
        figure("Weight file", bytes(report.external_weight_bytes)),
    ];
    let mut sections = String::new();
    let mut kernel_count = 0;
    for part in parts {
        figures.push(figure(&part.heading("MACs"), part.report.macs().map_or_else(open, count)));
        sections += &part.sections(kernel_count);
        kernel_count += part.report.kernels.len();
    }
    figures.push(figure("Kernels", kernel_count.to_string()));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
<p>Compiled by kilnc {version} for {target}</p>
<dl>{figures}</dl>
{sections}</html>
"#,
        title = text(title),
        style = include_str!("page.css"),
        version = env!("CARGO_PKG_VERSION"),
        target = target.name,
        figures = figures.concat(),
    )
}

impl Part<'_> {
    fn heading(&self, subject: &str) -> String {
        self.entry.map_or(subject.to_owned(), |entry| format!("{subject} of {}", text(entry)))
    }

    /// `first_anchor` keeps the links to its kernels apart from those of earlier parts.
    fn sections(&self, first_anchor: usize) -> String {
        let port = |role: &str, port: &Port| {
            let steps = port
                .quantization
                .map_or(String::new(), |q| format!(", scale {}, zero point {}", q.scale, q.zero_point));
            format!("<tr><td>{role}<td>{}<td>{}{steps}\n", text(&port.name), text(&port_type(port)))
        };
        let inputs = self.program.inputs.iter().map(|input| port("input", input));
        let outputs = self.program.outputs.iter().map(|output| port("output", output));
        let ports = String::from_iter(inputs.chain(outputs));
        let mut html = format!("<h2>{}</h2>\n<table>{ports}</table>\n", self.heading("Interface"));

        let leftovers = kilnc_pipeline::report::float_leftovers(self.program);
        if !leftovers.is_empty() {
            html += &format!("<h2>Left in float</h2>\n<div>{}</div>\n", nodes(&leftovers, ", "));
        }
        html += &format!("<h2>{}</h2>\n{}\n", self.heading("Arena"), arena(self.report, first_anchor));

        let kernels = &self.report.kernels;
        let most = kernels.iter().filter_map(|kernel| kernel.macs()).fold(1, u64::max);
        let row = |(n, kernel)| kernel_row(n, first_anchor + n, kernel, most);
        html + &format!(
            r#"<h2>{}</h2>
<p>The nodes in one row were fused into one loop nest.</p>
<table><tr><th class="number">#<th>Schedule<th class="number">MACs<th style="width: 12%"><th class="number">Weights<th>Nodes
{}</table>
"#,
            self.heading("Kernels"),
            String::from_iter(kernels.iter().enumerate().map(row)),
        )
    }
}

/// A model's text, unable to form markup.
fn text(raw: &str) -> String {
    kilnc_ir::escape(raw)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn nodes(origins: &[Origin], separator: &str) -> String {
    let node = |node: &Origin| format!("{} <small>{}</small>", text(&node.operator), text(&node.name));
    origins.iter().map(node).collect::<Vec<_>>().join(separator)
}

fn kernel_row(n: usize, anchor: usize, kernel: &KernelReport, most_macs: u64) -> String {
    let unless_zero =
        |number: u64, show: fn(u64) -> String| if number == 0 { String::new() } else { show(number) };
    format!(
        "<tr id=\"k{anchor}\"><td class=\"number\">{n}<td title=\"{}\">{}<td class=\"number\">{}\
         <td><div class=\"bar\" style=\"width: {:.1}%\"></div><td class=\"number\">{}<td>{}\n",
        text(&kernel.function),
        text(&kernel.schedule),
        kernel.macs().map_or("open".into(), |macs| unless_zero(macs, count)),
        100.0 * kernel.macs().unwrap_or(0) as f64 / most_macs as f64,
        unless_zero(kernel.weight_bytes, bytes),
        nodes(&kernel.origins, " + "),
    )
}

/// Offset against time: a box for each tensor, as wide as its life.
fn arena(report: &Report, first_anchor: usize) -> String {
    const LEFT: f64 = 80.0;
    const TOP: f64 = 10.0;
    const WIDTH: f64 = 910.0;
    const HEIGHT: f64 = 220.0;
    let total = match report.arena_bytes {
        None => {
            return "<p>Its layout depends on open dimensions; fix it with --input-dim or --max-dim.</p>"
                .into();
        }
        Some(_) if report.allocations.is_empty() => {
            return "<p>The model needs no working memory.</p>".into();
        }
        Some(total) => total.max(1),
    };
    let steps = report.kernels.len().max(1);
    let x = |kernel: f64| LEFT + WIDTH * kernel / steps as f64;
    let y = |offset: u64| TOP + HEIGHT * (1.0 - offset as f64 / total as f64);
    let mut svg =
        String::from("<p>Each box is a tensor: where it lies, and the kernels during which it lives.</p>\n");
    svg += "<svg viewBox=\"0 0 1000 256\" role=\"img\" aria-label=\"The arena's offsets against time\">\n";
    for offset in (0..=4).map(|quarter| total * quarter / 4) {
        let y = y(offset);
        let label = bytes(offset);
        let _ = write!(svg, "<line x1=\"{LEFT}\" x2=\"{}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>", LEFT + WIDTH);
        let _ = writeln!(
            svg,
            "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>",
            LEFT - 8.0,
            y + 4.0
        );
    }
    svg += "<text x=\"72\" y=\"252\" text-anchor=\"end\">kernel</text>\n";
    for kernel in (0..steps).step_by(steps.div_ceil(20)) {
        let _ = writeln!(
            svg,
            "<text x=\"{:.1}\" y=\"252\" text-anchor=\"middle\">{kernel}</text>",
            x(kernel as f64 + 0.5)
        );
    }
    for part in &report.allocations {
        let first = part.first_kernel;
        let last = part.last_kernel;
        let anchor = first_anchor + first;
        let offset = part.offset_bytes;
        let left = x(first as f64);
        let top = y(offset + part.bytes);
        let _ = writeln!(
            svg,
            "<a href=\"#k{anchor}\"><rect x=\"{left:.1}\" y=\"{top:.1}\" width=\"{:.1}\" height=\"{:.1}\">\
             <title>{} at offset {offset}, kernels {first} to {last}</title></rect></a>",
            x(last as f64 + 1.0) - left,
            (y(offset) - top).max(0.5),
            bytes(part.bytes),
        );
    }
    svg + "</svg>"
}
