//! Arguments that are compiled before use, such as patterns.

use std::sync::{PoisonError, RwLock};

use hashbrown::HashMap;

use super::binding::Binding;
use crate::error::{Error, ErrorKind, Result};

/// How many different values of a column stay compiled.
const KEPT: usize = 256;

type Compile<T> = Box<dyn Fn(&str) -> Result<T> + Send + Sync>;

/// A string argument in its compiled form. A constant is compiled, and so checked, when the query is planned.
pub enum Compiled<T> {
    Constant(T),
    Varying(Compile<T>, RwLock<HashMap<String, T>>),
}

impl<T> Compiled<T> {
    pub fn new(
        call: &Binding<'_>,
        index: usize,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let refusal = |error: Error| Error::new(ErrorKind::Invalid, error.to_string()).at(call.name());
        Ok(match call.literal_text(index) {
            Some(text) => Self::Constant(compile(text).map_err(refusal)?),
            None => Self::Varying(Box::new(compile), RwLock::default()),
        })
    }

    /// Uses the compiled form of a row's value.
    #[inline]
    pub fn with<R>(&self, text: &str, apply: impl FnOnce(&T) -> R) -> Result<R> {
        let (compile, cache) = match self {
            Self::Constant(compiled) => return Ok(apply(compiled)),
            Self::Varying(compile, cache) => (compile, cache),
        };
        if let Some(compiled) = cache.read().unwrap_or_else(PoisonError::into_inner).get(text) {
            return Ok(apply(compiled));
        }
        let compiled = compile(text)?;
        let result = apply(&compiled);
        let mut cache = cache.write().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= KEPT {
            cache.clear();
        }
        cache.insert(text.to_owned(), compiled);
        Ok(result)
    }
}
