//! One large container on several readers.

use super::*;
use crate::connector::Demand;

const ROWS: usize = 4_000;

/// A file of some 20 sections, and its rows.
fn large(name: &str) -> (TempDir, Vec<String>) {
    let (folder, text) = (folder(&[]), |id| format!("{:x}", xxh3_64(&usize::to_le_bytes(id))));
    let batch = from_json(&columns(), &repeated(ROWS, |id| format!(r#"{{"id":{id},"text":"{}"}}"#, text(id))));
    let options: &[_] = if name == "parquet" { &[("block.size", "4 kb")] } else { &[] };
    let file = Box::new(fs::File::create(folder.path().join(name)).unwrap());
    let mut writer = format(name, options, &columns()).unwrap().container().unwrap().writer(file).unwrap();
    (0..20).for_each(|section| writer.write(&batch.slice(section * 200, 200)).unwrap());
    writer.finish().unwrap();
    (folder, (0..ROWS).map(|id| format!("{id}|{}", text(id))).collect())
}

fn unordered(folder: &TempDir, format: &str, parallelism: usize) -> Arc<dyn Source> {
    let options = [("connector", "filesystem"), ("path", folder.path().to_str().unwrap()), ("format", format)];
    let demand = Demand { is_ordered: false, has_watermarks: false, parallelism, ..Demand::everything() };
    let scan = Scan { columns: columns(), metadata: Vec::new() };
    connector(&columns(), &[], &options).unwrap().source_for(&scan, &demand).unwrap()
}

#[test]
fn a_container_keeps_its_order_while_other_cores_help() {
    for format in ["parquet", "avro"] {
        let (folder, expected) = large(format);
        let source = files(folder.path(), format, &[]);
        assert!(read_all(&*source, 3).unwrap() == expected, "{format}");
        assert!(read_with_restarts(&*source, 450) == expected, "{format}");
    }
}

#[test]
fn a_row_of_a_container_is_located_by_its_number() {
    let (folder, _) = large("parquet");
    let mut reading = Reading::start(&*files(folder.path(), "parquet", &[]), None, 2, 50).unwrap();
    let before = reading.read(1_000).unwrap().len();
    reading.read(before + 1).unwrap();
    assert!(reading.readers[0].locate(3).ends_with(&format!("parquet, row {}", before + 4)));
}

#[test]
fn the_parts_of_a_file_are_read_once_across_restarts_at_any_parallelism() {
    for format in ["parquet", "avro"] {
        let (folder, expected) = large(format);
        let (mut rows, mut positions) = (Vec::new(), None);
        for (parallelism, wanted) in [(1, 130), (2, 0), (3, 700), (1, 900), (5, 500), (2, usize::MAX), (2, usize::MAX)]
        {
            let source = unordered(&folder, format, parallelism);
            let mut reading = Reading::start(&*source, positions.as_ref(), parallelism, 70).unwrap();
            rows.extend_from_slice(reading.read(wanted).unwrap());
            if wanted == 700 {
                assert!(reading.readers.iter().all(|reader| reader.progress().unwrap().done > 0), "{format}");
            }
            positions = Some(reading.positions());
        }
        assert!(sorted(rows) == sorted(expected), "{format}");
        assert_eq!(Vec::from_iter(positions.unwrap().into_keys()), [format]);
    }
}

#[test]
fn a_file_that_is_half_read_in_parts_must_stay_as_it_is_and_cannot_be_read_in_order() {
    let (folder, _) = large("parquet");
    let mut reading = Reading::start(&*unordered(&folder, "parquet", 2), None, 2, 70).unwrap();
    reading.read(500).unwrap();
    let (halfway, refusal) = (reading.positions(), |source: Arc<dyn Source>, positions: &Positions| {
        Reading::start(&*source, Some(positions), 2, 70).err().map(|error| error.to_string()).unwrap_or_default()
    });
    for options in [&[], MONITORED] {
        assert!(refusal(files(folder.path(), "parquet", options), &halfway).contains("in several parts"));
    }
    reading.read(usize::MAX).unwrap();
    assert_eq!(refusal(files(folder.path(), "parquet", &[]), &reading.positions()), "");
    append(&folder.path().join("parquet"), "more");
    assert!(refusal(unordered(&folder, "parquet", 2), &halfway).contains("has changed"));
}
