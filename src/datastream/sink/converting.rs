//! Makes a connector's sink take Rust values.

use std::sync::Arc;
use std::task::Poll;

use crate::connector::{Committer, JobIdentity, Prepared, Sink, SinkWriter, WriterContext};
use crate::data::Batch;
use crate::datastream::guard::guard;
use crate::datastream::{Fallible, Millis};
use crate::error::Result;

type Convert = Arc<dyn Fn(&Batch) -> Fallible<Batch> + Send + Sync>;

/// `S` is the sink, or one of its writers.
pub struct Converting<S>(pub S, pub Convert);

impl Sink for Converting<Arc<dyn Sink>> {
    fn location(&self) -> Option<String> {
        self.0.location()
    }

    fn accepts_updates(&self) -> bool {
        false
    }

    fn start(&self, job: &JobIdentity) -> Result<Option<Box<dyn Committer>>> {
        self.0.start(job)
    }

    fn writer(&self, context: WriterContext<'_>) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Converting(self.0.writer(context)?, Arc::clone(&self.1))))
    }
}

impl SinkWriter for Converting<Box<dyn SinkWriter>> {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        self.0.poll_ready()
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.0.write(&guard(|| self.1(batch))?)
    }

    fn on_progress(&mut self, watermark: Millis, is_idle: bool) {
        self.0.on_progress(watermark, is_idle);
    }

    fn poll_prepare(&mut self, last: bool) -> Result<Poll<Prepared>> {
        self.0.poll_prepare(last)
    }

    fn pending_bytes(&self) -> usize {
        self.0.pending_bytes()
    }
}
