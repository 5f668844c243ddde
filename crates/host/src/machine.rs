//! Where the C of a target can run: on this machine, or in an emulator.

use kilnc_codegen::{Board, Emulation, Target};
use kilnc_ir::{Error, Result};

/// What starts a program on a board.
pub const BOARD_SOURCE: &str = include_str!("board.c");
/// `arena.h`, which allocates an aligned arena on any system.
pub const ARENA_HEADER: &str = include_str!("arena.h");

#[derive(Clone, Copy)]
pub enum Machine {
    Host,
    Emulated(&'static Emulation),
}

/// A program, and what to do if it is missing.
pub struct Tool {
    pub program: &'static str,
    pub remedy: String,
}

impl Machine {
    pub fn for_target(target: &'static Target) -> Result<Machine> {
        match &target.emulation {
            _ if (target.runs_here)() => Ok(Machine::Host),
            Some(emulation) if Machine::Emulated(emulation).is_traced() && !cfg!(target_os = "linux") => {
                Err(Error::new(format!(
                    "{} code needs `{}`, which exists only for Linux",
                    target.name, emulation.emulator
                ))
                .remedy("use --target native, or run this on Linux"))
            }
            Some(emulation) => Ok(Machine::Emulated(emulation)),
            None => Err(Error::new(format!("this machine cannot run {} code", target.name))
                .remedy("use --target native")),
        }
    }

    /// A machine whose costs mean something: this one by its clock, or a board by its instructions.
    pub fn for_measuring(target: &'static Target) -> Result<Machine> {
        let machine = Machine::for_target(target)?;
        if !machine.is_host() && machine.board().is_none() {
            return Err(Error::new("times under an emulator mean nothing")
                .remedy(format!("run this on an {} machine", target.name)));
        }
        Ok(machine)
    }

    /// Whether QEMU runs the program alone, so that only its trace can count instructions.
    pub fn is_traced(self) -> bool {
        self.emulation()
            .is_some_and(|emulation| emulation.board.is_none() && emulation.emulator.starts_with("qemu"))
    }

    pub fn emulation(self) -> Option<&'static Emulation> {
        if let Machine::Emulated(emulation) = self { Some(emulation) } else { None }
    }

    pub fn is_host(self) -> bool {
        self.emulation().is_none()
    }

    pub fn board(self) -> Option<&'static Board> {
        self.emulation()?.board.as_ref()
    }

    pub fn compiler(self) -> Tool {
        match self {
            Machine::Host if cfg!(windows) => Tool {
                program: "gcc",
                remedy: "put MinGW's gcc on the PATH, or name it or its clang with --cc or CC".into(),
            },
            Machine::Host => {
                Tool { program: "cc", remedy: "install gcc or clang, or name one with --cc or CC".into() }
            }
            Machine::Emulated(Emulation { compiler, compiler_packages, .. }) => Tool {
                program: compiler,
                remedy: format!("install Debian's {compiler_packages}, or name one with --cc"),
            },
        }
    }

    /// The file name of the program that is built for it.
    pub fn driver(self) -> &'static str {
        if cfg!(windows) && self.is_host() { "driver.exe" } else { "driver" }
    }

    pub fn emulator(self) -> Option<Tool> {
        let Emulation { emulator, emulator_package, .. } = self.emulation()?;
        Some(Tool { program: emulator, remedy: format!("install Debian's {emulator_package}") })
    }

    /// The flags that the machine needs. A host needs none, as the C chooses its own instructions.
    pub fn flags(self) -> Vec<String> {
        let flags = self.emulation().map_or("", |emulation| emulation.flags).split_whitespace();
        flags.chain(self.board().map(|_| "-DKC_ON_BOARD")).map(String::from).collect()
    }

    /// The emulator's arguments for running `driver` with these.
    pub fn emulator_arguments(self, arguments: &[&str]) -> Vec<String> {
        let line = match self.board() {
            // With -icount the board's clock advances by a fixed step for each instruction.
            Some(board) => format!(
                "-machine {} {} -nodefaults -display none -icount shift=7,sleep=off -kernel driver \
                 -semihosting-config enable=on,target=native,arg=driver{}",
                board.model,
                board.emulator_flags,
                arguments.iter().map(|argument| format!(",arg={argument}")).collect::<String>()
            ),
            None => format!("./driver {}", arguments.join(" ")),
        };
        let flags = self.emulation().map_or(&[][..], |emulation| emulation.emulator_flags);
        flags.iter().copied().chain(line.split_whitespace()).map(String::from).collect()
    }
}

/// Keeps what comes from `model.o` together, so that `board.c` can tell its size.
pub fn linker_script(board: &Board) -> String {
    let (flash, flash_size) = board.flash;
    let (ram, ram_size) = board.ram;
    let start = board.start;
    format!(
        "MEMORY {{
    vector_table : ORIGIN = {start:#x}, LENGTH = 1K
    flash : ORIGIN = {flash:#x}, LENGTH = {flash_size:#x}
    ram : ORIGIN = {ram:#x}, LENGTH = {ram_size:#x}
}}
ENTRY(kc_reset)
SECTIONS {{
    .vector_table : {{ KEEP(*(.vector_table)) }} > vector_table
    .model_flash : ALIGN(64) {{ KEEP(model.o(.text* .rodata* .srodata*)) }} > flash
    .text : {{ *(.text* .rodata* .srodata*) }} > flash
    .ARM.exidx : {{ *(.ARM.exidx*) }} > flash
    .tdata : {{ *(.tdata* .tbss*) }} > ram
    .model_ram : ALIGN(64) {{ KEEP(model.o(.data* .sdata* .bss* .sbss*)) }} > ram
    .data : {{ *(.data* .sdata* .bss* .sbss* COMMON) . = ALIGN(8); kc_thread_data = .; . += 256; end = .; }} > ram
    kc_flash_bytes = SIZEOF(.model_flash);
    kc_static_bytes = SIZEOF(.model_ram);
    kc_ram_end = ORIGIN(ram) + LENGTH(ram);
    kc_stack_bottom = kc_ram_end - 1M;
    __heap_start = end;
    __heap_end = kc_stack_bottom;
}}
"
    )
}
