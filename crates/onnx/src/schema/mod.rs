//! Operators' signatures, and the check of a node against one. After it a lowering may rely on its operands'
//! count and element types and on its attributes' kinds; shapes and ranges are the lowering's to check.

mod parse;
pub mod refused;

use crate::model::{Attribute, Node};
use crate::{Error, Result, bail, ensure};
use std::collections::BTreeMap;
use std::sync::LazyLock;

pub struct Schema {
    pub domain: &'static str,
    pub name: &'static str,
    pub since: i64,
    inputs: Vec<Formal>,
    outputs: Vec<Formal>,
    attributes: Vec<FormalAttribute>,
    constraints: Vec<(&'static str, &'static str)>,
}

struct Formal {
    name: &'static str,
    variable: &'static str,
    arity: Arity,
    mixed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Arity {
    One,
    Optional,
    OneOrMore,
    Any,
}

struct FormalAttribute {
    name: &'static str,
    kind: &'static str,
    required: bool,
    default: Option<Attribute>,
}

#[derive(Default)]
struct Domain {
    newest: i64,
    /// Each operator's versions, oldest first.
    operators: BTreeMap<&'static str, Vec<Schema>>,
}

static DOMAINS: LazyLock<BTreeMap<&'static str, Domain>> = LazyLock::new(|| {
    let mut domains: BTreeMap<_, Domain> = BTreeMap::new();
    for schema in parse::schemas() {
        let domain = domains.entry(schema.domain).or_default();
        domain.newest = domain.newest.max(schema.since);
        let versions = domain.operators.entry(schema.name).or_default();
        versions.insert(versions.partition_point(|other| other.since < schema.since), schema);
    }
    domains
});

/// Every version of every operator, by domain, name and version.
#[cfg(test)]
pub fn all() -> impl Iterator<Item = &'static Schema> {
    DOMAINS.values().flat_map(|domain| domain.operators.values().flatten())
}

/// The newest opset of a known domain.
pub fn newest_opset(domain: &str) -> Option<i64> {
    DOMAINS.get(domain).map(|domain| domain.newest)
}

/// The version of the node's operator that its opset selects. The error does not name the node.
pub fn find(node: &Node) -> Result<&'static Schema> {
    let name = &node.op_type;
    let opset = node.opset;
    let shown = if node.domain.is_empty() { "ai.onnx" } else { &node.domain };
    let Some(domain) = DOMAINS.get(node.domain.as_str()) else {
        return Err(refused::find(node).unwrap_or_else(|| {
            Error::new(format!("operator {name} is of the unknown domain '{shown}'"))
                .remedy("define it in a file given with --ops, or export the model with standard operators")
        }));
    };
    if opset < 1 {
        return Err(Error::new(format!("the model imports no valid opset of domain {shown}"))
            .remedy("add the domain to the model's opset_import"));
    } else if opset > domain.newest {
        return Err(Error::new(format!(
            "opset {opset} of {shown} is newer than the newest known, {}",
            domain.newest
        ))
        .remedy(format!("export the model with opset {} or older, or update kilnc", domain.newest)));
    }
    let Some(versions) = domain.operators.get(name.as_str()) else {
        if let Some(refusal) = refused::find(node) {
            return Err(refusal);
        }
        let similar = domain.operators.keys().find(|known| known.eq_ignore_ascii_case(name));
        return Err(Error::new(format!("kilnc knows no operator {name} in domain {shown}")).remedy(
            match similar {
                Some(known) => format!("it is spelt {known}"),
                None => {
                    "export the model with standard operators, or with this one as a local function".into()
                }
            },
        ));
    };
    versions.iter().rfind(|schema| schema.since <= opset).ok_or_else(|| {
        let since = versions[0].since;
        Error::new(format!(
            "operator {name} came with opset {since} of {shown}, and the model imports {opset}"
        ))
        .remedy(format!("export the model with opset {since} or newer"))
    })
}

impl Schema {
    pub fn default(&self, attribute: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|formal| formal.name == attribute)?.default.as_ref()
    }

    /// The specification's name for the input at a position.
    pub fn input_name(&self, position: usize) -> &'static str {
        formal_at(&self.inputs, position).map_or("?", |formal| formal.name)
    }

    /// Checks counts and attributes. A reference to a function's attribute passes for any kind.
    pub fn check_node(&self, node: &Node) -> Result<()> {
        self.check_operands("input", &self.inputs, &node.inputs)?;
        self.check_operands("output", &self.outputs, &node.outputs)?;
        for (name, value) in node.stated_attributes() {
            let Some(formal) = self.attributes.iter().find(|formal| formal.name == name) else {
                let known: Vec<&str> = self.attributes.iter().map(|formal| formal.name).collect();
                return Err(Error::new(format!(
                    "{} has no attribute '{name}' in opset {}",
                    self.name, node.opset
                ))
                .note(format!(
                    "its attributes: {}",
                    if known.is_empty() { "none".into() } else { known.join(", ") }
                ))
                .remedy("check that the model imports the opset it was written for"));
            };
            let fits = matches!(value, Attribute::Reference(_)) || value.kind() == formal.kind;
            ensure!(fits, "attribute '{name}' must be of type {}, not {}", formal.kind, value.kind());
        }
        match self
            .attributes
            .iter()
            .find(|formal| formal.required && !node.attributes.contains_key(formal.name))
        {
            Some(formal) => bail!("the required attribute '{}' is missing", formal.name),
            None => Ok(()),
        }
    }

    fn check_operands(&self, role: &str, formals: &[Formal], names: &[String]) -> Result<()> {
        let given = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        ensure!(
            given == 0 || formal_at(formals, given - 1).is_some(),
            "too many {role}s: {} takes at most {}, and has {given}",
            self.name,
            formals.len()
        );
        for (position, formal) in formals.iter().enumerate() {
            let present = match formal.arity {
                Arity::One => names.get(position).is_some_and(|name| !name.is_empty()),
                Arity::OneOrMore => position < names.len(),
                Arity::Optional | Arity::Any => true,
            };
            ensure!(present, "the required {role} {position} ({}) is missing", formal.name);
        }
        Ok(())
    }

    /// Checks the inputs' types, spelt as in the schema files; `None` is an input left out.
    pub fn check_types(&self, types: &[Option<String>]) -> Result<()> {
        let mut bound: Vec<(&Formal, &str)> = Vec::new();
        for (position, given) in types.iter().enumerate() {
            let Some(formal) = formal_at(&self.inputs, position) else { break };
            let Some(given) = given else {
                let may_be_absent = formal.arity == Arity::Optional;
                ensure!(may_be_absent, "the required input {position} ({}) is missing", formal.name);
                continue;
            };
            let constraint = self.constraints.iter().find(|(variable, _)| *variable == formal.variable);
            let allowed = constraint.map_or(formal.variable, |(_, allowed)| allowed);
            if !allows(allowed, given) {
                return Err(Error::new(format!(
                    "input {} of {} cannot have type {given}",
                    formal.name, self.name
                ))
                .note(format!("its types: {}", allowed.replace(',', ", ").replace('/', "; ")))
                .remedy("insert a Cast, or export the model with a newer opset"));
            }
            match bound.iter().find(|(other, _)| other.variable == formal.variable) {
                _ if formal.mixed => {}
                None => bound.push((formal, given)),
                Some((_, first)) if first == given => {}
                Some((other, first)) => {
                    let a = other.name;
                    let b = formal.name;
                    return Err(Error::new(format!("type mismatch: {a} is {first} and {b} is {given}"))
                        .remedy("insert a Cast, so that they have one type"));
                }
            }
        }
        Ok(())
    }
}

fn formal_at(formals: &[Formal], position: usize) -> Option<&Formal> {
    formals
        .get(position)
        .or(formals.last().filter(|last| matches!(last.arity, Arity::OneOrMore | Arity::Any)))
}

fn allows(allowed: &str, given: &str) -> bool {
    let (containers, element) = given.rsplit_once(':').unwrap_or(("", given));
    allowed.split('/').any(|group| {
        let (group_containers, elements) = group.rsplit_once(':').unwrap_or(("", group));
        group_containers == containers && elements.split(',').any(|known| known == element)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(op_type: &str, opset: i64, inputs: &[&str], attributes: &[(&str, Attribute)]) -> Node {
        Node {
            op_type: op_type.into(),
            opset,
            inputs: inputs.iter().map(|&name| name.into()).collect(),
            outputs: vec!["y".into()],
            attributes: attributes.iter().map(|(name, value)| ((*name).into(), value.clone())).collect(),
            ..Node::default()
        }
    }

    #[test]
    fn schemas_spell_types_as_the_ir_does() {
        let known: Vec<String> = (1..=28).flat_map(crate::types::data_type).map(|t| t.to_string()).collect();
        for (_, allowed) in all().flat_map(|schema| &schema.constraints) {
            for word in allowed.split([',', '/', ':']) {
                assert!(
                    known.iter().any(|name| name == word) || ["seq", "optional", "map"].contains(&word),
                    "{word}"
                );
            }
        }
    }

    #[test]
    fn malformed_nodes_are_refused() {
        let cases = [
            (node("Relu", 999, &["x"], &[]), "opset 999"),
            (node("relu", 13, &["x"], &[]), "spelt Relu"),
            (node("Gelu", 13, &["x"], &[]), "came with opset 20"),
            (node("Relu", 13, &["x", "z"], &[]), "too many inputs"),
            (node("Conv", 13, &["x", ""], &[]), "input 1 (W) is missing"),
            (node("Concat", 13, &["x"], &[]), "'axis' is missing"),
            (node("Concat", 13, &["x"], &[("axis", Attribute::Float(1.0))]), "type int, not float"),
            (node("Squeeze", 13, &["x"], &[("axes", Attribute::Ints(vec![0]))]), "no attribute 'axes'"),
        ];
        for (node, expected) in cases {
            let message = find(&node).and_then(|schema| schema.check_node(&node)).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn type_variables_bind_once() {
        let add = find(&node("Add", 14, &[], &[])).unwrap();
        let check = |a: &str, b: &str| add.check_types(&[Some(a.into()), Some(b.into())]);
        assert!(check("u8", "u8").is_ok());
        assert!(check("f32", "f64").unwrap_err().cause().contains("mismatch"));
        assert!(check("seq:f32", "seq:f32").unwrap_err().cause().contains("cannot have type"));
    }
}
