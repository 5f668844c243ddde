//! Prints what lets the state lie apart from the rest of the arena, so that streams and models share their scratch.
//!
//! The user names a pointer in the macro `NAME_SCRATCH`. Without the macro the code is as if it did not exist.

use super::entry_points::EntryPoints;

const WHOLE_ARENA: &str = "#define KC_ARENA(offset) (void *)((unsigned char *)arena + (offset))\n";

/// Buffers in the arena have offsets that the user's code relies on, so such an arena stays whole.
fn can_be_parted(points: &EntryPoints) -> bool {
    points.has_state() && !points.options.io_in_arena
}

fn macro_name(points: &EntryPoints) -> String {
    format!("{}_SCRATCH", points.options.model_name.to_uppercase())
}

/// Defines `KC_ARENA`, the address of an offset. No array lies on both sides of the state's end.
pub fn addressing(points: &EntryPoints) -> String {
    if !points.has_state() {
        return WHOLE_ARENA.into();
    }
    let pointer = macro_name(points);
    if !can_be_parted(points) {
        return format!(
            "#ifdef {pointer}\n#error \"{pointer} does not go with --io-in-arena\"\n#endif\n{WHOLE_ARENA}"
        );
    }
    let state_bytes = points.reports[0].state_bytes;
    format!(
        "#ifdef {pointer}\n\
         extern void *{pointer};\n\
         static inline void *kc_address(void *state, size_t offset) {{\n    \
             if ((ptrdiff_t)offset < {state_bytes}) return (unsigned char *)state + offset;\n    \
             return (unsigned char *){pointer} + (offset - {state_bytes});\n\
         }}\n\
         #define KC_ARENA(offset) kc_address(arena, offset)\n\
         #else\n{WHOLE_ARENA}#endif\n"
    )
}

/// The members of the private arena's union, which is only the state where the scratch is the user's.
pub fn private_members(points: &EntryPoints, arena_bytes: u64) -> String {
    let whole = points.arena_members(arena_bytes);
    if !can_be_parted(points) {
        return whole;
    }
    let state = points.arena_members(points.reports[0].state_bytes);
    format!("#ifdef {}\n{state}#else\n{whole}#endif\n", macro_name(points))
}

/// The header's types and sizes of the two parts.
pub fn declarations(points: &EntryPoints) -> String {
    if !can_be_parted(points) {
        return String::new();
    }
    let model = &points.options.model_name;
    let pointer = macro_name(points);
    let report = &points.reports[0];
    let mut text = format!(
        "/* Where the source is built with -D{pointer}=name, an arena is only the state, and runs work where your\n \
         * `void *name` points. That memory is free between runs. */\n\
         typedef union {{\n{}}} {model}_state_t;\n",
        points.arena_members(report.state_bytes)
    );
    if let Some(arena_bytes) = report.arena_bytes {
        let bytes = arena_bytes - report.state_bytes;
        text += &format!("#define {pointer}_BYTES {bytes}\n");
        text += &format!("typedef union {{\n{}}} {model}_scratch_t;\n", points.arena_members(bytes));
    }
    text + "\n"
}
