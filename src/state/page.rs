//! Parts of one key's value that are saved and loaded by themselves.
//!
//! A collection that can grow large keeps its contents in [`Page`]s of some kilobytes, and a small directory of them.
//! It is serialized as usual. The store then writes only the pages that have changed, each as a record of its own, and
//! the value's record lists their numbers. When the value is loaded again, a page is read when it is first used. So a
//! checkpoint costs what has changed, and a value may be larger than memory.
//!
//! serde passes no context, so the store leaves a [`Scope`] in a thread-local variable while it saves or loads a value.
//!
//! A page that is not loaded must stay in its value: a record that the value no longer lists may be dropped at any
//! time. [`Page::into_inner`] takes one out.

#[cfg(test)]
pub mod testing;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::codec;
use super::run::{Extent, RunWriter};
use crate::error::Result;

/// The size that a collection should aim at for a page. In tests nearly every value has several.
pub const PAGE_BYTES: usize = if cfg!(test) { 128 } else { 16 << 10 };

/// A page's number among those of its key. It is never 0, which stands for the value itself.
pub type PageNumber = u64;

type ReadPage = Box<dyn Fn(PageNumber) -> Result<Vec<u8>>>;

/// Where one key's pages are kept.
#[derive(Default)]
pub(super) struct Home {
    /// The store sets it as soon as it knows that the key has pages.
    pub read: OnceCell<ReadPage>,
    pub last_number: Cell<PageNumber>,
    /// How often the key has been written, and the size of the pages that it listed the last time.
    pub version: Cell<u64>,
    pub bytes: Cell<u64>,
}

/// Some of a value, which is in memory only if it has been used since the value was loaded.
pub struct Page<T> {
    content: OnceCell<T>,
    /// Where it is saved, unless it has changed since.
    saved: RefCell<Option<Saved>>,
}

#[derive(Clone)]
struct Saved {
    home: Rc<Home>,
    /// The version of the key that has listed it last.
    version: u64,
    address: Address,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Address {
    /// Numbers keep rising, which must not make a value of steady size grow.
    #[serde(with = "postcard::fixint::le")]
    number: PageNumber,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
enum Form<T> {
    Inline(T),
    Saved(Address),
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
        let Saved { home, address, .. } = self.saved.borrow().clone().expect("a page that is not in memory is saved");
        let read = home.read.get().expect("a key with saved pages has a way to read them");
        codec::load(&mut &read(address.number)?[..])
    }
}

impl<T: Serialize + DeserializeOwned> Serialize for Page<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match SCOPE.with_borrow(|scope| scope.as_ref().map(|scope| scope.writer.is_some())) {
            // The value is only being measured, which must read nothing.
            None => self.loaded().map_or(Form::Saved(Address::default()), Form::Inline),
            Some(true) => Form::Saved(self.list()),
            Some(false) => self.valid_address().map_or_else(|| Form::Inline(self.get()), Form::Saved),
        };
        form.serialize(serializer)
    }
}

impl<T: Serialize + DeserializeOwned> Page<T> {
    /// Its address, if it is saved as it is, and the latest record of the key in hand lists it.
    fn valid_address(&self) -> Option<Address> {
        let saved = self.saved.borrow();
        let Saved { home, version, address } = saved.as_ref()?;
        let is_at_home = in_scope(|scope| scope.home.as_ref().is_some_and(|own| Rc::ptr_eq(own, home)));
        (is_at_home && *version == home.version.get()).then_some(*address)
    }

    /// Lists the page in the key's next record, and writes its content unless that is saved already.
    fn list(&self) -> Address {
        let address = self.valid_address().unwrap_or_else(|| self.write());
        in_scope(|scope| {
            let home = Rc::clone(scope.home.as_ref().expect("a saved page has a home"));
            self.saved.replace(Some(Saved { version: home.version.get() + 1, home, address }));
            scope.listed.push(address.number);
            scope.listed_bytes += address.bytes;
        });
        address
    }

    fn write(&self) -> Address {
        // In a scope without a key, any pages within this one become part of it.
        let content = with_pages_inline(|| codec::encode(self.get()));
        in_scope(|scope| {
            let last_number = &scope.home.get_or_insert_default().last_number;
            last_number.set(last_number.get() + 1);
            let writer = scope.writer.as_ref().expect("the key is being written");
            scope.written.push((last_number.get(), writer.borrow_mut().write_piece(&content)));
            scope.written_bytes += content.len() as u64;
            Address { number: last_number.get(), bytes: content.len() as u64 }
        })
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Page<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let address = match Form::deserialize(deserializer)? {
            Form::Inline(content) => return Ok(Self::new(content)),
            Form::Saved(address) => address,
        };
        let home = SCOPE.with_borrow_mut(|scope| {
            let scope = scope.as_mut()?;
            scope.listed_bytes += address.bytes;
            scope.home.clone()
        });
        let home = home.ok_or_else(|| D::Error::custom("a page without its key"))?;
        let saved = Saved { version: home.version.get(), home, address };
        Ok(Self { content: OnceCell::new(), saved: RefCell::new(Some(saved)) })
    }
}

/// What a store tells the pages of the value that it saves or loads, and what they tell it.
#[derive(Default)]
pub(super) struct Scope {
    pub home: Option<Rc<Home>>,
    /// Where changed pages go. Without it they are put inline, for a copy that stays in memory.
    pub writer: Option<Rc<RefCell<RunWriter>>>,
    /// All pages of the value.
    pub listed: Vec<PageNumber>,
    pub listed_bytes: u64,
    /// Those that had changed.
    pub written: Vec<(PageNumber, Extent)>,
    pub written_bytes: u64,
}

thread_local! {
    static SCOPE: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

impl Scope {
    pub fn at(home: Option<Rc<Home>>) -> Self {
        Self { home, ..Self::default() }
    }

    /// Lets the pages see this scope while `work` saves or loads a value.
    #[inline]
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        /// It also leaves the scope when a page that cannot be read unwinds.
        struct Entered<'a>(&'a mut Scope, Option<Scope>);

        impl Drop for Entered<'_> {
            #[inline]
            fn drop(&mut self) {
                *self.0 = SCOPE.replace(self.1.take()).unwrap_or_default();
            }
        }

        let outer = SCOPE.replace(Some(std::mem::take(self)));
        let _entered = Entered(self, outer);
        work()
    }
}

/// Has `save` put the pages of a value inline, for a copy that stands by itself.
#[inline]
pub fn with_pages_inline<T>(save: impl FnOnce() -> T) -> T {
    Scope::default().enter(save)
}

fn in_scope<T>(work: impl FnOnce(&mut Scope) -> T) -> T {
    SCOPE.with_borrow_mut(|scope| work(scope.as_mut().expect("a store is saving the value")))
}
