use super::*;
use crate::error::Result;
use crate::format::Declared;
use crate::format::testing::{declared_format, format, read_file, show, write_file};

const CHANGES: [&str; 4] = ["+I|1|a", "-U|1|a", "+U|1|b", "-D|1|b"];

fn columns() -> SchemaRef {
    types::schema([("id", DataType::Int32), ("name", DataType::Utf8)])
}

fn read(name: &str, options: &[(&str, &str)], file: &str) -> Result<Vec<String>, String> {
    read_file(&*format(name, options, &columns()).unwrap(), &columns(), file.as_bytes()).map(|(rows, _)| rows)
}

/// As [`read`], for a table whose PRIMARY KEY is `id`.
fn read_keyed(name: &str, file: &str) -> Result<Vec<String>, String> {
    let declared = Declared { primary_key: vec!["id".into()], ..Declared::from(&columns()) };
    read_file(&*declared_format(name, &[], &declared).unwrap(), &columns(), file.as_bytes()).map(|(rows, _)| rows)
}

#[test]
fn with_a_key_each_dialect_passes_partial_changes_on_and_without_one_refuses_them() {
    for (name, change, expected) in [
        ("debezium-json", r#"{"before":null,"after":{"id":1,"name":"b"},"op":"u"}"#, "+U|1|b"),
        ("debezium-json", r#"{"before":{"id":1,"name":""},"source":{"connector":"postgresql"},"op":"d"}"#, "-D|1|"),
        ("debezium-json", r#"{"op":"t"}"#, "-D|NULL|NULL"),
        ("canal-json", r#"{"data":[{"id":"1","name":"b"}],"old":null,"type":"UPDATE"}"#, "+U|1|b"),
        ("canal-json", r#"{"data":null,"isDdl":true,"type":"TRUNCATE"}"#, "-D|NULL|NULL"),
        ("maxwell-json", r#"{"data":{"id":1,"name":"b"},"type":"update"}"#, "+U|1|b"),
    ] {
        assert_eq!(read_keyed(name, change).unwrap(), [expected]);
        assert!(read(name, &[], change).unwrap_err().contains("PRIMARY KEY"), "{change}");
    }
}

#[test]
fn a_truncate_is_refused_if_a_part_of_the_key_is_elsewhere() {
    let declared = Declared { primary_key: vec!["id".into(), "day".into()], ..Declared::from(&columns()) };
    let read = read_file(&*declared_format("debezium-json", &[], &declared).unwrap(), &columns(), br#"{"op":"t"}"#);
    assert!(read.unwrap_err().contains("all of its PRIMARY KEY"));
}

#[test]
fn a_change_without_its_key_is_refused() {
    for (name, change) in [
        ("debezium-json", r#"{"after":{"name":"a"},"op":"c"}"#),
        ("debezium-json", r#"{"before":{"id":null},"op":"d"}"#),
        ("debezium-json", r#"{"before":{},"after":{"id":1},"op":"u"}"#),
        ("canal-json", r#"{"data":[{"id":"1"},{"id":null}],"type":"INSERT"}"#),
        ("maxwell-json", r#"{"data":{"id":1},"old":{"id":null},"type":"update"}"#),
    ] {
        assert!(read_keyed(name, change).unwrap_err().contains("column `id` is in the PRIMARY KEY"), "{change}");
    }
}

#[test]
fn a_delete_is_partial_only_if_it_lacks_what_the_rows_have_had() {
    let delete = r#"{"before":{"id":1},"op":"d"}"#;
    let with = |row| format!(r#"{{"after":{row},"op":"c"}} {delete}"#);
    assert_eq!(read("debezium-json", &[], &with(r#"{"id":1}"#)).unwrap(), ["+I|1|NULL", "-D|1|NULL"]);
    let named = with(r#"{"id":1,"name":"a"}"#);
    assert!(read("debezium-json", &[], &named).unwrap_err().contains("column `name`"));
    assert_eq!(read("debezium-json", &[("replica-identity", "FULL")], &named).unwrap(), ["+I|1|a", "-D|1|NULL"]);
}

#[test]
fn records_about_no_row_are_passed_over() {
    let debezium = r#"{"op":"m","message":{"prefix":"p","content":"aGk="}} {"ts_ms":1} {"schema":null,"payload":null}
        {"schema":{},"payload":{"databaseName":"d","ddl":"ALTER TABLE t ADD x INT","tableChanges":[]}}
        {"status":"BEGIN","id":"7","event_count":null,"data_collections":null}
        {"payload":{"op":"c","after":{"id":1,"name":"see __debezium_unavailable_value"}}}"#;
    assert_eq!(read("debezium-json", &[], debezium).unwrap(), ["1|see __debezium_unavailable_value"]);
    let canal = r#"{"type":"ALTER","isDdl":true,"data":null} {"type":"QUERY","data":null}
        {"type":"INSERT","data":[{"id":"1"}]}"#;
    assert_eq!(read("canal-json", &[], canal).unwrap(), ["1|NULL"]);
    let maxwell = r#"{"type":"table-create","def":{}} {"type":"bootstrap-start","data":{}}
        {"type":"bootstrap-insert","data":{"id":1,"name":"a"}} {"type":"bootstrap-complete","data":{}}"#;
    assert_eq!(read("maxwell-json", &[], maxwell).unwrap(), ["1|a"]);
}

#[test]
fn each_dialect_gives_the_same_changes_and_reads_what_it_writes() {
    let debezium = r#"{"op":"r","before":null,"after":{"id":1,"name":"a"}} null
            {"before":{"id":1,"name":"a"},"after":{"id":1,"name":"b"},"op":"u"}
            {"before":{"id":1,"name":"b"},"op":"d"}"#;
    let canal = r#"{"type":"CREATE","data":null} {"data":[{"id":"1","name":"a"}],"type":"INSERT"}
            {"data":[{"id":"1","name":"b"}],"old":[{"name":"a"}],"type":"UPDATE"}
            {"data":[{"id":"1","name":"b"}],"type":"DELETE"}"#;
    let maxwell = r#"{"data":{"id":1,"name":"a"},"type":"insert"}
            {"data":{"id":1,"name":"b"},"old":{"name":"a"},"type":"update"}
            {"data":{"id":1,"name":"b"},"type":"delete"}"#;
    for (name, file) in [("debezium-json", debezium), ("canal-json", canal), ("maxwell-json", maxwell)] {
        assert_eq!(read(name, &[], file).unwrap(), CHANGES);
        let format = format(name, &[], &columns()).unwrap();
        let mut decoder = format.decoder(&columns(), &[]).unwrap();
        decoder.decode(file.as_bytes()).unwrap();
        let written = String::from_utf8(write_file(&*format, &decoder.finish().unwrap()).unwrap()).unwrap();
        assert_eq!(read(name, &[], &written).unwrap(), ["+I|1|a", "-D|1|a", "+I|1|b", "-D|1|b"]);
    }
}

#[test]
fn an_old_value_of_null_is_not_taken_for_an_unchanged_one() {
    let update = r#"{"data":{"id":1,"name":"b"},"old":{"name":null},"type":"update"}"#;
    assert_eq!(read("maxwell-json", &[], update).unwrap(), ["-U|1|NULL", "+U|1|b"]);
}

#[test]
fn a_bad_change_is_explained_or_skipped_whole() {
    for (change, message) in [
        (r#"{"after":{"id":1},"op":"u"}"#, "REPLICA IDENTITY FULL"),
        (r#"{"before":{"id":1},"op":"u"}"#, "the change has no 'after'"),
        (r#"{"id":1}"#, "the change has no 'op'"),
        (r#"{"op":"x"}"#, r#"the operation "x""#),
        (r#"{"op":"t"}"#, "PRIMARY KEY"),
        (r#"{"op":"d"}"#, "a delete has no old row"),
        (
            r#"{"before":{"id":1},"after":{"id":1,"name":"b"},"op":"u"}"#,
            "column `name`; declare the table's PRIMARY KEY",
        ),
        (r#"{"before":{"id":1,"name":""},"source":{"connector":"postgresql"},"op":"d"}"#, "REPLICA IDENTITY FULL"),
        (
            r#"{"after":{"id":1,"name":"__debezium_unavailable_value"},"op":"c"}"#,
            "column `name` has Debezium's placeholder",
        ),
    ] {
        assert!(read("debezium-json", &[], change).unwrap_err().contains(message), "{change}");
        assert_eq!(read("debezium-json", &[("ignore-parse-errors", "true")], change), Ok(Vec::new()));
    }
}

#[test]
fn canal_reads_only_the_tables_that_match() {
    let change = |table| format!(r#"{{"table":"{table}","data":[{{"name":"{table}"}}],"type":"INSERT"}}"#);
    let file = change("users_1") + &change("old_users_1");
    assert_eq!(read("canal-json", &[("table.include", "users_.")], &file).unwrap(), ["NULL|users_1"]);
}

#[test]
fn metadata_is_repeated_for_each_row_of_a_change() {
    let format = format("debezium-json", &[("schema-include", "true")], &columns()).unwrap();
    let mut decoder = format.decoder(&columns(), &["source.table".into(), "ingestion-timestamp".into()]).unwrap();
    let change = r#"{"schema":{},"payload":{"before":{},"after":{},"op":"u","source":{"table":"t"},"ts_ms":1500}}"#;
    decoder.decode(change.as_bytes()).unwrap();
    let rows = ["-U|NULL|NULL|t|1970-01-01 00:00:01.500", "+U|NULL|NULL|t|1970-01-01 00:00:01.500"];
    assert_eq!(show(&decoder.finish().unwrap()), rows);
}

#[test]
fn a_row_counts_only_if_its_change_asks_for_it() {
    let (good, bad) = (r#"{"id":1,"name":"a"}"#, r#"{"id":"x","name":"b"}"#);
    for (name, file, expected) in [
        ("debezium-json", r#"{"before":BAD,"after":GOOD,"op":"c"} {"after":BAD,"op":"m"}"#, &["1|a"][..]),
        ("debezium-json", r#"{"after":{"id":2},"before":GOOD,"op":"d"}"#, &["-D|1|a"]),
        ("debezium-json", r#"{"after":GOOD,"op":"t"}"#, &["-D|NULL|NULL"]),
        ("canal-json", r#"{"data":[BAD],"type":"QUERY"} {"data":[GOOD,{"id":2}],"type":"INSERT"}"#, &["1|a", "2|NULL"]),
        ("maxwell-json", r#"{"data":BAD,"data":GOOD,"type":"insert"} {"data":GOOD,"type":"heartbeat"}"#, &["1|a"]),
    ] {
        let file = file.replace("GOOD", good).replace("BAD", bad);
        assert_eq!(read_keyed(name, &file).unwrap(), expected, "{file}");
    }
    let file = format!(r#"{{"data":{bad},"type":"heartbeat"}} {{"data":{bad},"type":"insert"}}"#);
    assert!(read("maxwell-json", &[], &file).unwrap_err().contains("column `id`"));
    let lenient = format("maxwell-json", &[("ignore-parse-errors", "true")], &columns()).unwrap();
    let (rows, ignored) = read_file(&*lenient, &columns(), file.as_bytes()).unwrap();
    assert_eq!((rows, ignored.fields), (vec!["NULL|b".to_owned()], 1));
}
