//! One key's pages in a map, for tests of the collections that are made of pages.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CONTEXT, Context, Home, PageNumber, record};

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
        let home = Home::new(0, move |number| {
            counter.set(counter.get() + 1);
            Ok(shelved.borrow()[&number].clone())
        });
        Self { pages, reads, home }
    }
}

impl Shelf {
    /// Saves a value and loads it again, with no page in memory. Returns how many pages were written.
    pub fn spill<T: Serialize + DeserializeOwned>(&self, value: &mut T) -> usize {
        CONTEXT.set(Some(Context {
            home: Some(Rc::clone(&self.home)),
            new_home: Box::new(|| unreachable!("the value has a home")),
            writes_pages: true,
            listed: Vec::new(),
            written: Vec::new(),
        }));
        let saved = record::encode(value);
        let mut rest = &saved[..];
        *value = record::load(&mut rest).unwrap();
        assert!(rest.is_empty());

        let Context { listed, written, .. } = CONTEXT.take().unwrap();
        let count = written.len();
        let mut pages = self.pages.borrow_mut();
        pages.extend(written);
        pages.retain(|number, _| listed.contains(number));
        count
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
