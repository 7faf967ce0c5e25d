//! A table on disk that is written in sorted runs, and read once in the order of its keys: an external merge sort.
//!
//! It is for rows on their way out of a job, which nobody looks up and no checkpoint holds in this form.

use std::iter::Peekable;

use bytes::{Buf, BufMut, Bytes};

use super::SpillFolder;
use super::blocks::{Block, BlockWriter};
use crate::error::Result;

/// Reading holds one block of each run.
const BLOCK_BYTES: usize = 64 << 10;
/// A run is merged with the newer ones once they are this many times its size. So there are few runs, and an entry
/// is written again only a few times.
const MERGE_RATIO: usize = 3;

/// A key and its value.
#[derive(Clone)]
pub struct Entry {
    bytes: Bytes,
    key_length: usize,
}

impl Entry {
    /// The value is its parts, end to end.
    pub fn new(key: &[u8], value: [&[u8]; 2]) -> Self {
        Self { bytes: [key, value[0], value[1]].concat().into(), key_length: key.len() }
    }

    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_length]
    }

    pub fn value(&self) -> &[u8] {
        &self.bytes[self.key_length..]
    }

    fn append_to(&self, block: &mut Vec<u8>) {
        block.put_u64_le(self.key_length as u64);
        block.put_u64_le(self.bytes.len() as u64);
        block.put_slice(&self.bytes);
    }

    fn take_from(block: &mut Bytes) -> Self {
        let key_length = block.get_u64_le() as usize;
        let length = block.get_u64_le() as usize;
        Self { bytes: block.split_to(length), key_length }
    }
}

/// Makes one entry, or none, of an older and a newer one with the same key.
pub type Combine = fn(Entry, Entry) -> Option<Entry>;

type Entries<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

pub struct SortedRuns {
    folder: SpillFolder,
    combine: Combine,
    /// The oldest is first.
    runs: Vec<Run>,
}

struct Run {
    blocks: Vec<Block>,
    bytes: usize,
}

impl SortedRuns {
    pub fn new(folder: SpillFolder, combine: Combine) -> Self {
        Self { folder, combine, runs: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The size on disk.
    pub fn bytes(&self) -> usize {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Adds entries whose keys rise strictly.
    pub fn add(&mut self, entries: impl Iterator<Item = Entry>) -> Result<()> {
        self.runs.push(Run::write(&self.folder, entries.map(Ok))?);
        let newer_bytes = |run: usize| self.runs[run + 1..].iter().map(|newer| newer.bytes).sum::<usize>();
        if let Some(first) =
            (0..self.runs.len() - 1).find(|&run| MERGE_RATIO * self.runs[run].bytes <= newer_bytes(run))
        {
            let merged = Run::write(&self.folder, merge(self.runs[first..].iter().map(Run::entries), self.combine))?;
            self.runs.truncate(first);
            self.runs.push(merged);
        }
        Ok(())
    }

    /// All entries in order, with the newest ones, which are still in memory and whose keys rise strictly.
    pub fn merged<'a>(&'a self, newest: impl Iterator<Item = Entry> + 'a) -> impl Iterator<Item = Result<Entry>> + 'a {
        let newest: Entries<'a> = Box::new(newest.map(Ok));
        merge(self.runs.iter().map(Run::entries).chain([newest]), self.combine)
    }
}

impl Run {
    fn write(folder: &SpillFolder, entries: impl Iterator<Item = Result<Entry>>) -> Result<Self> {
        let mut writer = BlockWriter::create(folder)?;
        let mut run = Self { blocks: Vec::new(), bytes: 0 };
        let mut block = Vec::new();
        let mut entries = entries.peekable();
        while let Some(entry) = entries.next() {
            entry?.append_to(&mut block);
            if block.len() >= BLOCK_BYTES || entries.peek().is_none() {
                run.blocks.push(writer.append(&block)?);
                run.bytes += block.len();
                block.clear();
            }
        }
        Ok(run)
    }

    fn entries(&self) -> Entries<'_> {
        let mut blocks = self.blocks.iter();
        let mut block = Bytes::new();
        Box::new(std::iter::from_fn(move || {
            if block.is_empty() {
                block = match blocks.next()?.read() {
                    Ok(next) => next,
                    Err(error) => return Some(Err(error)),
                };
            }
            Some(Ok(Entry::take_from(&mut block)))
        }))
    }
}

/// The runs come oldest first.
fn merge<'a>(runs: impl Iterator<Item = Entries<'a>>, combine: Combine) -> impl Iterator<Item = Result<Entry>> {
    let mut runs: Vec<_> = runs.map(Iterator::peekable).collect();
    std::iter::from_fn(move || next_entry(&mut runs, combine).transpose())
}

fn next_entry(runs: &mut [Peekable<Entries<'_>>], combine: Combine) -> Result<Option<Entry>> {
    if let [only] = runs {
        return only.next().transpose();
    }
    loop {
        let mut lowest: Option<&Entry> = None;
        for head in runs.iter_mut().filter_map(Peekable::peek) {
            let head = head.as_ref().map_err(Clone::clone)?;
            if lowest.is_none_or(|lowest| head.key() < lowest.key()) {
                lowest = Some(head);
            }
        }
        let Some(lowest) = lowest.cloned() else { return Ok(None) };
        let has_lowest_key = |head: &Result<Entry>| head.as_ref().is_ok_and(|head| head.key() == lowest.key());
        let mut combined = None;
        for newer in runs.iter_mut().filter_map(|run| run.next_if(has_lowest_key)) {
            combined = match combined {
                Some(older) => combine(older, newer?),
                None => Some(newer?),
            };
        }
        if combined.is_some() {
            return Ok(combined);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_key_comes_once_with_its_newest_value_and_the_runs_stay_few() {
        let parent = tempfile::tempdir().unwrap();
        let mut runs = SortedRuns::new(SpillFolder::new(Some(parent.path())), |_, newer| Some(newer));
        let mut rng = StdRng::seed_from_u64(1);
        let mut expected = BTreeMap::new();
        for round in 0..100 {
            let run: BTreeMap<_, _> = (0..300).map(|_| (rng.random::<u16>().to_be_bytes(), [round; 40])).collect();
            runs.add(run.iter().map(|(key, value)| Entry::new(key, [value, &[]]))).unwrap();
            expected.extend(run);
            assert!(runs.runs.len() <= 16);
        }
        let read =
            runs.merged(std::iter::empty()).map(Result::unwrap).map(|entry| [entry.key(), entry.value()].concat());
        assert!(read.eq(expected.iter().map(|(key, value)| [&key[..], value].concat())));
    }
}
