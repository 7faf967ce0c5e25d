//! The `socket` source, against a server in the test.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use crate::support::{Process, Sandbox, fold};

fn connect(sandbox: &Sandbox, columns: &str, options: &str) -> (Process, TcpStream) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut job = sandbox.start(&format!(
        "SET 'parallelism.default' = '3'; CREATE TABLE bad (place STRING) WITH ('connector' = 'print', 'standard-error' = 'true');
         CREATE TABLE t ({columns})
         WITH ('connector' = 'socket', 'hostname' = '127.0.0.1', 'port' = '{}'{options}); SELECT * FROM t",
        server.local_addr().unwrap().port()
    ));
    server.set_nonblocking(true).unwrap();
    let mut accepted = None;
    job.wait_until(|_| server.accept().map(|(stream, _)| accepted = Some(stream)).is_ok());
    (job, accepted.unwrap())
}

#[test]
fn lines_come_as_they_are_sent_and_the_table_ends_with_the_connection() {
    let sandbox = Sandbox::new();
    let (mut job, mut stream) = connect(&sandbox, "line STRING", "");
    stream.write_all(b"one\r\nt\xc3").unwrap();
    job.wait_until(|job| fold(&job.stdout()) == ["one"]);
    stream.write_all(b"\xa5\n\nlast").unwrap();
    drop(stream);
    assert_eq!(job.wait().table(), ["", "last", "one", "tå"]);
}

#[test]
fn a_long_record_does_not_wait_for_the_next() {
    let sandbox = Sandbox::new();
    let (mut job, mut stream) = connect(&sandbox, "n INT", ", 'format' = 'json'");
    writeln!(stream, "{{\"n\": 1, \"s\": \"{}\"}}", "x".repeat(5 << 20)).unwrap();
    job.wait_until(|job| fold(&job.stdout()) == ["1"]);
}

#[test]
fn an_avro_column_that_is_not_null_has_no_union() {
    let sandbox = Sandbox::new();
    let (job, mut stream) = connect(&sandbox, "n INT NOT NULL", ", 'format' = 'avro'");
    stream.write_all(b"\x0e\n").unwrap();
    drop(stream);
    assert_eq!(job.wait().table(), ["7"]);
}

#[test]
fn a_bad_record_is_named_by_its_number() {
    let sandbox = Sandbox::new();
    let (job, mut stream) = connect(&sandbox, "n INT", ", 'format' = 'json', 'byte-delimiter' = '0'");
    stream.write_all(b"{\"n\":\n1}\0{\"n\": \"x\"}\0").unwrap();
    job.wait().fails_with(&["socket://127.0.0.1:", "record 2", "INT"]);
}

#[test]
fn a_bad_record_can_go_to_another_table_and_a_blank_line_is_none() {
    let sandbox = Sandbox::new();
    let (job, mut stream) = connect(&sandbox, "n INT", ", 'format' = 'json', 'scan.dead-letter-table' = 'bad'");
    stream.write_all(b"{\"n\": 1}\n\n{\n{\"n\": 2}\n").unwrap();
    drop(stream);
    let ended = job.wait();
    assert!(ended.stderr.contains("record 3]") && !ended.stderr.contains("record 2"), "{}", ended.stderr);
    assert_eq!(ended.table(), ["1", "2"]);
}

#[test]
fn a_silent_server_does_not_keep_the_job_from_stopping() {
    let sandbox = Sandbox::new();
    let (job, _stream) = connect(&sandbox, "line STRING", "");
    job.stop().ok();
}
