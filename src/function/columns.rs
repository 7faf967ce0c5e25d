//! Which columns an expression reads.

use super::Expr;

impl Expr {
    /// The column of each reference, from left to right.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Column { index, .. } => vec![*index],
            other => other.children().iter().flat_map(Self::columns).collect(),
        }
    }

    /// The number of its columns, literals, fields and calls.
    pub fn terms(&self) -> usize {
        1 + self.children().iter().map(Self::terms).sum::<usize>()
    }

    /// Makes each reference read another column of the same type.
    pub fn renumber(&mut self, new_index: &impl Fn(usize) -> usize) {
        match self {
            Self::Column { index, .. } => *index = new_index(*index),
            other => other.children_mut().iter_mut().for_each(|child| child.renumber(new_index)),
        }
    }

    /// Returns the columns that some expressions read, in order, and renumbers them for a batch of only those.
    pub fn compact_columns(exprs: &mut [Self]) -> Vec<usize> {
        let mut read: Vec<_> = exprs.iter().flat_map(Self::columns).collect();
        read.sort_unstable();
        read.dedup();
        exprs.iter_mut().for_each(|expr| expr.renumber(&|index| read.partition_point(|&other| other < index)));
        read
    }
}
