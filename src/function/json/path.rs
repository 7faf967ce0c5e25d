//! Paths such as `lax $.items[*].price`, in the dialect of the JsonPath library that Flink uses.

use std::mem;

use super::filter::Filter;
use super::{Json, write_object};
use crate::data::text::{write_integer, write_joined};
use crate::error::{Result, error};

/// Filters are read by recursion, and a path may come from a column.
const MAX_NESTING: usize = 100;

pub struct Path {
    /// What is not there is empty, and not an error.
    pub is_lax: bool,
    steps: Vec<Step>,
    /// Whether it ends in `.length()`.
    counts: bool,
}

pub(super) enum Step {
    Member(String),
    /// An object of just these members, if it ends the path.
    Members(Vec<String>),
    /// Negative places count from the end.
    Elements(Vec<i64>),
    Slice(i64, i64),
    Children,
    /// The value and all that lies within it.
    Descendants,
    Filter(Filter),
}

/// Lists that are kept from row to row.
#[derive(Default)]
pub struct Scratch<'a> {
    found: Vec<Json<'a>>,
    next: Vec<Json<'a>>,
    built: Vec<u8>,
}

impl Path {
    pub fn new(text: &str) -> Result<Self> {
        let (mode, rest) = text.trim().split_once(' ').unwrap_or_default();
        let is_lax = mode.eq_ignore_ascii_case("lax");
        let body = if is_lax || mode.eq_ignore_ascii_case("strict") { rest.trim() } else { text.trim() };
        let body = body.strip_prefix(['$', '@']).map_or_else(|| format!(".{body}"), str::to_owned);
        let uncounted = body.strip_suffix(".length()").or(body.strip_suffix(".size()"));
        let mut rest = uncounted.unwrap_or(&body);
        let is_shallow = rest.matches(['(', '!', '?']).count() <= MAX_NESTING;
        let steps = is_shallow.then(|| take_steps(&mut rest, "(")).flatten().filter(|_| rest.is_empty());
        let steps = steps.ok_or_else(|| error!(Data, "the JSON path '{text}' is not valid, or not supported"))?;
        Ok(Self { is_lax, steps, counts: uncounted.is_some() })
    }

    /// The value at the path, unless it is missing or null. A path that can lead to many gives an array.
    pub fn find<'a: 's, 's>(&self, document: &'a str, scratch: &'s mut Scratch<'a>) -> Option<Json<'s>> {
        let Scratch { found, next, built } = scratch;
        // To take a member is to check all of its object, which saves the commonest paths a pass.
        let is_checked_later =
            matches!(self.steps.first(), Some(Step::Member(_))) && self.steps.iter().all(Step::is_single);
        found.clear();
        found.push(if is_checked_later { Json(document.trim_ascii_start()) } else { Json::parse(document)? });
        built.clear();
        let mut is_single = true;
        for (index, step) in self.steps.iter().enumerate() {
            if let (Step::Members(names), true, [object]) =
                (step, is_single && index + 1 == self.steps.len(), &found[..])
            {
                let mut members = names.iter().filter_map(|name| Some((name, object.member(name)?))).collect();
                write_object(&mut members, built, Json::write);
                return str::from_utf8(built).ok().map(Json);
            }
            if found.is_empty() && is_single && !self.is_lax {
                return None;
            }
            found.drain(..).for_each(|value| step.apply(value, next));
            mem::swap(found, next);
            is_single &= step.is_single();
        }
        match (is_single, self.counts) {
            (true, false) => return found.pop().filter(|value| !value.is_null()),
            (true, true) => {
                found.pop()?.children(|child| found.push(child))?;
                write_integer(found.len(), built);
            }
            (false, true) => write_integer(found.len(), built),
            (false, false) => write_joined(b"[]", b",", found.iter(), built, |value, out| out.extend(value.0.bytes())),
        }
        str::from_utf8(built).ok().map(Json)
    }
}

impl Step {
    fn is_single(&self) -> bool {
        matches!(self, Self::Member(_)) || matches!(self, Self::Elements(places) if places.len() == 1)
    }

    /// Appends the values that the step leads to.
    pub(super) fn apply<'a>(&self, value: Json<'a>, out: &mut Vec<Json<'a>>) {
        let start = out.len();
        match self {
            Self::Member(name) => out.extend(value.member(name)),
            Self::Members(names) => out.extend(names.iter().filter_map(|name| value.member(name))),
            Self::Children => _ = value.children(|child| out.push(child)),
            Self::Descendants => {
                out.push(value);
                value.children(|child| self.apply(child, out));
            }
            Self::Filter(filter) if value.is_array() => {
                _ = value.children(|child| out.extend(filter.holds(child).then_some(child)))
            }
            Self::Filter(filter) => out.extend(filter.holds(value).then_some(value)),
            Self::Elements(_) | Self::Slice(..) if !value.is_array() => {}
            Self::Elements(places) => {
                value.children(|child| out.push(child));
                let length = out.len() - start;
                for place in places
                    .iter()
                    .map(|&place| from_start(place, length))
                    .filter(|place| (0..length as i64).contains(place))
                {
                    out.push(out[start + place as usize]);
                }
                out.drain(start..start + length);
            }
            Self::Slice(from, to) => {
                value.children(|child| out.push(child));
                let length = out.len() - start;
                let [from, to] = [from, to].map(|&place| from_start(place, length).clamp(0, length as i64) as usize);
                out.truncate(start + to);
                out.drain(start..start + from.min(to));
            }
        }
    }
}

fn from_start(place: i64, length: usize) -> i64 {
    if place < 0 { place + length as i64 } else { place }
}

/// Takes as many steps as there are. A name without brackets ends at any of `stops`.
pub(super) fn take_steps(rest: &mut &str, stops: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        let dotted = eat(rest, ".");
        if dotted && eat(rest, ".") {
            steps.push(Step::Descendants);
        }
        if eat(rest, "[") {
            steps.push(take_bracketed(rest)?);
            eat_token(rest, "]").then_some(())?;
        } else if dotted {
            let name;
            (name, *rest) =
                rest.split_at(rest.find(|next| ".[".contains(next) || stops.contains(next)).unwrap_or(rest.len()));
            steps.push(match name {
                "" => return None,
                "*" => Step::Children,
                _ => Step::Member(name.to_owned()),
            });
        } else {
            return Some(steps);
        }
    }
}

fn take_bracketed(rest: &mut &str) -> Option<Step> {
    if eat_token(rest, "*") {
        return Some(Step::Children);
    }
    if eat_token(rest, "?") {
        return Filter::take(rest).map(Step::Filter);
    }
    if let Some(first) = take_quoted(rest) {
        let mut names = vec![first];
        while eat_token(rest, ",") {
            names.push(take_quoted(rest)?);
        }
        return Some(if names.len() == 1 { Step::Member(names.remove(0)) } else { Step::Members(names) });
    }
    let (inside, after) = rest.split_at(rest.find(']')?);
    let number = |text: &str, default| if text.trim().is_empty() { default } else { text.trim().parse().ok() };
    let step = match inside.split_once(':') {
        Some((from, to)) => Step::Slice(number(from, Some(0))?, number(to, Some(i64::MAX))?),
        None => Step::Elements(inside.split(',').map(|place| number(place, None)).collect::<Option<_>>()?),
    };
    *rest = after;
    Some(step)
}

/// A name in single or double quotes, in which a backslash protects the next character.
pub(super) fn take_quoted(rest: &mut &str) -> Option<String> {
    let mut characters = rest.trim_start().chars();
    let (quote, mut name) = (characters.next().filter(|first| matches!(first, '\'' | '"'))?, String::new());
    loop {
        match characters.next()? {
            '\\' => name.push(characters.next()?),
            next if next == quote => break,
            next => name.push(next),
        }
    }
    *rest = characters.as_str();
    Some(name)
}

fn eat(rest: &mut &str, start: &str) -> bool {
    rest.strip_prefix(start).map(|after| *rest = after).is_some()
}

/// Takes a token, and any spaces before it, if it comes next.
pub(super) fn eat_token(rest: &mut &str, token: &str) -> bool {
    *rest = rest.trim_start();
    eat(rest, token)
}
