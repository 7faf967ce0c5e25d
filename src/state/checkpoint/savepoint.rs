//! Checkpoints that stand alone in a folder of their own.

use super::{Folder, Manifest, Status};
use crate::error::{Result, bail};

const MANIFEST: &str = "savepoint.json";

/// Copies a checkpoint, with every file that it needs, from a job's folder.
pub fn write_savepoint(manifest: &Manifest, from: &Folder, to: &Folder) -> Result<()> {
    if to.exists(MANIFEST)? {
        bail!(Invalid, "{to} already holds a savepoint");
    }
    for file in manifest.files() {
        to.write(file, vec![from.read(file)?])?;
    }
    manifest.segments().try_for_each(|segment| to.read_segment(segment).map(drop))?;
    Manifest { status: Status::Unfinished, ..manifest.clone() }.write(to, MANIFEST)
}

pub fn read_savepoint(folder: &Folder) -> Result<Manifest> {
    if !folder.exists(MANIFEST)? {
        bail!(Invalid, "{folder} is not a savepoint: it has no {MANIFEST}");
    }
    Manifest::read(folder, MANIFEST)
}
