//! Finds an element that one thread writes and another touches, while the interpreter runs the threads in turn.

use kilnc_ir::{RunError, Value};
use std::collections::HashMap;
use std::ops::Range;

/// Who has touched each element since the threads started.
#[derive(Default)]
pub struct Races {
    /// The thread that is running.
    pub thread: i64,
    touched: HashMap<Value, Vec<Touch>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Touch {
    Never,
    ReadBy(i64),
    ReadBySeveral,
    WrittenBy(i64),
}

impl Races {
    pub fn note(&mut self, array: &Value, elements: Range<usize>, is_write: bool) -> Result<(), RunError> {
        if array.data().is_some() {
            return Ok(());
        }
        let thread = self.thread;
        let touches = self.touched.entry(array.clone()).or_default();
        if touches.len() < elements.end {
            touches.resize(elements.end, Touch::Never);
        }
        for touch in &mut touches[elements] {
            let is_own = [Touch::Never, Touch::ReadBy(thread), Touch::WrittenBy(thread)].contains(touch);
            *touch = match *touch {
                _ if is_own && is_write => Touch::WrittenBy(thread),
                Touch::Never => Touch::ReadBy(thread),
                own if is_own => own,
                Touch::ReadBy(_) | Touch::ReadBySeveral if !is_write => Touch::ReadBySeveral,
                _ => {
                    return Err(RunError::Invalid(
                        "one thread writes an element that another touches".into(),
                    ));
                }
            };
        }
        Ok(())
    }

    /// An array on the stack is new each time that it is declared, and each thread has its own.
    pub fn forget(&mut self, array: &Value) {
        self.touched.remove(array);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::Elem;

    #[test]
    fn threads_may_share_only_what_none_writes() {
        let array = Value::new(Elem::F32, &[8.into()]);
        let second_thread = |first_writes: bool, elements: Range<usize>, second_writes: bool| {
            let mut races = Races::default();
            races.note(&array, 0..4, first_writes).unwrap();
            races.thread = 1;
            races.note(&array, elements, second_writes).is_ok()
        };
        assert!(second_thread(false, 0..4, false));
        assert!(second_thread(true, 4..8, true));
        assert!(!second_thread(true, 3..8, false));
        assert!(!second_thread(false, 3..8, true));
    }
}
