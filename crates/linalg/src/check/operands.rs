//! Checks an op's operand list, and collects the symbols that it introduces.

use crate::affine::{Affine, AffineOp, Term};
use crate::error::Result;
use crate::function::Function;
use crate::model::{Definition, Name, Operand, Role};
use std::collections::BTreeSet;

/// MLIR makes a C++ accessor of each attribute's name, and structured ops already have these.
const RESERVED_BY_MLIR: [&str; 9] = [
    "inputs",
    "outputs",
    "result_tensors",
    "region",
    "iterator_types",
    "indexing_maps",
    "operandSegmentSizes",
    "getRegionBuilder",
    "getLibraryCallName",
];

pub(super) fn check(definition: &mut Definition) -> Result<()> {
    check_identifier(&definition.name)?;
    let mut names = BTreeSet::new();
    let mut attribute_symbols = BTreeSet::new();
    let mut previous = None;
    for operand in &definition.operands {
        let name = &operand.name;
        check_identifier(name)?;
        if !names.insert(&name.text) {
            return Err(name.span.error(format!("duplicate operand `{name}`")));
        }
        // LLVM's order says nothing of the operands that it lacks.
        if (operand.is_input() || operand.is_output() || operand.is_attribute())
            && let Some(previous) = previous.replace(operand)
        {
            check_order(previous, operand)?;
        }
        check_role(operand)?;
        if let Role::IndexAttr { symbols, .. } = &operand.role
            && let Some(symbol) = symbols.iter().find(|symbol| !attribute_symbols.insert(&symbol.text))
        {
            return Err(symbol.span.error(format!("two attribute elements define the symbol `{symbol}`")));
        }
    }
    if !definition.operands.iter().any(Operand::is_output) {
        let error = definition.name.span.error(format!("the op `{}` has no output", definition.name));
        return Err(error.help("mark an operand as one: `out Y: T[N]`"));
    }
    if definition.symbols.is_empty() {
        definition.symbols = definition.introduced_symbols();
    }
    Ok(())
}

pub(super) fn check_identifier(name: &Name) -> Result<()> {
    let text = &name.text;
    if text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        return Ok(());
    }
    let error = name.span.error(format!("`{name}` cannot be a name"));
    Err(error.help("use ASCII letters, digits and `_`, and start with no digit"))
}

fn check_order(previous: &Operand, operand: &Operand) -> Result<()> {
    let group = |operand: &Operand| usize::from(!operand.is_input()) + usize::from(operand.is_attribute());
    if group(operand) >= group(previous) {
        return Ok(());
    }
    let describe =
        |operand| format!("{} `{}`", ["input", "output", "attribute"][group(operand)], operand.name);
    let error = operand.name.span.error(format!("{} comes after {}", describe(operand), describe(previous)));
    Err(error.help("list the inputs, then the outputs, then the attributes"))
}

fn check_role(operand: &Operand) -> Result<()> {
    let name = &operand.name;
    // `reduce` is free: it is a keyword only before another word, where no call can stand.
    let is_builtin = Function::named(&name.text).is_some_and(Function::is_in_mlir)
        || ["const", "index"].contains(&&*name.text);
    if (operand.is_attribute() && RESERVED_BY_MLIR.contains(&name.text.as_str()))
        || (matches!(operand.role, Role::FunctionAttr { .. }) && is_builtin)
    {
        return Err(name
            .span
            .error(format!("the attribute name `{name}` is reserved"))
            .help("choose another"));
    }
    for extent in operand.shape() {
        if let Some(dim) = extent.dims().next() {
            return Err(extent.span.error(format!("a shape cannot hold the dimension `{dim}`")));
        }
        if extent.is_lookup() {
            return Err(extent.span.error("a shape cannot hold a value"));
        }
        if matches!(extent.term, Term::Constant(..0)) {
            let error = extent.span.error("an extent cannot be negative");
            return Err(error.help("an open extent is written as a symbol, such as `N`"));
        }
        check_affine(extent)?;
    }
    let message = match &operand.role {
        Role::Input { shape, index_dims: Some(dims), .. } if dims.len() != shape.len() => {
            format!("`{name}` has rank {}, but its index_dims has {}", shape.len(), dims.len())
        }
        Role::IndexAttr { symbols, defaults } if symbols.len() != defaults.len() => {
            format!(
                "`{name}` needs one default for each of its {} symbols, not {}",
                symbols.len(),
                defaults.len()
            )
        }
        Role::FunctionAttr { kind, default } if default.kind() != *kind => {
            format!("the default of `{name}` must be one of {}", kind.function_names())
        }
        _ => return Ok(()),
    };
    Err(name.span.error(message))
}

/// Dimensions may only be scaled and divided by what does not change during the iteration.
pub(super) fn check_affine(affine: &Affine) -> Result<()> {
    for part in affine.parts() {
        let Term::Binary(op, left, right) = &part.term else { continue };
        let varies = |side: &Affine| side.dims().next().is_some();
        let cause = match op {
            AffineOp::Add | AffineOp::Sub => continue,
            AffineOp::Mul if varies(left) && varies(right) => "it multiplies two dimensions",
            AffineOp::Mul => continue,
            _ if right.is_lookup() => "it divides by a value",
            _ if varies(right) => "it divides by a dimension",
            _ if matches!(right.term, Term::Constant(..=0)) => "its divisor is not positive",
            _ => continue,
        };
        return Err(part.span.error(format!("`{part}` is not affine: {cause}")));
    }
    Ok(())
}
