//! Types an op's expressions in terms of its type variables, and gives each bare number a type.

use super::Variables;
use crate::affine::Affine;
use crate::error::{OpError, Result, Span};
use crate::function::{Function, FunctionKind};
use crate::model::{Definition, Expr, Name, Node, Role, TypeVar};
use kilnc_ir::Elem;

pub(super) fn check(definition: &mut Definition, variables: Variables) -> Result<()> {
    let mut comprehensions = std::mem::take(&mut definition.comprehensions);
    let typer = Typer { definition, variables };
    for comprehension in &mut comprehensions {
        if let Some(reduction) = &comprehension.reduction {
            let callee = &reduction.callee;
            if !typer.function(callee)?.is_reduction() {
                let error = callee.span.error(format!("`{callee}` cannot be a reduction"));
                return Err(error.help(format!("the reductions are {}", Function::REDUCTIONS)));
            }
        }
        let expected = typer.operand_type(&comprehension.target.operand);
        typer.require(&mut comprehension.value, &expected)?;
    }
    definition.comprehensions = comprehensions;
    Ok(())
}

struct Typer<'a> {
    definition: &'a Definition,
    variables: Variables,
}

impl Typer<'_> {
    fn operand_type(&self, name: &Name) -> TypeVar {
        let ty = self.definition.operand(&name.text).and_then(|operand| operand.ty());
        ty.expect("accesses are resolved before types").clone()
    }

    /// The function of this name, or the default of the attribute.
    fn function(&self, callee: &Name) -> Result<Function> {
        if let Some(Role::FunctionAttr { default, .. }) =
            self.definition.operand(&callee.text).map(|o| &o.role)
        {
            return Ok(*default);
        }
        Function::named(&callee.text).ok_or_else(|| {
            let names = Function::ALL.iter().map(|function| function.name());
            let similar: Vec<&str> = names.clone().filter(|name| name.starts_with(&callee.text)).collect();
            callee.span.error(format!("unknown function `{callee}`")).help(match similar.is_empty() {
                true => format!("the functions are {}", names.collect::<Vec<_>>().join(", ")),
                false => format!("write {}", similar.join(" or ")),
            })
        })
    }

    /// The type of `expr`, or `None` if it is made of bare numbers and so takes any.
    fn infer(&self, expr: &mut Expr) -> Result<Option<TypeVar>> {
        let (callee, ty, operands) = match &mut expr.node {
            Node::Load(access) => {
                for value in access.subscripts.iter_mut().flat_map(Affine::values_mut) {
                    if matches!(self.settle(value)?, TypeVar::Fixed(elem) if !elem.is_int()) {
                        return Err(not_an_integer(value));
                    }
                }
                return Ok(Some(self.operand_type(&access.operand)));
            }
            Node::Constant(value, _) => return Ok(Some(TypeVar::Fixed(value.elem()))),
            Node::Literal(_, ty) => return Ok(ty.clone()),
            Node::Index(_) | Node::Symbol(_) => return Ok(Some(TypeVar::Index)),
            Node::Call { callee, ty, operands } => (&*callee, ty, operands),
        };
        let function = self.function(callee)?;
        let kind = function.kind();
        if operands.len() != kind.operand_count() || ty.is_some() != (kind == FunctionKind::Type) {
            let takes = ["one value", "two values", "three values", "a type and a value"][kind as usize];
            return Err(expr.span.error(format!("`{callee}` takes {takes}")));
        }
        if let Some(ty) = ty {
            if matches!(ty, TypeVar::Variable(_))
                && !self.definition.operands.iter().any(|o| o.ty() == Some(ty))
            {
                return Err(expr.span.error(format!("unknown type `{ty}`: no operand has it")));
            }
            self.settle(&mut operands[0])?;
            return Ok(Some(ty.clone()));
        }
        let (conditions, values) = operands.split_at_mut(usize::from(kind == FunctionKind::Ternary));
        for condition in conditions {
            // A variable may stand for bool, as in LLVM's own `select`.
            if !matches!(self.infer(condition)?, Some(TypeVar::Variable(_) | TypeVar::Fixed(Elem::Bool))) {
                return Err(condition.span.error("type clash: a condition must be a bool"));
            }
        }
        let types = values.iter_mut().map(|value| self.infer(value)).collect::<Result<Vec<_>>>()?;
        let common = &match types.iter().flatten().next() {
            Some(ty) => ty.clone(),
            None if function.is_comparison() => type_of_literals(values),
            None => return Ok(None),
        };
        for (value, ty) in values.iter_mut().zip(&types) {
            self.reconcile(value, ty.as_ref(), common)?;
        }
        self.check_applies(function, common, callee.span)?;
        Ok(Some(if function.is_comparison() { TypeVar::Fixed(Elem::Bool) } else { common.clone() }))
    }

    /// The type of an expression that nothing around it gives one.
    fn settle(&self, expr: &mut Expr) -> Result<TypeVar> {
        if let Some(ty) = self.infer(expr)? {
            return Ok(ty);
        }
        let ty = type_of_literals(std::slice::from_ref(expr));
        give_literals_type(expr, &ty);
        Ok(ty)
    }

    fn check_applies(&self, function: Function, ty: &TypeVar, span: Span) -> Result<()> {
        let objection = match ty {
            TypeVar::Variable(_) => None,
            TypeVar::Fixed(elem) => function.objection(*elem),
            TypeVar::Index => function.objection(Elem::I64),
        };
        objection.map_or(Ok(()), |message| Err(span.error(message)))
    }

    fn require(&self, expr: &mut Expr, expected: &TypeVar) -> Result<()> {
        let found = self.infer(expr)?;
        self.reconcile(expr, found.as_ref(), expected)
    }

    fn reconcile(&self, expr: &mut Expr, found: Option<&TypeVar>, expected: &TypeVar) -> Result<()> {
        let Some(found) = found else {
            give_literals_type(expr, expected);
            return Ok(());
        };
        let is_variable = |ty: &TypeVar| matches!(ty, TypeVar::Variable(_));
        if found == expected
            || (self.variables == Variables::MayCoincide && (is_variable(found) || is_variable(expected)))
        {
            return Ok(());
        }
        let error = expr.span.error(format!("type clash: expected {expected}, found {found}"));
        Err(error.help(match expected {
            TypeVar::Index => format!("convert the index first: `cast_signed({found}, ...)`"),
            _ if *found == TypeVar::Fixed(Elem::Bool) => "choose two values: `select(..., 1, 0)`".into(),
            _ => format!("convert it: `cast_signed({expected}, ...)`"),
        }))
    }
}

pub(crate) fn not_an_integer(subscript: &Expr) -> OpError {
    subscript
        .span
        .error("type clash: a subscript must be an integer")
        .help("convert it: `cast_signed(i32, ...)`")
}

fn type_of_literals(values: &[Expr]) -> TypeVar {
    let is_float =
        |part: &Expr| matches!(&part.node, Node::Literal(number, None) if number.elem().is_float());
    TypeVar::Fixed(if values.iter().flat_map(Expr::parts).any(is_float) { Elem::F64 } else { Elem::I64 })
}

fn give_literals_type(expr: &mut Expr, ty: &TypeVar) {
    match &mut expr.node {
        Node::Literal(_, slot @ None) => *slot = Some(ty.clone()),
        Node::Call { operands, .. } => {
            operands.iter_mut().for_each(|operand| give_literals_type(operand, ty))
        }
        _ => {}
    }
}
