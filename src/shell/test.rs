//! `weir test`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::report::Failure;
use super::screen;
use super::script::{self, Part};
use super::terminal::Stream;
use super::text::{Style, counted, printable};
use crate::connector::fixture::{Comparison, Difference, Fixtures};
use crate::error::{Result, bail};
use crate::session::Session;

/// Each folder is one test, with a session of its own. One that fails keeps no other from running.
pub async fn run(
    open_session: impl Fn() -> Result<Session>,
    parts: &[Part],
    folders: &[PathBuf],
    is_for_people: bool,
) -> Result<()> {
    let mut failed = 0;
    for folder in folders {
        let (has_passed, details) = match run_one(open_session()?, parts, folder).await {
            Ok(comparisons) => {
                let mut differences = comparisons.iter().filter_map(|comparison| comparison.difference.as_ref());
                (
                    differences.all(|difference| difference.surplus.is_empty()),
                    comparisons.iter().map(describe).collect(),
                )
            }
            Err(failure) => {
                failure.during(folder.display()).report(is_for_people);
                (false, String::new())
            }
        };
        let verdict = if has_passed { painted(Style::Green, "ok") } else { painted(Style::Red, "FAILED") };
        screen::print_styled(&format!("{}: {verdict}\n{details}", folder.display()))?;
        failed += u64::from(!has_passed);
    }
    if failed > 0 {
        bail!(Data, "{failed} of {} failed", counted(folders.len() as u64, "test"));
    }
    Ok(())
}

async fn run_one(mut session: Session, parts: &[Part], folder: &Path) -> Result<Vec<Comparison>, Failure> {
    let fixtures = Arc::new(Fixtures::open(folder)?);
    session.use_fixtures(Arc::clone(&fixtures))?;
    for (part, statement) in script::begin(&mut session, parts)? {
        if let Err(error) = session.run_in_test(statement, &fixtures).await {
            // An error about an option may quote a placeholder, which is nowhere in the script.
            let unset = fixtures.unset_variables();
            if !unset.is_empty() && error.message().contains("option '") {
                tracing::info!("placeholders stand for {}; give --var if an option needs a value", unset.join(", "));
            }
            return Err(part.failure(error));
        }
    }
    Ok(fixtures.compare()?)
}

/// A line for the table, and one for each row that is missing or unexpected.
fn describe(Comparison { table, rows, difference }: &Comparison) -> String {
    let start = format!("  {table}: {}", counted(*rows as u64, "row"));
    let Some(Difference { file, surplus }) = difference else { return format!("{start}, not compared\n") };
    if surplus.is_empty() {
        return format!("{start}, as expected\n");
    }
    let total = |sign: i64| surplus.values().map(|copies| (copies * sign).max(0)).sum::<i64>();
    let mut text = format!("{start}; against {file}, {} missing (-) and {} unexpected (+)\n", total(-1), total(1));
    for (row, &copies) in surplus {
        let (style, sign) = if copies < 0 { (Style::Red, '-') } else { (Style::Green, '+') };
        let line = format!("  {}\n", painted(style, &format!("{sign} {}", printable(row))));
        text += &line.repeat(copies.unsigned_abs() as usize);
    }
    text
}

fn painted(style: Style, text: &str) -> String {
    if Stream::Out.is_terminal() { style.paint(text).into_owned() } else { text.to_owned() }
}
