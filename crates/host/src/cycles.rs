//! Counts the cycles of one run on an emulated Cortex-M: the core's timing table, applied to QEMU's trace. Without a
//! table it counts instructions, for the processors whose emulator has no clock that does.
//!
//! QEMU prints the instructions of each block when it translates it, and a line whenever it runs one. The trace is read
//! as it is written, since it can take gigabytes.

use crate::execute::Executable;
use crate::process;
use kilnc_codegen::{Instruction, Timing};
use kilnc_ir::{Error, Result};
use std::collections::HashMap;
use std::process::Command;

/// The function of the driver that makes the one call that counts.
const CALLER: &str = "kc_traced";

pub struct Cycles {
    pub total: u64,
    /// Those of each kernel, in a build that marks where kernels start and end.
    pub kernels: Vec<u64>,
}

/// Runs the prepared inputs. `marker` is the function that the build calls around each kernel, if it does.
pub fn count(executable: &Executable, timing: Option<Timing>, marker: Option<&str>) -> Result<Cycles> {
    let machine = executable.machine;
    let emulator = machine.emulator().expect("only an emulated processor is traced");
    let mut command = Command::new(emulator.program);
    let mut arguments = machine.emulator_arguments(&["trace"]);
    // To keep a count of instructions, QEMU would cut blocks short.
    if let Some(position) = arguments.iter().position(|argument| argument == "-icount") {
        arguments.drain(position..position + 2);
    }
    command.args(["-d", "in_asm,exec,nochain"]).args(arguments).current_dir(executable.folder());

    let trace = Trace::new(timing, marker);
    let (finished, trace) = process::run_reading(command, executable.timeout(), trace, Trace::read)
        .map_err(|cause| Error::io("start", emulator.program.as_ref(), cause))?;
    let (true, Some(trace)) = (finished.succeeded(), trace) else {
        return Err(finished.failure("the traced model", executable.timeout()));
    };
    if trace.place != Place::After {
        return Err(Error::system(format!(
            "`{}` did not print the instructions that it ran",
            emulator.program
        ))
        .remedy("use a QEMU that is built with its disassembler, as Debian's is"));
    }

    // The trace does not show the marker's argument, so another run lists those.
    let marks = if marker.is_some() { executable.measure(&["marks"])? } else { Vec::new() };
    let mut kernels = Vec::new();
    for (&mark, cycles) in marks.iter().zip(&trace.stretches[1..]) {
        if mark >= 0.0 {
            let kernel = mark as usize;
            kernels.resize(kernels.len().max(kernel + 1), 0);
            kernels[kernel] += cycles;
        }
    }
    Ok(Cycles { total: trace.stretches.iter().sum(), kernels })
}

#[derive(Clone, Copy)]
struct Block {
    end: u64,
    cycles: u64,
}

/// Where the trace stands, with regard to the call that counts.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Before,
    InCaller,
    InModel,
    After,
}

struct Trace {
    timing: Option<Timing>,
    marker: Option<String>,
    marker_start: Option<u64>,
    /// By their first address.
    blocks: HashMap<u64, Block>,
    /// The block that is being printed, and the address after it.
    listing: Vec<Instruction>,
    listing_end: u64,
    place: Place,
    /// Where the run goes on unless a branch is taken.
    next_address: u64,
    /// The cycles before the first call of the marker, and after each.
    stretches: Vec<u64>,
}

impl Trace {
    fn new(timing: Option<Timing>, marker: Option<&str>) -> Trace {
        Trace {
            timing,
            marker: marker.map(String::from),
            marker_start: None,
            blocks: HashMap::new(),
            listing: Vec::new(),
            listing_end: 0,
            place: Place::Before,
            next_address: 0,
            stretches: vec![0],
        }
    }

    /// Says whether the line belongs to the trace. Others are the program's own, or QEMU's complaints.
    fn read(&mut self, line: &str) -> bool {
        if let Some(rest) = line.strip_prefix("Trace ") {
            self.run_block(rest).is_some()
        } else if let Some(rest) = line.strip_prefix("0x") {
            self.list_instruction(rest).is_some()
        } else {
            line.is_empty() || line.starts_with("IN:") || line.starts_with("---")
        }
    }

    /// The line reads `00000400:  f851 3b04  ldr r3, [r1], #4`.
    fn list_instruction(&mut self, line: &str) -> Option<()> {
        let (address, rest) = line.split_once(':')?;
        let (encoding, text) = rest.trim_start().split_once("  ")?;
        let (mnemonic, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let bytes = encoding.bytes().filter(u8::is_ascii_hexdigit).count() as u64 / 2;
        self.listing_end = u64::from_str_radix(address, 16).ok()?.wrapping_add(bytes);
        self.listing.push(Instruction { mnemonic: mnemonic.into(), operands: operands.trim().into() });
        Some(())
    }

    /// The line reads `0: 0x7f00 [00800400/00000400/00000110/ff000200] function`, with the address in second place.
    fn run_block(&mut self, line: &str) -> Option<()> {
        let start = u64::from_str_radix(line.split('/').nth(1)?, 16).ok()?;
        let function = line.rsplit_once(']')?.1.trim();
        // A block runs right after it is printed.
        if !self.listing.is_empty() {
            let listing = std::mem::take(&mut self.listing);
            let cycles = self.timing.map_or(listing.len() as u64, |timing| timing.cycles(&listing));
            self.blocks.insert(start, Block { end: self.listing_end, cycles });
        }
        let block = *self.blocks.get(&start)?;
        self.place = match (self.place, function == CALLER) {
            (Place::Before, true) => Place::InCaller,
            (Place::InCaller, false) => Place::InModel,
            (Place::InModel, true) => Place::After,
            (place, _) => place,
        };
        if self.place == Place::InModel {
            if self.marker.as_deref() != Some(function) {
                let refill = if start == self.next_address {
                    0
                } else {
                    self.timing.map_or(0, |timing| timing.refill_cycles())
                };
                *self.stretches.last_mut()? += block.cycles + refill;
            } else if *self.marker_start.get_or_insert(start) == start {
                self.stretches.push(0);
            }
        }
        self.next_address = block.end;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_call_counts_and_a_taken_branch_refills_the_pipeline() {
        let runs = |address: u32, function: &str| {
            format!("Trace 0: 0x7f00 [00800400/{address:08x}/0/0] {function}\n")
        };
        let lines = [
            "IN: kc_traced\n0x00000100:  4780       blx      r0\n".into(),
            runs(0x100, CALLER),
            "0x00000200:  f851 3b04  ldr      r3, [r1], #4\n0x00000204:  d1fc       bne      #0x200\n".into(),
            runs(0x200, "model").repeat(3),
            "0x00000206:  4770       bx       lr\n".into(),
            runs(0x206, "model"),
            "0x00000102:  bf00       nop      \n".into(),
            runs(0x102, CALLER),
            runs(0x200, "model"),
        ];
        let mut trace = Trace::new(Some(Timing::M4), None);
        assert!(lines.concat().lines().all(|line| trace.read(line)));
        assert_eq!(trace.stretches, [3 * (2 + 2 + 1) + 1]);
    }
}
