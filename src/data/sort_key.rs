//! Bytes that compare as their rows sort. Checkpoints hold them, so the encoding never changes.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::Rows;

/// One item of an ORDER BY.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortOrder {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// One key per row. No key is a prefix of another, so more bytes may follow to break ties.
pub fn sort_keys(columns: &[ArrayRef], rows: usize, order: &[SortOrder]) -> Rows {
    let writers: Vec<_> =
        order.iter().map(|item| (item, writer(&columns[item.column], item.nulls_first != item.descending))).collect();
    let mut keys = Rows::default();
    for row in 0..rows {
        keys.push_with(|out| {
            for (item, write) in &writers {
                let start = out.len();
                write(row, out);
                if item.descending {
                    out[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
            }
        });
    }
    keys
}

type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Writes a column's values in ascending order.
fn writer(column: &dyn Array, nulls_low: bool) -> Writer<'_> {
    let write = value_writer(column);
    let nulls = column.logical_nulls();
    Box::new(move |row, out| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.push(if nulls_low { 0 } else { 2 });
        } else {
            out.push(1);
            write(row, out);
        }
    })
}

fn value_writer(column: &dyn Array) -> Writer<'_> {
    match column.data_type() {
        DataType::Null => Box::new(|_, _| {}),
        DataType::Boolean => Box::new(|row, out| out.push(column.as_boolean().value(row).into())),
        DataType::Float32 => {
            Box::new(|row, out| write_float(column.as_primitive::<Float32Type>().value(row).into(), out))
        }
        DataType::Float64 => Box::new(|row, out| write_float(column.as_primitive::<Float64Type>().value(row), out)),
        DataType::Utf8 => Box::new(|row, out| write_bytes(column.as_string::<i32>().value(row).as_bytes(), out)),
        DataType::Binary => Box::new(|row, out| write_bytes(column.as_binary::<i32>().value(row), out)),
        DataType::Struct(_) => {
            let fields: Vec<_> = column.as_struct().columns().iter().map(|field| writer(field, true)).collect();
            Box::new(move |row, out| fields.iter().for_each(|write| write(row, out)))
        }
        DataType::List(_) => list_writer(column.as_list::<i32>().values(), column.as_list::<i32>().value_offsets()),
        DataType::Map(..) => list_writer(column.as_map().entries(), column.as_map().value_offsets()),
        signed => {
            let width = signed.primitive_width().expect("all other SQL types have a fixed width");
            let data = column.to_data();
            let values = data.buffers()[0].slice(data.offset() * width);
            Box::new(move |row, out| {
                let sign = out.len();
                out.extend(values[row * width..][..width].iter().rev());
                out[sign] ^= 0x80;
            })
        }
    }
}

fn list_writer<'a>(elements: &'a dyn Array, offsets: &'a [i32]) -> Writer<'a> {
    let write = writer(elements, true);
    Box::new(move |row, out| {
        for element in offsets[row]..offsets[row + 1] {
            out.push(1);
            write(element as usize, out);
        }
        out.push(0);
    })
}

/// As in Java, every NaN sorts above every number.
fn write_float(value: f64, out: &mut Vec<u8>) {
    let bits = if value.is_nan() { f64::NAN.abs() } else { value }.to_bits();
    out.extend_from_slice(&if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }.to_be_bytes());
}

/// Two zero bytes end the value, so a zero within it is escaped.
fn write_bytes(value: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    for zero in memchr::memchr_iter(0, value) {
        out.extend_from_slice(&value[start..=zero]);
        out.push(1);
        start = zero + 1;
    }
    out.extend_from_slice(&value[start..]);
    out.extend_from_slice(&[0, 0]);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int16Array, StringArray};

    use super::*;

    #[test]
    fn keys_sort_as_their_values() {
        let ascending: [ArrayRef; 3] = [
            Arc::new(Int16Array::from(vec![None, Some(-300), Some(-1), Some(0), Some(256)])),
            Arc::new(Float64Array::from(vec![None, Some(-2.5), Some(-0.1), Some(7.0), Some(f64::NAN)])),
            Arc::new(StringArray::from(vec![None, Some(""), Some("a"), Some("a\0"), Some("ab")])),
        ];
        for column in 0..ascending.len() {
            let keys =
                |descending, nulls_first| sort_keys(&ascending, 5, &[SortOrder { column, descending, nulls_first }]);
            assert!(keys(false, true).iter().is_sorted_by(|a, b| a < b));
            assert!(keys(true, false).iter().is_sorted_by(|a, b| a > b));
            assert_eq!(keys(false, false).iter().max(), Some(keys(false, false).get(0)));
        }
    }
}
