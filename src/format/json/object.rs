//! Reads JSON objects into the fields of a row.
//!
//! Records mostly have the keys of the record before, in its order and with its spacing. So the bytes between
//! one value and the next are remembered once jiter has parsed them, and from then on only compared. If they are not
//! the expected ones, they are looked up among the others.

use arrow::datatypes::Fields;
use hashbrown::{HashMap, HashTable};
use jiter::Jiter;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::value::{Context, Fault, Parsed, Shape, skip_space, skip_value};
use crate::format::column::Column;
use crate::format::exact::WAY_OUT;
use crate::format::excerpt;

/// Beyond this many bytes of leads, the keys are taken to be data, and are forgotten.
const MOST_KNOWN_BYTES: usize = 256 << 10;
const LONGEST_INDEXED_LEAD: usize = 256;

pub struct ObjectReader {
    fields: Fields,
    shapes: Vec<Shape>,
    exact: HashMap<String, Target>,
    lower_case: HashMap<String, usize>,
    known: Vec<Member>,
    known_bytes: usize,
    /// Both hold places in `known`: by [`key_hash`], and by position in the latest object.
    by_key: HashTable<usize>,
    latest: Vec<usize>,
    scratch: String,
}

/// What a key stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Field(usize),
    /// The key differs from this field's name only by case, and counts if the name itself is not there.
    OtherCase(usize),
    Unread,
}

struct Member {
    /// All that comes before the value, such as `,"price":`.
    lead: Box<[u8]>,
    /// The first 16 bytes of `lead` as two words, each with a mask that covers its part.
    head: [(u64, u64); 2],
    target: Target,
}

impl Member {
    /// The text after this member's lead, if it starts with that.
    #[inline(always)]
    fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let is_part = |bytes: &[u8; 8], (word, mask): (u64, u64)| u64::from_le_bytes(*bytes) & mask == word;
        match text.as_chunks().0 {
            [first, second, ..] if self.lead.len() <= 16 => {
                (is_part(first, self.head[0]) && is_part(second, self.head[1])).then(|| &text[self.lead.len()..])
            }
            _ => text.strip_prefix(&*self.lead),
        }
    }

    fn new(lead: &[u8], target: Target) -> Self {
        let (mut head, length) = ([0; 16], lead.len().min(16));
        head[..length].copy_from_slice(&lead[..length]);
        let (head, mask) = (u128::from_le_bytes(head), u128::MAX >> (128 - 8 * length));
        Self { lead: lead.into(), head: [0, 64].map(|shift| ((head >> shift) as u64, (mask >> shift) as u64)), target }
    }
}

/// A hash of the text up to its first colon, and that colon's place.
#[inline]
fn key_hash(text: &[u8]) -> (u64, usize) {
    let colon = memchr::memchr(b':', &text[..text.len().min(LONGEST_INDEXED_LEAD)]).unwrap_or(0);
    (xxh3_64(&text[..colon]), colon)
}

impl ObjectReader {
    /// `read` is `declared` without the fields that the query does not need.
    pub fn new(read: &Fields, declared: &Fields) -> Self {
        let shapes = read.iter().map(|field| {
            let whole = declared.find(field.name()).map_or(field, |(_, whole)| whole);
            Shape::new(field.data_type(), whole.data_type())
        });
        let names = || read.iter().map(|field| field.name()).zip(0..);
        let unread = declared.iter().map(|field| (field.name().clone(), Target::Unread));
        Self {
            fields: read.clone(),
            shapes: shapes.collect(),
            exact: unread.chain(names().map(|(name, index)| (name.clone(), Target::Field(index)))).collect(),
            lower_case: names().map(|(name, index)| (name.to_lowercase(), index)).collect(),
            known: Vec::new(),
            known_bytes: 0,
            by_key: HashTable::new(),
            latest: Vec::new(),
            scratch: String::new(),
        }
    }

    /// Sets a row of the columns whose keys the object has, and returns the text after it.
    pub fn read<'a>(
        &mut self,
        mut text: &'a [u8],
        columns: &mut [Column],
        row: usize,
        cx: &mut Context,
    ) -> Parsed<&'a [u8]> {
        if self.known_bytes > MOST_KNOWN_BYTES {
            (self.known, self.known_bytes, self.by_key, self.latest) = Default::default();
        }
        let mut other_case = SmallVec::<[(usize, &[u8]); 8]>::new();
        let mut position = 0;
        let rest = loop {
            let expected = self.latest.get(position).map(|&place| &self.known[place]);
            let expected = expected.and_then(|member| Some((member.strip(text)?, member.target)));
            let (value, target) = match (expected, text) {
                (Some(found), _) => found,
                (None, [b'}', rest @ ..]) if position > 0 => break rest,
                (None, _) => match self.identify(text, position, cx.strict)? {
                    (value, Some(target)) => (value, target),
                    (rest, None) => break rest,
                },
            };
            position += 1;
            text = match target {
                Target::Field(field) => self.shapes[field]
                    .read(value, &mut columns[field], row, cx)
                    .map_err(|fault| fault.within(self.fields[field].name()))?,
                Target::OtherCase(field) => {
                    other_case.push((field, value));
                    skip_value(value)?
                }
                Target::Unread => skip_value(value)?,
            };
        };
        if !other_case.is_empty() || cx.fail_on_missing {
            self.settle_missing(position, &other_case, columns, row, cx)?;
        }
        Ok(rest)
    }

    /// Passes the lead of a member that was not expected. There is no target at the object's end.
    #[inline(never)]
    fn identify<'a>(&mut self, text: &'a [u8], position: usize, strict: bool) -> Parsed<(&'a [u8], Option<Target>)> {
        let is_in_place = (position == 0) == skip_space(text).starts_with(b"{");
        let found = self.by_key.find(key_hash(text).0, |&place| is_in_place && self.known[place].strip(text).is_some());
        let place = match found.copied() {
            Some(place) => place,
            None if let Some(rest) = self.learn(text, position, strict)? => return Ok((rest, None)),
            None => self.known.len() - 1,
        };
        match self.latest.get_mut(position) {
            Some(latest) => *latest = place,
            None => self.latest.push(place),
        }
        Ok((&text[self.known[place].lead.len()..], Some(self.known[place].target)))
    }

    /// Parses and remembers the lead of the next member. If the object ends instead, it returns the text after that.
    fn learn<'a>(&mut self, text: &'a [u8], position: usize, strict: bool) -> Parsed<Option<&'a [u8]>> {
        let mut json = Jiter::new(text);
        let Some(key) = (if position == 0 { json.next_object() } else { json.next_key() })? else {
            return Ok(Some(&text[json.current_index()..]));
        };
        if strict && !self.exact.contains_key(key) {
            return Err(Fault::misfit(format!("the key '{}' is unknown; {WAY_OUT}", excerpt(key.as_bytes()))));
        }
        let target = self.exact.get(key).copied().unwrap_or_else(|| {
            self.scratch.clear();
            self.scratch.extend(key.chars().flat_map(char::to_lowercase));
            self.lower_case.get(&self.scratch).map_or(Target::Unread, |&field| Target::OtherCase(field))
        });
        let lead = &text[..text.len() - skip_space(&text[json.current_index()..]).len()];
        // Keys that hold a colon could all have one hash.
        if let (hash, colon) = key_hash(lead)
            && colon + 1 == json.current_index()
        {
            self.by_key.insert_unique(hash, self.known.len(), |&place| key_hash(&self.known[place].lead).0);
        }
        self.known.push(Member::new(lead, target));
        self.known_bytes += lead.len();
        Ok(None)
    }

    /// Deals with the fields whose own names were not among the keys of the object just read.
    #[inline(never)]
    fn settle_missing(
        &mut self,
        members: usize,
        other_case: &[(usize, &[u8])],
        columns: &mut [Column],
        row: usize,
        cx: &mut Context,
    ) -> Parsed<()> {
        let mut found = SmallVec::<[bool; 256]>::from_elem(false, self.fields.len());
        for &place in &self.latest[..members] {
            if let Target::Field(field) = self.known[place].target {
                found[field] = true;
            }
        }
        for &(field, value) in other_case.iter().rev() {
            if !std::mem::replace(&mut found[field], true) {
                let read = self.shapes[field].read(value, &mut columns[field], row, cx);
                read.map_err(|fault| fault.within(self.fields[field].name()))?;
            }
        }
        match found.iter().position(|found| !found && cx.fail_on_missing) {
            Some(field) => Err(Fault::misfit("the record has no such key").within(self.fields[field].name())),
            None => Ok(()),
        }
    }
}
