use super::*;
use crate::format::testing::{format, read_file, show, write_file};

const CHANGES: [&str; 4] = ["+I|1|a", "-U|1|a", "+U|1|b", "-D|1|b"];

fn columns() -> SchemaRef {
    types::schema([("id", DataType::Int32), ("name", DataType::Utf8)])
}

fn read(name: &str, options: &[(&str, &str)], file: &str) -> Result<Vec<String>, String> {
    read_file(&*format(name, options, &columns()).unwrap(), &columns(), file.as_bytes()).map(|(rows, _)| rows)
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
        (r#"{"payload":{"after":{"id":1},"op":"c"}}"#, "'debezium-json.schema-include'"),
        (r#"{"op":"t"}"#, r#"the operation "t""#),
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
