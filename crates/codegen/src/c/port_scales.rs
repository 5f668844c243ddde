//! With replaceable weights, the scales and zero points of the ports lie in the weight file, and functions read them.

use kilnc_ir::{Elem, Numbers, Port, Program, Tensor, Value};
use std::collections::HashMap;

/// One function, with a number for each input or each output.
pub struct Reader {
    ending: String,
    result: &'static str,
    pub table: Value,
}

/// Empty unless a port is quantised. Any other port gives zeros.
pub fn readers(program: &Program) -> Vec<Reader> {
    let mut readers = Vec::new();
    if program.inputs.iter().chain(&program.outputs).all(|port| port.quantization.is_none()) {
        return readers;
    }
    for (side, ports) in [("input", &program.inputs), ("output", &program.outputs)] {
        if ports.is_empty() {
            continue;
        }
        let scale = |port: &Port| port.quantization.map_or(0.0, |known| known.scale);
        let zero_point = |port: &Port| port.quantization.map_or(0, |known| known.zero_point);
        for (number, result, table) in [
            ("scale", "float", Tensor::vector(Elem::F32, ports.iter().map(scale))),
            ("zero_point", "int32_t", Tensor::vector(Elem::I32, ports.iter().map(zero_point))),
        ] {
            readers.push(Reader {
                ending: format!("{side}_{number}"),
                result,
                table: Numbers::Replaceable.table(table),
            });
        }
    }
    readers
}

impl Reader {
    pub fn head(&self, prefix: &str) -> String {
        format!("{} {prefix}_{}(int which)", self.result, self.ending)
    }

    pub fn definition(&self, prefix: &str, arrays: &HashMap<Value, String>) -> String {
        format!(
            "{} {{\n    if (!kc_weights || which < 0 || which >= {}) return 0;\n    return {}[which];\n}}\n",
            self.head(prefix),
            self.table.count(),
            arrays[&self.table]
        )
    }
}

pub fn declarations(program: &Program, prefix: &str) -> String {
    let heads: String = readers(program).iter().map(|reader| reader.head(prefix) + ";\n").collect();
    if heads.is_empty() {
        return heads;
    }
    format!(
        "/* Of the weights in use, by the port's number. They are 0 without weights, and for a port that has none. */\n{heads}\n"
    )
}
