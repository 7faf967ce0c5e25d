//! The scalar functions, a family to a file. Each file starts with its entries of the registry.

mod arithmetic;
mod comparison;
mod conditional;
mod interval;

use super::binding::Function;

/// The chapters of the manual.
pub const FAMILIES: &[(&str, &[&[Function]])] = &[
    ("Comparison", &[comparison::FUNCTIONS]),
    ("Logic and conditions", &[conditional::FUNCTIONS]),
    ("Arithmetic", &[arithmetic::FUNCTIONS]),
];
