//! Reads op definitions from LLVM's YAML.
//!
//! There, subscripts sit in one indexing map per operand, and a reduction is a binary function of the
//! output and a value. Dimensions and symbols have no names, and become `d0, d1, ...` and `s0, s1, ...`.

use super::tree::{Fields, Yaml, documents};
use crate::affine::{Affine, Term};
use crate::error::Result;
use crate::function::{Function, FunctionKind};
use crate::model::{Access, Comprehension, Definition, Expr, Name, Node, Operand, Reduction, Role, TypeVar};
use crate::text::AffineMap;
use kilnc_ir::attr::Attribute;

pub(crate) fn parse(text: &str) -> Result<Vec<Definition>> {
    documents(text)?.iter().map(definition).collect()
}

fn definition(document: &Yaml) -> Result<Definition> {
    let document = document.fields(&["metadata", "structured_op"])?;
    let metadata =
        document.required("metadata")?.fields(&["name", "cpp_class_name", "doc", "implements", "defines"])?;
    let text = |key| metadata.optional(key).map(|value| value.text().map(str::to_string)).transpose();
    let texts = |key| -> Result<Vec<String>> {
        let items = metadata.optional(key).map(Yaml::items).transpose()?.unwrap_or_default();
        items.iter().map(|item| Ok(item.text()?.to_string())).collect()
    };
    let mut definition = Definition {
        name: metadata.required("name")?.name()?,
        cpp_class: text("cpp_class_name")?,
        doc: text("doc")?.map(|doc| doc.trim().to_string()),
        implements: texts("implements")?,
        defines: texts("defines")?,
        ..Definition::default()
    };
    let op = document.required("structured_op")?.fields(&[
        "args",
        "indexing_maps",
        "iterator_types",
        "assignments",
    ])?;
    definition.operands = op.required("args")?.items()?.iter().map(operand).collect::<Result<_>>()?;

    let mut reduced = Vec::new();
    for (position, iterator) in op.required("iterator_types")?.items()?.iter().enumerate() {
        let dim = Name { text: format!("d{position}"), span: iterator.span };
        match iterator.text()? {
            "parallel" => {}
            "reduction" => reduced.push(dim.clone()),
            other => {
                return Err(iterator.span.error(format!("expected parallel or reduction, found `{other}`")));
            }
        }
        definition.domain.push(dim);
    }
    let accesses = accesses(&mut definition, op.required("indexing_maps")?)?;
    for assignment in op.required("assignments")?.items()? {
        let assignment = assignment.fields(&["arg", "value"])?;
        let target = access(&accesses, assignment.required("arg")?)?;
        let value = expr(&definition, &accesses, assignment.required("value")?)?;
        definition.comprehensions.push(comprehension(&definition, target, value, &reduced)?);
    }
    mark_shape_only(&mut definition, &accesses)?;
    follow_indexing_maps(&mut definition, &accesses);
    Ok(definition)
}

fn affine_map(node: &Yaml) -> Result<AffineMap> {
    AffineMap::parse(node.text()?, node.span)
}

fn type_var(node: &Yaml) -> Result<TypeVar> {
    node.text().map(TypeVar::named)
}

fn operand(node: &Yaml) -> Result<Operand> {
    let fields = node.fields(&[
        "name",
        "kind",
        "type_var",
        "shape_map",
        "index_attr_map",
        "default_indices",
        "default_fn",
    ])?;
    let ty = || type_var(fields.required("type_var")?);
    let results = |key| affine_map(fields.required(key)?).map(|map| map.results);
    let kind = fields.required("kind")?;
    let role = match kind.text()? {
        "input_tensor" => Role::Input { ty: ty()?, shape: results("shape_map")?, index_dims: None },
        "output_tensor" => Role::Output { ty: ty()?, shape: results("shape_map")? },
        "scalar" => Role::Scalar { ty: ty()?, default: None },
        "index_attr" => Role::IndexAttr {
            symbols: names(
                &results("index_attr_map")?,
                Affine::as_symbol,
                "an index attribute holds symbols",
            )?,
            defaults: fields
                .required("default_indices")?
                .items()?
                .iter()
                .map(Yaml::integer)
                .collect::<Result<_>>()?,
        },
        other => match other.strip_suffix("_fn_attr").and_then(FunctionKind::named) {
            Some(kind) => Role::FunctionAttr { kind, default: function(fields.required("default_fn")?)? },
            None => return Err(kind.span.error(format!("unknown kind of operand `{other}`"))),
        },
    };
    Ok(Operand { name: fields.required("name")?.name()?, role })
}

fn names(results: &[Affine], name_of: fn(&Affine) -> Option<&str>, rule: &str) -> Result<Vec<Name>> {
    let name = |result: &Affine| match name_of(result) {
        Some(text) => Ok(Name { text: text.to_string(), span: result.span }),
        None => Err(result.span.error(format!("{rule}, not `{result}`"))),
    };
    results.iter().map(name).collect()
}

fn function(node: &Yaml) -> Result<Function> {
    let name = node.text()?;
    Function::named(name).ok_or_else(|| node.span.error(format!("unknown function `{name}`")))
}

/// The one access of each operand that is no attribute. The maps also tell how many symbols there are.
fn accesses(definition: &mut Definition, node: &Yaml) -> Result<Vec<Access>> {
    let fields = node.fields(&["static_indexing_maps"])?;
    let maps = fields.required("static_indexing_maps")?.items()?;
    let operands: Vec<&Operand> =
        definition.operands.iter().filter(|operand| !operand.is_attribute()).collect();
    if maps.len() != operands.len() {
        let message = format!("there are {} indexing maps for {} operands", maps.len(), operands.len());
        return Err(fields.span.error(message));
    }
    let mut accesses = Vec::new();
    let mut symbol_count = 0;
    for (operand, node) in operands.into_iter().zip(maps) {
        let map = affine_map(node)?;
        if map.dim_count != definition.domain.len() {
            let message = format!(
                "the map has {} dimensions, but the op has {}",
                map.dim_count,
                definition.domain.len()
            );
            return Err(node.span.error(message));
        }
        symbol_count = symbol_count.max(map.symbol_count);
        accesses.push(Access { operand: operand.name.clone(), subscripts: map.results });
    }
    let mut declared: Vec<&str> =
        definition.operands.iter().flat_map(Operand::shape).flat_map(Affine::symbols).collect();
    for operand in &definition.operands {
        if let Role::IndexAttr { symbols, .. } = &operand.role {
            declared.extend(symbols.iter().map(|symbol| symbol.text.as_str()));
        }
    }
    let symbols: Vec<String> = (0..symbol_count).map(|position| format!("s{position}")).collect();
    if let Some(symbol) = declared.iter().find(|symbol| !symbols.iter().any(|known| known == **symbol)) {
        return Err(fields.span.error(format!("the indexing maps lack the symbol `{symbol}` of an operand")));
    }
    definition.symbols = symbols;
    Ok(accesses)
}

fn access(accesses: &[Access], node: &Yaml) -> Result<Access> {
    let operand = node.name()?;
    match accesses.iter().find(|access| access.operand.text == operand.text) {
        Some(access) => Ok(Access { operand, subscripts: access.subscripts.clone() }),
        None => Err(node.span.error(format!("unknown operand `{operand}`"))),
    }
}

fn expr(definition: &Definition, accesses: &[Access], node: &Yaml) -> Result<Expr> {
    let fields = node.fields(&["scalar_arg", "scalar_const", "scalar_index", "scalar_fn"])?;
    if fields.len() != 1 {
        return Err(fields
            .span
            .error("expected one of scalar_arg, scalar_const, scalar_index and scalar_fn"));
    }
    let node = if let Some(operand) = fields.optional("scalar_arg") {
        let access = access(accesses, operand)?;
        return Ok(Expr { node: Node::Load(access), span: operand.span });
    } else if let Some(constant) = fields.optional("scalar_const") {
        let spelling = constant.text()?;
        let attribute: Attribute =
            spelling.parse().map_err(|error| constant.span.error(format!("{error}")))?;
        let value =
            attribute.to_scalar().ok_or_else(|| constant.span.error("a constant must be a number"))?;
        Node::Constant(value, spelling.to_string())
    } else if let Some(index) = fields.optional("scalar_index") {
        Node::Index(Name { text: format!("d{}", index.integer()?), span: index.span })
    } else {
        let call = fields.required("scalar_fn")?.fields(&[
            "kind",
            "fn_name",
            "attr_name",
            "type_var",
            "operands",
        ])?;
        let operands =
            call.required("operands")?.items()?.iter().map(|operand| expr(definition, accesses, operand));
        Node::Call {
            callee: callee(definition, &call)?,
            ty: call.optional("type_var").map(type_var).transpose()?,
            operands: operands.collect::<Result<_>>()?,
        }
    };
    Ok(Expr { node, span: fields.span })
}

fn callee(definition: &Definition, call: &Fields) -> Result<Name> {
    let (node, kind) = match (call.optional("fn_name"), call.optional("attr_name")) {
        (Some(node), None) => (node, function(node)?.kind()),
        (None, Some(node)) => match definition.operand(node.text()?).map(|operand| &operand.role) {
            Some(Role::FunctionAttr { kind, .. }) => (node, *kind),
            _ => return Err(node.span.error(format!("`{}` is not a function attribute", node.text()?))),
        },
        _ => return Err(call.span.error("expected one of fn_name and attr_name")),
    };
    let stated = call.required("kind")?;
    if stated.text()? != kind.name() {
        return Err(stated.span.error(format!("the kind of `{}` is {}", node.text()?, kind.name())));
    }
    node.name()
}

fn comprehension(
    definition: &Definition,
    target: Access,
    mut value: Expr,
    reduced: &[Name],
) -> Result<Comprehension> {
    let is_target =
        |expr: &Expr| matches!(&expr.node, Node::Load(load) if load.operand.text == target.operand.text);
    let mut reduction = None;
    if let Node::Call { callee, operands, .. } = &mut value.node
        && operands.len() == 2
        && let Some(accumulator) = operands.iter().position(is_target)
    {
        reduction = Some(Reduction { callee: callee.clone(), dims: Some(reduced.to_vec()) });
        value = operands.swap_remove(1 - accumulator);
    }
    // In MLIR this would read a value in the making, which depends on the order of iteration.
    if let Some(load) =
        value.loads().find(|load| definition.operand(&load.operand.text).is_some_and(Operand::is_output))
    {
        let message =
            format!("the output `{}` can only be read as its own reduction's accumulator", load.operand);
        return Err(load.operand.span.error(message));
    }
    let comprehension = Comprehension { target, reduction, value };
    if let Some(dim) = definition.domain.iter().find(|dim| !comprehension.dims().any(|own| own == dim.text)) {
        let output = &comprehension.target.operand;
        return Err(output.span.error(format!("`{output}` neither has nor reduces the dimension `{dim}`")));
    }
    Ok(comprehension)
}

/// An input that is never read is there for its shape.
fn mark_shape_only(definition: &mut Definition, accesses: &[Access]) -> Result<()> {
    for operand in &mut definition.operands {
        let is_own = |access: &&Access| access.operand.text == operand.name.text;
        let is_read =
            definition.comprehensions.iter().any(|each| each.value.loads().any(|load| is_own(&load)));
        if let (Role::Input { index_dims, .. }, Some(access), false) =
            (&mut operand.role, accesses.iter().find(is_own), is_read)
        {
            *index_dims =
                Some(names(&access.subscripts, Affine::as_dim, "a shape-only tensor has dimensions")?);
        }
    }
    Ok(())
}

/// LLVM ignores shape maps, and in its own library a few outputs contradict their indexing maps. So an
/// output's extent is the one that an input has for the same dimension, where there is one.
pub(crate) fn follow_indexing_maps(definition: &mut Definition, accesses: &[Access]) {
    let mut given: Vec<(&str, Affine)> = Vec::new();
    let operands = definition.operands.iter_mut().filter(|operand| !operand.is_attribute());
    for (operand, access) in operands.zip(accesses) {
        let Role::Output { shape, .. } = &mut operand.role else {
            let axes = access.subscripts.iter().zip(operand.shape());
            let plain = axes.filter(|(_, extent)| !matches!(extent.term, Term::Binary(..)));
            given.extend(plain.filter_map(|(subscript, extent)| Some((subscript.as_dim()?, extent.clone()))));
            continue;
        };
        let is_given =
            |extent: &Affine| given.iter().any(|(_, known)| known.to_string() == extent.to_string());
        let mut others = shape.iter().filter(|extent| !is_given(extent));
        let extent = |(axis, subscript): (usize, &Affine)| match given
            .iter()
            .find(|(dim, _)| subscript.as_dim() == Some(dim))
        {
            Some((_, extent)) => Some(extent.clone()),
            None if shape.len() == access.subscripts.len() => Some(shape[axis].clone()),
            None => others.next().cloned(),
        };
        if let Some(extents) = access.subscripts.iter().enumerate().map(extent).collect() {
            *shape = extents;
        }
    }
}
