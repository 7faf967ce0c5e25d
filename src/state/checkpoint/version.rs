//! The one version of all that jobs store, and the JSON files that carry it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Folder;
use crate::error::{Result, bail, error};

/// A manifest's version is also that of the snapshots, positions and output that it names.
///
/// Each version only adds to the one before, in forms that tell themselves apart, so one reader serves all.
pub const VERSION: u64 = 3;

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// Refuses what a later release has stored.
pub fn check(version: u64) -> Result<()> {
    if version > VERSION {
        bail!(State, "it has format version {version}, and this release reads up to {VERSION}; it needs a newer weir");
    }
    Ok(())
}

pub fn write(folder: &Folder, name: &str, content: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(&Versioned { version: VERSION, content });
    folder.write(name, vec![json.map_err(|cause| error!(Internal, "cannot write {name}: {cause}"))?.into()])
}

/// The version is read first, as all else may differ in a later one.
pub fn read<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Anything {
        version: u64,
    }
    let (bytes, damaged) = (folder.read(name)?, |cause| error!(State, "{folder}/{name} is damaged: {cause}"));
    let Anything { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
    check(version).map_err(|newer| newer.at(format_args!("{folder}/{name}")))?;
    serde_json::from_slice(&bytes).map_err(damaged)
}
