//! The parts of a change's JSON object.

use std::borrow::Cow;

use regex::Regex;

use crate::format::json::value::{Fault, Parsed, for_each_member, skip_value};

/// The text of some of an object's values. One that is `null` counts as missing.
pub struct Envelope<'a> {
    keys: &'static [&'static str],
    values: [Option<&'a [u8]>; 9],
}

impl<'a> Envelope<'a> {
    pub fn new(keys: &'static [&'static str]) -> Self {
        Self { keys, values: Default::default() }
    }

    pub fn read(&mut self, text: &'a [u8]) -> Parsed<&'a [u8]> {
        self.read_with(text, |_, value| skip_value(value))
    }

    /// Has `pass` go over each value, given its key. It returns the text after the value.
    #[inline]
    pub fn read_with(
        &mut self,
        text: &'a [u8],
        mut pass: impl FnMut(&str, &'a [u8]) -> Parsed<&'a [u8]>,
    ) -> Parsed<&'a [u8]> {
        for_each_member(text, |key, text| {
            let rest = pass(key, text)?;
            let value = &text[..text.len() - rest.len()];
            if let Some(index) = self.keys.iter().position(|known| *known == key) {
                self.values[index] = (value != b"null").then_some(value);
            }
            Ok(rest)
        })
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&'a [u8]> {
        self.values[self.keys.iter().position(|known| *known == key)?]
    }

    #[inline]
    pub fn require(&self, key: &str) -> Parsed<&'a [u8]> {
        self.get(key).ok_or_else(|| Fault::misfit(format!("the change has no '{key}'")))
    }

    pub fn at(&self, path: &'static [&'static str]) -> Parsed<Option<&'a [u8]>> {
        match (self.get(path[0]), &path[1..]) {
            (Some(object), inner @ [_, ..]) => {
                let mut envelope = Envelope::new(inner);
                envelope.read(object)?;
                envelope.at(inner)
            }
            (value, _) => Ok(value),
        }
    }

    pub fn matches(&self, key: &str, pattern: Option<&Regex>) -> bool {
        pattern.is_none_or(|pattern| {
            let name = self.get(key).and_then(|text| serde_json::from_slice::<Cow<str>>(text).ok());
            name.is_some_and(|name| pattern.is_match(&name))
        })
    }
}
