//! `weir check`.

use std::path::Path;

use super::report::Failure;
use super::script;
use super::text::counted;
use crate::error::{Result, bail};
use crate::session::{Finding, Session};

pub fn run(session: Session, file: &Path, is_for_people: bool) -> Result<()> {
    let sql = &script::read(file)?;
    let (findings, mut wrong, mut unchecked) = (session.check(sql), 0, 0);
    for finding in &findings {
        match finding {
            Finding::Fine => {}
            Finding::Wrong(errors) => {
                for error in errors {
                    Failure::within(error.clone(), sql).in_file(file.display()).report(is_for_people);
                }
                wrong += 1;
            }
            Finding::Unchecked(reason) => {
                tracing::warn!("{}, {}", file.display(), reason.clone().at("not checked"));
                unchecked += 1;
            }
        }
    }
    let all = counted(findings.len() as u64, "statement");
    match (wrong, unchecked) {
        (0, 0) => tracing::info!("no mistake in {all}"),
        (0, _) => tracing::info!("no mistake was found, but {unchecked} of {all} could not be checked"),
        _ => bail!(Invalid, "{wrong} of {all} would not run"),
    }
    Ok(())
}
