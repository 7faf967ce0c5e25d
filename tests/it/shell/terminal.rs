//! A pseudo-terminal, and the screen that its user would see.

use std::io::{Read, Write};
use std::num::NonZero;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard};

use pty_process::Size;
use pty_process::blocking::Pty;

use crate::support::{Sandbox, eventually};

pub const PROMPT: &str = "weir>";

pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    /// The screen, and all bytes that have made it.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

fn nonzero(count: u16) -> NonZero<u16> {
    NonZero::new(count).unwrap()
}

impl Terminal {
    /// The shell, at its first prompt.
    pub fn open(sandbox: &Sandbox) -> Self {
        let terminal = Self::run(sandbox.command(&[]));
        terminal.wait_for_prompt();
        terminal
    }

    /// A command on a terminal of 24 rows and 80 columns.
    pub fn run(command: Command) -> Self {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(24, 80)).unwrap();
        let mut on_pty = pty_process::blocking::Command::new(command.get_program()).args(command.get_args());
        on_pty = on_pty.current_dir(command.get_current_dir().unwrap()).env("TERM", "xterm");
        on_pty = on_pty.env_remove("NO_COLOR").env_remove("VISUAL");
        let child = on_pty.envs(command.get_envs().map(|(name, value)| (name, value.unwrap()))).spawn(pts).unwrap();
        let seen = Arc::new(Mutex::new((vt100::Parser::new(nonzero(24), nonzero(80), 0), Vec::new())));
        let pty = Arc::new(pty);
        let (output, screen) = (Arc::clone(&pty), Arc::clone(&seen));
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = (&*output).read(&mut buffer) {
                let mut seen = screen.lock().unwrap();
                seen.0.process(&buffer[..length]);
                seen.1.extend(&buffer[..length]);
            }
        });
        Self { child, pty, seen }
    }

    fn seen(&self) -> MutexGuard<'_, (vt100::Parser, Vec<u8>)> {
        self.seen.lock().unwrap()
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().0.screen().rows(0, u16::MAX).map(|row| row.trim_end().to_owned()).collect()
    }

    pub fn screen(&self) -> String {
        self.lines().join("\n").trim_end().to_owned()
    }

    /// All that the program has written, with its escape sequences.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen().1).into()
    }

    /// The colour of the first character of some ASCII text.
    pub fn colour_of(&self, text: &str) -> vt100::Color {
        let lines = self.lines();
        let (row, column) = lines.iter().enumerate().find_map(|(row, line)| Some((row, line.find(text)?))).unwrap();
        self.seen().0.screen().cell(row as u16, column as u16).unwrap().fgcolor()
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.seen().0.set_size(nonzero(rows), nonzero(columns));
        self.pty.resize(Size::new(rows, columns)).unwrap();
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// Returns the first screen of which something is so.
    #[track_caller]
    pub fn wait_until(&self, holds: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let has_held = eventually(|| {
            screen = self.screen();
            holds(&screen)
        });
        assert!(has_held, "it never happened:\n{screen}");
        screen
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_for_prompt(&self) -> String {
        self.wait_until(|screen| screen.lines().last() == Some(PROMPT))
    }

    /// Clears the screen, pastes some text and presses Enter.
    pub fn submit(&self, text: &str) {
        self.press("\x0c");
        self.wait_until(|screen| screen == PROMPT);
        self.press(&format!("\x1b[200~{text}\x1b[201~\r"));
        self.wait_until(|screen| screen != PROMPT);
    }

    /// Returns the screen at the prompt after some text.
    #[track_caller]
    pub fn enter(&self, text: &str) -> String {
        self.submit(text);
        self.wait_for_prompt()
    }

    /// Returns the screen at the prompt after Ctrl-C.
    #[track_caller]
    pub fn interrupt(&self) -> String {
        self.press("\x03");
        self.wait_for_prompt()
    }

    /// The exit status, and all output until then.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        assert!(eventually(|| Arc::strong_count(&self.seen) == 1), "it never ended:\n{}", self.screen());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
