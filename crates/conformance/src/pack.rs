//! Builds several cases as one C program around `pack.c`, runs it once, and judges each case.

use crate::case::Case;
use crate::setup::Build;
use kilnc_codegen::Generated;
use kilnc_host::cc::Toolchain;
use kilnc_host::execute::{self, Outcome};
use kilnc_host::machine::{self, linker_script};
use kilnc_host::marshal::Call;
use kilnc_ir::{Error, Port, Result};
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::{report, stages};
use std::fs;
use std::path::Path;

/// How generated C asks whether a level may run.
const LEVEL_TEST: &str = "(kc_level(), ";

/// A case with its C.
pub struct Member {
    case: Case,
    calls: Vec<Call>,
    /// One for each number of threads.
    models: Vec<Model>,
}

struct Model {
    /// Its place in the pack.
    number: usize,
    code: Generated,
    options: kilnc_codegen::Options,
}

pub struct Pack<'a> {
    build: &'a Build,
    members: Vec<Member>,
}

impl<'a> Pack<'a> {
    pub fn new(build: &'a Build) -> Pack<'a> {
        Pack { build, members: Vec::new() }
    }

    /// Compiles the case to C, and gives the length of that.
    pub fn add(&mut self, case: Case, must_apply: bool) -> Result<usize> {
        let first_number = self.models().count();
        let thread_counts: &[usize] = if self.build.compares_threads { &[1, 2] } else { &[1] };
        let mut models = Vec::new();
        for (number, &threads) in (first_number..).zip(thread_counts) {
            let mut options = case.options_for(self.build.target, threads);
            options.back.model_name = format!("model{number}");
            let code = stages::generate(&stages::optimize(case.program.clone(), &options)?, &options)?;
            if must_apply && threads > 1 && !code.source.contains("#pragma omp parallel") {
                return Err(Error::new("the C has no parallel loop, so it tests no threads"));
            }
            // A level that only adds instructions for bytes leaves most cases alone.
            let target = self.build.target;
            let has_wider_level = target.levels.iter().any(|(_, level)| level.lanes > target.lanes);
            if must_apply
                && self.build.level.is_some()
                && has_wider_level
                && !code.source.contains(LEVEL_TEST)
            {
                return Err(Error::new("the C chooses no level, so it tests none"));
            }
            models.push(Model { number, code, options: options.back });
        }
        let calls = case.data_sets.iter().map(|set| Call::new(&case.program, &set.inputs));
        let calls = calls.collect::<Result<_>>()?;
        let source_bytes = models.iter().map(|model| model.code.source.len()).sum();
        self.members.push(Member { case, calls, models });
        Ok(source_bytes)
    }

    fn models(&self) -> impl Iterator<Item = &Model> {
        self.members.iter().flat_map(|member| &member.models)
    }

    /// Gives a result for each case that was added. An error of the whole is one of the build, or a crash.
    pub fn run(&self) -> Result<Vec<Result<()>>> {
        if self.members.is_empty() {
            return Ok(Vec::new());
        }
        let temporary = Temporary::folder(None)?;
        let folder = temporary.path();
        let toolchain = Toolchain {
            cc: Some(self.build.cc.clone()),
            sanitize: self.build.sanitizes,
            ..Toolchain::default()
        };
        self.write(folder)?;
        self.compile(folder, &toolchain)?;
        let printed = execute::launch(self.build.machine, folder, &[], toolchain.timeout)?;
        let stacks = printed.lines().filter_map(|line| line.strip_prefix("stack ")?.trim().parse().ok());
        let stacks: Vec<u64> = stacks.collect();
        if stacks.len() != self.models().count() {
            return Err(Error::system(format!("the pack did not run every model: {printed}")));
        }
        Ok(self.members.iter().map(|member| member.judge(folder, &stacks)).collect())
    }

    fn write(&self, folder: &Path) -> Result<()> {
        let mut source = String::new();
        let mut functions = String::new();
        let mut rows = String::new();
        for member in &self.members {
            let calls = execute::encode_calls(&member.case.program, 0, &member.calls)?;
            for model in &member.models {
                let number = model.number;
                let weights = model.code.weights.as_ref().map_or(&[][..], |file| file.whole());
                write(folder, &format!("{number}.calls"), &calls)?;
                write(folder, &format!("{number}.weights"), weights)?;
                write(folder, &format!("model{number}.h"), model.code.header.as_bytes())?;
                source += &model.source_in_pack(self.build);
                let (own_functions, row) = model.glue(&member.case);
                functions += &own_functions;
                rows += &row;
            }
        }
        let table = format!("{functions}static const kc_model kc_models[] = {{\n{rows}}};\n");
        write(folder, "models.h", table.as_bytes())?;
        write(folder, "model.c", source.as_bytes())?;
        write(folder, "arena.h", machine::ARENA_HEADER.as_bytes())?;
        write(folder, "pack.c", include_bytes!("pack.c"))
    }

    fn compile(&self, folder: &Path, toolchain: &Toolchain) -> Result<()> {
        let machine = self.build.machine;
        let mut flags = machine.flags();
        flags.push(if toolchain.sanitize { "-O1" } else { "-O2" }.into());
        let mut libraries = Vec::new();
        for model in self.models() {
            flags.extend(report::compile_flags(&model.options).into_iter().map(String::from));
            libraries.extend(report::link_flags(&model.options));
        }
        flags.dedup();
        libraries.dedup();

        let compiler = toolchain.compiler(machine)?;
        let mut files = vec!["pack.c", "-o", machine.driver()];
        if let Some(board) = machine.board() {
            write(folder, "board.c", machine::BOARD_SOURCE.as_bytes())?;
            write(folder, "board.ld", linker_script(board).as_bytes())?;
            // The linker script names the object file.
            compiler.build(folder, &flags, &["-c", "model.c"])?;
            files.extend(["model.o", "board.c", "-Tboard.ld", "-nostartfiles", board.link_flags]);
            files.push("-Wl,--gc-sections");
        } else {
            files.push("model.c");
        }
        files.extend(libraries);
        compiler.build(folder, &flags, &files)
    }
}

impl Member {
    fn judge(&self, folder: &Path, stacks: &[u64]) -> Result<()> {
        let mut on_fewer_threads: Option<Vec<Outcome>> = None;
        for model in &self.models {
            let path = folder.join(format!("{}.results", model.number));
            let outcomes = execute::read_outcomes(&self.case.program, &self.calls, &path)?;
            if on_fewer_threads.is_some_and(|others| others != outcomes) {
                return Err(Error::mismatch("two threads give other bits than one"));
            }
            for (set, outcome) in self.case.data_sets.iter().zip(&outcomes) {
                self.case.judge(set, outcome.clone())?;
            }
            let used = stacks[model.number];
            let stated = model.code.report.stack_bytes;
            if used > stated {
                return Err(Error::mismatch(format!("{used} bytes of stack, past the stated {stated}")));
            }
            on_fewer_threads = Some(outcomes);
        }
        Ok(())
    }
}

impl Model {
    /// The models share one C file, so that the headers of the intrinsics are read once. Every private name at file
    /// scope starts with `kc_` or `KC_`, and gets the model's number.
    fn source_in_pack(&self, build: &Build) -> String {
        let number = self.number;
        let mut source = self.code.source.clone();
        if let Some(level) = build.level {
            source = source.replace(LEVEL_TEST, &format!("(((void)kc_level(), {level}), "));
        }
        if build.machine.board().is_some() {
            source.insert_str(0, &format!("#define MODEL{number}_NO_STATIC_ARENA\n"));
        }
        let source = source.replace("kc_", &format!("kc{number}_")).replace("KC_", &format!("KC{number}_"));
        // On Windows this symbol guards macros of the assembler, which all the models share.
        source.replace(&format!(".Lkc{number}_moves"), ".Lkc_moves")
    }

    /// The functions by which `pack.c` calls the model, and its row of `kc_models`.
    fn glue(&self, case: &Case) -> (String, String) {
        let program = &case.program;
        let name = &self.options.model_name;
        let inputs = Port::buffers_of(&program.inputs).len();
        let buffers = inputs + Port::buffers_of(&program.outputs).len();
        let dims = Vec::from_iter((0..program.dims.len()).map(|n| format!("kc_dims[{n}]")));
        let mut arguments = vec!["kc_arena".to_owned()];
        arguments.extend(dims.clone());
        arguments.extend((0..buffers).map(|n| format!("kc_buffers[{n}]")));
        let reset =
            if program.states.is_empty() { String::new() } else { format!("{name}_reset(kc_arena);") };

        let functions = format!(
            "#include \"{name}.h\"
static size_t kc_arena_bytes_{name}(void) {{ return {name}_arena_bytes({}); }}
static void kc_reset_{name}(void) {{ {reset} }}
static void kc_run_{name}(void) {{ kc_status = {name}_run({}); }}\n",
            dims.join(", "),
            arguments.join(", ")
        );
        let row = format!(
            "{{{}, {inputs}, {buffers}, {}_ARENA_ALIGN, {}, {name}_load, kc_arena_bytes_{name}, kc_reset_{name}, \
             kc_run_{name}}},\n",
            dims.len(),
            name.to_uppercase(),
            self.code.report.state_bytes
        );
        (functions, row)
    }
}

fn write(folder: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let path = folder.join(name);
    fs::write(&path, contents).map_err(|cause| Error::io("write", &path, cause))
}
