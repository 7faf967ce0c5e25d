//! A sink that hands batches to another task of this process.

use std::task::{Context, Poll, Waker};

use futures::channel::mpsc::Sender;

use super::{Sink, SinkWriter, WriterContext};
use crate::data::Batch;
use crate::error::Result;

/// While the channel is full, the job slows down. Once the receiver has gone, rows are dropped.
pub struct Channel(pub Sender<Batch>);

impl Sink for Channel {
    fn accepts_updates(&self) -> bool {
        true
    }

    fn writer(&self, context: WriterContext<'_>) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Writer { sender: self.0.clone(), waker: context.waker }))
    }
}

struct Writer {
    sender: Sender<Batch>,
    waker: Waker,
}

impl SinkWriter for Writer {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        Ok(self.sender.poll_ready(&mut Context::from_waker(&self.waker)).map(drop))
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.sender.start_send(batch.clone()).ok();
        Ok(())
    }
}
