//! The functions that need every value with its number of copies: COLLECT and PERCENTILE.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, ListArray, MapArray, StructArray};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float64Type};

use super::fold::Fold;
use super::numeric::out_of_range;
use super::value::{self, Value};
use crate::data::Row;
use crate::error::Result;
use crate::state::ordered::Multiset;

/// Adds the smaller of two bags to the larger, and leaves the result in the first.
pub fn unite<V: Value>(bag: &mut Multiset<V>, mut other: Multiset<V>) {
    if other.len() > bag.len() {
        std::mem::swap(bag, &mut other);
    }
    bag.add_all(&other);
}

/// COLLECT, with its result type.
pub struct Collect(pub DataType);

impl Fold for Collect {
    type Input = <Row as Value>::Column;
    type State = Multiset<Row>;
    type Output = Vec<(Row, i64)>;

    fn input(&self, operands: &[ArrayRef]) -> Result<Self::Input> {
        Row::encode(&operands[0])
    }

    fn change(&self, bag: &mut Multiset<Row>, input: &Self::Input, row: usize, weight: i64) {
        bag.add(Row::get(input, row), weight);
    }

    fn merge(&self, bag: &mut Multiset<Row>, later: &Multiset<Row>) {
        bag.add_all(later);
    }

    fn absorb(&self, bag: &mut Multiset<Row>, later: Multiset<Row>) {
        unite(bag, later);
    }

    fn output(&self, bag: &Multiset<Row>) -> Self::Output {
        bag.iter().map(|(value, &copies)| (value.clone(), copies)).collect()
    }

    fn column(&self, bags: Vec<Self::Output>) -> Result<ArrayRef> {
        let DataType::Map(entry, _) = &self.0 else { unreachable!("a multiset is a map") };
        let DataType::Struct(parts) = entry.data_type() else { unreachable!("a map's entry is a struct") };
        let offsets = OffsetBuffer::from_lengths(bags.iter().map(Vec::len));
        let copies = bags.iter().flatten().map(|(_, copies)| i32::try_from(*copies));
        let copies = copies.collect::<Result<Vec<_>, _>>().map_err(|_| out_of_range(&DataType::Int32))?;
        let values = bags.into_iter().flatten().map(|(value, _)| Some(value)).collect();
        let columns = vec![Row::decode(values, parts[0].data_type())?, Arc::new(Int32Array::from(copies))];
        let entries = StructArray::try_new(parts.clone(), columns, None)?;
        Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, None, false)?))
    }
}

/// PERCENTILE: exact, and linear between the two nearest values.
#[derive(Clone, Debug)]
pub struct Percentile {
    pub fractions: Vec<f64>,
    /// Whether the fractions were given as an array, as the result then is.
    pub as_array: bool,
}

impl Fold for Percentile {
    /// The values, and their frequencies if the call has them.
    type Input = (ScalarBuffer<f64>, Option<ScalarBuffer<i64>>);
    type State = Multiset<i64>;
    type Output = Option<Vec<Option<f64>>>;

    fn input(&self, operands: &[ArrayRef]) -> Result<Self::Input> {
        Ok((value::doubles(&operands[0])?, operands.get(1).map(i64::encode).transpose()?))
    }

    fn change(&self, bag: &mut Multiset<i64>, (values, frequencies): &Self::Input, row: usize, weight: i64) {
        let frequency = frequencies.as_ref().map_or(1, |frequencies| frequencies[row].max(0));
        bag.add(value::from_float(values[row]), frequency * weight);
    }

    fn merge(&self, bag: &mut Multiset<i64>, later: &Multiset<i64>) {
        bag.add_all(later);
    }

    fn absorb(&self, bag: &mut Multiset<i64>, later: Multiset<i64>) {
        unite(bag, later);
    }

    fn output(&self, bag: &Multiset<i64>) -> Self::Output {
        let total: f64 = bag.iter().map(|(_, &copies)| copies as f64).sum();
        let at = |rank: f64| {
            let mut passed = 0.0;
            let found = bag.iter().find(|(_, copies)| {
                passed += **copies as f64;
                passed >= rank
            });
            found.map(|(&found, _)| value::to_float(found))
        };
        let percentile = |fraction: &f64| {
            let rank = fraction * (total - 1.0) + 1.0;
            let (below, above) = (at(rank.floor())?, at(rank.ceil())?);
            Some(if below == above { below } else { (rank.ceil() - rank) * below + (rank - rank.floor()) * above })
        };
        (total > 0.0 && !self.fractions.is_empty()).then(|| self.fractions.iter().map(percentile).collect())
    }

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef> {
        Ok(if self.as_array {
            Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(outputs))
        } else {
            Arc::new(outputs.into_iter().map(|output| output?[0]).collect::<Float64Array>())
        })
    }
}
