//! Bytes that a release has stored, for tests that a later one reads them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::checkpoint::version::VERSION;

pub type Parts = BTreeMap<String, Vec<u8>>;

/// A path below `tests/savepoint`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/savepoint").join(name)
}

/// What `make` gave in format version 1. With `WEIR_WRITE_SAVEPOINT` set, this version's is added if it is missing.
pub fn stored(name: &str, make: impl FnOnce() -> Parts) -> Parts {
    let [first, current] = [1, VERSION].map(|version| fixture(&format!("{version}-parts/{name}.json")));
    if std::env::var_os("WEIR_WRITE_SAVEPOINT").is_some() && !current.exists() {
        let texts: BTreeMap<_, _> = make().into_iter().map(|(key, bytes)| (key, hex::encode(bytes))).collect();
        fs::write(current, serde_json::to_string_pretty(&texts).unwrap() + "\n").unwrap();
    }
    let texts: BTreeMap<String, String> = serde_json::from_slice(&fs::read(first).unwrap()).unwrap();
    texts.into_iter().map(|(key, text)| (key, hex::decode(text).unwrap())).collect()
}
