//! Values as the text of a digest that saved state is found by. It never changes, which `Debug` does not promise.

use std::collections::BTreeMap;

pub trait Spell {
    fn spelt(&self) -> String;
}

macro_rules! as_displayed {
    ($($plain:ty),+) => {$(
        impl Spell for $plain {
            fn spelt(&self) -> String {
                self.to_string()
            }
        }
    )+};
}
as_displayed!(bool, i64, u64, usize);

impl Spell for String {
    fn spelt(&self) -> String {
        format!("\"{}\"", self.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

impl<T: Spell> Spell for Option<T> {
    fn spelt(&self) -> String {
        self.as_ref().map_or_else(|| "None".to_owned(), |value| format!("Some({})", value.spelt()))
    }
}

impl<A: Spell, B: Spell> Spell for (A, B) {
    fn spelt(&self) -> String {
        format!("({}, {})", self.0.spelt(), self.1.spelt())
    }
}

impl<T: Spell> Spell for [T] {
    fn spelt(&self) -> String {
        format!("[{}]", Vec::from_iter(self.iter().map(T::spelt)).join(", "))
    }
}

impl<T: Spell> Spell for Vec<T> {
    fn spelt(&self) -> String {
        self[..].spelt()
    }
}

impl<T: Spell, const N: usize> Spell for [T; N] {
    fn spelt(&self) -> String {
        self[..].spelt()
    }
}

impl<K: Spell, V: Spell> Spell for BTreeMap<K, V> {
    fn spelt(&self) -> String {
        let entries = self.iter().map(|(key, value)| format!("{}: {}", key.spelt(), value.spelt()));
        format!("{{{}}}", Vec::from_iter(entries).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spelling_is_fixed() {
        assert_eq!((Some([vec![1_usize, 2], vec![]]), None::<bool>).spelt(), "(Some([[1, 2], []]), None)");
        // What `Debug` escapes depends on the version of Unicode that the compiler knows.
        let texts = BTreeMap::from([("a\"\\".to_owned(), "\t\u{378}".to_owned())]);
        assert_eq!(texts.spelt(), "{\"a\\\"\\\\\": \"\t\u{378}\"}");
    }
}
