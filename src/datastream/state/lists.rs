//! The lists that a subtask keeps whatever the keys, and how they move when the parallelism changes.

use std::any::Any;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{OperatorState, decode, wrong_type};
use crate::datastream::Persist;
use crate::error::Result;
use crate::operator::Subtask;
use crate::state::{self, Progress, Share, Store, Usage, encode, load, size};

#[derive(Default)]
pub struct Lists {
    subtask: usize,
    parallelism: usize,
    lists: BTreeMap<String, List>,
    /// Each earlier subtask's newest snapshot, until [`Lists::settle`].
    restored: BTreeMap<usize, Snapshot>,
    snapshot: Option<Vec<u8>>,
}

struct List {
    is_union: bool,
    items: Box<dyn Items>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    subtask: usize,
    parallelism: usize,
    /// Each list's name, whether it is a union, and its items.
    lists: Vec<(String, bool, Undecoded)>,
}

/// Restored items, whose type is not known until a function asks for them.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Undecoded(Vec<Vec<u8>>);

trait Items: Any {
    fn encoded(&self) -> Undecoded;
    fn size(&self) -> usize;
}

impl Items for Undecoded {
    fn encoded(&self) -> Undecoded {
        self.clone()
    }

    fn size(&self) -> usize {
        size(self)
    }
}

impl<T: Persist> Items for Vec<T> {
    fn encoded(&self) -> Undecoded {
        Undecoded(self.iter().map(encode).collect())
    }

    fn size(&self) -> usize {
        size(self)
    }
}

impl Lists {
    pub fn attach(&mut self, subtask: &Subtask) {
        (self.subtask, self.parallelism) = (subtask.index, subtask.parallelism);
    }

    /// Takes this subtask's share of what has been restored.
    pub fn settle(&mut self) {
        let mut shares: BTreeMap<String, (bool, Undecoded, usize)> = BTreeMap::new();
        for Snapshot { subtask, parallelism, lists } in std::mem::take(&mut self.restored).into_values() {
            for (name, is_union, Undecoded(items)) in lists {
                let (_, Undecoded(share), dealt) = shares.entry(name).or_insert((is_union, Undecoded::default(), 0));
                for item in items {
                    let owner = if parallelism == self.parallelism { subtask } else { *dealt % self.parallelism };
                    share.extend((is_union || owner == self.subtask).then_some(item));
                    *dealt += 1;
                }
            }
        }
        self.lists.extend(
            shares.into_iter().map(|(name, (is_union, items, _))| (name, List { is_union, items: Box::new(items) })),
        );
    }

    pub fn get<T: Persist>(&mut self, &OperatorState { name, is_union, .. }: &OperatorState<T>) -> &mut Vec<T> {
        if !self.lists.contains_key(name) {
            self.lists.insert(name.to_owned(), List { is_union, items: Box::<Vec<T>>::default() });
        }
        let list = self.lists.get_mut(name).expect("it has been added");
        if let Some(Undecoded(saved)) = (&*list.items as &dyn Any).downcast_ref() {
            *list = List { is_union, items: Box::new(saved.iter().map(|item| decode(name, item)).collect::<Vec<T>>()) };
        }
        (&mut *list.items as &mut dyn Any).downcast_mut().unwrap_or_else(|| wrong_type::<T>(name))
    }
}

impl Store for Lists {
    fn begin_snapshot(&mut self) -> Result<()> {
        let lists = self.lists.iter().map(|(name, list)| (name.clone(), list.is_union, list.items.encoded()));
        let snapshot = Snapshot { subtask: self.subtask, parallelism: self.parallelism, lists: lists.collect() };
        self.snapshot = (!snapshot.lists.is_empty()).then(|| encode(&snapshot));
        Ok(())
    }

    fn continue_snapshot(&mut self, snapshot: &mut state::Snapshot) -> Result<Progress> {
        snapshot.chunks.extend(self.snapshot.take());
        Ok(Progress::Done)
    }

    fn restore(&mut self, mut chunk: &[u8], _share: &Share) -> Result<()> {
        let snapshot: Snapshot = load(&mut chunk)?;
        self.restored.insert(snapshot.subtask, snapshot);
        Ok(())
    }

    fn reads_all_subtasks(&self) -> bool {
        true
    }

    fn usage(&self) -> Usage {
        Usage { memory_bytes: self.lists.values().map(|list| list.items.size() as u64).sum(), ..Usage::default() }
    }
}
