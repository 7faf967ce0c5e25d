//! Counts the words of a file, or of a few lines of Hamlet, and prints each word's count as it grows.
//!
//! `cargo run --example word_count [FILE]`

use weir::datastream::{Connector, Decoder, Environment, Source};

const HAMLET: [&str; 3] = [
    "To be, or not to be, that is the question:",
    "Whether 'tis nobler in the mind to suffer",
    "The slings and arrows of outrageous fortune",
];

fn main() -> weir::Result<()> {
    let env = Environment::new();
    let lines = match std::env::args().nth(1) {
        Some(path) => env.source(Source::connector(Connector::files(path), Decoder::text())),
        None => env.elements(HAMLET.map(String::from)),
    };
    lines
        .flat_map(|line| {
            let words = line.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
            words.map(|word| (word.to_lowercase(), 1)).collect::<Vec<_>>()
        })
        .key_by_ref(|(word, _)| word)
        .sum(|(_, count)| count)
        .print();
    env.execute("word count").map(drop)
}
