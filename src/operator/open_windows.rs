//! For operators whose rows already carry the end of their window.

use std::collections::BTreeMap;

use chrono_tz::Tz;

use super::Context;
use super::window::closes_at;
use crate::data::Batch;
use crate::data::time::{self, Millis};

/// Groups a batch's rows by the end of their window, and drops those whose window had closed.
pub fn rows_by_open_window(
    batch: &Batch,
    window_end: usize,
    zone: Option<Tz>,
    context: &mut Context<'_>,
) -> impl Iterator<Item = (Millis, Vec<u32>)> + use<> {
    let mut windows = BTreeMap::new();
    for (row, &end) in time::millis(batch.column(window_end)).values().iter().enumerate() {
        let (closing, rows) = windows.entry(end).or_insert_with(|| (closes_at(end, zone), Vec::new()));
        if batch.watermark_at(row, context.watermark) < *closing {
            rows.push(row as u32);
        } else {
            context.count_late(1);
        }
    }
    windows.into_iter().map(|(end, (_, rows))| (end, rows)).filter(|(_, rows)| !rows.is_empty())
}
