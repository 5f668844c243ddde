//! The cycles of each instruction on the cores whose manuals give a table of them.
//!
//! The tables hold for memory with no wait states, and for aligned accesses. Where they give a range, this takes its
//! middle.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    M0,
    M0Plus,
    M3,
    M4,
}

/// As a disassembler prints it, such as `ldr.w` and `r0, [r1, #4]`.
pub struct Instruction {
    pub mnemonic: String,
    pub operands: String,
}

impl Timing {
    /// What a branch takes more when it is taken, to fill the pipeline again.
    pub fn refill_cycles(self) -> u64 {
        if self == Timing::M0Plus { 1 } else { 2 }
    }

    /// The cycles of instructions that run one after another.
    pub fn cycles(self, instructions: &[Instruction]) -> u64 {
        let mut total = 0;
        let mut previous = None;
        for instruction in instructions {
            total += match self {
                Timing::M0 | Timing::M0Plus => instruction.cycles_on_m0(),
                Timing::M3 | Timing::M4 => instruction.cycles_on_m3_or_m4(self, previous),
            };
            previous = Some(instruction);
        }
        total
    }
}

impl Instruction {
    fn is(&self, stems: &[&str]) -> bool {
        stems.iter().any(|stem| self.mnemonic.starts_with(stem))
    }

    fn moves_a_list(&self) -> bool {
        self.is(&["ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop"])
    }

    fn moves_two_words(&self) -> bool {
        self.is(&["ldrd", "strd"]) || (self.is(&["vldr", "vstr"]) && self.operands.starts_with('d'))
    }

    fn is_single_load(&self) -> bool {
        self.is(&["ldr", "vldr"]) && !self.moves_two_words()
    }

    /// The words of a list such as `{r4, r5}` or `{d8-d11}`.
    fn listed_words(&self) -> u64 {
        let list = self.operands.split(['{', '}']).nth(1).unwrap_or_default();
        let number = |register: &str| register.get(1..).and_then(|digits| digits.parse::<u64>().ok());
        let mut words = 0;
        for item in list.split(',').map(str::trim) {
            let range =
                item.split_once('-').and_then(|(first, last)| number(last)?.checked_sub(number(first)?));
            let registers = 1 + range.unwrap_or(0);
            words += if item.starts_with('d') { 2 * registers } else { registers };
        }
        words
    }

    /// The registers and numbers that make the address of a load or a store.
    fn address_parts(&self) -> impl Iterator<Item = &str> {
        let address = self.operands.split_once('[').map_or("", |(_, address)| address);
        address.split([',', ']', '!', ' ']).filter(|part| !part.is_empty())
    }

    /// An access overlaps with the load before it, unless it takes its address from that load.
    fn overlaps_with(&self, previous: &Instruction) -> bool {
        let loaded = previous.operands.split(',').next().unwrap_or_default();
        previous.is_single_load() && self.address_parts().all(|part| part != loaded)
    }

    /// This assumes the multiplier of one cycle, which most chips have.
    fn cycles_on_m0(&self) -> u64 {
        if self.moves_a_list() {
            1 + self.listed_words()
        } else if self.is(&["ldr", "str"]) || self.mnemonic == "bl" {
            2
        } else {
            1
        }
    }

    fn cycles_on_m3_or_m4(&self, core: Timing, previous: Option<&Instruction>) -> u64 {
        let overlaps = previous.is_some_and(|previous| self.overlaps_with(previous));
        let has_register_offset = self.address_parts().nth(1).is_some_and(|part| !part.starts_with('#'));
        let is_store = self.is(&["str", "vstr"]);
        match core {
            _ if self.moves_a_list() => 1 + self.listed_words(),
            _ if self.moves_two_words() => 3,
            _ if self.is_single_load() && !overlaps => 2,
            // A store with a constant offset finishes in the write buffer, while the next instruction runs.
            _ if is_store && has_register_offset && !overlaps => 2,
            _ if self.is(&["tbb", "tbh"]) => 2,
            _ if self.is(&["sdiv", "udiv"]) => 7,
            _ if self.is(&["vdiv", "vsqrt"]) => 14,
            _ if self.is(&["vfm", "vfnm", "vml", "vnml"]) => 3,
            Timing::M3 if self.is(&["mla", "mls"]) => 2,
            Timing::M3 if self.is(&["smull", "umull"]) => 4,
            Timing::M3 if self.is(&["smlal", "umlal"]) => 5,
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(core: Timing, text: &str) -> u64 {
        let parse = |line: &str| {
            let (mnemonic, operands) = line.split_once(' ').unwrap();
            Instruction { mnemonic: mnemonic.into(), operands: operands.into() }
        };
        core.cycles(&Vec::from_iter(text.split("; ").map(parse)))
    }

    #[test]
    fn each_core_has_its_own_table() {
        let cores = [Timing::M0Plus, Timing::M3, Timing::M4];
        for (text, expected) in [
            ("ldr r0, [r1]; ldr r2, [r1, #4]; ldrb r3, [r1, #8]", [6, 4, 4]),
            ("ldr r0, [r1]; ldr r2, [r0, #4]", [4, 4, 4]),
            ("str r0, [r1, #4]; str r0, [r1, r2]", [4, 3, 3]),
            ("push {r4, r5, lr}; ldm r0!, {r1, r2}", [7, 7, 7]),
            ("muls r0, r1, r0; bl #0x100", [3, 2, 2]),
        ] {
            assert_eq!(cores.map(|core| cycles(core, text)), expected, "{text}");
        }
        let products = "mla r0, r1, r2, r0; smull r0, r1, r2, r3; ldrd r0, r1, [sp]";
        assert_eq!([Timing::M3, Timing::M4].map(|core| cycles(core, products)), [9, 5]);
        assert_eq!(cycles(Timing::M4, "vpush {d8-d10}; vfma.f32 s0, s1, s2; vmul.f32 s0, s1, s2"), 11);
    }
}
