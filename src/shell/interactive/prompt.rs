//! Reads input from the terminal, with editing, colours, completion and a history.

use std::borrow::Cow;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};

use rustyline::completion::{Completer, Pair};
use rustyline::config::BellStyle;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Editor, ExternalPrinter, Helper};

use super::complete::Names;
use super::input;
use crate::error::{Error, Result, bail, error};
use crate::secret::holds_secret;
use crate::shell::screen;
use crate::shell::syntax::{self, Kind, tokens};
use crate::shell::text::Style;

const PROMPT: &str = "weir> ";
const HISTORY_FILE: &str = ".weir_history";
const HISTORY_ENTRIES: usize = 5_000;

pub struct Prompt {
    /// Its history has the entries with secrets too, and is never saved.
    editor: Editor<Names, FileHistory>,
    saved: FileHistory,
    file: Option<PathBuf>,
    printer: Option<SyncSender<String>>,
}

fn failed(cause: ReadlineError) -> Error {
    error!(External, "cannot read from the terminal: {cause}")
}

impl Prompt {
    pub fn open() -> Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(failed)?;
        let config = config.completion_type(CompletionType::List).completion_show_all_if_ambiguous(true);
        let config = config.bell_style(BellStyle::None).behavior(Behavior::PreferTerm).build();
        let (mut saved, mut editor) = (FileHistory::with_config(&config), Editor::with_config(config).map_err(failed)?);
        let file = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        // The shell works without a history.
        if let Some(file) = &file {
            _ = (saved.load(file), editor.load_history(file));
        }
        let printer = editor.create_external_printer().ok().map(|mut printer| {
            let (sender, texts) = mpsc::sync_channel(0);
            std::thread::spawn(move || texts.into_iter().try_for_each(|text| printer.print(text)));
            sender
        });
        Ok(Self { editor, saved, file, printer })
    }

    /// The next input, which starts as `draft`. It is empty after Ctrl-C, and there is none after Ctrl-D.
    pub fn read(&mut self, names: Names, draft: &str) -> Result<Option<String>> {
        self.editor.set_helper(Some(names));
        let prompt = (PROMPT, Style::Bold.paint(PROMPT));
        match screen::with_prompt(self.printer.clone(), || self.editor.readline_with_initial(&prompt, (draft, ""))) {
            Ok(text) => {
                self.remember(text.trim());
                Ok(Some(text))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(cause) => Err(failed(cause)),
        }
    }

    fn remember(&mut self, text: &str) {
        _ = self.editor.add_history_entry(text);
        // Nothing tells whether a variable's value is a secret.
        let sets_variable = tokens(text).any(|token| token.kind == Kind::Command && token.text.starts_with(r"\set"));
        if let Some(file) = self.file.as_ref().filter(|_| !holds_secret(text) && !sets_variable) {
            _ = self.saved.add(text).and_then(|_| self.saved.append(file));
        }
    }
}

/// Has the user's editor change some text.
pub fn edit(text: &str) -> Result<String> {
    let chosen =
        ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok()).find(|name| !name.is_empty());
    let editor = chosen.unwrap_or_else(|| "vi".to_owned());
    let path = std::env::temp_dir().join(format!("weir-{}.sql", uuid::Uuid::new_v4().simple()));
    let edited = (|| {
        writeln!(OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?, "{text}")?;
        // The variable may hold arguments too.
        let status =
            std::process::Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(&path).status()?;
        if !status.success() {
            bail!(External, "{status}");
        }
        Result::<_>::Ok(std::fs::read_to_string(&path)?)
    })();
    _ = std::fs::remove_file(&path);
    edited
        .map(|text| text.trim().to_owned())
        .map_err(|error| error.at(format_args!("the editor '{editor}' has failed")))
}

impl Helper for Names {}

impl Completer for Names {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _context: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(self.completions(text, cursor))
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {
    fn highlight<'a>(&self, text: &'a str, _cursor: usize) -> Cow<'a, str> {
        syntax::highlight(text).into()
    }

    fn highlight_char(&self, _text: &str, _cursor: usize, kind: CmdKind) -> bool {
        kind == CmdKind::Other
    }
}

impl Validator for Names {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        Ok(if input::is_complete(context.input()) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}
