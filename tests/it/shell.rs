//! The interactive shell, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::support::{COUNTER, Sandbox};

struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn open(sandbox: &Sandbox) -> Self {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: both pointers are valid, the others may be null, and the new descriptors have no other owner.
        let (keyboard, slave) = unsafe {
            assert_eq!(libc::openpty(&raw mut master, &raw mut slave, null_mut(), null_mut(), null_mut()), 0);
            (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        let mut command = sandbox.command(&[]);
        command.env("TERM", "xterm").stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        // SAFETY: both calls are async-signal-safe. They make the terminal send the shell its signals.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let ((sender, screen), mut output) = (channel(), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while output
                .read(&mut buffer)
                .is_ok_and(|length| length > 0 && sender.send(buffer[..length].to_vec()).is_ok())
            {}
        });
        let mut terminal = Self { child: command.spawn().unwrap(), keyboard, screen, unread: String::new() };
        terminal.expect("weir> ");
        terminal
    }

    /// Waits for some text, and returns what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.to_owned();
                return before.to_owned();
            }
            let Ok(more) = self.screen.recv_timeout(Duration::from_secs(60)) else {
                panic!("no {text:?} in {:?}", self.unread)
            };
            self.unread += &String::from_utf8_lossy(&more);
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Enters a line, and waits for its answer and the next prompt.
    #[track_caller]
    fn enter(&mut self, line: &str, answer: &str) {
        self.press(&format!("{}\r", line.replace('\n', " ")));
        self.expect("\r\n");
        self.expect(answer);
        self.expect("> ");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn statements_span_lines_and_neither_an_error_nor_ctrl_c_ends_the_shell() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox);
    terminal.enter("SELECT 6 *", "");
    terminal.enter("7;", "42");
    terminal.enter("SELECT nothing_here;", "there is no column 'nothing_here'");
    terminal.enter(&format!("{COUNTER};"), "");
    terminal.press("SELECT n * 1001 FROM counter WHERE n = 3;\r");
    terminal.expect("3003");
    terminal.press("\x03");
    terminal.expect("weir> ");
    terminal.enter("SELECT 'pass' || 'word' AS password;", "password");
    terminal.enter("SELECT 11 * 11;", "121");
    terminal.press("\x04");
    assert!(terminal.child.wait().unwrap().success());
    Terminal::open(&sandbox).enter("\x1b[A", "121");
    assert!(!std::fs::read_to_string(sandbox.path(".weir_history")).unwrap().contains("password"));
}

#[test]
fn an_insert_runs_in_the_background_and_leaving_stops_it_at_a_checkpoint() {
    let sandbox = Sandbox::new();
    let job = format!(
        "{COUNTER}; CREATE TABLE t WITH ('connector' = 'filesystem', 'path' = 't', 'format' = 'csv') AS SELECT n FROM counter;"
    );
    let mut terminal = Terminal::open(&sandbox);
    terminal.enter(&job, "has started");
    terminal.enter("SHOW JOBS;", "RUNNING");
    terminal.press("quit\r");
    terminal.expect("resumes when it is run again");
    assert!(terminal.child.wait().unwrap().success());
    Terminal::open(&sandbox).enter(&job, "resumes from checkpoint");
}
