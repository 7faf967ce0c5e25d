//! What a join's condition said of each pair, for a condition that may say otherwise when the pair is taken back.

use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use super::LEFT;
use super::pairing::{Pairing, Pairs};
use crate::data::{Batch, Keys, Rows};
use crate::state::{Memo, Store};

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Verdict {
    passed: bool,
    /// How many copies of the pair there are. They all share the first one's verdict.
    copies: u64,
}

/// By the join's key.
pub struct Verdicts(Memo<Verdict>);

impl Default for Verdicts {
    fn default() -> Self {
        Self(Memo::with_dated_parts())
    }
}

/// A batch of one side, as verdicts know its rows.
pub struct Encoded {
    side: usize,
    batch: Batch,
    keys: Keys,
    rows: Rows,
}

impl Encoded {
    pub fn new(pairing: &Pairing, side: usize, batch: &Batch) -> Self {
        Self {
            side,
            batch: batch.clone(),
            keys: Keys::of(batch, &pairing.join.keys[side]),
            rows: pairing.encode(side, batch),
        }
    }
}

impl Verdicts {
    /// Which pairs pass. A new pair goes by `tested`, and any other as it did before.
    pub fn settle(&mut self, encoded: &Encoded, pairs: &Pairs<'_>, tested: &BooleanBuffer) -> BooleanBuffer {
        let Encoded { side, batch, keys, rows } = encoded;
        self.0.load(pairs.rows.iter().map(|&row| keys.get(row as usize)));
        let settle = |pair: usize| {
            let (row, stored) = (pairs.rows[pair] as usize, pairs.stored[pair]);
            let both = if *side == LEFT { [rows.get(row), stored] } else { [stored, rows.get(row)] };
            self.0.revise(keys.get(row), &both.concat(), |verdict| {
                let passed = if verdict.copies > 0 { verdict.passed } else { tested.value(pair) };
                let copies = verdict.copies.saturating_add_signed(batch.kind(row).weight());
                *verdict = Verdict { passed: passed && copies > 0, copies };
                passed
            })
        };
        BooleanBuffer::collect_bool(pairs.len(), settle)
    }

    pub fn store(&mut self) -> &mut dyn Store {
        &mut self.0
    }
}
