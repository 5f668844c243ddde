//! Finds the extent of each dimension of a comprehension, and keeps every subscript in bounds.
//!
//! An output's dimension has its declared extent, and a reduced one that of the axes it alone indexes, less
//! what a shifted read of such an axis needs. Any other gets the largest extent at which all subscripts fit.

use super::bindings::{Bindings, check_rank, describe, require_equal};
use crate::affine::{Affine, AffineOp, Term};
use crate::error::Result;
use crate::model::{Comprehension, Name, Role};
use kilnc_ir::{Builder, Expr, Index, MAX_EXTENT, Status, Var};
use std::collections::BTreeMap;

/// The least and the greatest value, both included.
type Range = (Index, Index);

/// One subscript of something that is read, and the extent of its axis.
struct Axis {
    tensor: Name,
    position: usize,
    subscript: Affine,
    extent: Index,
}

pub(super) struct Domain<'a> {
    /// The output's.
    pub axes: Vec<Var>,
    vars: BTreeMap<&'a str, Var>,
}

impl<'a> Domain<'a> {
    pub fn new(
        builder: &mut Builder,
        bindings: &mut Bindings<'a>,
        comprehension: &'a Comprehension,
    ) -> Result<Self> {
        let mut domain = Domain { axes: Vec::new(), vars: BTreeMap::new() };
        if bindings.definition.is_rank_polymorphic() {
            domain.axes = Var::over(&common_shape(builder, bindings, &comprehension.target.operand)?);
            return Ok(domain);
        }
        let mut axes = Vec::new();
        for access in bindings.definition.reads(comprehension) {
            let shape = bindings.tensors[access.operand.text.as_str()].shape();
            for (position, (subscript, extent)) in access.subscripts.into_iter().zip(shape).enumerate() {
                if subscript.is_lookup() {
                    require_positive_divisors(builder, bindings, &subscript)?;
                    continue;
                }
                axes.push(Axis {
                    tensor: access.operand.clone(),
                    position,
                    subscript,
                    extent: extent.clone(),
                });
            }
        }
        domain.take_declared(builder, bindings, comprehension)?;
        domain.take_reduced(builder, bindings, comprehension, &axes)?;
        domain.infer(bindings, comprehension, &axes)?;
        let target = &comprehension.target;
        let shape = bindings.operand(&comprehension.target.operand).shape();
        for (position, (dim, extent)) in target.dims().zip(shape).enumerate() {
            let what = format!("axis {position} of `{}`", target.operand);
            domain.axes.push(domain.var(dim));
            bindings.bind_extent(builder, extent, domain.var(dim).extent(), &what)?;
        }
        axes.iter().try_for_each(|axis| domain.check_bounds(builder, bindings, axis))?;
        Ok(domain)
    }

    pub fn var(&self, dim: &str) -> Var {
        self.vars[dim].clone()
    }

    pub fn subscript(&self, bindings: &Bindings, subscript: &Affine) -> Result<Index> {
        evaluate(bindings, subscript, &|dim| self.var(dim).index())
    }

    /// The output's dimensions and the reduced ones.
    pub fn all_vars(&self) -> Vec<Var> {
        let reduced = self.vars.values().filter(|var| !self.axes.contains(var));
        self.axes.iter().chain(reduced).cloned().collect()
    }

    fn take_declared(
        &mut self,
        builder: &mut Builder,
        bindings: &mut Bindings<'a>,
        comprehension: &'a Comprehension,
    ) -> Result<()> {
        let target = &comprehension.target;
        let operand = bindings.operand(&target.operand);
        let declared = bindings.declared(&target.operand).and_then(|declared| declared.shape.as_ref());
        declared.map_or(Ok(()), |shape| check_rank(operand, shape.len()))?;
        for (position, (dim, extent)) in target.dims().zip(operand.shape()).enumerate() {
            let size = match declared.and_then(|shape| shape[position].clone()) {
                Some(size) => {
                    bindings.bind_extent(
                        builder,
                        extent,
                        &size,
                        &format!("axis {position} of `{}`", target.operand),
                    )?;
                    size
                }
                None if extent.symbols().all(|symbol| bindings.sizes.contains_key(symbol)) => {
                    self.subscript(bindings, extent)?
                }
                None => continue,
            };
            if size.range().min > MAX_EXTENT
                || builder.require(size.at_least(0), Status::ShapeMismatch).is_err()
            {
                return Err(extent.span.error(format!("the extent `{extent}` is {}", describe(&size))));
            }
            self.vars.insert(dim, Var::new(size.greatest(0)));
        }
        Ok(())
    }

    fn take_reduced(
        &mut self,
        builder: &mut Builder,
        bindings: &Bindings,
        comprehension: &'a Comprehension,
        axes: &[Axis],
    ) -> Result<()> {
        for dim in comprehension.reduced_dims() {
            let own: Vec<&Axis> = axes.iter().filter(|axis| axis.subscript.as_dim() == Some(dim)).collect();
            let Some(best) = own.iter().min_by_key(|axis| axis.extent.as_const().is_none()) else { continue };
            for axis in &own {
                let what = format!("axis {} of `{}`", axis.position, axis.tensor);
                require_equal(builder, &axis.extent, &best.extent, &what, axis.subscript.span)?;
            }
            let mut extent = best.extent.clone();
            for (load, axis) in comprehension.shifted_reads(dim) {
                let subscript = &load.subscripts[axis];
                if subscript.dims().all(|other| other == dim || self.vars.contains_key(other))
                    && let Some(last) =
                        self.last_value(bindings, subscript, dim, (0.into(), &best.extent - 1))?
                {
                    extent = extent.least(last + 1).greatest(0);
                }
            }
            self.vars.insert(dim, Var::new(extent));
        }
        Ok(())
    }

    /// In each round, a subscript with one open dimension limits that dimension.
    fn infer(&mut self, bindings: &Bindings, comprehension: &'a Comprehension, axes: &[Axis]) -> Result<()> {
        loop {
            let open: Vec<&str> = comprehension.dims().filter(|dim| !self.vars.contains_key(dim)).collect();
            let mut limits: BTreeMap<&str, Index> = BTreeMap::new();
            for axis in axes {
                let found: Vec<&str> = axis
                    .subscript
                    .dims()
                    .filter_map(|dim| open.iter().copied().find(|o| *o == dim))
                    .collect();
                let [dim] = found[..] else { continue };
                if let Some(last) =
                    self.last_value(bindings, &axis.subscript, dim, (0.into(), &axis.extent - 1))?
                {
                    limits.entry(dim).and_modify(|known| *known = known.least(&last)).or_insert(last);
                }
            }
            let output = &comprehension.target.operand;
            match open.first() {
                None => return Ok(()),
                Some(dim) if limits.is_empty() => {
                    let error =
                        output.span.error(format!("no subscript limits the dimension `{dim}` of `{output}`"));
                    return Err(error.help("declare the output's shape"));
                }
                Some(_) => {}
            }
            for (dim, last) in limits {
                if last.range().max < -1 {
                    let message = format!("the inputs are too small for any value of the dimension `{dim}`");
                    return Err(output.span.error(message));
                }
                self.vars.insert(dim, Var::new((last + 1).greatest(0)));
            }
        }
    }

    /// The greatest value of `dim`, which occurs once, at which `subscript` stays in `allowed`.
    fn last_value(
        &self,
        bindings: &Bindings,
        subscript: &Affine,
        dim: &str,
        allowed: Range,
    ) -> Result<Option<Index>> {
        let (low, high) = allowed;
        let Term::Binary(op, left, right) = &subscript.term else { return Ok(Some(high)) };
        let is_left = left.dims().any(|found| found == dim);
        let (inner, other) = if is_left { (left, right) } else { (right, left) };
        let (least, most) = self.range(bindings, other)?;
        let allowed = match op {
            AffineOp::Add => (low - least, high - most),
            AffineOp::Sub if is_left => (low + most, high + least),
            AffineOp::Sub => (most - high, least - low),
            AffineOp::Mul if least.range().max < 0 => ((-high).div_ceil(-least.clone()), -low / -least),
            _ if least.is(0) || !least.is_nonnegative() => return Ok(None),
            AffineOp::Mul => (low.div_ceil(&least), high / least),
            AffineOp::FloorDiv => (low * &least, (high + 1) * least - 1),
            AffineOp::CeilDiv => ((low - 1) * &least + 1, high * least),
            AffineOp::Mod => return Ok(None),
        };
        self.last_value(bindings, inner, dim, allowed)
    }

    /// Exact where no dimension occurs twice and there is no `mod`; otherwise it may be too wide.
    fn range(&self, bindings: &Bindings, affine: &Affine) -> Result<Range> {
        let (op, left, right) = match &affine.term {
            Term::Dim(dim) => return Ok((0.into(), self.var(dim).extent() - 1)),
            Term::Binary(op, left, right) if affine.dims().next().is_some() => (op, left, right),
            _ => return self.subscript(bindings, affine).map(|value| (value.clone(), value)),
        };
        let left = self.range(bindings, left)?;
        let right = self.range(bindings, right)?;
        let apply = |a: &Index, b: &Index| combine(*op, a, b, affine);
        Ok(match op {
            AffineOp::Sub => (apply(&left.0, &right.1)?, apply(&left.1, &right.0)?),
            AffineOp::Mod => (0.into(), right.1 - 1),
            AffineOp::Mul => {
                let first = apply(&left.0, &right.0)?;
                let last = apply(&left.1, &right.1)?;
                match if left.0 == left.1 { left.0 } else { right.0 } {
                    factor if factor.is_nonnegative() => (first, last),
                    _ => (first.least(&last), first.greatest(&last)),
                }
            }
            _ => (apply(&left.0, &right.0)?, apply(&left.1, &right.1)?),
        })
    }

    fn check_bounds(&self, builder: &mut Builder, bindings: &Bindings, axis: &Axis) -> Result<()> {
        let Axis { tensor, position, subscript, extent } = axis;
        require_positive_divisors(builder, bindings, subscript)?;
        if self.subscript(bindings, subscript)?.is_within(extent) {
            return Ok(());
        }
        let is_empty = !Expr::every(self.vars.values().map(|var| var.extent().above(0)));
        let (low, high) = self.range(bindings, subscript)?;
        let fits = is_empty.or(low.at_least(0).and(high.below(extent)));
        let mut dims: Vec<&str> = subscript.dims().collect();
        let occurrences = dims.len();
        dims.sort_unstable();
        dims.dedup();
        let has_mod =
            subscript.parts().iter().any(|part| matches!(part.term, Term::Binary(AffineOp::Mod, ..)));
        let checked = if fits.is(1.0) || (dims.len() == occurrences && !has_mod) {
            builder.require(fits, Status::IndexOutOfRange)
        } else {
            let extents: Vec<Index> = dims.iter().map(|dim| self.var(dim).extent().clone()).collect();
            let condition = |at: &[Index]| {
                let value = evaluate(bindings, subscript, &|dim| {
                    at[dims.partition_point(|other| *other < dim)].clone()
                });
                is_empty.or(value.map_or(false.into(), |value| value.within(extent)))
            };
            builder.require_all(&extents, condition, Status::IndexOutOfRange)
        };
        checked.map_err(|_| {
            let low = describe(&low);
            let high = describe(&high);
            let extent = describe(extent);
            subscript.span.error(format!(
                "the subscript `{subscript}` can leave `{tensor}`: it runs from {low} to {high}, \
                 and axis {position} has extent {extent}"
            ))
        })
    }
}

fn require_positive_divisors(builder: &mut Builder, bindings: &Bindings, subscript: &Affine) -> Result<()> {
    for part in subscript.parts() {
        if let Term::Binary(AffineOp::FloorDiv | AffineOp::CeilDiv | AffineOp::Mod, _, divisor) = &part.term {
            let refusal = |_| divisor.span.error(format!("the divisor `{divisor}` is not positive"));
            builder.require(size(bindings, divisor)?.above(0), Status::ShapeMismatch).map_err(refusal)?;
        }
    }
    Ok(())
}

/// An expression of symbols and numbers.
pub(super) fn size(bindings: &Bindings, affine: &Affine) -> Result<Index> {
    evaluate(bindings, affine, &|_| unreachable!("a size has no dimension"))
}

fn evaluate(bindings: &Bindings, affine: &Affine, dim_value: &dyn Fn(&str) -> Index) -> Result<Index> {
    match &affine.term {
        Term::Constant(value) => combine(AffineOp::Add, &Index::from(*value), &0.into(), affine),
        Term::Dim(dim) => Ok(dim_value(dim)),
        Term::Symbol(symbol) => bindings.size(symbol, affine.span),
        Term::Value(_) => unreachable!("a lookup is evaluated with the values"),
        Term::Binary(op, left, right) => combine(
            *op,
            &evaluate(bindings, left, dim_value)?,
            &evaluate(bindings, right, dim_value)?,
            affine,
        ),
    }
}

pub(super) fn combine(op: AffineOp, left: &Index, right: &Index, affine: &Affine) -> Result<Index> {
    let magnitude = |index: &Index| (index.range().min as f64).abs().max((index.range().max as f64).abs());
    let bound = if op == AffineOp::Mul {
        magnitude(left) * magnitude(right)
    } else {
        magnitude(left) + magnitude(right)
    };
    if bound > 6e18 {
        return Err(affine.span.error(format!("`{affine}` can overflow 64 bits")));
    }
    Ok(match op {
        AffineOp::Add => left + right,
        AffineOp::Sub => left - right,
        AffineOp::Mul => left * right,
        _ if !right.is_nonnegative() || right.is(0) => {
            return Err(affine.span.error(format!("the divisor in `{affine}` may not be positive")));
        }
        AffineOp::FloorDiv => left / right,
        AffineOp::CeilDiv => left.div_ceil(right),
        AffineOp::Mod => left % right,
    })
}

/// The one shape of a rank-polymorphic op's tensors. Those of rank 0 are repeated.
fn common_shape(builder: &mut Builder, bindings: &Bindings, output: &Name) -> Result<Vec<Index>> {
    let mut shapes: Vec<(&Name, Vec<Option<Index>>)> = Vec::new();
    for operand in
        bindings.definition.operands.iter().filter(|operand| matches!(operand.role, Role::Input { .. }))
    {
        let shape = bindings.tensors[operand.name.text.as_str()].shape();
        if !shape.is_empty() {
            shapes.push((&operand.name, shape.iter().cloned().map(Some).collect()));
        }
    }
    shapes.extend(bindings.declared(output).and_then(|declared| Some((output, declared.shape.clone()?))));
    let Some((first, common)) = shapes.first() else { return Ok(Vec::new()) };
    let common: Vec<Index> = common.iter().cloned().collect::<Option<_>>().ok_or_else(|| {
        output
            .span
            .error(format!("no input gives `{output}` a shape"))
            .help("declare the output's shape in full")
    })?;
    for (name, shape) in &shapes {
        if shape.len() != common.len() {
            let message =
                format!("`{name}` has rank {}, but `{first}` has rank {}", shape.len(), common.len());
            return Err(name.span.error(message));
        }
        for (axis, (found, expected)) in shape.iter().zip(&common).enumerate() {
            let found = found.as_ref().unwrap_or(expected);
            require_equal(builder, found, expected, &format!("axis {axis} of `{name}`"), name.span)?;
        }
    }
    Ok(common)
}
