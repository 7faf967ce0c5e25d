//! The rows of VALUES, and other long lists of literals.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};

use crate::error::Result;
use crate::function::Expr;

/// How many literals are collected before they are copied into one array.
const LOOSE_LITERALS: usize = if cfg!(test) { 3 } else { 1_000 };

#[derive(Default)]
pub struct Values {
    pub columns: Vec<ExprList>,
    pub rows: usize,
}

/// Expressions, most of them literals. A literal by itself takes hundreds of bytes, so those of each type share arrays.
#[derive(Clone, Default)]
pub struct ExprList {
    /// For each row, its part and its position there.
    rows: Vec<(u32, u32)>,
    parts: Vec<Part>,
    /// The rows after those, which are in no part yet.
    loose: Vec<Expr>,
}

#[derive(Clone)]
enum Part {
    Literals(ArrayRef),
    Single(Expr),
}

impl ExprList {
    pub fn push(&mut self, value: Expr) -> Result<()> {
        self.loose.push(value);
        if self.loose.len() < LOOSE_LITERALS {
            return Ok(());
        }
        // The literals of each type, and the part that is kept for them.
        let mut by_type: Vec<(usize, Vec<ArrayRef>)> = Vec::new();
        for value in std::mem::take(&mut self.loose) {
            if let Expr::Literal(literal) = &value {
                if let Some((part, alike)) =
                    by_type.iter_mut().find(|(_, all)| all[0].data_type() == literal.data_type())
                {
                    self.rows.push((*part as u32, alike.len() as u32));
                    alike.push(literal.clone());
                    continue;
                }
                by_type.push((self.parts.len(), vec![literal.clone()]));
            }
            self.rows.push((self.parts.len() as u32, 0));
            self.parts.push(Part::Single(value));
        }
        for (part, literals) in by_type {
            self.parts[part] = Part::Literals(concat(&Vec::from_iter(literals.iter().map(AsRef::as_ref)))?);
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.rows.len() + self.loose.len()
    }

    pub fn get(&self, row: usize) -> Expr {
        let Some(&(part, position)) = self.rows.get(row) else { return self.loose[row - self.rows.len()].clone() };
        match &self.parts[part as usize] {
            // A slice would keep the elements of all rows, and a cast would convert them all.
            Part::Literals(literals) if literals.data_type().is_nested() => {
                Expr::Literal(take(literals, &UInt32Array::from(vec![position]), None).expect("the position is valid"))
            }
            Part::Literals(literals) => Expr::Literal(literals.slice(position as usize, 1)),
            Part::Single(value) => value.clone(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Expr> {
        (0..self.len()).map(|row| self.get(row))
    }
}
