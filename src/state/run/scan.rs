//! Reads a range of a run's records in order.

use std::ops::Range;

use super::partition::{IndexEntry, Partition};
use super::{CHECKSUM_BYTES, Position, Record, Run, encoded_records};
use crate::error::Result;
use crate::state::HashRange;

/// Blocks that follow each other are read together, up to this size.
const READ_BYTES: u64 = 256 << 10;

pub struct Scan<'a> {
    pub run: &'a Run,
    last_order: u64,
    /// What has not been read yet.
    partitions: &'a [Partition],
    blocks: std::vec::IntoIter<IndexEntry>,
    buffer: Vec<u8>,
    /// Where the records are in the buffer that have not been visited: in the current block, and in later ones.
    records: Range<usize>,
    later_records: std::vec::IntoIter<Range<usize>>,
    /// The current record's position, and its place in the buffer.
    current: Option<(Position, Range<usize>)>,
}

impl<'a> Scan<'a> {
    /// The range must not be empty.
    pub fn new(run: &'a Run, range: HashRange) -> Result<Self> {
        let (start, partitions) = (Position::of_key(range.first_order()), &run.directory.partitions);
        let first = partitions.partition_point(|partition| partition.first <= start).saturating_sub(1);
        let mut blocks = run.index_of(&partitions[first])?;
        blocks.drain(..blocks.partition_point(|(first, _)| *first <= start).saturating_sub(1));
        let mut scan = Self {
            run,
            last_order: range.last_order(),
            partitions: &partitions[first + 1..],
            blocks: blocks.into_iter(),
            buffer: Vec::new(),
            records: 0..0,
            later_records: Default::default(),
            current: None,
        };
        scan.advance()?;
        while scan.position().is_some_and(|position| position < start) {
            scan.advance()?;
        }
        Ok(scan)
    }

    /// That of the current record, until the range ends.
    #[inline]
    pub fn position(&self) -> Option<Position> {
        self.current.as_ref().map(|(position, _)| *position)
    }

    #[inline]
    pub fn encoded(&self) -> &[u8] {
        &self.buffer[self.current.as_ref().expect("the scan has not ended").1.clone()]
    }

    #[inline]
    pub fn record(&self) -> Result<Record<'_>> {
        Record::read(self.encoded())
    }

    pub fn advance(&mut self) -> Result<()> {
        if self.records.is_empty() {
            if self.later_records.len() == 0 {
                self.read_blocks()?;
            }
            self.records = self.later_records.next().unwrap_or_default();
        }
        let next = encoded_records(&self.buffer[self.records.clone()]).next();
        self.current = next.filter(|(position, _)| position.order <= self.last_order).map(|(position, encoded)| {
            let start = self.records.start;
            self.records.start += encoded.len();
            (position, start..self.records.start)
        });
        Ok(())
    }

    fn read_blocks(&mut self) -> Result<()> {
        if self.blocks.len() == 0
            && let Some(partition) = self.partitions.split_off_first()
        {
            self.blocks = self.run.index_of(partition)?.into_iter();
        }
        let Some((_, first)) = self.blocks.next() else { return Ok(()) };
        let (mut extents, mut whole) = (vec![first], first);
        while let Some(&(position, next)) = self.blocks.as_slice().first()
            && next.offset == whole.end()
            && position.order <= self.last_order
            && whole.length < READ_BYTES
        {
            self.blocks.next();
            extents.push(next);
            whole.length += next.length;
        }
        self.run.file.read(self.run.in_file(whole), &mut self.buffer)?;
        let checked = extents.into_iter().map(|extent| {
            let block = (extent.offset - whole.offset) as usize..(extent.end() - whole.offset) as usize;
            self.run.unseal(extent, &self.buffer[block.clone()])?;
            Ok(block.start..block.end - CHECKSUM_BYTES)
        });
        self.later_records = checked.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(())
    }
}
