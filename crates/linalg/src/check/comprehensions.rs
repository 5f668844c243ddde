//! Resolves the names in an op's comprehensions, infers reduced dimensions and settles the domain.

use super::operands::check_affine;
use crate::affine::Affine;
use crate::error::{OpError, Result};
use crate::model::{Access, Comprehension, Definition, Name, Node, Role};
use std::collections::BTreeSet;

pub(super) fn check(definition: &mut Definition) -> Result<()> {
    let mut comprehensions = std::mem::take(&mut definition.comprehensions);
    let mut assigned = BTreeSet::new();
    let mut used = Vec::new();
    for comprehension in &mut comprehensions {
        check_target(definition, &comprehension.target, &assigned)?;
        check_value(definition, comprehension, &assigned)?;
        assigned.insert(comprehension.target.operand.text.clone());
        used.extend(dim_names(&comprehension.target.subscripts));
        used.extend(settle_reduced_dims(comprehension)?);
    }
    for operand in &definition.operands {
        if operand.is_assigned() && !assigned.contains(&operand.name.text) {
            return Err(operand.name.span.error(format!("`{}` is never assigned", operand.name)));
        }
        if let Role::Input { index_dims: Some(dims), .. } = &operand.role
            && let Some(dim) = dims.iter().find(|dim| !contains(&used, dim))
        {
            return Err(dim.span.error(format!("no comprehension has the dimension `{dim}`")));
        }
    }
    settle_domain(&mut definition.domain, used)?;
    for dims in comprehensions.iter_mut().filter_map(|each| each.reduction.as_mut()?.dims.as_mut()) {
        dims.sort_by_key(|dim| definition.domain.iter().position(|known| known.text == dim.text));
    }
    definition.comprehensions = comprehensions;
    Ok(())
}

fn contains(names: &[Name], name: &Name) -> bool {
    names.iter().any(|known| known.text == name.text)
}

fn repeated(names: &[Name]) -> Option<&Name> {
    let mut seen = BTreeSet::new();
    names.iter().find(|name| !seen.insert(&name.text))
}

fn dim_names(subscripts: &[Affine]) -> Vec<Name> {
    let parts = subscripts.iter().flat_map(Affine::parts);
    parts.filter_map(|part| Some(Name { text: part.as_dim()?.to_string(), span: part.span })).collect()
}

fn unknown_symbol(name: &Name) -> OpError {
    let error = name.span.error(format!("unknown symbol `{name}`"));
    error.help("a shape or an index attribute introduces a symbol; a dimension starts with a small letter")
}

fn check_access(definition: &Definition, access: &Access) -> Result<()> {
    let name = &access.operand;
    let Some(operand) = definition.operand(&name.text) else {
        let error = name.span.error(format!("unknown operand `{name}`"));
        let is_dim = definition.domain.iter().any(|dim| dim.text == name.text) || name.text.len() == 1;
        return Err(
            match is_dim && access.subscripts.is_empty() && name.text.starts_with(char::is_lowercase) {
                true => error.help(format!("the value of a dimension is `index({name})`")),
                false => error,
            },
        );
    };
    if operand.is_attribute() {
        return Err(name.span.error(format!("the attribute `{name}` is not a value")));
    }
    if operand.shape_only_access().is_some() {
        return Err(name.span.error(format!("`{name}` has index_dims, so only its shape can be used")));
    }
    let rank = operand.shape().len();
    let given = access.subscripts.len();
    if rank != given {
        return Err(name.span.error(format!("`{name}` has rank {rank}, but is given {given} subscripts")));
    }
    for part in access.subscripts.iter().flat_map(Affine::parts) {
        if let Some(symbol) =
            part.as_symbol().filter(|symbol| !definition.symbols.iter().any(|s| s == symbol))
        {
            return Err(unknown_symbol(&Name { text: symbol.to_string(), span: part.span }));
        }
    }
    access.subscripts.iter().try_for_each(check_affine)
}

fn check_target(definition: &Definition, target: &Access, assigned: &BTreeSet<String>) -> Result<()> {
    check_access(definition, target)?;
    let name = &target.operand;
    if !definition.operand(&name.text).is_some_and(|operand| operand.is_assigned()) {
        return Err(name.span.error(format!("`{name}` is not an output, so it cannot be assigned")));
    }
    if assigned.contains(&name.text) {
        return Err(name.span.error(format!("`{name}` is assigned twice")));
    }
    if let Some(subscript) = target.subscripts.iter().find(|subscript| subscript.as_dim().is_none()) {
        let error =
            subscript.span.error(format!("an output's subscript must be a dimension, not `{subscript}`"));
        return Err(error.help("move the arithmetic into the subscripts of what is read"));
    }
    match repeated(&dim_names(&target.subscripts)) {
        Some(dim) => Err(dim.span.error(format!("`{name}` is written with the dimension `{dim}` twice"))),
        None => Ok(()),
    }
}

fn check_value(
    definition: &Definition,
    comprehension: &Comprehension,
    assigned: &BTreeSet<String>,
) -> Result<()> {
    for part in comprehension.value.parts() {
        match &part.node {
            Node::Load(access) => {
                check_access(definition, access)?;
                let name = &access.operand;
                if definition.operand(&name.text).is_some_and(|o| o.is_assigned())
                    && !assigned.contains(&name.text)
                {
                    let error = name.span.error(format!("`{name}` is read before it is complete"));
                    return Err(
                        error.help("accumulate with `+=` or `reduce`, or assign it in an earlier line")
                    );
                }
            }
            Node::Symbol(name) if !definition.symbols.contains(&name.text) => {
                return Err(unknown_symbol(name));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The dimensions that the value has and the target lacks must be the reduced ones.
fn settle_reduced_dims(comprehension: &mut Comprehension) -> Result<Vec<Name>> {
    let kept = dim_names(&comprehension.target.subscripts);
    let mut others: Vec<Name> = Vec::new();
    for part in comprehension.value.parts() {
        let dims = match &part.node {
            Node::Load(access) => dim_names(&access.subscripts),
            Node::Index(dim) => vec![dim.clone()],
            _ => continue,
        };
        for dim in dims {
            if !contains(&kept, &dim) && !contains(&others, &dim) {
                others.push(dim);
            }
        }
    }
    let reduced = match &mut comprehension.reduction {
        Some(reduction) => reduction.dims.get_or_insert_with(|| others.clone()).clone(),
        None => Vec::new(),
    };
    if let Some(dim) = others.iter().find(|dim| !contains(&reduced, dim)) {
        let error = dim.span.error(format!("the dimension `{dim}` is neither in the output nor reduced"));
        return Err(error.help(format!("sum over it with `+=`, or write `= reduce max_signed[{dim}](...)`")));
    }
    match reduced.iter().find(|dim| contains(&kept, dim)).or(repeated(&reduced)) {
        Some(dim) => {
            Err(dim.span.error(format!("the dimension `{dim}` is already in the output or reduced")))
        }
        None => Ok(reduced),
    }
}

fn settle_domain(domain: &mut Vec<Name>, used: Vec<Name>) -> Result<()> {
    if let Some(dim) = repeated(domain) {
        return Err(dim.span.error(format!("the domain lists `{dim}` twice")));
    }
    if let Some(dim) = domain.iter().find(|dim| !contains(&used, dim)) {
        return Err(dim.span.error(format!("no comprehension has the dimension `{dim}`")));
    }
    let is_explicit = !domain.is_empty();
    for dim in used {
        match (contains(domain, &dim), is_explicit) {
            (true, _) => {}
            (false, true) => {
                return Err(dim.span.error(format!("the dimension `{dim}` is not in the domain")));
            }
            (false, false) => domain.push(dim),
        }
    }
    Ok(())
}
