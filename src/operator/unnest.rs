//! UNNEST: a row for each element of a collection.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, FieldRef, Int32Type, Schema, SchemaRef};

use super::{Context, Operator};
use crate::data::text::entries;
use crate::data::{BATCH_BYTES, Batch, types, value_bytes};
use crate::error::Result;

/// Repeats each row for the elements of an array or map, which follow the input's other columns.
///
/// An element that is a row or a map entry becomes one column for each of its fields.
#[derive(Clone, Debug)]
pub struct Unnest {
    /// Its last column is the collection.
    pub input: SchemaRef,
    /// Whether a row without elements is kept, with NULLs.
    pub outer: bool,
    /// Whether a last INT column numbers each row's elements from 1.
    pub with_ordinality: bool,
    /// Whether the map is a multiset, whose elements are its keys, each as often as its value says.
    pub multiset: bool,
}

impl Unnest {
    pub fn schema(&self) -> SchemaRef {
        let (collection, others) = self.input.fields().split_last().expect("there is a collection");
        let element = match collection.data_type() {
            DataType::List(element) => element.data_type(),
            map @ DataType::Map(entry, _) => {
                types::map_parts(map).filter(|_| self.multiset).map_or(entry.data_type(), |(key, _)| key)
            }
            other => unreachable!("{other} is not a collection"),
        };
        let mut fields: Vec<FieldRef> = others.to_vec();
        match element {
            DataType::Struct(parts) => {
                fields.extend(parts.iter().map(|f| types::field(f.name(), f.data_type().clone())))
            }
            single => fields.push(types::field("element", single.clone())),
        }
        fields.extend(self.with_ordinality.then(|| types::field("ordinality", DataType::Int32)));
        Arc::new(Schema::new(fields))
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(Unnester { spec: self.clone(), output: self.schema(), work: None })
    }
}

struct Unnester {
    spec: Unnest,
    output: SchemaRef,
    work: Option<Work>,
}

struct Work {
    batch: Batch,
    /// The size of each row of `batch`, which is copied for each of its elements.
    row_bytes: Vec<usize>,
    elements: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    /// How often a multiset has each element.
    counts: Option<ScalarBuffer<i32>>,
    next: Next,
}

/// Where the next output row comes from.
#[derive(Default)]
struct Next {
    row: usize,
    /// How many of that row's elements are done, and how many copies of the one after them.
    elements: usize,
    copies: usize,
    /// How many rows it has given.
    given: i32,
}

/// The parts of an output batch.
#[derive(Default)]
struct Picks {
    rows: Vec<u32>,
    /// Each row's element among those of the batch, and its number from 1. A row without one has the number 0.
    elements: Vec<u32>,
    numbers: Vec<i32>,
    bytes: usize,
}

impl Picks {
    #[inline]
    fn push(&mut self, row: usize, element: usize, number: i32, bytes: usize) {
        self.rows.push(row as u32);
        self.elements.push(element as u32);
        self.numbers.push(number);
        self.bytes += bytes;
    }
}

impl Work {
    /// Goes on until a batch is full or the input is done.
    fn pick(&mut self, outer: bool, batch_rows: usize) -> Picks {
        let (mut picks, next) = (Picks::default(), &mut self.next);
        let is_full = |picks: &Picks| picks.rows.len() >= batch_rows || picks.bytes >= BATCH_BYTES;
        while next.row < self.batch.num_rows() && !is_full(&picks) {
            let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(next.row));
            let range = if is_null { 0..0 } else { entries(&self.offsets, next.row) };
            let row_bytes = self.row_bytes[next.row];
            if outer && range.is_empty() {
                picks.push(next.row, 0, 0, row_bytes);
            }
            for element in range.skip(next.elements) {
                // Only a multiset repeats its elements. Others add up to no more than the input.
                let (copies, bytes) = match &self.counts {
                    Some(counts) => {
                        (counts[element].max(0) as usize, value_bytes(&self.elements, element..element + 1))
                    }
                    None => (1, 0),
                };
                while next.copies < copies {
                    if is_full(&picks) {
                        return picks;
                    }
                    next.copies += 1;
                    next.given += 1;
                    picks.push(next.row, element, next.given, row_bytes + bytes);
                }
                next.elements += 1;
                next.copies = 0;
            }
            *next = Next { row: next.row + 1, ..Next::default() };
        }
        picks
    }
}

impl Operator for Unnester {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let (column, others) = batch.columns().split_last().expect("there is a collection");
        let (offsets, elements, counts): (_, ArrayRef, _) = match column.as_map_opt() {
            Some(map) if self.spec.multiset => {
                let counts = map.values().as_primitive::<Int32Type>().values().clone();
                (map.offsets().clone(), Arc::clone(map.keys()), Some(counts))
            }
            Some(map) => (map.offsets().clone(), Arc::new(map.entries().clone()), None),
            None => (column.as_list::<i32>().offsets().clone(), Arc::clone(column.as_list::<i32>().values()), None),
        };
        let nulls = column.logical_nulls();
        let batch =
            batch.with_columns(&Arc::new(Schema::new(&self.output.fields()[..others.len()])), others.to_vec())?;
        self.work =
            Some(Work { row_bytes: batch.row_bytes(), batch, elements, offsets, nulls, counts, next: Next::default() });
        self.resume(context)
    }

    fn is_busy(&self) -> bool {
        self.work.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(mut work) = self.work.take() else { return Ok(()) };
        let Picks { rows, elements, numbers, .. } = work.pick(self.spec.outer, context.batch_rows);
        if !rows.is_empty() {
            let repeated = work.batch.take(&rows.into())?;
            let has_element = BooleanBuffer::collect_bool(numbers.len(), |row| numbers[row] > 0);
            let mut columns = repeated.columns().to_vec();
            columns.extend(element_columns(&work.elements, elements, &has_element)?);
            if self.spec.with_ordinality {
                columns.push(Arc::new(Int32Array::new(numbers.into(), Some(has_element.into()))));
            }
            context.emit(repeated.with_columns(&self.output, columns)?);
        }
        self.work = (work.next.row < work.batch.num_rows()).then_some(work);
        Ok(())
    }
}

/// Some of the elements, with a column for each field if they are rows. There is at least one place.
fn element_columns(elements: &ArrayRef, places: Vec<u32>, has_element: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let parts = elements.as_struct_opt().map_or(std::slice::from_ref(elements), |row| row.columns());
    // The fields of a NULL row may hold anything, so it is taken as no element at all.
    let present = match elements.as_struct_opt().and_then(|rows| rows.nulls()) {
        Some(nulls) => BooleanBuffer::collect_bool(places.len(), |row| {
            has_element.value(row) && nulls.is_valid(places[row] as usize)
        }),
        None => has_element.clone(),
    };
    if present.count_set_bits() == places.len() && places.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        return Ok(parts.iter().map(|part| part.slice(places[0] as usize, places.len())).collect());
    }
    Ok(take_arrays(parts, &UInt32Array::new(places.into(), Some(present.into())), None)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Builder, ListArray, MapBuilder, StringArray, StructArray};

    use super::*;
    use crate::data::RowKind;
    use crate::data::testing::{Change, changes};
    use crate::operator::testing::Harness;

    /// The new columns that unnesting gives, with ordinality. The first row is a deletion.
    fn unnest(column: ArrayRef, outer: bool, multiset: bool) -> Vec<Change> {
        let input = types::schema([("collection", column.data_type().clone())]);
        let kinds = (0..column.len()).map(|row| if row == 0 { RowKind::Delete } else { RowKind::Insert }).collect();
        let batch = Batch::new(&input, vec![Arc::clone(&column)], column.len()).unwrap().with_kinds(kinds);
        let spec = Unnest { input, outer, with_ordinality: true, multiset };
        let mut harness = Harness::new(move || spec.build());
        harness.batch_rows = 2;
        harness.push(0, batch).unwrap();
        harness.output.batches.iter().flat_map(|(_, out)| changes(out)).collect()
    }

    #[test]
    fn a_row_without_elements_stays_only_in_an_outer_join() {
        let lists = [Some(vec![Some(9)]), Some(vec![Some(5), None]), None, Some(vec![]), Some(vec![Some(7)])];
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists).slice(1, 4));
        let mut expected = vec![
            (RowKind::Delete, vec![Some(5), Some(1)]),
            (RowKind::Delete, vec![None, Some(2)]),
            (RowKind::Insert, vec![Some(7), Some(1)]),
        ];
        assert_eq!(unnest(Arc::clone(&lists), false, false), expected);
        expected.splice(2..2, vec![(RowKind::Insert, vec![None, None]); 2]);
        assert_eq!(unnest(lists, true, false), expected);
    }

    #[test]
    fn the_fields_of_a_null_element_are_null_whatever_they_hold() {
        let fields = vec![types::field("n", DataType::Int32)].into();
        let numbers: ArrayRef = Arc::new(Int32Array::from(vec![5, 6, 7, 8]));
        let rows = StructArray::new(fields, vec![numbers], Some(NullBuffer::from(vec![true, true, false, true])));
        let element = types::field("item", rows.data_type().clone());
        let list: ArrayRef = Arc::new(ListArray::new(element, OffsetBuffer::from_lengths([4]), Arc::new(rows), None));
        let expected = [(Some(5), 1), (Some(6), 2), (None, 3), (Some(8), 4)];
        assert_eq!(unnest(list, false, false), expected.map(|(n, number)| (RowKind::Delete, vec![n, Some(number)])));
    }

    #[test]
    fn a_map_gives_its_entries_and_a_multiset_its_copies() {
        let mut maps = MapBuilder::new(None, Int32Builder::new(), Int32Builder::new());
        maps.keys().append_value(8);
        maps.values().append_value(2);
        maps.append(true).unwrap();
        let maps: ArrayRef = Arc::new(maps.finish());
        assert_eq!(unnest(Arc::clone(&maps), false, false), [(RowKind::Delete, vec![Some(8), Some(2), Some(1)])]);
        assert_eq!(unnest(maps, false, true), [1, 2].map(|number| (RowKind::Delete, vec![Some(8), Some(number)])));
    }

    #[test]
    fn copies_of_a_wide_row_come_in_batches_of_bounded_size() {
        let wide: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(BATCH_BYTES / 4)]));
        let list: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some((0..10).map(Some))]));
        let input = types::schema([("wide", DataType::Utf8), ("list", list.data_type().clone())]);
        let batch = Batch::new(&input, vec![wide, list], 1).unwrap();
        let spec = Unnest { input, outer: false, with_ordinality: false, multiset: false };
        let mut harness = Harness::new(move || spec.build());
        harness.batch_rows = 100;
        harness.push(0, batch).unwrap();
        let elements = |(_, out): &(_, Batch)| out.column(1).as_primitive::<Int32Type>().values().to_vec();
        let batches: Vec<_> = harness.output.batches.iter().map(elements).collect();
        assert_eq!(batches, [vec![0, 1, 2, 3], vec![4, 5, 6, 7], vec![8, 9]]);
    }
}
