//! Divides a large file of Parquet or Avro among the subtasks, if no result depends on the order of its rows.
//!
//! Each part is a split with a position of its own, so it is stored and restored like a file. Text is never divided:
//! only reading it from the start tells for certain where a record begins.

use std::collections::BTreeMap;

use super::container::section_ends;
use super::file::TableFile;
use super::position::{Part, Position};
use super::{FileSource, Files};
use crate::error::{Result, bail};

/// Comes between a file's name and a part's. No name of a file has it.
const SEPARATOR: &str = "//";
const LEAST_PART_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 2 << 20 };

/// The name of the file that a split reads.
pub fn file_of(split: &str) -> &str {
    split.split_once(SEPARATOR).map_or(split, |(file, _)| file)
}

/// Divides each file that is more than half of a subtask's fair share. The smaller ones even out by themselves.
pub fn divide(source: &FileSource, mut files: Files) -> Result<Files> {
    if source.is_ordered || source.table.format.container().is_none() {
        return Ok(files);
    }
    let unread = || files.iter().filter(|(name, position)| !position.is_finished() && !source.is_pruned(name));
    let share = unread().map(|(_, position)| position.left()).sum::<u64>() / source.parallelism as u64;
    let large = unread().filter(|(_, position)| position.part.is_none() && position.left() > share / 2);
    for (name, whole) in Vec::from_iter(large.map(|(name, position)| (name.clone(), position.clone()))) {
        let count = (whole.size / LEAST_PART_BYTES).min(source.parallelism as u64);
        if count < 2 {
            continue;
        }
        let parts = parts_of(&whole, &section_ends(&TableFile::new(&source.table, &name)?, whole.size)?, count);
        if parts.len() > 1 {
            files.remove(&name);
            let split = |part: &Position| format!("{name}{SEPARATOR}rows {} to {}", part.offset + 1, part.end);
            files.extend(parts.into_iter().map(|part| (split(&part), part)));
        }
    }
    Ok(files)
}

/// What is unread of a file, in at most `count` parts of about one size.
fn parts_of(whole: &Position, section_ends: &[u64], count: u64) -> Vec<Position> {
    let Some(&rows) = section_ends.last().filter(|&&rows| rows > whole.offset) else { return Vec::new() };
    let (mut parts, mut start) = (Vec::new(), whole.offset);
    for parts_left in (1..=count).rev() {
        let wanted = start + (rows - start) / parts_left;
        let later = section_ends.iter().filter(|&&end| end > start);
        let Some(&end) = later.min_by_key(|end| end.abs_diff(wanted)) else { break };
        let bytes = (u128::from(whole.size) * u128::from(end - start) / u128::from(rows)) as u64;
        parts.push(Position { offset: start, end, part: Some(Part { start, bytes }), ..whole.clone() });
        start = end;
    }
    parts
}

/// Makes a file whole again if all that has been read of it lies before one place. Otherwise its parts stay.
pub fn rejoin(source: &FileSource, restored: Files) -> Result<Files> {
    let mut by_file = BTreeMap::<String, Vec<_>>::new();
    for (name, position) in restored {
        by_file.entry(file_of(&name).to_owned()).or_default().push((name, position));
    }
    let mut files = Files::new();
    for (file, mut parts) in by_file {
        parts.sort_by_key(|(_, position)| position.part.map(|part| part.start));
        let is_untouched = |position: &Position| position.part.is_some_and(|part| part.start == position.offset);
        let reached = parts.iter().position(|(_, position)| !position.is_finished()).unwrap_or(parts.len() - 1);
        if parts[reached + 1..].iter().all(|(_, position)| is_untouched(position)) {
            let (_, mut whole) = parts.swap_remove(reached);
            if whole.part.take().is_some() && !whole.is_finished() {
                whole.end = Position::UNKNOWN_END;
            }
            files.insert(file, whole);
        } else if source.is_ordered {
            bail!(
                State,
                "{} was being read in several parts at once, but the job now needs its rows in order, or watches \
                 it; undo that change, or start with --fresh",
                source.table.store.show(&file)
            );
        } else {
            files.extend(parts);
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_the_unread_rows_once_and_end_with_sections() {
        let parts = |offset: u64, section_ends: &[u64], count: u64| {
            let whole = Position { offset, end: Position::UNKNOWN_END, size: 1_000, ..Position::default() };
            Vec::from_iter(parts_of(&whole, section_ends, count).iter().map(|part| (part.offset, part.end)))
        };
        assert_eq!(parts(0, &[10, 20, 30, 40], 2), [(0, 20), (20, 40)]);
        assert_eq!(parts(15, &[10, 20, 30, 40], 8), [(15, 20), (20, 30), (30, 40)]);
        assert_eq!(parts(0, &[0, 1, 1, 40, 40], 4), [(0, 1), (1, 40)]);
        assert!(parts(40, &[40], 2).is_empty() && parts(0, &[], 2).is_empty());
    }

    #[test]
    fn a_part_is_stored_after_the_position_of_a_whole_file() {
        let whole = Position { offset: 5, end: 9, ..Position::default() };
        let stored = [whole.save(), vec![3, 0xac, 0x02]].concat();
        let loaded = Position::load(&stored).unwrap();
        assert_eq!(loaded.part.map(|part| (part.start, part.bytes)), Some((3, 300)));
        assert_eq!(loaded.save(), stored);
    }
}
