//! `weir state`.

use std::collections::BTreeSet;
use std::path::Path;

use crate::data::time;
use crate::error::{ErrorKind, Result, bail, suggestion};
use crate::session::Rows;
use crate::spill::SpillFolder;
use crate::state::checkpoint::{Folder, JobState, Manifest, StateDir, Status, write_savepoint};

/// A job's id, and its newest checkpoint.
type SavedJob = (String, Result<Manifest>);

/// The job with this id, or else all with this name. There is at least one.
fn find(folder: &Path, wanted: &str) -> Result<Vec<SavedJob>> {
    let name_of = |(_, manifest): &SavedJob| manifest.as_ref().ok().and_then(|manifest| manifest.job.name.clone());
    let mut jobs = StateDir::at(folder)?.jobs()?;
    let (ids, names): (Vec<_>, Vec<_>) = jobs.iter().map(|job| (job.0.clone(), name_of(job))).unzip();
    if ids.iter().any(|id| id == wanted) {
        jobs.retain(|(id, _)| id == wanted);
    } else {
        jobs.retain(|job| name_of(job).as_deref() == Some(wanted));
    }
    if jobs.is_empty() {
        let hint = suggestion(wanted, ids.iter().chain(names.iter().flatten()));
        bail!(Invalid, "there is no job '{wanted}' in {}{hint}", Folder::at(folder)?);
    }
    Ok(jobs)
}

/// Lists all jobs, or those with one id or name.
pub fn list(folder: &Path, wanted: Option<&str>) -> Result<Rows> {
    let places = |places: &BTreeSet<String>| Some(Vec::from_iter(places.iter().cloned()).join(", "));
    let row = |(id, manifest): SavedJob| match manifest {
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
    let jobs = wanted.map_or_else(|| StateDir::at(folder)?.jobs(), |wanted| find(folder, wanted))?;
    Rows::of_text(names, jobs.into_iter().map(row).collect())
}

pub fn copy_out(folder: &Path, wanted: &str, savepoint: &Path) -> Result<()> {
    let mut jobs = find(folder, wanted)?;
    jobs.retain(|(_, manifest)| !manifest.as_ref().is_ok_and(|manifest| manifest.status != Status::Unfinished));
    let (id, manifest) = match &jobs[..] {
        [] => bail!(Invalid, "job '{wanted}' has finished, and keeps no state"),
        [only] => only,
        several => {
            let ids: Vec<_> = several.iter().map(|(id, _)| id.as_str()).collect();
            bail!(Invalid, "several unfinished jobs are named '{wanted}'; give one of their ids: {}", ids.join(", "))
        }
    };
    let (manifest, target) = (manifest.clone()?, Folder::at(savepoint)?);
    let source = StateDir::at(folder)?.job_folder(id);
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
