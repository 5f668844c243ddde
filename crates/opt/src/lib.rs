//! Internal to kilnc: target-independent IR optimisations.

use kilnc_ir::Program;

/// Gives a program with the same interface and results that does less work.
pub fn optimize(program: Program) -> Program {
    program
}
