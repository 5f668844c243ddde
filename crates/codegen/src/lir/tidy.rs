//! Removes what has no effect, which C compilers would otherwise warn about.

use super::Stmt;
use kilnc_ir::Local;
use std::collections::HashSet;

/// Drops registers that are never read, and the loops and branches that this leaves empty.
pub fn remove_unused(block: &mut Vec<Stmt>) {
    loop {
        let mut read = HashSet::new();
        Stmt::visit_all(block, &mut |stmt| {
            let itself = if let Stmt::Set(reg, _) = stmt { Some(&reg.local) } else { None };
            read.extend(stmt.registers_read().into_iter().filter(|local| Some(local) != itself));
        });
        if !sweep(block, &read) {
            return;
        }
    }
}

fn sweep(block: &mut Vec<Stmt>, read: &HashSet<Local>) -> bool {
    let before = block.len();
    let mut changed = false;
    block.retain_mut(|stmt| {
        for inner in stmt.blocks_mut() {
            changed |= sweep(inner, read);
        }
        match stmt {
            Stmt::Let(reg, _) | Stmt::Set(reg, _) | Stmt::SetLane(reg, ..) | Stmt::Tick(reg) => {
                read.contains(&reg.local)
            }
            Stmt::For(_) | Stmt::If(..) => stmt.blocks().iter().any(|inner| !inner.is_empty()),
            _ => true,
        }
    });
    changed || block.len() != before
}
