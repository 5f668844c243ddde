//! Identity of IR objects: serial numbers for named things, fingerprints for structures.
//!
//! Neither may reach the output. Only the relative order of serial numbers is reproducible.

use std::hash::{Hash, Hasher};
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
    let mut state = Fingerprinter(0x6a09_e667_f3bc_c908_b2fb_1366_ea95_7d3e);
    structure.hash(&mut state);
    state.0
}

struct Fingerprinter(u128);

impl Hasher for Fingerprinter {
    fn finish(&self) -> u64 {
        self.0 as u64
    }

    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.write_u64(u64::from_le_bytes(word));
        }
    }

    fn write_u64(&mut self, word: u64) {
        // Each round is a bijection of the state, and two of them spread every bit over all 128.
        const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        self.0 ^= u128::from(word);
        for _ in 0..2 {
            self.0 = self.0.wrapping_mul(ODD);
            self.0 ^= self.0 >> 67;
        }
    }
}
