//! Writes a `main` that runs the model once and prints its outputs. It reads the inputs' bytes, one after the
//! other, from the file that its argument names, or else makes them up.

use kilnc_codegen::Report;
use kilnc_ir::{Elem, Port, PortElem, Program};
use kilnc_ir::{Error, Result};
use std::fmt::Write;

#[derive(Clone)]
pub enum Format {
    Json,
    Text,
    /// A line for each element, tagged with a tolerance in units in the last place.
    Tagged(String),
}

pub fn format(text: &str) -> Result<Format, String> {
    match (text, text.strip_prefix("txt-emmtrix:").and_then(|ulps| ulps.parse::<f64>().ok())) {
        ("json", _) => Ok(Format::Json),
        ("txt", _) => Ok(Format::Text),
        ("txt-emmtrix", _) => Ok(Format::Tagged("1000".into())),
        (_, Some(ulps)) => Ok(Format::Tagged(ulps.to_string())),
        _ => Err("expected json, txt, txt-emmtrix or txt-emmtrix:ULPS".into()),
    }
}

struct Array {
    variable: String,
    name: String,
    elem: Elem,
    shape: Vec<usize>,
    count: usize,
}

impl Array {
    fn new(port: &Port, variable: String) -> Result<Array> {
        let shape = match &port.buffers[..] {
            [only] => only.value.static_shape(),
            _ => None,
        };
        match (port.elem, shape) {
            (PortElem::Number(elem), Some(shape)) if !elem.is_storage() => {
                Ok(Array { variable, name: port.name.clone(), elem, count: shape.iter().product(), shape })
            }
            _ => Err(Error::new(format!(
                "a testbench needs fixed shapes and element types that C has, but '{}' is {}",
                port.name,
                kilnc_pipeline::report::port_type(port)
            ))
            .remedy("pin dimensions with --input-dim, or use `kilnc run`")),
        }
    }

    fn c_type(&self) -> String {
        match self.elem {
            Elem::Bool => "_Bool".into(),
            Elem::F32 => "float".into(),
            Elem::F64 => "double".into(),
            elem => format!("{}int{}_t", if elem.is_signed_int() { "" } else { "u" }, elem.bits()),
        }
    }

    fn each(&self, body: &str) -> String {
        if self.count == 0 {
            String::new()
        } else {
            format!("    for (size_t i = 0; i < {}; i++) {{\n{body}    }}\n", self.count)
        }
    }

    fn print(&self, format: &Format) -> String {
        let element = format!("{}[i]", self.variable);
        let label = kilnc_ir::escape(&self.name);
        let number = match self.elem {
            elem if elem.is_float() => format!("printf(\"\\\"%a\\\"\", (double){element});"),
            elem if elem.is_signed_int() => format!("printf(\"%lld\", (long long){element});"),
            _ => format!("printf(\"%llu\", (unsigned long long){element});"),
        };
        // The sizes of the nested lists that an element may begin or end.
        let spans: Vec<usize> =
            (0..self.shape.len()).map(|axis| self.shape[axis..].iter().product()).collect();
        let marks = |spans: &[usize], offset: usize, mark: &str| -> String {
            spans
                .iter()
                .map(|span| format!("        if ((i + {offset}) % {span} == 0) putchar('{mark}');\n"))
                .collect()
        };
        match format {
            Format::Json => {
                let head = format!(
                    "{}: {{\"shape\": {:?}, \"data\": ",
                    serde_json::Value::from(&*self.name),
                    self.shape
                );
                let opens = marks(&spans, 0, "[");
                let closes = marks(&spans, 1, "]");
                let data =
                    self.each(&format!("        if (i) putchar(',');\n{opens}        {number}\n{closes}"));
                put(&head) + &data + &put(if self.count == 0 { "[]}" } else { "}" })
            }
            Format::Text => {
                let row = if spans.len() > 1 { &spans[spans.len() - 1..] } else { &[] };
                let opens = marks(row, 0, "[");
                let closes = marks(row, 1, "]");
                let width = row.first().unwrap_or(&1);
                let body = format!(
                    "{opens}        {number}\n{closes}        putchar((i + 1) % {width} ? ' ' : '\\n');\n"
                );
                put(&format!("{label}:\n")) + &self.each(&body)
            }
            Format::Tagged(ulps) => {
                let tag = literal(&format!("#ULP{ulps} {label}"));
                self.each(&format!(
                    "        printf(\"%s[%lu] = %a\\n\", {tag}, (unsigned long)i, (double){element});\n"
                ))
            }
        }
    }
}

/// A C string that holds any text, with no trigraph.
fn literal(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'\n' => "\\n".into(),
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn put(text: &str) -> String {
    format!("    fputs({}, stdout);\n", literal(text))
}

/// C that stands alone, and may also follow the model's source.
pub fn generate(program: &Program, report: &Report, name: &str, format: &Format) -> Result<String> {
    let arrays = |ports: &[Port], stem: &str| {
        ports
            .iter()
            .enumerate()
            .map(|(n, port)| Array::new(port, format!("kc_{stem}{n}")))
            .collect::<Result<Vec<_>>>()
    };
    let inputs = arrays(&program.inputs, "input")?;
    let outputs = arrays(&program.outputs, "output")?;
    let mut parameters = String::new();
    let mut arguments = String::new();
    let mut storage = String::new();
    for (n, array) in inputs.iter().chain(&outputs).enumerate() {
        let _ = write!(parameters, ", {}{} *", if n < inputs.len() { "const " } else { "" }, array.c_type());
        let _ = write!(arguments, ", {}", array.variable);
        let _ = writeln!(storage, "static {} {}[{}];", array.c_type(), array.variable, array.count.max(1));
    }
    let fill = |array: &Array| {
        // A wide integer is likely an index, and 0 and 1 are the safest.
        let random = match array.elem {
            elem if elem.is_float() => "((double)(state >> 11) / 9007199254740992.0)",
            elem if elem.is_int() && elem.bits() <= 16 => "(state >> 32)",
            _ => "(state >> 63)",
        };
        let element = format!("{}[i]", array.variable);
        let kind = array.c_type();
        array.each(&format!(
            "        state = state * 6364136223846793005u + 1442695040888963407u;
        if (!file) {element} = ({kind}){random};
        else if (fread(&{element}, sizeof {element}, 1, file) != 1) return kc_fail(\"the input file is too short\");\n"
        ))
    };
    let prints: Vec<String> = outputs.iter().map(|array| array.print(format)).collect();
    let prints = match format {
        Format::Json => put("{\"outputs\": {\n  ") + &prints.join(&put(",\n  ")) + &put("\n}}\n"),
        Format::Text => prints.join(&put("\n")),
        Format::Tagged(_) => prints.concat(),
    };
    let (declaration, reset) = match program.states.is_empty() {
        true => Default::default(),
        false => (format!("void {name}_reset(void *);\n"), format!("    {name}_reset(arena);\n")),
    };
    let fills = inputs.iter().map(fill).collect::<String>();
    let align = report.arena_align;
    Ok(format!(
        r#"/* A testbench, generated by kilnc. Its optional argument is a file of the inputs' bytes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int {name}_run(void *{parameters});
size_t {name}_arena_bytes(void);
_Bool {name}_load(const char *);
{declaration}
{storage}
static int kc_fail(const char *cause) {{
    fprintf(stderr, "%s\n", cause);
    return 1;
}}

int main(int argc, char **argv) {{
    FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
    uint64_t state = 0;
    (void)state;
    if (argc > 1 && !file) return kc_fail("cannot open the input file");
{fills}    if (file) fclose(file);
    if (!{name}_load("{name}.bin")) return kc_fail("cannot load {name}.bin");
    char *block = malloc({name}_arena_bytes() + {align});
    if (!block) return kc_fail("not enough memory");
    void *arena = block + {align} - (uintptr_t)block % {align};
{reset}    int status = {name}_run(arena{arguments});
    free(block);
    if (status) return kc_fail("the model returned a status");
{prints}    return 0;
}}
"#
    ))
}
