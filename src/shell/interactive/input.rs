//! Divides what was typed, pasted or read from a file into statements and commands.

use super::commands::Command;
use crate::error::{Result, bail};
use crate::shell::syntax::{Kind, tokens};
use crate::sql::parse::{self, Located, parse_script};

pub enum Step {
    Statement(Box<Located>),
    Command(Command),
}

/// Whether Enter runs the text, rather than adding a line to it.
pub fn is_complete(text: &str) -> bool {
    let last_command = tokens(text).filter(|token| token.kind == Kind::Command).last();
    let rest = &text[last_command.map_or(0, |command| command.start + command.text.len())..];
    Command::from_word(text).is_some() || parse::is_complete(rest)
}

/// The unfinished statement that a `\e` follows.
pub fn before_edit(text: &str) -> Option<&str> {
    let last = tokens(text).filter(|token| !token.is_blank()).last()?;
    Some(text[..last.start].trim()).filter(|before| last.text.trim_end() == r"\e" && !before.is_empty())
}

/// All of the text is parsed before any of it runs.
pub fn parse(text: &str) -> Result<Vec<Step>> {
    if let Some(command) = Command::from_word(text) {
        return Ok(vec![Step::Command(command)]);
    }
    let statements = |start: usize, end: usize| {
        // The empty lines keep the line numbers of the whole text.
        let sql = "\n".repeat(text[..start].matches('\n').count()) + &text[start..end];
        parse_script(&sql).map(|all| all.into_iter().map(|statement| Step::Statement(statement.into())))
    };
    let (mut steps, mut start) = (Vec::new(), 0);
    for command in tokens(text).filter(|token| token.kind == Kind::Command) {
        if !parse::is_complete(text[start..command.start].trim_start_matches('\u{feff}')) {
            bail!(Invalid, "a statement must end with ';' before a command");
        }
        steps.extend(statements(start, command.start)?);
        steps.push(Step::Command(Command::parse(command.text)?));
        start = command.start + command.text.len();
    }
    steps.extend(statements(start, text.len())?);
    Ok(steps)
}
