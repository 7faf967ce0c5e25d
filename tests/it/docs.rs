//! The examples and links of the manual. docs/contributing.md has the rules for a block of code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::support::Sandbox;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Page {
    /// From the project's root.
    path: PathBuf,
    /// All that is outside the blocks.
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    place: String,
    language: String,
    /// The words after the language.
    marks: Vec<String>,
    text: String,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(&path)).unwrap();
        let mut page = Self { path, prose: String::new(), blocks: Vec::new() };
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(fence) = line.trim_start().strip_prefix("```") else {
                page.prose.extend([line, "\n"]);
                continue;
            };
            let place = format!("{}:{number}", page.path.display());
            let mut words = fence.split([' ', ',']).map(String::from);
            let language = words.next().unwrap();
            assert!(!language.is_empty(), "{place}: the block names no language");
            let body = lines.by_ref().take_while(|(line, _)| line.trim() != "```");
            let text = body.flat_map(|(line, _)| [line, "\n"]).collect();
            page.blocks.push(Block { place, language, marks: words.collect(), text });
        }
        page
    }

    fn all() -> Vec<Self> {
        let in_folder = |folder: &'static str| {
            let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
            entries.map(move |entry| Path::new(folder).join(entry.unwrap().file_name()))
        };
        let paths = in_folder("").chain(in_folder("docs"));
        paths.filter(|path| is_page(path)).map(Self::read).collect()
    }

    fn blocks_of(&self, language: &str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.language == language)
    }

    /// A folder with the blocks that are marked `file=NAME`.
    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        for block in &self.blocks {
            block.file().inspect(|name| sandbox.write(name, &block.text));
        }
        sandbox
    }

    /// The names that GitHub gives to the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let anchor = |heading: &str| {
            let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
            kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
        };
        headings.map(anchor).collect()
    }

    /// Each relative link's file, from the project's root, and its anchor.
    fn links(&self) -> Vec<(PathBuf, Option<&str>)> {
        let prose = self.prose.as_str();
        let code_or_link = Regex::new(r"`[^`]*`|\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
        let links = code_or_link.captures_iter(prose).filter_map(|found| {
            let file = match found.get(1)?.as_str() {
                "" => self.path.clone(),
                url if url.starts_with("https://") => return None,
                file => self.path.with_file_name(file),
            };
            Some((file, found.get(2).map(|anchor| anchor.as_str())))
        });
        links.collect()
    }
}

impl Block {
    fn file(&self) -> Option<&str> {
        self.marks.iter().find_map(|mark| mark.strip_prefix("file="))
    }
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_sql_block_can_be_planned() {
    let mut faults = Vec::new();
    for page in Page::all() {
        let (sandbox, mut earlier) = (page.sandbox(), String::new());
        for block in page.blocks_of("sql") {
            let is_whole_script = block.file().is_some();
            let needs_data = block.marks.iter().any(|mark| mark == "needs-data");
            sandbox.write("block.sql", format!("{}{}", if is_whole_script { "" } else { &earlier }, block.text));
            let mut check = sandbox.command(&["check", "block.sql"]);
            let ended = sandbox.spawn(check.env("DB_HOST", "localhost").env("DB_PASSWORD", "secret")).wait();
            let verdict = if needs_data { "could not be checked" } else { "no mistake in" };
            if ended.code != Some(0) || !ended.stderr.contains(verdict) {
                faults.push(format!("{}: expected '{verdict}':\n{}", block.place, ended.stderr));
            } else if !is_whole_script && !needs_data {
                earlier += &block.text;
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn each_console_block_prints_what_it_shows() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_weir")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut commands = 0;
    for page in Page::all() {
        let sandbox = page.sandbox();
        for block in page.blocks_of("console") {
            let text = block.text.strip_prefix("$ ").expect("a console block starts with a command");
            for step in text.split("\n$ ") {
                let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
                let mut shell = Command::new("sh");
                shell.args(["-c", line]).current_dir(sandbox.path("")).env("PATH", &path).stdin(Stdio::null());
                let printed = sandbox.spawn(&mut shell).wait().ok().stdout;
                assert_eq!(printed.trim_end(), shown.trim_end(), "{}: {line}", block.place);
                commands += 1;
            }
        }
    }
    assert!(commands > 0);
}

#[test]
fn each_rust_block_is_a_doctest() {
    let library = fs::read_to_string(Path::new(ROOT).join("src/lib.rs")).unwrap();
    for page in Page::all().iter().filter(|page| page.blocks_of("rust").next().is_some()) {
        let path = page.path.display();
        assert!(library.contains(&format!("include_str!(\"../{path}\")")), "src/lib.rs does not include {path}");
    }
}

#[test]
fn each_link_leads_somewhere() {
    let mut faults = Vec::new();
    for page in Page::all() {
        for (file, anchor) in page.links() {
            let has_heading = |anchor| Page::read(file.clone()).anchors().iter().any(|name| name == anchor);
            if !Path::new(ROOT).join(&file).exists() || !anchor.is_none_or(has_heading) {
                faults.push(format!("{}: no {}#{}", page.path.display(), file.display(), anchor.unwrap_or("")));
            }
        }
    }
    assert_none(&faults);
}

#[test]
fn the_readme_links_to_each_page() {
    let readme = Page::read("README.md".into());
    let linked: Vec<_> = readme.links().into_iter().map(|(file, _)| file).collect();
    for page in Page::all().iter().filter(|page| page.path != readme.path) {
        assert!(linked.contains(&page.path), "README.md has no link to {}", page.path.display());
    }
}
