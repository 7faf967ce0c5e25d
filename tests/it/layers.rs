//! The table of modules in docs/architecture.md holds for the code.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// Each module's row, from the top.
fn rows(page: &str) -> BTreeMap<&str, usize> {
    let table = page.lines().skip_while(|line| !line.starts_with("| module")).take_while(|line| line.starts_with('|'));
    let names = table.map(|line| line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.enumerate().flat_map(|(row, names)| names.map(move |name| (name, row))).collect()
}

#[test]
fn a_module_uses_none_in_a_row_above_its_own() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let (rows, import, mut faults) = (rows(&page), Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap(), Vec::new());
    let (word, test_module) =
        (Regex::new(r"[{,]\s*(\w+)|^(\w+)").unwrap(), Regex::new(r"(?s)#\[cfg\(test\)\]\nmod \w+ \{.*").unwrap());
    for file in WalkDir::new(root.join("src")).into_iter().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        let path = file.path().strip_prefix(root.join("src")).unwrap().to_str().unwrap();
        let Some(parts) = path.strip_suffix(".rs").map(|path| Vec::from_iter(path.split('/'))) else { continue };
        let is_for_tests = parts.iter().any(|part| ["tests", "testing", "fuzz"].contains(part));
        if is_for_tests || ["lib", "main"].contains(&parts[0]) {
            continue;
        }
        let own = *rows.get(parts[0]).unwrap_or_else(|| panic!("`{}` is not in the table", parts[0]));
        let text = fs::read_to_string(file.path()).unwrap();
        for line in test_module.replace(&text, "").lines().filter(|line| !line.trim_start().starts_with("//")) {
            for (_, [imported]) in import.captures_iter(line).map(|found| found.extract()) {
                let used = word.captures_iter(imported).map(|found| found.extract::<1>().1[0]);
                let above = used.filter(|name| rows.get(name).is_some_and(|&row| row < own));
                faults.extend(above.map(|name| format!("src/{path} uses `{name}`")));
            }
        }
    }
    assert!(rows.len() > 10 && faults.is_empty(), "{}", faults.join("\n"));
}
