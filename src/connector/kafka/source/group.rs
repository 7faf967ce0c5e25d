//! The consumer group's offsets. A job starts from them, and then only reports its progress there.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};

use crate::connector::JobIdentity;
use crate::connector::kafka::Table;
use crate::connector::kafka::client::{self, Cluster, Consumer, Offsets, partition_list, read_list};
use crate::connector::kafka::topics::Partition;
use crate::error::{Result, bail};

/// How long a checkpoint waits for its offsets to be committed.
const COMMIT_WAIT: Duration = Duration::from_secs(2);

pub struct Group {
    name: String,
    /// Locked while a commit is under way.
    committer: Arc<Mutex<Option<Consumer>>>,
}

/// The text committed with each offset, by which a job knows its own.
fn signature(job: &JobIdentity) -> String {
    format!("weir:{}", job.job)
}

impl Group {
    pub fn named(name: String) -> Self {
        Self { name, committer: Arc::default() }
    }

    /// The offsets to start at. A fresh start ignores those that the job committed itself.
    pub fn offsets(&self, consumer: &Consumer, partitions: &[Partition], job: &JobIdentity) -> Result<Offsets> {
        let committed = self.committed(consumer, partitions)?.into_iter();
        let usable = committed.filter(|(.., text)| !job.fresh || *text != signature(job));
        Ok(usable.map(|(partition, offset, _)| (partition, offset)).collect())
    }

    /// Fails if the job has committed offsets before.
    pub fn check_unused(&self, consumer: &Consumer, partitions: &[Partition], job: &JobIdentity) -> Result<()> {
        let committed = self.committed(consumer, partitions)?;
        if let Some((partition, offset, _)) = committed.iter().find(|(.., text)| *text == signature(job)) {
            bail!(
                State,
                "this job has run before: it committed offset {offset} of {partition} to group '{}'",
                self.name
            );
        }
        Ok(())
    }

    fn committed(&self, consumer: &Consumer, partitions: &[Partition]) -> Result<Vec<(Partition, i64, String)>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        consumer.ask(format!("read the offsets of group '{}'", self.name), |timeout| {
            let question = partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            read_list(&consumer.committed_offsets(question, timeout)?)
        })
    }

    /// A failure is only reported, as the job resumes from its checkpoint and not from these offsets.
    pub fn commit(&self, table: &Arc<Table>, job: &JobIdentity, offsets: Offsets) {
        let (table, committer, name) = (Arc::clone(table), Arc::clone(&self.committer), self.name.clone());
        let (signature, (running, finished)) = (signature(job), mpsc::channel::<()>());
        thread::spawn(move || {
            if let (Ok(mut consumer), false) = (committer.try_lock(), offsets.is_empty())
                && let Err(error) = send(&mut consumer, &table, &name, &offsets, &signature)
            {
                tracing::warn!("{error}");
            }
            drop(running);
        });
        finished.recv_timeout(COMMIT_WAIT).ok();
    }
}

fn send(consumer: &mut Option<Consumer>, table: &Table, group: &str, offsets: &Offsets, signature: &str) -> Result<()> {
    let consumer = match consumer {
        Some(consumer) => consumer,
        None => consumer.insert(client::inspector(&table.properties, Some(group))?),
    };
    consumer.serve_events();
    consumer.ask(format!("commit offsets to group '{group}'"), |_| {
        let list = partition_list(offsets.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))))?;
        list.elements().iter_mut().for_each(|entry| entry.set_metadata(signature));
        consumer.commit(&list, CommitMode::Sync)
    })
}

impl Drop for Group {
    fn drop(&mut self) {
        client::dispose(std::mem::take(&mut self.committer));
    }
}
