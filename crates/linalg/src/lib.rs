//! Internal to kilnc: op definitions in index notation, and MLIR export.
