//! Where the C of a target can run: on this machine, or under QEMU.

use crate::error::{Error, Result};
use kilnc_codegen::Options;

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    Host,
    /// AArch64 Linux, emulated on another processor.
    Aarch64,
    Board(&'static Board),
}

/// A Cortex-M board that QEMU models.
#[derive(PartialEq)]
pub struct Board {
    /// The name of the target, and gcc's for the processor.
    pub cpu: &'static str,
    model: &'static str,
    /// Start and size of the memory that holds code and constants. Vectors go to address 0.
    flash: (u32, u32),
    ram: (u32, u32),
}

const MIB: u32 = 1 << 20;

static BOARDS: [Board; 2] = [
    Board {
        cpu: "cortex-m4",
        model: "mps2-an386",
        flash: (0x400, 4 * MIB - 0x400),
        ram: (0x2100_0000, 16 * MIB),
    },
    Board {
        cpu: "cortex-m55",
        model: "mps3-an547",
        flash: (0x6000_0000, 64 * MIB),
        ram: (0x6400_0000, 64 * MIB),
    },
];

/// A program, and what to do if it is missing.
pub struct Tool {
    pub program: &'static str,
    pub remedy: &'static str,
}

impl Machine {
    pub fn for_target(options: &Options) -> Result<Machine> {
        let name = options.target.name();
        match BOARDS.iter().find(|board| board.cpu == name) {
            _ if options.generic_vectors || options.target.runs_here() => Ok(Machine::Host),
            Some(board) => Ok(Machine::Board(board)),
            None if name == "aarch64" => Ok(Machine::Aarch64),
            None => Err(Error::refused(format!("this machine cannot run {name} code; use --target native"))),
        }
    }

    pub fn compiler(self) -> Tool {
        let (program, remedy) = match self {
            Machine::Host => ("cc", "install gcc or clang, or name one with --cc or CC"),
            Machine::Aarch64 => {
                ("aarch64-linux-gnu-gcc", "install Debian's gcc-aarch64-linux-gnu, or name one with --cc")
            }
            Machine::Board(_) => (
                "arm-none-eabi-gcc",
                "install Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi, or name one with --cc",
            ),
        };
        Tool { program, remedy }
    }

    pub fn emulator(self) -> Option<Tool> {
        match self {
            Machine::Host => None,
            Machine::Aarch64 => Some(Tool { program: "qemu-aarch64", remedy: "install Debian's qemu-user" }),
            Machine::Board(_) => {
                Some(Tool { program: "qemu-system-arm", remedy: "install Debian's qemu-system-arm" })
            }
        }
    }

    /// The flags that the machine needs. A host needs none, as the C chooses its own instructions.
    pub fn flags(self, options: &Options) -> Vec<String> {
        let flags = match self {
            Machine::Board(board) => format!("-mcpu={} -mfloat-abi=hard -DKC_ON_BOARD", board.cpu),
            Machine::Aarch64 => "-static".into(),
            // Wide generic vectors are passed in another way than the processor's own.
            Machine::Host if options.generic_vectors => "-Wno-psabi".into(),
            Machine::Host => String::new(),
        };
        flags.split_whitespace().map(String::from).collect()
    }

    /// The emulator's arguments for running `driver` with these.
    pub fn emulator_arguments(self, arguments: &[&str]) -> Vec<String> {
        let line = match self {
            // With -icount the board's clock advances by a fixed step for each instruction.
            Machine::Board(board) => format!(
                "-machine {} -nodefaults -display none -icount shift=7,sleep=off -kernel driver \
                 -semihosting-config enable=on,target=native,arg=driver{}",
                board.model,
                arguments.iter().map(|argument| format!(",arg={argument}")).collect::<String>()
            ),
            _ => format!("./driver {}", arguments.join(" ")),
        };
        line.split_whitespace().map(String::from).collect()
    }
}

impl Board {
    /// Keeps what comes from `model.o` together, so that `board.c` can tell its size.
    pub fn linker_script(&self) -> String {
        let ((flash, flash_size), (ram, ram_size)) = (self.flash, self.ram);
        format!(
            "MEMORY {{
    vector_table : ORIGIN = 0, LENGTH = 1K
    flash : ORIGIN = {flash:#x}, LENGTH = {flash_size:#x}
    ram : ORIGIN = {ram:#x}, LENGTH = {ram_size:#x}
}}
ENTRY(kc_reset)
SECTIONS {{
    .vector_table : {{ KEEP(*(.vector_table)) }} > vector_table
    .model_flash : ALIGN(64) {{ KEEP(model.o(.text* .rodata*)) }} > flash
    .text : {{ *(.text* .rodata*) }} > flash
    .ARM.exidx : {{ *(.ARM.exidx*) }} > flash
    .model_ram : ALIGN(64) {{ KEEP(model.o(.data* .bss*)) }} > ram
    .data : {{ *(.data* .bss* COMMON) . = ALIGN(8); end = .; }} > ram
    kc_flash_bytes = SIZEOF(.model_flash);
    kc_static_bytes = SIZEOF(.model_ram);
    kc_ram_end = ORIGIN(ram) + LENGTH(ram);
    kc_stack_bottom = kc_ram_end - 1M;
}}
"
        )
    }
}
