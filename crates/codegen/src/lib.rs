//! Internal to kilnc: schedules IR, plans its memory and prints C.
