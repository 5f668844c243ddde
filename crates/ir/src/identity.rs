//! Identity of IR objects: serial numbers for named things, fingerprints for structures.
//!
//! Neither may reach the output. Only the relative order of serial numbers is reproducible.

use siphasher::sip128::{Hasher128, SipHasher13};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Makes a handle compare, order and hash by the `serial` of what it points to.
macro_rules! identified_by_serial {
    ($handle:ty) => {
        impl PartialEq for $handle {
            fn eq(&self, other: &Self) -> bool {
                self.0.serial == other.0.serial
            }
        }
        impl Ord for $handle {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                self.0.serial.cmp(&other.0.serial)
            }
        }
        crate::identity::derive_rest!($handle, serial);
    };
}

/// Makes a handle compare and hash by `fingerprint`, in constant time however much it shares.
/// The order is structural, so that it does not depend on absolute serial numbers.
macro_rules! identified_by_fingerprint {
    ($handle:ty, $($field:ident),*) => {
        impl PartialEq for $handle {
            fn eq(&self, other: &Self) -> bool {
                self.0.fingerprint == other.0.fingerprint
            }
        }
        impl Ord for $handle {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                if self == other {
                    return std::cmp::Ordering::Equal;
                }
                ($(&self.0.$field),*).cmp(&($(&other.0.$field),*))
            }
        }
        crate::identity::derive_rest!($handle, fingerprint);
    };
}

macro_rules! derive_rest {
    ($handle:ty, $key:ident) => {
        impl Eq for $handle {}
        impl PartialOrd for $handle {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }
        impl std::hash::Hash for $handle {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.0.$key.hash(state);
            }
        }
    };
}

pub(crate) use {derive_rest, identified_by_fingerprint, identified_by_serial};

/// 128 bits, so that equal fingerprints can stand for equal structures.
pub(crate) fn fingerprint(structure: &impl Hash) -> u128 {
    let mut hasher = SipHasher13::new();
    structure.hash(&mut hasher);
    hasher.finish128().as_u128()
}
