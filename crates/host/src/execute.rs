//! The two ways to run a program on this machine: the interpreter, and its C built around `driver.c`.

use crate::cc::{Place, Toolchain};
use crate::glue::glue;
use crate::lengths;
use crate::machine::{ARENA_HEADER, BOARD_SOURCE, Machine, Tool, linker_script};
use crate::marshal::Call;
use crate::process;
use bytes::Bytes;
use kilnc_codegen::{Generated, MemoryPlan, Options};
use kilnc_ir::{Error, Result};
use kilnc_ir::{Node, Port, Program, RunError, State, StateKind, Status, Tensor};
use kilnc_nn::data::Data;
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::entries::Entry;
use kilnc_pipeline::report;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

/// The outputs, or the status that the model ended with.
pub type Outcome = Result<Vec<Data>, Status>;

/// For callers to which a status is a failure.
pub fn outputs(outcome: Outcome) -> Result<Vec<Data>> {
    outcome.map_err(|status| {
        let error =
            Error::new(format!("on these inputs the model returns status {}: {status}", status as i32))
                .always(status);
        match status {
            Status::DimOutOfRange => error.remedy("see --max-dim"),
            Status::CapacityExceeded => {
                error.remedy("see --max-dim, --max-sequence-length and --max-string-bytes")
            }
            _ => error,
        }
    })
}

/// Runs consecutive calls, starting from a reset.
pub struct Interpreter<'a> {
    program: &'a Program,
    /// The loop IR that was made of the program, if that is to run in its place.
    loops: Option<&'a MemoryPlan>,
    state: Vec<Tensor>,
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program, loops: Option<&'a MemoryPlan>) -> Interpreter<'a> {
        Interpreter { program, loops, state: program.states.iter().map(State::initial_tensor).collect() }
    }

    /// Goes on from the states that other entries have left.
    pub fn take_up(&mut self, kept: &BTreeMap<String, Tensor>) {
        for (state, value) in self.program.states.iter().zip(&mut self.state) {
            if let Some(left) = kept.get(&state.name)
                && state.is_known_to_other_entries()
            {
                *value = left.clone();
            }
        }
    }

    pub fn hand_on(&self, kept: &mut BTreeMap<String, Tensor>) {
        for (state, value) in self.program.states.iter().zip(&self.state) {
            if state.is_known_to_other_entries() {
                kept.insert(state.name.clone(), value.clone());
            }
        }
    }

    pub fn run(&mut self, inputs: &[Data]) -> Result<Outcome> {
        let program = self.program;
        let call = Call::new(self.program, inputs)?;
        if let Some(function) = report::external_functions(program).first() {
            return Err(Error::new(format!("the interpreter cannot run your C function {function}"))
                .remedy("give the expected outputs with --test-data-dir"));
        }
        let dims = call.dims.values();
        let values = [&call.buffers[..], &self.state].concat();
        let run = match self.loops {
            None => kilnc_ir::interpret(program, &dims, &values),
            Some(plan) => (program.check_dims(&dims, &self.state).map_err(RunError::from))
                .and_then(|()| plan.interpret(program.dims.iter().cloned().zip(dims).collect(), &values)),
        };
        match run {
            Ok(mut buffers) => {
                self.state = buffers.split_off(buffers.len() - self.state.len());
                call.results(program, buffers.iter().map(|buffer| buffer.bytes().clone()).collect()).map(Ok)
            }
            Err(RunError::Fault(status)) => Ok(Err(status)),
            Err(RunError::Invalid(cause)) => {
                Err(Error::internal(format!("the interpreter stopped: {cause}")))
            }
        }
    }
}

/// Instructions, and bytes. Flash is the model's code and constants, without the C library.
pub struct Footprint {
    pub instructions: u64,
    pub flash: u64,
    pub statics: u64,
    pub arena: u64,
    pub stack: u64,
}

/// One entry of generated C, built and ready to run. The entries of a file share their state.
#[derive(Clone)]
pub struct Executable<'a> {
    pub program: &'a Program,
    pub machine: Machine,
    /// Its position among the entries.
    entry: usize,
    state_offsets: Vec<u64>,
    folder: PathBuf,
    _temporary: Option<Rc<Temporary>>,
    timeout: Duration,
    weight_file_bytes: u64,
}

impl<'a> Executable<'a> {
    pub fn build(
        program: &'a Program,
        code: &Generated,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Result<Self> {
        Executable::build_first(&[Entry::main(program)], code, options, toolchain)
    }

    /// One for each entry.
    pub fn build_all(
        entries: &[Entry<&'a Program>],
        code: &Generated,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Result<Vec<Self>> {
        let first = Executable::build_first(entries, code, options, toolchain)?;
        let mut all = Vec::new();
        for (number, (entry, report)) in entries.iter().zip(code.reports()).enumerate() {
            let state_offsets = report.state_offsets.clone();
            all.push(Executable { program: entry.item, entry: number, state_offsets, ..first.clone() });
        }
        Ok(all)
    }

    fn build_first(
        entries: &[Entry<&'a Program>],
        code: &Generated,
        options: &Options,
        toolchain: &Toolchain,
    ) -> Result<Self> {
        let machine = Machine::for_target(options.target)?;
        if toolchain.sanitize && !machine.is_host() {
            return Err(Error::new("--sanitize needs a target that this machine runs")
                .remedy("leave one of the two out"));
        }
        let mut external_functions = entries.iter().flat_map(|entry| report::external_functions(entry.item));
        if toolchain.link.is_empty()
            && let Some(function) = external_functions.next()
        {
            return Err(Error::new(format!("the model calls your C function {function}"))
                .remedy("give the file that defines it with --link"));
        }
        let (folder, _temporary) = match &toolchain.place {
            Place::Kept(folder) => (folder.clone(), None),
            Place::Temporary(root) => Temporary::folder(root.as_deref())
                .map(|made| (made.path().to_owned(), Some(Rc::new(made))))?,
        };
        let executable = Executable {
            program: entries[0].item,
            machine,
            entry: 0,
            state_offsets: code.report.state_offsets.clone(),
            folder,
            _temporary,
            timeout: toolchain.timeout,
            weight_file_bytes: code.weights.as_ref().map_or(0, |file| file.whole().len() as u64),
        };
        executable.write("model.c", code.source.as_bytes())?;
        executable.write("model.h", code.header.as_bytes())?;
        executable.write("weights.bin", code.weights.as_ref().map_or(&[], |file| file.whole()))?;
        executable.write("glue.h", glue(entries, code, options).as_bytes())?;
        executable.write("arena.h", ARENA_HEADER.as_bytes())?;
        executable.write("driver.c", include_bytes!("driver.c"))?;

        let driver = executable.folder.join(machine.driver());
        let cached = toolchain.cache.as_ref().map(|cache| cache.join(checksum(code)));
        if cached.as_ref().is_some_and(|cached| fs::hard_link(cached, &driver).is_ok()) {
            return Ok(executable);
        }

        let mut flags = machine.flags();
        // The user's own files may include model.h, for their prototypes.
        flags.extend((!toolchain.link.is_empty()).then(|| "-iquote.".into()));
        flags.push(if toolchain.sanitize { "-O1" } else { "-O2" }.into());
        flags.extend(report::compile_flags(options).into_iter().map(String::from));
        let compiler = toolchain.compiler(machine)?;
        let build = |files: &[&str]| compiler.build(&executable.folder, &flags, files);
        let mut files = vec!["driver.c", "model.c", "-o", machine.driver()];
        let refused = machine.emulation().and_then(|emulation| emulation.refused_flag);
        if let Some([flag, cause]) = refused.filter(|[flag, _]| compiler.has_word(flag)) {
            return Err(Error::new(format!("{flag} {cause}")));
        }
        if let Some(board) = machine.board() {
            executable.write("board.c", BOARD_SOURCE.as_bytes())?;
            executable.write("board.ld", linker_script(board).as_bytes())?;
            let no_arena = format!("-D{}_NO_STATIC_ARENA", options.model_name.to_uppercase());
            if compiler.has("-flto") {
                // The model is measured by its object file, so link-time optimisation has to finish there.
                build(&[&no_arena, "-c", "model.c", "-o", "lto.o"])?;
                build(&["-r", "-nostdlib", "-flinker-output=nolto-rel", "lto.o", "-o", "model.o"])?;
            } else {
                build(&[&no_arena, "-c", "model.c"])?;
            }
            files[1] = "model.o";
            files.extend(["board.c", "-Tboard.ld", "-nostartfiles", board.link_flags]);
            files.extend(["-Wl,--gc-sections", "-fno-lto"]);
        }
        let linked = Vec::from_iter(toolchain.link.iter().map(|path| path.to_string_lossy()));
        files.extend(linked.iter().map(|path| &**path).chain(report::link_flags(options)));
        build(&files)?;
        // Another process may have been first.
        let _ = cached.map(|cached| fs::hard_link(&driver, cached));
        Ok(executable)
    }

    /// The next of consecutive calls. Also checks that the inputs stay as they are, that a failure leaves the state
    /// whole, and that nothing else depends on what memory held before.
    pub fn run(&self, inputs: &[Data]) -> Result<Outcome> {
        Ok(self.run_all(&[Call::new(self.program, inputs)?])?.remove(0))
    }

    /// As [`Executable::run`], for several calls in one process.
    pub fn run_all(&self, calls: &[Call]) -> Result<Vec<Outcome>> {
        self.write_calls(calls)?;
        self.launch(&[])?;
        read_outcomes(self.program, calls, &self.folder.join("result.bin"))
    }

    /// The bytes that the last call stored, by the kernel and the position of its result. The code must have a trace.
    pub(crate) fn trace(&self) -> Result<BTreeMap<(usize, usize), Vec<u8>>> {
        let path = self.folder.join("trace.bin");
        let file = fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        let mut results = BTreeMap::<_, Vec<u8>>::new();
        let mut rest = &file[..];
        while let Some((header, later)) = rest.split_first_chunk::<12>() {
            let word = |n: usize| u32::from_le_bytes(header.as_chunks().0[n]) as usize;
            let Some((bytes, later)) = later.split_at_checked(word(2)) else {
                return Err(Error::system("the built model's trace is cut short"));
            };
            results.entry((word(0), word(1))).or_default().extend_from_slice(bytes);
            rest = later;
        }
        Ok(results)
    }

    /// Makes these the inputs of later measurements.
    pub fn prepare(&self, inputs: &[Data]) -> Result<()> {
        self.write_calls(&[Call::new(self.program, inputs)?])
    }

    fn write_calls(&self, calls: &[Call]) -> Result<()> {
        self.write("call.bin", &encode_calls(self.program, self.entry, calls)?)
    }

    /// Starts later runs and measurements from a state of zeros, whose lengths [`lengths::assumed`] gives.
    pub fn assume_grown(&self, inputs: &[Data], grown: usize) -> Result<()> {
        let dims = Call::new(self.program, inputs)?.dims.values();
        let mut words = Vec::new();
        for (length, &offset) in lengths::assumed(self.program, &dims, grown).iter().zip(&self.state_offsets)
        {
            if let Some(length) = *length {
                words.extend([offset, length as u64]);
            }
        }
        self.write("lengths.bin", &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))?;
        self.reset()
    }

    /// Makes the next call the first of a stream.
    pub fn reset(&self) -> Result<()> {
        // The driver takes an empty file for no state.
        self.write("state.bin", &[])
    }

    /// How many positions the calls so far have left in the states that this entry extends.
    pub fn grown_length(&self) -> Result<usize> {
        let is_length = |state: &State| matches!(state.kind, StateKind::Length { .. });
        let path = self.folder.join("state.bin");
        let Some(position) = self.program.states.iter().position(is_length) else { return Ok(0) };
        if !path.exists() {
            return Ok(0);
        }
        let state = fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        let bytes = state.get(self.state_offsets[position] as usize..).and_then(<[u8]>::first_chunk);
        Ok(bytes.map_or(0, |bytes| i32::from_le_bytes(*bytes) as usize))
    }

    /// The numbers that `driver.c` prints for these arguments.
    pub fn measure(&self, arguments: &[&str]) -> Result<Vec<f64>> {
        Ok(self.launch(arguments)?.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// The size of the arena for the inputs of the last call, on this machine.
    pub fn arena_bytes(&self) -> Result<u64> {
        match self.measure(&["memory"])?[..] {
            [bytes] => Ok(bytes as u64),
            _ => Err(Error::system("the built model did not report its arena")),
        }
    }

    /// What one run takes on a board.
    pub fn footprint(&self) -> Result<Footprint> {
        let numbers = [self.measure(&["time", "1"])?, self.measure(&["memory"])?].concat();
        let Ok([instructions, flash, statics, arena, stack]) =
            <[f64; 5]>::try_from(numbers).map(|all| all.map(|n| n.round() as u64))
        else {
            return Err(Error::system("the board did not report its measurements"));
        };
        // The driver loads a weight file into static memory, where firmware attaches it in flash.
        let flash = flash + self.weight_file_bytes;
        let statics = statics.saturating_sub(self.weight_file_bytes);
        Ok(Footprint { instructions, flash, statics, arena, stack })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents).map_err(|cause| Error::io("write", &path, cause))
    }

    fn launch(&self, arguments: &[&str]) -> Result<String> {
        launch(self.machine, &self.folder, arguments, self.timeout)
    }
}

/// The calls of the entry at this position, as `driver.c` reads them.
pub fn encode_calls(program: &Program, entry: usize, calls: &[Call]) -> Result<Vec<u8>> {
    let buffers = [&program.inputs, &program.outputs].map(|ports| Port::buffers_of(ports)).concat();
    let mut file = Vec::new();
    for call in calls {
        let mut words: Vec<u64> = call.dims.values().iter().map(|&dim| dim as u64).collect();
        for buffer in &buffers {
            words.extend([call.dims.bytes(buffer)? as u64, buffer.elem().bytes() as u64]);
        }
        file.push(
            u8::try_from(entry).map_err(|_| Error::new("kilnc itself calls only the first 256 entries"))?,
        );
        file.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
        for buffer in &call.buffers {
            file.extend_from_slice(buffer.bytes());
        }
    }
    Ok(file)
}

/// Reads the results that `driver.c` wrote for the calls.
pub fn read_outcomes(program: &Program, calls: &[Call], path: &Path) -> Result<Vec<Outcome>> {
    let mut file = Bytes::from(fs::read(path).map_err(|cause| Error::io("read", path, cause))?);
    calls.iter().map(|call| outcome(program, call, &mut file)).collect()
}

/// Takes the two runs of a call from the start of the results.
fn outcome(program: &Program, call: &Call, file: &mut Bytes) -> Result<Outcome> {
    let mut take = |length: usize| match length <= file.len() {
        true => Ok(file.split_to(length)),
        false => Err(Error::system("the built model wrote too few results")),
    };
    let mut pass = || -> Result<Outcome> {
        let code = take(1)?[0];
        for buffer in &call.buffers {
            if take(buffer.bytes().len())? != buffer.bytes() {
                return Err(Error::internal("the generated C wrote to an input"));
            }
        }
        let outputs = Port::buffers_of(&program.outputs);
        let buffers = outputs.iter().map(|value| take(call.dims.bytes(value)?)).collect::<Result<_>>()?;
        match Status::ALL.into_iter().find(|&status| status as u8 == code) {
            Some(status) => Ok(Err(status)),
            None if code == 0 => call.results(program, buffers).map(Ok),
            None => Err(Error::internal(format!("the generated C returned the unknown status {code}"))),
        }
    };
    let first = pass()?;
    let second = pass()?;
    if first != second && !program.nodes.iter().any(Node::is_random) {
        if let Some(function) = report::external_functions(program).first() {
            return Err(Error::mismatch("the model gave two results for one input")
                    .remedy(format!("{function} must depend on its arguments alone; pass what it keeps as an input and an output, with --state")));
        }
        return Err(Error::internal("the generated C gave two results for one input: it reads unset memory"));
    }
    Ok(first)
}

/// Runs the program `driver` of the folder, and gives what it printed.
pub fn launch(machine: Machine, folder: &Path, arguments: &[&str], timeout: Duration) -> Result<String> {
    let emulator = machine.emulator();
    let path = emulator.as_ref().map_or(folder.join(machine.driver()), |tool| tool.program.into());
    let mut command = Command::new(&path);
    match emulator {
        Some(_) => command.args(machine.emulator_arguments(arguments)),
        None => command.args(arguments),
    };
    command.current_dir(folder);
    let failure = |cause: io::Error| match emulator {
        Some(Tool { program, remedy }) if cause.kind() == io::ErrorKind::NotFound => {
            Error::system(format!("the emulator `{program}` was not found")).remedy(remedy)
        }
        _ => Error::io("start", &path, cause),
    };
    match process::run(command, timeout).map_err(failure)? {
        finished if finished.succeeded() => Ok(finished.output),
        finished => Err(finished.failure("the built model", timeout)),
    }
}

/// The SHA-256 of the C file.
pub fn checksum(code: &Generated) -> String {
    Sha256::digest(&code.source).iter().map(|byte| format!("{byte:02x}")).collect()
}
