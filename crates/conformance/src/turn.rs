//! There are too many pairs of a case and a setup to run them all, so some take turns. The commit chooses which.

use std::process::Command;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Number(u64),
    /// Every choice is taken.
    All,
}

impl Turn {
    /// `KILNC_TURN`, or else the commit's.
    pub fn current() -> Turn {
        static CURRENT: OnceLock<Turn> = OnceLock::new();
        *CURRENT.get_or_init(|| match std::env::var("KILNC_TURN").as_deref() {
            Ok("all") => Turn::All,
            Ok(text) => Turn::Number(text.parse().expect("KILNC_TURN is a number or `all`")),
            Err(_) => Turn::Number(number_of_commit().unwrap_or(0)),
        })
    }

    /// One of the choices, which changes with the turn and with the name of what chooses.
    pub fn choose<T>(self, chooser: &str, mut choices: Vec<T>) -> Vec<T> {
        let Turn::Number(number) = self else { return choices };
        let mut random = fastrand::Rng::with_seed(number);
        for byte in chooser.bytes() {
            random = fastrand::Rng::with_seed(random.u64(..) ^ u64::from(byte));
        }
        vec![choices.swap_remove(random.usize(..choices.len()))]
    }
}

/// From the hash of the commit's `crates` folder, so that the same code has the same turn after a rebase or a new
/// message. A source archive has no commit.
fn number_of_commit() -> Option<u64> {
    let mut git = Command::new("git");
    git.args(["rev-parse", "HEAD:crates"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let hash = String::from_utf8(git.output().ok()?.stdout).ok()?;
    u64::from_str_radix(hash.get(..6)?, 16).ok()
}

/// The setting that repeats the turn.
impl std::fmt::Display for Turn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Turn::Number(number) => write!(f, "KILNC_TURN={number}"),
            Turn::All => write!(f, "KILNC_TURN=all"),
        }
    }
}
