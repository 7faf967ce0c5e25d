//! Reads the snapshots of format versions 1 and 2, in which a keyed store is a log of changes.
//!
//! The log is a full snapshot and then the changes of each later checkpoint, in chunks of whole records. Replaying it in
//! order gives the state. Each entry then counts as changed, so the next checkpoint has it in a run.

use serde::Deserialize;

use super::run::Stamps;
use super::share::order_of;
use super::{HashRange, Share, codec};
use crate::data::Key;
use crate::data::time::Millis;
use crate::error::Result;

/// `window` is 0 in a store that has no windows.
#[derive(Deserialize)]
enum Record<'a> {
    /// The entry's value follows, after a four-byte length.
    Put {
        window: Millis,
        key: &'a [u8],
        timer: Option<Millis>,
        written: Option<Millis>,
    },
    Remove {
        window: Millis,
        key: &'a [u8],
    },
    /// Removes all of the writer's keys from a window.
    DropWindow {
        window: Millis,
    },
}

pub enum Change<'a> {
    Put(Key<'a>, Stamps, &'a [u8]),
    Remove(Key<'a>),
    RemoveAll(HashRange),
}

/// Calls `apply` with each change in a chunk that concerns the share, and with its window.
pub fn replay<'a>(
    mut chunk: &'a [u8],
    share: &Share,
    mut apply: impl FnMut(Millis, Change<'a>) -> Result<()>,
) -> Result<()> {
    let owned = share.hashes();
    while !chunk.is_empty() {
        let (window, change) = match codec::load(&mut chunk)? {
            Record::Put { window, key, timer, written } => {
                let stamps = Stamps { timers: [timer, None], written };
                (window, Change::Put(Key::new(key), stamps, codec::load_sized(&mut chunk)?))
            }
            Record::Remove { window, key } => (window, Change::Remove(Key::new(key))),
            Record::DropWindow { window } => (window, Change::RemoveAll(owned)),
        };
        match change {
            Change::Put(key, ..) | Change::Remove(key) if !owned.contains(order_of(key)) => {}
            change => apply(window, change)?,
        }
    }
    Ok(())
}
