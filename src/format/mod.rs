//! Bytes to batches and back.

/// Bad input that `ignore-parse-errors` has passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ignored {
    /// Records that did not parse, and were skipped.
    pub records: u64,
    /// Fields that did not convert, and became NULL.
    pub fields: u64,
}
