//! Parts of one key's value that are saved and loaded by themselves.
//!
//! A collection that can grow large keeps its contents in [`Page`]s of some kilobytes, and a small directory of them.
//! It is serialized as usual. The store then writes only the pages that have changed, each as a record of its own, and
//! the value's record lists their numbers. When the value is loaded again, a page is read when it is first used. So a
//! checkpoint costs what has changed, and a value may be larger than memory.
//!
//! serde passes no context, so the store leaves one in a thread-local variable while it saves or loads a value.
//!
//! A page that is not loaded must stay in its value: a record that the value no longer lists may be dropped at any
//! time. [`Page::into_inner`] takes one out.

#[cfg(test)]
pub mod testing;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::record;
use crate::error::Result;

/// The size that a collection should aim at for a page. In tests nearly every value has several.
pub const PAGE_BYTES: usize = if cfg!(test) { 128 } else { 16 << 10 };

/// A page's number among those of its key. It is never 0, which stands for the value itself.
pub type PageNumber = u64;

/// Where one key's pages are kept.
pub(super) struct Home {
    read: Box<dyn Fn(PageNumber) -> Result<Vec<u8>>>,
    last_number: Cell<PageNumber>,
}

impl Home {
    pub fn new(last_number: PageNumber, read: impl Fn(PageNumber) -> Result<Vec<u8>> + 'static) -> Rc<Self> {
        Rc::new(Self { read: Box::new(read), last_number: Cell::new(last_number) })
    }
}

/// Some of a value, which is in memory only if it has been used since the value was loaded.
pub struct Page<T> {
    content: OnceCell<T>,
    /// Where it is saved, unless it has changed since.
    saved: RefCell<Option<(Rc<Home>, PageNumber)>>,
}

#[derive(Serialize, Deserialize)]
enum Form<T> {
    Inline(T),
    Saved(PageNumber),
}

impl<T> Page<T> {
    pub fn new(content: T) -> Self {
        Self { content: content.into(), saved: RefCell::new(None) }
    }

    /// The content, if it is in memory.
    pub fn loaded(&self) -> Option<&T> {
        self.content.get()
    }
}

impl<T: Default> Default for Page<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: DeserializeOwned> Page<T> {
    /// The content. If it cannot be read, this unwinds with the error, which becomes the job's.
    #[inline]
    pub fn get(&self) -> &T {
        self.content.get_or_init(|| self.read().unwrap_or_else(|error| error.raise()))
    }

    /// [`get`](Self::get), for a change. The next checkpoint writes the page again.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.get();
        *self.saved.get_mut() = None;
        self.content.get_mut().expect("it has just been loaded")
    }

    pub fn into_inner(self) -> T {
        self.get();
        self.content.into_inner().expect("it has just been loaded")
    }

    #[cold]
    fn read(&self) -> Result<T> {
        let (home, number) = self.saved.borrow().clone().expect("a page that is not in memory is saved");
        record::load(&mut &(home.read)(number)?[..])
    }
}

impl<T: Serialize + DeserializeOwned> Serialize for Page<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if WITHIN_PAGE.get() {
            // It may have been saved by itself before it moved here. The value no longer lists that record.
            let content = self.get();
            self.saved.take();
            return Form::Inline(content).serialize(serializer);
        }
        let form = match CONTEXT.with_borrow(|context| context.as_ref().map(|context| context.writes_pages)) {
            // The value is only being measured, which must read nothing.
            None => self.loaded().map_or(Form::Saved(0), Form::Inline),
            Some(true) => Form::Saved(self.write()),
            Some(false) => self.number_at_home().map_or_else(|| Form::Inline(self.get()), Form::Saved),
        };
        form.serialize(serializer)
    }
}

impl<T: Serialize + DeserializeOwned> Page<T> {
    /// Its number, if it is saved as it is, and under the key that is in hand.
    fn number_at_home(&self) -> Option<PageNumber> {
        let saved = self.saved.borrow();
        let (home, number) = saved.as_ref()?;
        with_context(|context| context.home.as_ref().is_some_and(|own| Rc::ptr_eq(own, home))).then_some(*number)
    }

    /// Lists the page in the value's record, and hands over its content unless that is saved already.
    fn write(&self) -> PageNumber {
        let number = self.number_at_home().unwrap_or_else(|| {
            let content = without_context(|| record::encode(self.get()));
            with_context(|context| {
                let home = Rc::clone(context.home.get_or_insert_with(&context.new_home));
                let number = home.last_number.get() + 1;
                home.last_number.set(number);
                context.written.push((number, content));
                self.saved.replace(Some((home, number)));
                number
            })
        });
        with_context(|context| context.listed.push(number));
        number
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Page<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Inline(content) => Ok(Self::new(content)),
            Form::Saved(number) => {
                let home = CONTEXT.with_borrow(|context| context.as_ref()?.home.clone());
                let home = home.ok_or_else(|| D::Error::custom("a page without its key"))?;
                Ok(Self { content: OnceCell::new(), saved: RefCell::new(Some((home, number))) })
            }
        }
    }
}

/// What a store tells the pages of the value that it saves or loads, and what they tell it.
pub(super) struct Context {
    pub home: Option<Rc<Home>>,
    pub new_home: Box<dyn Fn() -> Rc<Home>>,
    /// Whether changed pages become records. Otherwise they are put inline, for a copy that stays in memory.
    pub writes_pages: bool,
    pub listed: Vec<PageNumber>,
    pub written: Vec<(PageNumber, Vec<u8>)>,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
    static WITHIN_PAGE: Cell<bool> = const { Cell::new(false) };
}

fn with_context<T>(work: impl FnOnce(&mut Context) -> T) -> T {
    CONTEXT.with_borrow_mut(|context| work(context.as_mut().expect("a store is saving the value")))
}

/// Pages within a page are part of it.
fn without_context<T>(work: impl FnOnce() -> T) -> T {
    let context = CONTEXT.take();
    WITHIN_PAGE.set(true);
    let result = work();
    WITHIN_PAGE.set(false);
    CONTEXT.set(context);
    result
}
