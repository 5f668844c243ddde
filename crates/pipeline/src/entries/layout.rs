//! Lays the states of all entries out at the start of their one arena.

use super::Entry;
use kilnc_codegen::{StateLayout, Target};
use kilnc_ir::{Error, Program, Result, State, StateKind};
use kilnc_opt::state::described;
use std::collections::HashMap;

/// What other entries know a state by.
#[derive(PartialEq, Eq, Hash)]
enum SharedName<'a> {
    Carried(&'a str),
    Length(&'a str),
    Resource(&'a str),
}

fn shared_name(state: &State, shares_resources: bool) -> Option<SharedName<'_>> {
    match state.kind {
        StateKind::Carried { .. } => Some(SharedName::Carried(&state.name)),
        StateKind::Length { .. } | StateKind::Count { .. } => Some(SharedName::Length(&state.name)),
        StateKind::Resource if shares_resources => Some(SharedName::Resource(&state.name)),
        _ => None,
    }
}

/// Whether a reset makes it something else than zeros, which is what an entry assumes of a state that it does not start.
fn has_own_start(state: &State) -> bool {
    state.initial.as_ref().is_some_and(|initial| initial.bytes().iter().any(|&byte| byte != 0))
}

/// One layout for each entry. `shares_resources` is for the signatures of one file.
pub fn state_layouts(
    entries: &[Entry<&Program>],
    shares_resources: bool,
    target: &Target,
) -> Result<Vec<StateLayout>> {
    let mut layouts = vec![StateLayout::default(); entries.len()];
    // The entry that resets each shared state, and the state's position there.
    let mut owners: HashMap<SharedName, (usize, usize)> = HashMap::new();
    let mut bytes: u64 = 0;
    for (number, entry) in entries.iter().enumerate() {
        for (position, state) in entry.item.states.iter().enumerate() {
            let name = shared_name(state, shares_resources);
            let mut offset = bytes;
            let mut resets = true;
            if let Some(&(owner, place)) = name.as_ref().and_then(|name| owners.get(name)) {
                let known = &entries[owner].item.states[place];
                check_agreement([(&entries[owner], known), (entry, state)])?;
                offset = layouts[owner].offsets[place];
                resets = has_own_start(state) && !has_own_start(known);
                layouts[owner].resets[place] = !resets;
            } else {
                bytes = bytes.saturating_add(StateLayout::room_for(state, target));
            }
            if resets && let Some(name) = name {
                owners.insert(name, (number, position));
            }
            layouts[number].offsets.push(offset);
            layouts[number].resets.push(resets);
        }
    }
    for layout in &mut layouts {
        layout.bytes = bytes;
    }
    Ok(layouts)
}

fn check_agreement(sides: [(&Entry<&Program>, &State); 2]) -> Result<()> {
    let [first, second] = sides.map(|(_, state)| described(&state.before));
    if first == second {
        return Ok(());
    }
    let [one, other] = sides.map(|(entry, _)| entry.name.entry.as_deref().unwrap_or("main"));
    let name = &sides[0].1.name;
    Err(Error::new(format!("the state '{name}' is {first} in the entry '{one}', and {second} in '{other}'"))
        .remedy("compile them apart, with --signature"))
}
