//! One subtask of the sink.

use std::task::Poll;

use super::courier::Courier;
use super::encoder::MessageEncoder;
use super::upserts::Upserts;
use crate::connector::{Prepared, SinkWriter};
use crate::data::Batch;
use crate::error::Result;

pub struct KafkaWriter {
    pub encoder: MessageEncoder,
    pub upserts: Option<Upserts>,
    /// Without a courier, messages stay here until a checkpoint takes them to the committer.
    pub run: Vec<u8>,
    pub courier: Option<Courier>,
    /// Whether a checkpoint waits for the courier.
    pub flushes: bool,
}

impl KafkaWriter {
    fn dispatch(&mut self) {
        if let (Some(courier), false) = (&self.courier, self.run.is_empty()) {
            let next = Vec::with_capacity(self.run.len());
            courier.send(std::mem::replace(&mut self.run, next));
        }
    }
}

impl SinkWriter for KafkaWriter {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        let Some(courier) = &self.courier else { return Ok(Poll::Ready(())) };
        let ready = courier.poll_ready()?;
        // While the writer is held up, the second half of an update may be waiting for it.
        if let Some(upserts) = self.upserts.as_mut().filter(|upserts| ready.is_ready() && upserts.is_due()) {
            upserts.release(false, &mut self.run);
            self.dispatch();
        }
        Ok(ready)
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        match &mut self.upserts {
            Some(upserts) => self.encoder.encode(batch, |message| upserts.push(message))?,
            None => self.encoder.encode(batch, |message| message.append_to(&mut self.run))?,
        }
        self.dispatch();
        Ok(())
    }

    fn poll_prepare(&mut self, last: bool) -> Result<Poll<Prepared>> {
        if let Some(upserts) = &mut self.upserts {
            upserts.release(true, &mut self.run);
        }
        self.dispatch();
        match &mut self.courier {
            Some(courier) if self.flushes || last => Ok(courier.poll_flush()?.map(|()| Vec::new())),
            _ if self.run.is_empty() => Ok(Poll::Ready(Vec::new())),
            _ => Ok(Poll::Ready(vec![std::mem::take(&mut self.run).into()])),
        }
    }

    fn pending_bytes(&self) -> usize {
        self.run.len() + self.upserts.as_ref().map_or(0, Upserts::bytes)
    }
}
