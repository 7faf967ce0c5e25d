//! One key's pages in a map, for tests of the collections that are made of pages.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Home, PageNumber, Scope, codec};
use crate::state::run::{Position, Record, RunWriter, Value};
use crate::state::testing::disk;

/// Keeps only the pages that the value lists, and counts those that are read.
pub struct Shelf {
    pages: Rc<RefCell<BTreeMap<PageNumber, Vec<u8>>>>,
    reads: Rc<Cell<usize>>,
    home: Rc<Home>,
}

impl Default for Shelf {
    fn default() -> Self {
        let pages = Rc::new(RefCell::new(BTreeMap::<_, Vec<u8>>::new()));
        let reads = Rc::new(Cell::new(0));
        let (shelved, counter) = (Rc::clone(&pages), Rc::clone(&reads));
        let home = Rc::new(Home::default());
        home.read.get_or_init(|| {
            Box::new(move |number| {
                counter.set(counter.get() + 1);
                Ok(shelved.borrow()[&number].clone())
            })
        });
        Self { pages, reads, home }
    }
}

impl Shelf {
    /// Saves a value and loads it again, with no page in memory. Returns how many pages were written.
    pub fn spill<T: Serialize + DeserializeOwned>(&self, value: &mut T) -> usize {
        let writer = Rc::new(RefCell::new(RunWriter::new(&disk(0, 1))));
        let mut scope = Scope { writer: Some(Rc::clone(&writer)), ..Scope::at(Some(Rc::clone(&self.home))) };
        let saved = scope.enter(|| codec::encode(value));
        self.home.version.update(|version| version + 1);
        scope.writer = None;

        // There is no run without a record.
        let (mut writer, mut record) = (Rc::into_inner(writer).unwrap().into_inner(), Vec::new());
        Record::plain(Position::of_key(0), &[], Value::Removed).write(&mut record);
        writer.push(Position::of_key(0), &record);
        let run = writer.finish().unwrap().unwrap();
        let content = |extent| run.value(Value::Apart(extent), &mut Vec::new()).unwrap().unwrap().to_vec();
        self.pages.borrow_mut().extend(scope.written.iter().map(|&(number, extent)| (number, content(extent))));
        self.pages.borrow_mut().retain(|number, _| scope.listed.contains(number));

        let mut rest = &saved[..];
        *value = Scope::at(scope.home).enter(|| codec::load(&mut rest)).unwrap();
        assert!(rest.is_empty());
        scope.written.len()
    }

    /// How many pages `work` reads, and how many it changes.
    pub fn cost<T: Serialize + DeserializeOwned>(&self, value: &mut T, work: impl FnOnce(&mut T)) -> (usize, usize) {
        self.spill(value);
        self.reads.set(0);
        work(value);
        (self.reads.get(), self.spill(value))
    }

    /// The size of each page.
    pub fn sizes(&self) -> Vec<usize> {
        self.pages.borrow().values().map(Vec::len).collect()
    }
}
