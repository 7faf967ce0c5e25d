//! Which topics a table stands for.

use std::collections::BTreeSet;
use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::options::Options;

pub enum Topics {
    Named(BTreeSet<String>),
    Pattern { text: String, whole_name: Regex },
}

impl Topics {
    pub fn parse(options: &Options) -> Result<Self> {
        let names = options.parsed("topic", "topic names with ';' between them", |list| {
            list.split(';').map(str::trim).map(|name| is_topic_name(name).then(|| name.to_owned())).collect()
        })?;
        match (names, options.whole_pattern("topic-pattern")?.zip(options.text("topic-pattern"))) {
            (Some(names), None) => Ok(Self::Named(names)),
            (None, Some((whole_name, text))) => Ok(Self::Pattern { text: text.to_owned(), whole_name }),
            (Some(_), Some(_)) => bail!(Invalid, "options 'topic' and 'topic-pattern' exclude each other"),
            (None, None) => Err(options.missing("topic")),
        }
    }

    /// The topic, if exactly one is named.
    pub fn only(&self) -> Option<&str> {
        match self {
            Self::Named(names) if names.len() == 1 => names.first().map(String::as_str),
            _ => None,
        }
    }

    /// A pattern never matches an internal topic, whose name starts with two underscores.
    pub fn contains(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(topic),
            Self::Pattern { whole_name, .. } => !topic.starts_with("__") && whole_name.is_match(topic),
        }
    }
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&Vec::from_iter(names.iter().map(String::as_str)).join(";")),
            Self::Pattern { text, .. } => f.write_str(text),
        }
    }
}

pub fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl Partition {
    /// The subtask that reads it. A topic's partitions go round the subtasks, from a place that its name gives.
    pub fn subtask(&self, parallelism: usize) -> usize {
        (xxhash_rust::xxh3::xxh3_64(self.topic.as_bytes()) as u16 as usize + self.index as usize) % parallelism
    }
}

/// This is also the name of its split in checkpoints.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic '{}' partition {}", self.topic, self.index)
    }
}
