//! Where streams begin.

mod simple;
mod splits;
mod typed;

use std::sync::Arc;

use self::splits::Splits;
pub use self::splits::{Next, SplitReader, SplitSource};
use self::typed::{Typed, Unpack};
use super::plan::{Blueprint, Factory, Step, Width, Work};
use super::records::Records;
use super::{Connector, Data, Decoder, WatermarkStrategy};
use crate::connector;

/// Describes where records come from. [`Environment::source`](super::Environment::source) makes a stream of it.
#[must_use]
pub struct Source<T> {
    kind: &'static str,
    width: Width,
    make: Factory<Arc<dyn connector::Source>>,
    unpack: Unpack<T>,
    watermarks: Option<WatermarkStrategy<T>>,
}

impl<T: Data> Source<T> {
    /// Kafka, files, a socket or any other connector that SQL has.
    pub fn connector(connector: Connector, decoder: Decoder<T>) -> Self {
        let unpack = decoder.decode();
        let make = Box::new(move |_: &_| connector.source(&decoder));
        Self { kind: "source", width: Width::Default, make, unpack: Unpack::Decode(unpack), watermarks: None }
    }

    /// A source of your own that has splits, which the subtasks share.
    pub fn splits(source: impl SplitSource<Reader: SplitReader<Item = T>>) -> Self {
        let source = Arc::new(source);
        let make = Box::new(move |blueprint: &Blueprint| {
            Ok(Arc::new(Splits { source: Arc::clone(&source), buffer_timeout: blueprint.buffer_timeout }) as _)
        });
        let unpack = Unpack::Values(|batch| Records::of(batch).values);
        Self { kind: "source", width: Width::Default, make, unpack, watermarks: None }
    }

    /// Gives the records timestamps. Each split, such as a partition or a file, has its own watermark.
    pub fn with_watermarks(self, strategy: WatermarkStrategy<T>) -> Self {
        Self { watermarks: Some(strategy), ..self }
    }

    #[track_caller]
    pub(super) fn into_step(self) -> Step {
        let Self { kind, width, make, unpack, watermarks } = self;
        let task = move |blueprint: &_| {
            Ok(Typed { source: make(blueprint)?, unpack: unpack.clone(), watermarks: watermarks.clone() }.into_task())
        };
        Step::new(kind, width, Vec::new(), Work::Task(Box::new(task)))
    }
}
