//! Keeps the table in `docs/operators.md` equal to the registry. `UPDATE_DOCS=1 cargo test` rewrites it.

use crate::model::Node;
use crate::schema;
use std::collections::{BTreeMap, BTreeSet};

const MARKER: &str = "<!-- The rest of this page is generated. -->\n";

fn table() -> String {
    let mut domains: BTreeMap<&str, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
    for schema in schema::all() {
        let node = Node {
            domain: schema.domain.into(),
            op_type: schema.name.into(),
            opset: schema.since,
            ..Node::default()
        };
        let versions = domains.entry(schema.domain).or_default().entry(schema.name).or_default();
        versions.push((schema.since, super::find(&node).is_some()));
    }
    let mut text = String::new();
    let mut tflite = tflite_operators();
    for (domain, operators) in domains {
        let supported =
            operators.values().filter(|versions| versions.iter().all(|version| version.1)).count();
        let name = if domain.is_empty() { "ai.onnx" } else { domain };
        let newest = schema::newest_opset(domain).unwrap();
        text += &format!(
            "\n## {name}\n\n{supported} of {} operators, up to opset {newest}.\n\n",
            operators.len()
        );
        text += "| Operator | Versions supported | Versions refused | TFLite |\n| --- | --- | --- | --- |\n";
        for (operator, versions) in operators {
            let listed = |supported: bool| {
                let chosen = versions.iter().filter(|version| version.1 == supported);
                chosen.map(|version| version.0.to_string()).collect::<Vec<_>>().join(", ")
            };
            let counterparts = Vec::from_iter(tflite.remove(operator).unwrap_or_default()).join(", ");
            text += &format!("| {operator} | {} | {} | {counterparts} |\n", listed(true), listed(false));
        }
    }
    let own = Vec::from_iter(tflite.remove("").unwrap_or_default()).join(", ");
    assert!(tflite.is_empty(), "these counterparts are no operators of ONNX: {tflite:?}");
    text + &format!("\n## TFLite operators without a counterpart\n\n{own}\n") + &omissions() + &refusals()
}

/// By the name of the ONNX operator that does their work.
fn tflite_operators() -> BTreeMap<&'static str, BTreeSet<&'static str>> {
    let mut by_counterpart: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, counterpart) in kilnc_tflite::supported_operators() {
        by_counterpart.entry(counterpart).or_default().insert(name);
    }
    by_counterpart
}

fn omissions() -> String {
    let mut text = String::from("\n## Refused operators of TFLite\n\n");
    text += "Every other builtin operator of LiteRT's schema is named above.\n\n";
    text += "| Operators | Why | Instead |\n| --- | --- | --- |\n";
    for kilnc_tflite::Omission { operators, reason, remedy } in kilnc_tflite::OMISSIONS {
        text += &format!("| {} | {reason} | {remedy} |\n", operators.join(", "));
    }
    text
}

fn refusals() -> String {
    let mut text = String::from("\n## Refused operators of ONNX Runtime\n\n");
    text += "Every other operator that its CPU provider registers is in the tables above.\n\n";
    text += "| Domain | Operators | Why | Instead |\n| --- | --- | --- | --- |\n";
    for schema::refused::Refusal { domain, operators, reason, remedy } in schema::refused::all() {
        text += &format!("| {domain} | {} | {reason} | {remedy} |\n", operators.join(", "));
    }
    text
}

#[test]
fn the_documented_table_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = std::fs::read_to_string(path).unwrap();
    let current = format!("{}{MARKER}{}", page.split_once(MARKER).unwrap().0, table());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &current).unwrap();
    } else {
        assert!(
            page == current,
            "docs/operators.md is out of date: run UPDATE_DOCS=1 cargo test -p kilnc-onnx"
        );
    }
}

#[test]
fn every_lowering_has_a_schema() {
    for operator in super::all() {
        let matches =
            |schema: &schema::Schema| (schema.domain, schema.name) == (operator.domain, operator.name);
        assert!(schema::all().any(matches), "{}", operator.name);
    }
}
