//! Reads topics. Each partition is a split, and no consumer group decides who reads which.

mod decoder;
mod group;
mod options;
mod reader;
mod scout;
mod split;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use rdkafka::Offset;
use serde::{Deserialize, Serialize};

use self::decoder::MessageDecoder;
use self::group::Group;
use self::options::Bound;
pub use self::options::ScanOptions;
use self::reader::KafkaReader;
use self::scout::Scout;
use super::Table;
use super::client::{self, Cluster, Consumer, Offsets, lock, offsets_at};
use super::properties::Reset;
use super::topics::Partition;
use crate::connector::{JobIdentity, Positions, ReaderContext, Scan, Source, SourceReader, Start};
use crate::error::{Result, bail, error};
use crate::state::{encode, load};

/// How far a partition has been read. Checkpoints hold it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Position {
    partition: Partition,
    next: i64,
    /// The first offset that a bounded scan does not read.
    stop: Option<i64>,
}

impl Position {
    fn load_all(positions: &Positions) -> Result<Vec<Self>> {
        positions.values().map(|bytes| load(&mut &bytes[..])).collect()
    }

    fn entry(&self) -> (String, Vec<u8>) {
        (self.partition.to_string(), encode(self))
    }
}

pub struct KafkaSource {
    table: Arc<Table>,
    scan: Scan,
    group: Option<Group>,
    /// Lives as long as the readers that share it.
    scout: Mutex<Weak<Scout>>,
}

impl KafkaSource {
    pub fn new(table: Arc<Table>, scan: &Scan) -> Result<Self> {
        let group = table.properties.group.clone().map(Group::named);
        let needs_group = |bound: &Option<Bound>| matches!(bound, Some(Bound::Group));
        if group.is_none() && (needs_group(&table.scan.start) || needs_group(&table.scan.stop)) {
            bail!(Invalid, "the mode 'group-offsets' needs option 'properties.group.id'");
        }
        Ok(Self { table, scan: scan.clone(), group, scout: Mutex::default() })
    }
}

impl Source for KafkaSource {
    fn location(&self) -> String {
        self.table.location()
    }

    fn is_bounded(&self) -> bool {
        self.table.scan.stop.is_some()
    }

    fn is_updating(&self) -> bool {
        self.table.layout.is_updating()
    }

    fn start(&self, start: &Start<'_>) -> Result<Positions> {
        let consumer = client::inspector(&self.table.properties, self.table.properties.group.as_deref())?;
        let positions = consumer.partitions(&self.table.topics).and_then(|partitions| {
            if partitions.is_empty() {
                tracing::warn!("no topic matches the pattern '{}'", self.table.topics);
            }
            Lookup { source: self, consumer: &consumer, partitions, job: start.job }.positions(start.restored)
        });
        client::dispose(consumer);
        positions
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        let positions = Position::load_all(context.positions)?;
        let mut shared = lock(&self.scout);
        let partitions = positions.iter().map(|position| position.partition.clone());
        let scout = shared.upgrade().map_or_else(|| Scout::start(&self.table, partitions.collect()), Ok)?;
        *shared = Arc::downgrade(&scout);
        let mut decoder = MessageDecoder::new(&self.table.layout, &self.scan)?;
        decoder.dead_letters = self.table.dead_letter_table.as_ref().map(|_| Vec::new());
        Ok(Box::new(KafkaReader::new(Arc::clone(&self.table), scout, decoder, positions, context)?))
    }

    fn on_checkpoint(&self, job: &JobIdentity, positions: &Positions) {
        if let (Some(group), Ok(positions)) = (&self.group, Position::load_all(positions))
            && self.table.properties.commits_offsets
        {
            group.commit(&self.table, job, positions.into_iter().map(|at| (at.partition, at.next)).collect());
        }
    }
}

/// Turns the startup and bounded modes into offsets.
struct Lookup<'a> {
    source: &'a KafkaSource,
    consumer: &'a Consumer,
    partitions: Vec<Partition>,
    job: &'a JobIdentity,
}

impl Lookup<'_> {
    fn positions(&self, restored: Option<&Positions>) -> Result<Positions> {
        let scan = &self.source.table.scan;
        let saved = restored.map_or(Ok(Vec::new()), Position::load_all)?;
        let mut saved: BTreeMap<_, _> = saved.into_iter().map(|at| (at.partition.clone(), at)).collect();
        if let (Some(group), true) = (&self.source.group, self.job.expects_no_progress) {
            group.check_unused(self.consumer, &self.partitions, self.job)?;
        }
        // A partition that has appeared since the job began is read whole.
        let starts = match restored {
            Some(_) => self.at(Offset::Beginning)?,
            None => self.starts(scan.start.as_ref().unwrap_or(&Bound::Group))?,
        };
        let stops = scan.stop.as_ref().map(|stop| self.stops(stop)).transpose()?;
        let positions = starts.into_iter().map(|(partition, start)| {
            let saved = saved.remove(&partition);
            let stop = stops.as_ref().map(|stops| saved.as_ref().and_then(|at| at.stop).unwrap_or(stops[&partition]));
            Position { next: saved.map_or(start, |at| at.next), stop, partition }.entry()
        });
        let positions = positions.collect();
        for gone in saved.values() {
            tracing::warn!("{} no longer exists; it was read up to offset {}", gone.partition, gone.next);
        }
        Ok(positions)
    }

    fn at(&self, place: Offset) -> Result<Offsets> {
        offsets_at(self.consumer, &self.partitions, place)
    }

    fn starts(&self, bound: &Bound) -> Result<Offsets> {
        let found = self.find(bound)?;
        let fallback = match (self.first_without(&found), self.source.table.properties.reset) {
            (None, _) => return Ok(found),
            (_, Reset::Earliest) => Offset::Beginning,
            (_, Reset::Latest) => Offset::End,
            (Some(partition), Reset::Fail) => {
                bail!(External, "{partition} has no committed offset, and 'properties.auto.offset.reset' is 'none'")
            }
        };
        Ok(self.at(fallback)?.into_iter().chain(found).collect())
    }

    fn stops(&self, bound: &Bound) -> Result<Offsets> {
        let found = self.find(bound)?;
        match self.first_without(&found) {
            Some(partition) => bail!(External, "option 'scan.bounded.mode' gives no offset to stop at in {partition}"),
            None => Ok(found),
        }
    }

    fn first_without(&self, offsets: &Offsets) -> Option<&Partition> {
        self.partitions.iter().find(|partition| !offsets.contains_key(partition))
    }

    /// The offsets that a mode gives, which may leave partitions out.
    fn find(&self, bound: &Bound) -> Result<Offsets> {
        match bound {
            Bound::Earliest => self.at(Offset::Beginning),
            Bound::Latest => self.at(Offset::End),
            // The end is asked for first, so that no message from that time on can lie before it.
            Bound::Time(time) => Ok(self.at(Offset::End)?.into_iter().chain(self.at(Offset::Offset(*time))?).collect()),
            Bound::Group => match &self.source.group {
                Some(group) => group.offsets(self.consumer, &self.partitions, self.job),
                None => Ok(Offsets::new()),
            },
            Bound::Specific(given) => match given.keys().find(|partition| !self.partitions.contains(partition)) {
                Some(partition) => Err(error!(External, "an offset is given for {partition}, which does not exist")),
                None => Ok(self.find(&Bound::Group)?.into_iter().chain(given.clone()).collect()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::testing::stored;

    #[test]
    fn the_stored_positions_are_read_under_their_names() {
        let at = |index, next, stop| Position { partition: Partition { topic: "orders".into(), index }, next, stop };
        let expected = [at(0, 5_000_000_000, None), at(1, 0, Some(7))];
        let positions = stored("kafka-positions", || expected.iter().map(Position::entry).collect());
        assert_eq!(Position::load_all(&positions).unwrap(), expected);
        assert!(positions.into_keys().eq(expected.map(|at| at.partition.to_string())));
    }
}
