//! The scalar functions of op definitions, under MLIR's names, and the attribute kinds that hold one.

use kilnc_ir::attr::{AttrError, Attribute, Plain, Registry};

/// What a function takes; a function attribute holds any function of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Unary,
    Binary,
    Ternary,
    /// A type and a value.
    Type,
}

impl FunctionKind {
    pub(crate) const ALL: [FunctionKind; 4] = [Self::Unary, Self::Binary, Self::Ternary, Self::Type];

    pub(crate) fn name(self) -> &'static str {
        ["unary", "binary", "ternary", "type"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<FunctionKind> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(crate) fn attribute_kind(self) -> &'static str {
        ["UnaryFnAttr", "BinaryFnAttr", "TernaryFnAttr", "TypeFnAttr"][self as usize]
    }

    pub(crate) fn operand_count(self) -> usize {
        [1, 2, 3, 1][self as usize]
    }

    pub(crate) fn function_names(self) -> String {
        let functions = Function::ALL.iter().filter(|function| function.kind() == self);
        functions.map(|function| function.name()).collect::<Vec<_>>().join(", ")
    }
}

macro_rules! functions {
    ($($kind:ident: $($variant:ident $name:literal),*;)*) => {
        /// A scalar function. Integers are signless: the function says how they are read.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Function {
            $($($variant,)*)*
        }

        impl Function {
            pub(crate) const ALL: &[Function] = &[$($(Function::$variant,)*)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Function::$variant => $name,)*)*
                }
            }

            pub fn kind(self) -> FunctionKind {
                match self {
                    $($(Function::$variant)|* => FunctionKind::$kind,)*
                }
            }
        }
    };
}

// MLIR's come first, up to `cast_unsigned`.
functions! {
    Unary: Exp "exp", Log "log", Abs "abs", Ceil "ceil", Floor "floor", Negf "negf", Reciprocal "reciprocal",
        Round "round", Sqrt "sqrt", Rsqrt "rsqrt", Square "square", Tanh "tanh", Erf "erf";
    Binary: Add "add", Sub "sub", Mul "mul", Div "div", DivUnsigned "div_unsigned", MaxSigned "max_signed",
        MinSigned "min_signed", MaxUnsigned "max_unsigned", MinUnsigned "min_unsigned", Powf "powf";
    Ternary: Select "select";
    Type: CastSigned "cast_signed", CastUnsigned "cast_unsigned";
    Unary: Sin "sin", Cos "cos", BitNot "bit_not";
    Binary: Atan2 "atan2", BitAnd "bit_and", BitOr "bit_or", BitXor "bit_xor", ShiftLeft "shift_left",
        ShiftRight "shift_right", ShiftRightUnsigned "shift_right_unsigned";
    Binary: Equal "equal", NotEqual "not_equal", Less "less", LessEqual "less_equal", Greater "greater",
        GreaterEqual "greater_equal", LessUnsigned "less_unsigned", LessEqualUnsigned "less_equal_unsigned",
        GreaterUnsigned "greater_unsigned", GreaterEqualUnsigned "greater_equal_unsigned";
}

impl Function {
    pub(crate) const REDUCTIONS: &str = "add, mul, max_signed, min_signed, max_unsigned and min_unsigned";

    pub(crate) fn named(name: &str) -> Option<Function> {
        Function::ALL.iter().copied().find(|function| function.name() == name)
    }

    pub(crate) fn is_reduction(self) -> bool {
        use Function::*;
        matches!(self, Add | Mul | MaxSigned | MinSigned | MaxUnsigned | MinUnsigned)
    }

    pub(crate) fn is_in_mlir(self) -> bool {
        self as usize <= Function::CastUnsigned as usize
    }

    pub(crate) fn is_comparison(self) -> bool {
        self as usize >= Function::Equal as usize
    }

    /// Why there is no such operation on `elem`, if there is none.
    pub(crate) fn objection(self, elem: kilnc_ir::Elem) -> Option<String> {
        use Function::*;
        let takes = match self {
            BitNot | BitAnd | BitOr | BitXor if elem.is_float() => "integers or bools",
            BitNot | Equal | NotEqual => return None,
            Abs if elem.is_int() => return None,
            _ if self.kind() == FunctionKind::Unary && !elem.is_float() => "floats",
            Powf | Atan2 if !elem.is_float() => "floats",
            DivUnsigned | ShiftLeft | ShiftRight | ShiftRightUnsigned if !elem.is_int() => "integers",
            _ if self.is_comparison() && elem == kilnc_ir::Elem::Bool => "numbers",
            Sub | Div if elem == kilnc_ir::Elem::Bool => "numbers",
            _ => return None,
        };
        Some(format!("type clash: `{}` takes {takes}, not {elem}", self.name()))
    }
}

/// Adds `UnaryFnAttr`, `BinaryFnAttr`, `TernaryFnAttr` and `TypeFnAttr`, where the registry lacks them.
pub fn with_function_kinds(mut registry: Registry) -> Registry {
    for kind in FunctionKind::ALL {
        if registry.kinds().any(|known| known == kind.attribute_kind()) {
            continue;
        }
        registry.replace(kind.attribute_kind(), move |value, _| {
            let dialect_name = format!("linalg.{}_fn", kind.name());
            let given = match value {
                Plain::Typed(Attribute::Dialect { name, body }) if *name == dialect_name => body,
                _ => value.as_str()?,
            };
            if Function::named(given).is_none_or(|function| function.kind() != kind) {
                let (kind, known) = (kind.name(), kind.function_names());
                return Err(AttrError::new(format!("`{given}` is not one of the {kind} functions: {known}")));
            }
            Ok(Attribute::Dialect { name: dialect_name, body: given.to_string() })
        });
    }
    registry
}
