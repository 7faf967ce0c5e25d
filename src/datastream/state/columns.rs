//! An operator's keyed states, side by side, so that one lookup of a key finds them all.

use std::any::{Any, TypeId};

use super::{State, StateValue, decode, wrong_type};
use crate::data::time::{self, Millis};
use crate::error::{Result, bail};
use crate::state::{Slot, Slots, load, save};

/// A key is woken to free its expired values at most this often. No function can see them meanwhile.
const FREEING_INTERVAL: Millis = 1_000;

#[derive(Default)]
pub struct Columns {
    columns: Vec<Column>,
    slots: usize,
    /// Whether a value has got an earlier expiry, which its store has yet to hear of. Renewing one needs no word.
    pub has_news: bool,
}

struct Column {
    name: Box<str>,
    values: Box<dyn Values>,
    /// That of the decoded values, which saves asking them.
    value_type: Option<TypeId>,
    /// Empty unless values expire. A slot that does not has [`time::END`].
    expiries: Vec<Millis>,
}

trait Values: Slots + Any {
    fn is_empty(&self, slot: Slot) -> bool;

    fn prefetch(&self, slots: &[Slot]) {
        std::hint::black_box(slots.iter().filter(|&&slot| self.is_empty(slot)).count());
    }
}

impl<S: StateValue> Values for Vec<S> {
    fn is_empty(&self, slot: Slot) -> bool {
        self[slot as usize].is_empty()
    }
}

/// Restored values, whose type is not known until a function asks for them.
#[derive(Default)]
struct Undecoded(Vec<Box<[u8]>>);

impl Values for Undecoded {
    fn is_empty(&self, slot: Slot) -> bool {
        self.0[slot as usize].is_empty()
    }
}

impl Slots for Undecoded {
    fn grow(&mut self, slots: usize) {
        self.0.grow(slots);
    }

    fn clear(&mut self) {
        self.0 = Vec::new();
    }

    fn reset(&mut self, slot: Slot) {
        self.0.reset(slot);
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0[slot as usize]);
    }

    fn size(&self, slot: Slot) -> usize {
        self.0[slot as usize].len()
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        self.0[slot as usize] = std::mem::take(bytes).into();
        Ok(())
    }
}

impl Column {
    #[inline]
    fn expiry(&self, slot: Slot) -> Millis {
        self.expiries.get(slot as usize).copied().unwrap_or(time::END)
    }

    #[inline]
    fn set_expiry(&mut self, slot: Slot, expiry: Millis) {
        if self.expiry(slot) != expiry {
            self.expiries.resize(self.expiries.len().max(slot as usize + 1), time::END);
            self.expiries[slot as usize] = expiry;
        }
    }

    fn reset(&mut self, slot: Slot) {
        self.values.reset(slot);
        self.set_expiry(slot, time::END);
    }

    #[inline(always)]
    fn decoded<S: StateValue>(&mut self) -> &mut [S] {
        if self.value_type != Some(TypeId::of::<S>()) {
            self.decode::<S>();
        }
        // SAFETY: only `decode` sets the type or replaces the values, and it makes them a vector of that type.
        unsafe { &mut *std::ptr::from_mut(&mut *self.values).cast::<Vec<S>>() }
    }

    #[cold]
    fn decode<S: StateValue>(&mut self) {
        let Some(Undecoded(saved)) = (&*self.values as &dyn Any).downcast_ref() else { wrong_type::<S>(&self.name) };
        let values = saved.iter().map(|bytes| if bytes.is_empty() { S::default() } else { decode(&self.name, bytes) });
        (self.values, self.value_type) = (Box::new(values.collect::<Vec<S>>()), Some(TypeId::of::<S>()));
    }
}

impl Columns {
    /// The slot must have been announced to its store.
    /// Inlined, the state's name and time to live are constants.
    #[inline(always)]
    pub fn get<S: StateValue>(&mut self, state: &State<S>, slot: Slot, now: Millis, renews: bool) -> &mut S {
        let position = self.position(state.name);
        let column = &mut self.columns[position];
        if state.time_to_live.is_none() && column.expiries.is_empty() {
            return &mut column.decoded()[slot as usize];
        }
        if column.expiry(slot) <= now {
            column.reset(slot);
        }
        if renews {
            let expiry = state.time_to_live.map_or(time::END, |time_to_live| now.saturating_add(time_to_live));
            self.has_news |= expiry < column.expiry(slot);
            column.set_expiry(slot, expiry);
        }
        &mut column.decoded()[slot as usize]
    }

    /// Each slot's value of a state that never expires. Only announced slots may be changed.
    pub fn all<S: StateValue>(&mut self, state: &State<S>) -> &mut [S] {
        let position = self.position(state.name);
        self.columns[position].decoded()
    }

    #[inline(always)]
    fn position(&mut self, name: &str) -> usize {
        self.columns.iter().position(|column| *column.name == *name).unwrap_or_else(|| self.add(name))
    }

    #[cold]
    fn add(&mut self, name: &str) -> usize {
        let mut values = Box::<Undecoded>::default();
        values.grow(self.slots);
        self.columns.push(Column { name: name.into(), values, value_type: None, expiries: Vec::new() });
        self.columns.len() - 1
    }

    #[inline]
    pub fn is_empty(&self, slot: Slot) -> bool {
        self.columns.iter().all(|column| column.values.is_empty(slot))
    }

    /// Draws values into the cache. In a loop that only reads, the misses overlap.
    pub fn prefetch(&self, slots: &[Slot]) {
        self.columns.iter().for_each(|column| column.values.prefetch(slots));
    }

    pub fn clear_expired(&mut self, slot: Slot, now: Millis) {
        self.columns.iter_mut().filter(|column| column.expiry(slot) <= now).for_each(|column| column.reset(slot));
    }
}

/// A slot is saved as the number of its values that are not empty, and then each one's name, expiry and bytes.
impl Slots for Columns {
    fn grow(&mut self, slots: usize) {
        self.slots = slots;
        self.columns.iter_mut().for_each(|column| column.values.grow(slots));
    }

    fn clear(&mut self) {
        self.slots = 0;
        for column in &mut self.columns {
            column.values.clear();
            column.expiries = Vec::new();
        }
    }

    fn due(&self, slot: Slot) -> [Option<Millis>; 2] {
        let expiry = self.columns.iter().map(|column| column.expiry(slot)).min().filter(|&expiry| expiry != time::END);
        [None, expiry.map(|expiry| expiry.saturating_add(FREEING_INTERVAL - 1 - expiry % FREEING_INTERVAL))]
    }

    fn reset(&mut self, slot: Slot) {
        self.columns.iter_mut().for_each(|column| column.reset(slot));
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        let held = || self.columns.iter().filter(|column| !column.values.is_empty(slot));
        save(&held().count(), out);
        for column in held() {
            save(&(&column.name, Some(column.expiry(slot)).filter(|&expiry| expiry != time::END)), out);
            crate::state::save_sized(out, |out| column.values.save(slot, out));
        }
    }

    fn size(&self, slot: Slot) -> usize {
        self.columns.iter().map(|column| column.values.size(slot)).sum()
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        self.reset(slot);
        for _ in 0..load::<usize>(bytes)? {
            let (name, expiry): (&str, Option<Millis>) = load(bytes)?;
            let position = self.position(name);
            let mut value = crate::state::load_sized(bytes)?;
            if self.columns[position].values.load(slot, &mut value).is_err() || !value.is_empty() {
                bail!(State, "the state '{name}' holds another type than the program's");
            }
            self.columns[position].set_expiry(slot, expiry.unwrap_or(time::END));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::datastream::ValueState;

    const BRIEF: ValueState<u8> = ValueState::new("brief").with_ttl(Duration::from_millis(10));

    #[test]
    fn only_a_renewing_use_puts_an_expiry_off_and_restored_values_expire_unread() {
        let (mut columns, mut restored) = (Columns::default(), Columns::default());
        columns.grow(2);
        restored.grow(2);
        for (slot, renews) in [(0, false), (1, true)] {
            *columns.get(&BRIEF, slot, 0, true) = Some(7);
            assert_eq!(*columns.get(&BRIEF, slot, 9, renews), Some(7));
            let mut saved = Vec::new();
            columns.save(slot, &mut saved);
            restored.load(slot, &mut &saved[..]).unwrap();
        }
        assert_eq!(restored.due(0), [None, Some(FREEING_INTERVAL - 1)]);
        restored.clear_expired(1, 10);
        restored.clear_expired(0, 10);
        assert!(restored.is_empty(0) && !restored.is_empty(1));
        assert_eq!([18, 19].map(|now| *restored.get(&BRIEF, 1, now, false)), [Some(7), None]);
    }
}
