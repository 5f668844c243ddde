//! Internal to kilnc: target-independent IR optimisations.
