//! The builtin operators that have no lowering, and why. With the lowered ones they make up LiteRT's whole schema.

pub struct Omission {
    pub operators: &'static [&'static str],
    pub reason: &'static str,
    pub remedy: &'static str,
}

#[rustfmt::skip]
pub const OMISSIONS: &[Omission] = &[
    Omission {
        operators: &["SKIP_GRAM"],
        reason: "it works on strings, which kilnc does not read from a .tflite file",
        remedy: "split the text in your program, and convert the model from the numbers on",
    },
    Omission {
        operators: &["HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"],
        reason: "its table is filled at run time, and maps strings to numbers or numbers to strings",
        remedy: "look the keys up in your program, and convert the model without the table",
    },
    Omission {
        operators: &["CALL", "CONCAT_EMBEDDINGS", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"],
        reason: "it is only a name in the schema, and no runtime has a kernel for it",
        remedy: "convert the model again",
    },
    Omission {
        operators: &[
            "STABLEHLO_ABS", "STABLEHLO_BROADCAST_IN_DIM", "STABLEHLO_CBRT", "STABLEHLO_CLAMP", "STABLEHLO_COMPARE",
            "STABLEHLO_CONCATENATE", "STABLEHLO_CONVERT", "STABLEHLO_CONVOLUTION", "STABLEHLO_COSINE",
            "STABLEHLO_CUSTOM_CALL", "STABLEHLO_DIVIDE", "STABLEHLO_DOT_GENERAL", "STABLEHLO_DYNAMIC_SLICE",
            "STABLEHLO_DYNAMIC_UPDATE_SLICE", "STABLEHLO_EXPONENTIAL", "STABLEHLO_FLOOR", "STABLEHLO_IOTA",
            "STABLEHLO_LOG", "STABLEHLO_LOGISTIC", "STABLEHLO_NEGATE", "STABLEHLO_OR", "STABLEHLO_POWER",
            "STABLEHLO_REDUCE", "STABLEHLO_REMAINDER", "STABLEHLO_RESHAPE", "STABLEHLO_RSQRT", "STABLEHLO_SELECT",
            "STABLEHLO_SLICE", "STABLEHLO_SORT", "STABLEHLO_SUBTRACT", "STABLEHLO_TANH", "STABLEHLO_TRANSPOSE",
            "STABLEHLO_WHILE",
        ],
        reason: "LiteRT has no kernel for it either, and runs it only through a delegate",
        remedy: "convert the model to TFLite's own operators, without EXPERIMENTAL_STABLEHLO_OPS",
    },
];

pub fn omission_of(operator: &str) -> Option<&'static Omission> {
    OMISSIONS.iter().find(|omission| omission.operators.contains(&operator))
}
