//! `weir state`.

use std::collections::BTreeSet;
use std::path::Path;

use crate::data::time;
use crate::error::{ErrorKind, Result, bail, suggestion};
use crate::session::Rows;
use crate::spill::SpillFolder;
use crate::state::checkpoint::{Folder, JobState, Manifest, StateDir, Status, write_savepoint};

pub fn list(folder: &Path) -> Result<Rows> {
    let places = |places: &BTreeSet<String>| Some(Vec::from_iter(places.iter().cloned()).join(", "));
    let row = |(id, manifest): (String, Result<Manifest>)| match manifest {
        Err(damage) => [Some(id), None, Some(damage.to_string()), None, None, None, None, None],
        Ok(manifest) => [
            Some(id),
            manifest.job.name.clone(),
            Some(if manifest.status == Status::Unfinished { "unfinished" } else { "finished" }.to_owned()),
            Some(manifest.checkpoint.to_string()),
            Some(time::display(manifest.taken_at)),
            Some(manifest.segments().map(|segment| segment.length).sum::<u64>().to_string()),
            places(&manifest.job.sources),
            places(&manifest.job.sinks),
        ],
    };
    let names = ["job id", "job name", "status", "checkpoint", "taken at (UTC)", "bytes", "sources", "sinks"];
    Rows::of_text(names, StateDir::at(folder)?.jobs()?.into_iter().map(row).collect())
}

pub fn copy_out(folder: &Path, id: &str, savepoint: &Path) -> Result<()> {
    let state_dir = StateDir::at(folder)?;
    let jobs = state_dir.jobs()?;
    let Some((_, manifest)) = jobs.iter().find(|(known, _)| known == id) else {
        bail!(
            Invalid,
            "there is no job '{id}' in {}{}",
            Folder::at(folder)?,
            suggestion(id, jobs.iter().map(|(id, _)| id))
        );
    };
    let (manifest, target) = (manifest.clone()?, Folder::at(savepoint)?);
    if manifest.status != Status::Unfinished {
        bail!(Invalid, "job '{id}' has finished, and keeps no state");
    }
    let source = state_dir.job_folder(id);
    let is_replaced = || matches!(JobState::latest(&source), Ok(Some(latest)) if latest.label() != manifest.label());
    match write_savepoint(&manifest, &source, &target, &SpillFolder::new(None)) {
        Err(error) if error.kind() == ErrorKind::State && is_replaced() => {
            bail!(Transient, "job '{id}' replaced its checkpoint during the copy. Try again, or stop the job first")
        }
        written => written?,
    }
    tracing::info!("checkpoint {} is now the savepoint {target}", manifest.checkpoint);
    Ok(())
}
