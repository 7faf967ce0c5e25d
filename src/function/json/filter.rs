//! The conditions in paths, such as `[?(@.price < 10 && @.name)]`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::Json;
use super::path::{Step, eat_token, take_quoted, take_steps};
use crate::data::json::write_string;

/// Each comparison with the orders for which it holds. Values of different kinds have none.
const COMPARISONS: &[(&str, &[Option<Ordering>])] = &[
    ("==", &[Some(Equal)]),
    ("!=", &[Some(Less), Some(Greater), None]),
    ("<=", &[Some(Less), Some(Equal)]),
    (">=", &[Some(Greater), Some(Equal)]),
    ("<", &[Some(Less)]),
    (">", &[Some(Greater)]),
];

/// What ends a name or a number.
const STOPS: &str = " ()=!<>&|]";

pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Exists(Operand),
    Compare(Operand, &'static [Option<Ordering>], Operand),
}

pub enum Operand {
    /// A path from the value under test.
    Path(Vec<Step>),
    /// The JSON of a constant.
    Constant(String),
}

impl Filter {
    /// Takes a comparison, a path, or a condition in brackets.
    pub fn take(rest: &mut &str) -> Option<Self> {
        if eat_token(rest, "!") {
            return Some(Self::Not(Box::new(Self::take(rest)?)));
        }
        if eat_token(rest, "(") {
            let any = take_list(rest, "||", |rest| take_list(rest, "&&", Self::take).map(Self::All))?;
            return eat_token(rest, ")").then_some(Self::Any(any));
        }
        let left = Operand::take(rest)?;
        Some(match COMPARISONS.iter().find(|(symbol, _)| eat_token(rest, symbol)) {
            Some((_, orders)) => Self::Compare(left, orders, Operand::take(rest)?),
            None => Self::Exists(left),
        })
    }

    pub fn holds(&self, value: Json<'_>) -> bool {
        match self {
            Self::Any(filters) => filters.iter().any(|filter| filter.holds(value)),
            Self::All(filters) => filters.iter().all(|filter| filter.holds(value)),
            Self::Not(filter) => !filter.holds(value),
            Self::Exists(operand) => operand.of(value).is_some(),
            Self::Compare(a, orders, b) => {
                orders.contains(&a.of(value).zip(b.of(value)).and_then(|(a, b)| order(a, b)))
            }
        }
    }
}

fn take_list(rest: &mut &str, separator: &str, take: fn(&mut &str) -> Option<Filter>) -> Option<Vec<Filter>> {
    let mut filters = vec![take(rest)?];
    while eat_token(rest, separator) {
        filters.push(take(rest)?);
    }
    Some(filters)
}

fn order(a: Json<'_>, b: Json<'_>) -> Option<Ordering> {
    match (a.0.parse::<f64>(), b.0.parse::<f64>()) {
        (Ok(a), Ok(b)) => a.partial_cmp(&b),
        _ if a.is_string() && b.is_string() => Some(a.with_content(|a| b.with_content(|b| a.cmp(b)))),
        _ => (a.0 == b.0).then_some(Equal),
    }
}

impl Operand {
    fn take(rest: &mut &str) -> Option<Self> {
        if eat_token(rest, "@") {
            return take_steps(rest, STOPS).map(Self::Path);
        }
        if let Some(text) = take_quoted(rest) {
            let mut json = Vec::new();
            write_string(text.as_bytes(), &mut json);
            return String::from_utf8(json).ok().map(Self::Constant);
        }
        let (word, after) = rest.split_at(rest.find(|next| STOPS.contains(next))?);
        let constant = Json::parse(word)?.0.to_owned();
        *rest = after;
        Some(Self::Constant(constant))
    }

    fn of<'a>(&'a self, value: Json<'a>) -> Option<Json<'a>> {
        match self {
            Self::Constant(json) => Some(Json(json)),
            Self::Path(steps) => steps.iter().try_fold(value, |value, step| {
                let mut found = Vec::new();
                step.apply(value, &mut found);
                found.first().copied()
            }),
        }
    }
}
