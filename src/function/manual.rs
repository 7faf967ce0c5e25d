//! Keeps the lists in `docs/functions.md` equal to the registry.

use std::{env, fs};

use super::aggregate::SIGNATURES;
use super::registry::LEFT_OUT;
use super::scalar::FAMILIES;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
const MARK: &str = "<!-- The rest is generated: WEIR_WRITE_DOCS=1 cargo test --lib manual -->\n";

fn table(title: &str, columns: &str, rows: impl Iterator<Item = (String, &'static str)>) -> String {
    let row =
        |(call, text): (String, &str)| format!("| `{}` | {} |\n", call.replace('|', r"\|"), text.replace('|', r"\|"));
    format!("\n## {title}\n\n| {columns} |\n|---|---|\n{}", String::from_iter(rows.map(row)))
}

fn lists() -> String {
    let scalar = FAMILIES.iter().map(|(title, parts)| {
        let entries = parts.iter().copied().flatten().map(|function| function.manual());
        table(title, "call | result", entries.map(|(call, result)| (call.into(), result)))
    });
    let aggregate =
        table("Aggregates", "function | takes", SIGNATURES.iter().map(|&(name, takes)| (name.into(), takes)));
    let left_out = table("Left out", "function | why", LEFT_OUT.iter().map(|&(names, why)| (names.join("`, `"), why)));
    scalar.chain([aggregate, left_out]).collect()
}

#[test]
fn the_page_lists_every_function() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, listed) = page.split_once(MARK).expect("the page has lost its mark");
    if env::var_os("WEIR_WRITE_DOCS").is_some() {
        return fs::write(PAGE, [prose, MARK, &lists()].concat()).unwrap();
    }
    assert!(listed == lists(), "docs/functions.md is stale; run WEIR_WRITE_DOCS=1 cargo test --lib manual");
}
