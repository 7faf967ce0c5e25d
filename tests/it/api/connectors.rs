//! Files, sockets and sources of the program's own.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir::datastream::*;

use super::{env, fails_with, ms, next, run, sorted};
use crate::support::Sandbox;

/// The lines of the visible files in a folder, sorted.
pub fn lines_below(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    let text: String = visible.map(|entry| std::fs::read_to_string(entry.path()).unwrap()).collect();
    sorted(text.lines().map(String::from).collect())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    country: String,
    cents: u32,
}

#[test]
fn files_are_read_in_one_format_and_written_to_buckets_in_another() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.json", "{\"country\": \"SE\", \"cents\": 5}\n{\"cents\": 7, \"country\": \"NO\"}\n");
    sandbox.write("in/b.json", "{\"country\": \"SE\", \"cents\": 9}\n");
    let env = env(2).state_dir(sandbox.path("state"));
    let sales = env.source(Source::connector(Connector::files(sandbox.path("in")), Decoder::<Sale>::format("json")));
    let files = Connector::files(sandbox.path("out")).option("csv.field-delimiter", ";");
    sales.write_to(files, Encoder::format("csv").bucket("land", |sale: &Sale| sale.country.to_lowercase()));
    env.execute("test").unwrap();
    assert_eq!(lines_below(&sandbox.path("out/land=se")), ["SE;5", "SE;9"]);
    assert_eq!(lines_below(&sandbox.path("out/land=no")), ["NO;7"]);
}

#[test]
fn a_watched_folder_gives_its_new_files() {
    let (sandbox, env) = (Sandbox::new(), env(2));
    sandbox.write("in/a", "one\n");
    let lines =
        env.source(Source::connector(Connector::files(sandbox.path("in")).watch(ms(20)), Decoder::text())).collect();
    let _job = env.start("test").unwrap();
    assert_eq!(next(&lines, 1), ["one"]);
    sandbox.write("in/b", "two\n");
    assert_eq!(next(&lines, 1), ["two"]);
}

#[test]
fn a_record_that_does_not_decode_is_named_and_so_is_a_wrong_option() {
    let sandbox = Sandbox::new();
    sandbox.write("numbers", "1\nx\n");
    sandbox.write("sales", "SE,1\nNO,2\nDK,-3\n");
    let files = |name| Connector::files(sandbox.path(name));
    let [numbers, sales, misspelt] = [(); 3].map(|()| env(1));
    numbers.source(Source::connector(
        files("numbers"),
        Decoder::bytes(|line| String::from_utf8_lossy(line).parse::<i32>()),
    ));
    fails_with(&numbers, &["numbers", "line 2", "invalid digit"]);
    sales.source(Source::connector(files("sales"), Decoder::<Sale>::format("csv")));
    fails_with(&sales, &["line 3", "cents"]);
    misspelt.source(Source::connector(files("sales").option("pth", 1), Decoder::text())).name("input");
    fails_with(&misspelt, &["input: unknown option 'pth'"]);
}

#[test]
fn a_socket_gives_its_lines() {
    let (server, env) = (TcpListener::bind("127.0.0.1:0").unwrap(), env(2));
    let socket = Connector::socket("127.0.0.1", server.local_addr().unwrap().port());
    let (lines, _job) = (env.source(Source::connector(socket, Decoder::text())).collect(), env.start("test").unwrap());
    let (mut client, _) = server.accept().unwrap();
    client.write_all(b"to be\nor not\n").unwrap();
    assert_eq!(next(&lines, 2), ["to be", "or not"]);
}

#[test]
fn a_sequence_has_each_number_once_even_at_the_end_of_the_type() {
    assert_eq!(sorted(run(&env(5).sequence(i64::MAX - 50..i64::MAX))), Vec::from_iter(i64::MAX - 50..i64::MAX));
}

#[test]
fn splits_that_appear_later_are_read_once() {
    /// Each split's only record is its name.
    struct Names(Arc<Mutex<Vec<String>>>);
    struct Name(Option<String>);
    impl SplitSource for Names {
        type Reader = Name;
        fn splits(&self) -> Fallible<Vec<String>> {
            Ok(self.0.lock().unwrap().clone())
        }
        fn discovery_interval(&self) -> Option<Duration> {
            Some(ms(10))
        }
        fn open(&self, split: &str, _: Option<()>) -> Fallible<Name> {
            Ok(Name(Some(split.to_owned())))
        }
    }
    impl SplitReader for Name {
        type Item = String;
        type Position = ();
        fn next(&mut self, _: &Waker) -> Fallible<Next<String>> {
            Ok(self.0.take().into())
        }
        fn position(&self) {}
    }
    let (splits, env) = (Arc::new(Mutex::new(vec!["a".to_owned()])), env(3));
    let (names, job) = (env.source(Source::splits(Names(Arc::clone(&splits)))).collect(), env.start("test").unwrap());
    assert_eq!(next(&names, 1), ["a"]);
    splits.lock().unwrap().extend(["b", "c", "d"].map(String::from));
    let later = next(&names, 3);
    job.stop(weir::Stop { drain: true, savepoint: None });
    job.join().unwrap();
    assert_eq!(sorted([later, names.take()].concat()), ["b", "c", "d"]);
}
