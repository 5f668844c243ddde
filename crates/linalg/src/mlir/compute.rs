//! Compute and Update nodes as `linalg.generic`.
//!
//! A reduction that every point evaluates, over a box, becomes a generic of its own with reduction
//! iterators, and a load that every point evaluates at affine subscripts becomes an operand. That is the form
//! MLIR's transformations look for. Anything else stays in the body, as `scf` and `tensor.extract`.

use super::Result;
use super::index::affine_result;
use super::printer::{Operand, Printer, names, scalar_type, types};
use kilnc_ir::{Atom, Compute, Elem, Expr, ExprKind, Index, Reduction, Rewriter, Update, Value, Var, Write};
use std::collections::HashSet;

/// The parts of `roots` that are evaluated whatever the data, outside any reduction's loop.
fn always_evaluated(roots: &[Expr]) -> Vec<Expr> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    let mut pending: Vec<Expr> = roots.iter().rev().cloned().collect();
    while let Some(expr) = pending.pop() {
        if seen.insert(expr.clone()) {
            match expr.kind() {
                ExprKind::Select(condition, ..) => pending.push(condition.clone()),
                ExprKind::Reduce(..) => {}
                _ => pending.extend(expr.children().into_iter().rev()),
            }
            found.push(expr);
        }
    }
    found
}

fn indexing_map(dim_count: usize, results: &[String]) -> String {
    let dims: Vec<String> = (0..dim_count).map(|position| format!("d{position}")).collect();
    format!("affine_map<({}) -> ({})>", dims.join(", "), results.join(", "))
}

impl Printer<'_> {
    pub fn compute(&mut self, compute: &Compute, outputs: &[Value]) -> Result<()> {
        let tensors = self.comprehension(&compute.axes, &compute.results)?;
        self.tensors.extend(outputs.iter().cloned().zip(tensors.into_iter().map(|tensor| tensor.0)));
        Ok(())
    }

    /// One tensor over `axes` for each result.
    fn comprehension(&mut self, axes: &[Var], results: &[Expr]) -> Result<Vec<Operand>> {
        let shape = Var::extents(axes);
        let like = |result: &Expr| Value::new(result.elem(), &shape);
        if shape.iter().any(|extent| extent.is(0)) {
            return results.iter().map(|result| self.empty(&like(result))).collect();
        }
        if let Some(constants) = results.iter().map(Expr::as_const).collect::<Option<Vec<_>>>() {
            return results
                .iter()
                .zip(constants)
                .map(|(result, value)| self.filled(&like(result), value))
                .collect();
        }
        let mut rewriter = Rewriter::default();
        let mut hoisted: Vec<(&Reduction, Vec<Var>, Vec<Value>)> = Vec::new();
        let parts = always_evaluated(results);
        for part in &parts {
            let ExprKind::Reduce(reduction, position) = part.kind() else { continue };
            if !reduction.axes.iter().all(|axis| axis.extent().is_size()) {
                continue;
            }
            if !hoisted.iter().any(|known| *known.0 == **reduction) {
                let used: Vec<Var> =
                    axes.iter().filter(|axis| axis.extent().is(1) || part.uses(axis)).cloned().collect();
                let values = self.reduction(&used, reduction)?;
                hoisted.push((reduction, used, values));
            }
            let (_, used, values) =
                hoisted.iter().find(|known| *known.0 == **reduction).expect("it was just added");
            if results == std::slice::from_ref(part) && used == axes {
                return self.operands(&values[*position..=*position]);
            }
            rewriter.set_expr(part, values[*position].at(&Var::indices(used)));
        }
        let results: Vec<Expr> = results.iter().map(|result| rewriter.expr(result)).collect();
        let empties = results.iter().map(|result| self.empty(&like(result))).collect::<Result<Vec<_>>>()?;
        self.generic(axes, None, &results, empties)
    }

    /// The final values of the accumulators, at each point of `axes`.
    fn reduction(&mut self, axes: &[Var], reduction: &Reduction) -> Result<Vec<Value>> {
        let (initial, next): (Vec<Expr>, Vec<Expr>) =
            reduction.accumulators.iter().map(|each| (each.initial.clone(), each.next.clone())).unzip();
        let start = self.comprehension(axes, &initial)?;
        let tensors = self.generic(axes, Some(reduction), &next, start)?;
        let values: Vec<Value> =
            next.iter().map(|next| Value::new(next.elem(), &Var::extents(axes))).collect();
        self.tensors.extend(values.iter().cloned().zip(tensors.into_iter().map(|tensor| tensor.0)));
        Ok(values)
    }

    fn generic(
        &mut self,
        axes: &[Var],
        reduction: Option<&Reduction>,
        results: &[Expr],
        outs: Vec<Operand>,
    ) -> Result<Vec<Operand>> {
        let reduced = reduction.map_or(&[][..], |reduction| &reduction.axes);
        let dims = [axes, reduced].concat();
        let dim_names =
            |range: std::ops::Range<usize>| range.map(|position| format!("d{position}")).collect::<Vec<_>>();
        let mut ins = Vec::new();
        let mut maps = Vec::new();
        let mut loads = Vec::new();
        let mut spanned = Vec::new();
        for part in always_evaluated(results) {
            let Some((value, at)) = part.as_load() else { continue };
            let results = at.iter().zip(value.shape()).map(|(at, extent)| affine_result(at, extent, &dims));
            if let Some(results) = results.collect::<Option<Vec<_>>>() {
                ins.push(self.tensor(value)?);
                maps.push(indexing_map(dims.len(), &results));
                spanned.extend(at.iter().filter_map(Index::as_var).cloned());
                loads.push(part.clone());
            }
        }
        let mut elems: Vec<Elem> = loads.iter().map(Expr::elem).collect();
        // Linalg takes each loop's extent from an operand, so a window that no tensor spans needs one for show.
        if !reduced.iter().all(|axis| spanned.contains(axis)) {
            ins.push(self.empty(&Value::new(Elem::I8, &Var::extents(reduced)))?);
            maps.push(indexing_map(dims.len(), &dim_names(axes.len()..dims.len())));
            elems.push(Elem::I8);
        }
        maps.extend(outs.iter().map(|_| indexing_map(dims.len(), &dim_names(0..axes.len()))));
        elems.extend(results.iter().map(Expr::elem));

        let kinds = [vec!["parallel"; axes.len()], vec!["reduction"; reduced.len()]].concat();
        let traits = format!(
            "{{indexing_maps = [{}], iterator_types = {}}}",
            maps.join(", "),
            self.attribute("ArrayAttr", kinds)?
        );
        let listed = |keyword, operands: &[Operand]| match operands {
            [] => String::new(),
            _ => format!(" {keyword}({} : {})", names(operands), types(operands)),
        };
        let tensors = self.fresh_like(&outs);
        self.op_with(
            &tensors,
            format!("linalg.generic {traits}{}{} {{", listed("ins", &ins), listed("outs", &outs)),
        );
        let arguments = elems
            .into_iter()
            .map(|elem| Ok((self.fresh(), scalar_type(elem)?)))
            .collect::<Result<Vec<_>>>()?;
        self.block_header(&arguments);
        self.region("linalg.yield", &format!("}} -> ({})", types(&outs)), |printer| {
            for (load, argument) in loads.iter().zip(&arguments) {
                printer.remember(load, &argument.0);
            }
            for (accumulator, argument) in
                reduction.iter().flat_map(|each| &each.accumulators).zip(&arguments[ins.len()..])
            {
                printer.locals.insert(accumulator.local.clone(), argument.0.clone());
            }
            let parts = Expr::all_in(results.iter().cloned());
            let indices: Vec<&Index> =
                parts.iter().filter(|part| !loads.contains(part)).flat_map(Expr::indices).collect();
            for (position, dim) in dims.iter().enumerate() {
                if indices.iter().any(|index| index.any_atom(&mut |atom| *atom == Atom::Var(dim.clone()))) {
                    let name = printer.op(format!("linalg.index {position} : index"));
                    printer.vars.insert(dim.clone(), name);
                }
            }
            results.iter().map(|result| printer.typed(result)).collect()
        })?;
        Ok(tensors)
    }

    pub fn update(&mut self, update: &Update, output: &Value) -> Result<()> {
        let start = match &update.base {
            Some(base) => self.tensor(base)?,
            None => self.empty(output)?,
        };
        self.tensors.insert(output.clone(), start.0);
        for write in &update.writes {
            let Some(offsets) = block_offsets(write) else {
                self.statements(&write.as_statements(output))?;
                continue;
            };
            let block = self.comprehension(&write.axes, std::slice::from_ref(&write.value))?;
            let whole = self.tensor(output)?;
            let updated = self.insert_slice(&block[0], &whole, &offsets, &Var::extents(&write.axes))?;
            self.tensors.insert(output.clone(), updated.0);
        }
        Ok(())
    }
}

/// Where a write starts, if it replaces one dense block.
fn block_offsets(write: &Write) -> Option<Vec<Index>> {
    let is_box = write.axes.iter().all(|axis| axis.extent().is_size());
    if !is_box || !write.guard.is(1.0) || write.is_combining() || write.axes.len() != write.subscripts.len() {
        return None;
    }
    let offsets = write.subscripts.iter().zip(&write.axes).map(|(subscript, axis)| subscript - axis.index());
    offsets.map(|offset| offset.is_size().then_some(offset)).collect()
}
