//! A thread that asks the broker what the partitions hold, so that readers never wait for the network.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::Offset;

use crate::connector::kafka::Table;
use crate::connector::kafka::client::{self, Cluster, Consumer, lock, offsets_at};
use crate::connector::kafka::topics::Partition;
use crate::error::{ErrorKind, Result};

pub const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

/// The offsets that each partition holds, those in open transactions too.
pub struct Survey {
    /// The answer is no older than this.
    pub asked_at: Instant,
    pub offsets: BTreeMap<Partition, Range<i64>>,
}

pub struct Scout {
    latest: Mutex<Option<Result<Arc<Survey>>>>,
    readers: Mutex<Vec<Waker>>,
    requests: mpsc::Sender<Instant>,
}

impl Scout {
    /// The thread ends once the scout is dropped.
    pub fn start(table: &Arc<Table>, partitions: Vec<Partition>) -> Result<Arc<Self>> {
        let (requests, inbox) = mpsc::channel();
        let scout = Arc::new(Self { latest: Mutex::default(), readers: Mutex::default(), requests });
        let consumer = client::inspector(&table.properties, None)?;
        let surveyor = Surveyor { table: Arc::clone(table), consumer, partitions, discovered_at: Instant::now() };
        let audience = Arc::downgrade(&scout);
        thread::spawn(move || surveyor.run(&audience, &inbox));
        Ok(scout)
    }

    /// Wakes a reader after each survey.
    pub fn subscribe(&self, reader: Waker) {
        lock(&self.readers).push(reader);
    }

    /// Asks for a survey that begins at this time or later.
    pub fn request(&self, since: Instant) {
        self.requests.send(since).ok();
    }

    /// Fails only if the fault will not pass.
    pub fn latest(&self) -> Result<Option<Arc<Survey>>> {
        lock(&self.latest).clone().transpose()
    }
}

struct Surveyor {
    table: Arc<Table>,
    consumer: Consumer,
    partitions: Vec<Partition>,
    discovered_at: Instant,
}

impl Surveyor {
    fn run(mut self, scout: &Weak<Scout>, requests: &mpsc::Receiver<Instant>) {
        let mut in_outage = false;
        loop {
            let asked_at = Instant::now();
            let survey = self.survey(asked_at);
            let Some(scout) = scout.upgrade() else { return };
            match survey {
                Err(error) if error.kind() == ErrorKind::Transient => {
                    tracing::warn!("{error}; trying again");
                    in_outage = true;
                }
                survey => {
                    if std::mem::take(&mut in_outage) && survey.is_ok() {
                        tracing::info!("Kafka at {} answers again", self.table.properties.servers());
                    }
                    *lock(&scout.latest) = Some(survey.map(Arc::new));
                    lock(&scout.readers).iter().for_each(Waker::wake_by_ref);
                }
            }
            drop(scout);
            let remaining = || SURVEY_INTERVAL.saturating_sub(asked_at.elapsed());
            while requests.recv_timeout(remaining()).is_ok_and(|since| since <= asked_at) {}
        }
    }

    fn survey(&mut self, asked_at: Instant) -> Result<Survey> {
        self.consumer.serve_events();
        if self.table.scan.discovery_interval.is_some_and(|interval| self.discovered_at.elapsed() >= interval) {
            self.partitions.extend(self.consumer.partitions(&self.table.topics)?);
            self.partitions.sort();
            self.partitions.dedup();
            self.discovered_at = asked_at;
        }
        let beginnings = offsets_at(&self.consumer, &self.partitions, Offset::Beginning)?;
        let ends = offsets_at(&self.consumer, &self.partitions, Offset::End)?;
        let ranges = beginnings.into_iter().zip(ends.into_values());
        Ok(Survey { asked_at, offsets: ranges.map(|((partition, start), end)| (partition, start..end)).collect() })
    }
}
