mod sharing;
mod watching;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::filesystem::compression::Compression;
use crate::connector::testing::{Reading, connector, read_all, read_with_restarts, sorted, source};
use crate::connector::{BatchLimit, Positions, Progress, Scan, Source, SourceEvent};
use crate::data::{BATCH_BYTES, types};
use crate::format::Ignored;
use crate::format::testing::{format, from_json};
use crate::state::testing::{fixture, stored};

const MONITORED: &[(&str, &str)] = &[("source.monitor-interval", "1 ns")];

fn columns() -> SchemaRef {
    types::schema([("id", DataType::Int32), ("text", DataType::Utf8)])
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| append(&folder.path().join(name), text));
    folder
}

fn append(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn files(path: &Path, format: &str, options: &[(&str, &str)]) -> Arc<dyn Source> {
    let required = [("connector", "filesystem"), ("path", path.to_str().unwrap()), ("format", format)];
    source(&*connector(&columns(), &[], &[&required, options].concat()).unwrap(), &columns())
}

fn repeated(count: usize, record: impl Fn(usize) -> String) -> String {
    (0..count).map(record).collect()
}

#[test]
fn a_folder_is_read_with_its_subfolders_but_without_hidden_files() {
    let hidden = [(".part", "8,x"), ("_SUCCESS", "9,x"), ("_tmp/a.csv", "7,x")];
    let folder = folder(&[[("a.csv", "1,a"), ("sub/b.txt", "text,id\nb,2"), ("empty", "")], hidden].concat());
    assert_eq!(sorted(read_all(&*files(folder.path(), "csv", &[]), 4).unwrap()), ["1|a", "2|b"]);
    assert_eq!(read_all(&*files(&folder.path().join(".part"), "csv", &[]), 1).unwrap(), ["8|x"]);
    assert_eq!(
        read_all(&*files(folder.path(), "csv", &[("source.path.regex-pattern", "/.*txt")]), 1).unwrap(),
        ["2|b"]
    );
}

#[test]
fn a_path_that_cannot_be_read_is_named() {
    let folder = folder(&[("a.csv.gz", "x"), ("b.xz", "x")]);
    for (name, message) in [
        ("nowhere", "nowhere: No such file"),
        ("a.csv.gz", "a.csv.gz: it does not decompress"),
        ("", "b.xz: .xz files are not supported"),
        ("*.json", "there is no file at"),
    ] {
        let error = read_all(&*files(&folder.path().join(name), "csv", &[]), 1).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn one_large_file_keeps_its_order_on_any_number_of_cores() {
    // What follows the line break in a quoted field would pass for a record.
    let quoted = "text,id\r\n".to_owned() + &repeated(3_000, |id| format!("\"a\nb,0\nc\",{id}\r\n"));
    let object = |id| format!(r#"{{"id":{id},"text":"a\nb,0\nc"}}"#);
    let lines = repeated(3_000, |id| object(id) + "\r\n  ");
    let array = format!("[{}null]", repeated(3_000, |id| object(id) + ","));
    let pretty =
        format!("[\n{}null]", repeated(3_000, |id| object(id).replace('}', ",\"x\":[\n{\"id\":0}\n]}") + ",\n"));
    let expected: Vec<_> = (0..3_000).map(|id| format!("{id}|a\nb,0\nc")).collect();
    for (format, text) in [("csv", quoted), ("json", lines), ("json", array), ("json", pretty)] {
        let folder = folder(&[("large", &text)]);
        for ignore in ["false", "true"] {
            let source = files(folder.path(), format, &[(&format!("{format}.ignore-parse-errors"), ignore)]);
            assert!(read_all(&*source, 3).unwrap() == expected, "{}", &text[..60]);
            assert!(read_with_restarts(&*source, 400) == expected, "{}", &text[..60]);
        }
    }
}

#[test]
fn a_record_may_be_longer_than_any_buffer() {
    let long = "x\n".repeat(200_000);
    let folder = folder(&[("a", &format!("1,a\n2,\"{long}\"\n3,c"))]);
    let mut reading = Reading::start(&*files(folder.path(), "csv", &[]), None, 2, 1).unwrap();
    assert!(reading.read(usize::MAX).unwrap() == ["1|a", &format!("2|{long}"), "3|c"]);
}

#[test]
fn each_row_of_a_batch_knows_its_line() {
    let line = |format, id: usize| match format {
        "csv" => format!("{id},{}\n", "x".repeat(id % 70)),
        _ => format!("{{\"id\":{id},\"text\":\"{}\"}}\n", "x".repeat(id % 70)),
    };
    for format in ["csv", "json"] {
        let folder = folder(&[("a", &repeated(600, |id| line(format, id)))]);
        let mut reading = Reading::start(&*files(folder.path(), format, &[]), None, 1, 300).unwrap();
        assert_eq!(reading.read(300).unwrap().len(), 300);
        for row in [0, 1, 17, 150, 299] {
            let place = reading.readers[0].locate(row);
            assert!(place.ends_with(&format!("line {}", row + 1)), "{place}");
        }
    }
}

#[test]
fn a_bad_record_deep_in_a_file_is_named_or_counted() {
    let text =
        repeated(5_000, |id| if id % 2_000 == 1_999 { "x,a\r\n1,2,3\r\n".into() } else { format!("{id},a\r\n") });
    let folder = folder(&[("a.csv", &text)]);
    let error = read_all(&*files(folder.path(), "csv", &[]), 3).unwrap_err().to_string();
    assert!(error.ends_with("a.csv, line 2000: column `id`: 'x' is not a valid INT"), "{error}");

    let source = files(folder.path(), "csv", &[("csv.ignore-parse-errors", "true")]);
    let mut reading = Reading::start(&*source, None, 3, 50).unwrap();
    reading.read(4_951).unwrap();
    let last = reading.read(usize::MAX).unwrap().len();
    assert_eq!((last, reading.ignored()), (5_000, Ignored { records: 2, fields: 2 }));
}

#[test]
fn progress_and_lag_move_within_a_compressed_file_and_a_container() {
    let scattered = |id| format!(r#"{{"id":{id},"text":"{:x}"}}"#, xxh3_64(&usize::to_le_bytes(id)));
    let (lines, folder) = (repeated(40_000, |id| scattered(id) + "\n"), folder(&[]));
    let create = |name| Box::new(fs::File::create(folder.path().join(name)).unwrap());
    for (name, compression) in [("json.GZ", Compression::Gzip), ("json.zst", Compression::Zstd)] {
        let mut packer = compression.pack(create(name)).unwrap();
        packer.write(lines.as_bytes()).and_then(|()| packer.finish()).unwrap();
    }
    let batch = from_json(&columns(), &lines);
    for name in ["avro", "parquet"] {
        let mut writer = format(name, &[], &columns()).unwrap().container().unwrap().writer(create(name)).unwrap();
        (0..40).for_each(|part| writer.write(&batch.slice(part * 1_000, 1_000)).unwrap());
        writer.finish().unwrap();
    }
    for name in ["json.GZ", "json.zst", "avro", "parquet"] {
        let source = files(&folder.path().join(name), name.split('.').next().unwrap(), &[]);
        let mut reading = Reading::start(&*source, None, 1, 1_000).unwrap();
        reading.read(20_000).unwrap();
        let Progress { done, total } = reading.readers[0].progress().unwrap();
        assert!((40..75).contains(&(100 * done / total)), "{name}: {done} of {total}");
        assert_eq!(reading.readers[0].lag(0).bytes, Some(total - done));
        reading.read(usize::MAX).unwrap();
        assert_eq!(reading.readers[0].progress(), Some(Progress { done: total, total }));
    }
}

#[test]
fn a_row_is_located_by_its_line() {
    let folder = folder(&[("a.csv", "id,text\n\n1,\"a\nb\"\n2,c\n")]);
    let mut reading = Reading::start(&*files(folder.path(), "csv", &[]), None, 1, 10).unwrap();
    reading.read(2).unwrap();
    assert!(reading.readers[0].locate(0).ends_with("a.csv, line 3"));
    assert!(reading.readers[0].locate(1).ends_with("a.csv, line 5"));
}

#[test]
fn many_files_are_read_once_across_restarts_at_any_parallelism() {
    let (folder, mut expected) = (folder(&[]), Vec::new());
    for file in 0..6 {
        append(&folder.path().join(file.to_string()), &repeated(file * 30, |id| format!("{id},{file}\n")));
        expected.extend((0..file * 30).map(|id| format!("{id}|{file}")));
    }
    assert_eq!(sorted(read_with_restarts(&*files(folder.path(), "csv", &[]), 25)), sorted(expected));
}

#[test]
fn a_file_may_be_mended_after_the_position_but_not_before() {
    let folder = folder(&[("a", "1,a\nbad\n")]);
    let source = files(folder.path(), "csv", &[]);
    let mut first = Reading::start(&*source, None, 1, 1).unwrap();
    first.read(1).unwrap();
    let resume_with = |text| {
        fs::write(folder.path().join("a"), text).unwrap();
        Reading::start(&*source, Some(&first.positions()), 1, 1)?.read(usize::MAX).map(<[_]>::to_vec)
    };
    assert_eq!(resume_with("1,a\n2,mended\n").unwrap(), ["2|mended"]);
    assert!(resume_with("0,z\n1,a\n").unwrap_err().to_string().contains("has changed within the part"));
}

#[test]
fn a_paused_file_gives_way_and_all_files_are_added_first() {
    let folder = folder(&[("a", "1,a\n2,a\n3,a\n"), ("b", "1,b\n2,b\n")]);
    let mut reading = Reading::start(&*files(folder.path(), "csv", &[]), None, 1, 1).unwrap();
    (0..2).for_each(|split| assert!(matches!(reading.readers[0].poll(), Ok(SourceEvent::Added(id, _)) if id == split)));
    assert_eq!(reading.read(2).unwrap(), ["1|a", "1|b"]);
    reading.readers[0].set_paused(1, true);
    (0..10).for_each(|_| assert!(!reading.poll().unwrap()));
    assert_eq!(reading.rows[2..], ["2|a", "3|a"]);
    reading.readers[0].set_paused(1, false);
    assert_eq!(reading.read(usize::MAX).unwrap()[4..], ["2|b"]);
}

#[test]
fn each_kind_of_file_keeps_its_first_batch_to_the_limit() {
    let formats = [("lines.json", "json"), ("plain.csv.gz", "csv"), ("rows.parquet", "parquet"), ("rows.avro", "avro")];
    for (name, format) in formats {
        let source = files(&fixture("files").join(name), format, &[]);
        let mut reading = Reading::start(&*source, None, 1, 10).unwrap();
        reading.readers[0].limit_batches(BatchLimit { rows: 1, exempt: None });
        assert_eq!(reading.read(1).unwrap(), ["1|a"], "{name}");
        let mut resumed = Reading::start(&*source, Some(&reading.positions()), 1, 10).unwrap();
        assert_eq!(resumed.read(usize::MAX).unwrap(), ["2|b", "3|c"], "{name}");
        assert_eq!(reading.read(usize::MAX).unwrap(), ["1|a", "2|b", "3|c"], "{name}");
    }
}

#[test]
fn a_parquet_file_of_wide_rows_is_read_in_batches_of_bounded_size() {
    let folder = folder(&[]);
    let wide = "x".repeat(BATCH_BYTES / 4);
    let batch = from_json(&columns(), &repeated(9, |id| format!(r#"{{"id":{id},"text":"{wide}"}}"#)));
    let file = Box::new(fs::File::create(folder.path().join("wide")).unwrap());
    let mut writer = format("parquet", &[], &columns()).unwrap().container().unwrap().writer(file).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let mut reading = Reading::start(&*files(folder.path(), "parquet", &[]), None, 1, 100).unwrap();
    assert_eq!(reading.read(1).unwrap().len(), 3);
    assert_eq!(reading.read(usize::MAX).unwrap().len(), 9);
}

#[test]
fn files_of_changes_are_read_in_the_order_of_their_names() {
    let changes = |op, side| repeated(300, |id| format!("{{\"op\":\"{op}\",\"{side}\":{{\"id\":{id}}}}}\n"));
    let folder = folder(&[("1", &changes("r", "after")), ("2", &changes("d", "before"))]);
    let rows = read_all(&*files(folder.path(), "debezium-json", &[]), 3).unwrap();
    assert_eq!(rows.iter().position(|row| row.starts_with("-D")), Some(300));
}

#[test]
fn a_monitored_folder_gives_new_files_and_whole_new_lines_once() {
    let folder = folder(&[("a", "1,a\n")]);
    let source = files(folder.path(), "csv", MONITORED);
    let mut reading = Reading::start(&*source, None, 2, 10).unwrap();
    reading.read(1).unwrap();
    append(&folder.path().join("a"), "2,ha");
    append(&folder.path().join("sub/b"), "3,b\n");
    assert_eq!(reading.read(2).unwrap(), ["1|a", "3|b"]);
    append(&folder.path().join("a"), "lf\n");
    assert_eq!(reading.read(3).unwrap()[2], "2|half");

    fs::write(folder.path().join("a"), "9,written anew\n9,and longer\n").unwrap();
    append(&folder.path().join("c"), "4,c\n");
    let mut resumed = Reading::start(&*source, Some(&reading.positions()), 3, 10).unwrap();
    (0..20).for_each(|_| assert!(!resumed.poll().unwrap()));
    assert_eq!(sorted(resumed.rows.clone()), ["4|c", "9|and longer", "9|written anew"]);
    fs::remove_file(folder.path().join("c")).unwrap();
    resumed.poll().unwrap();
    assert_eq!(resumed.positions().keys().collect::<Vec<_>>(), ["a", "sub/b"]);
}

#[test]
fn folders_and_files_give_columns() {
    let folder = folder(&[("_id=7/a.csv", "a\n"), ("_id=__DEFAULT_PARTITION__/deeper/b.csv", "bb\n")]);
    let columns = types::schema([("_id", DataType::Int32), ("text", DataType::Utf8)]);
    let options = [("connector", "filesystem"), ("path", folder.path().to_str().unwrap()), ("format", "csv")];
    let scan = Scan { columns: columns.clone(), metadata: vec!["file.size".into(), "file.name".into()] };
    let source = connector(&columns, &[0], &options).unwrap().source(&scan).unwrap();
    assert_eq!(read_all(&*source, 1).unwrap(), ["7|a|2|a.csv", "NULL|bb|3|b.csv"]);
    for (name, message) in
        [("stray", "stray: the file is in no folder named _id="), ("_id=x/a", "'x' is not a valid INT")]
    {
        append(&folder.path().join(name), "c\n");
        let error = read_all(&*source, 1).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn each_kind_of_file_is_read_on_from_its_stored_position() {
    let formats = [
        ("header.csv", "csv"),
        ("plain.csv.gz", "csv"),
        ("lines.json", "json"),
        ("array.json", "json"),
        ("lines.json.zst", "json"),
        ("changes.json", "debezium-json"),
        ("rows.parquet", "parquet"),
        ("rows.avro", "avro"),
    ];
    let source = |(name, format): (&str, &str)| files(&fixture("files").join(name), format, &[]);
    let after_one_row = |file| {
        let mut reading = Reading::start(&*source(file), None, 1, 1).unwrap();
        assert_eq!(reading.read(1).unwrap(), ["1|a"]);
        reading.positions()
    };
    let positions = stored("file-positions", || formats.into_iter().flat_map(after_one_row).collect());
    for file @ (name, _) in formats {
        let restored = Positions::from_iter(positions.clone().into_iter().filter(|(split, _)| split[1..] == *name));
        let mut reading = Reading::start(&*source(file), Some(&restored), 2, 10).unwrap();
        assert_eq!(reading.read(usize::MAX).unwrap(), ["2|b", "3|c"], "{name}");
        let watched = files(&fixture("files").join(name), file.1, MONITORED);
        let mut reading = Reading::start(&*watched, Some(&restored), 2, 10).unwrap();
        assert_eq!(reading.read(2).unwrap(), ["2|b", "3|c"], "{name}");
    }
}
