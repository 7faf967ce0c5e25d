//! MATCH_RECOGNIZE.

use std::sync::Arc;

use super::aggregate::{refuse_updates, time_source, time_use};
use super::flow::{Flow, identity, origin};
use super::order::{order_meaning, sort_order};
use super::{Lowering, by_keys, keeps};
use crate::data::Spell;
use crate::error::Result;
use crate::function::Expr;
use crate::operator::pattern::{MatchRecognize, Navigation, Pattern, Skip, Term};
use crate::sql::plan::{Matching, Needs, Plan};
use crate::stream::{Step, step};

impl Lowering {
    pub(super) fn match_recognize(&mut self, plan: &Plan, matching: &Matching, needs: &Needs) -> Result<Flow> {
        let (source, tested) = (&plan.inputs[0], matching.tested_columns());
        refuse_updates(source, "MATCH_RECOGNIZE")?;
        let mut input = self.input(source, needs)?;
        input.slots.sort_by_key(|slot| !tested.contains(&slot.id));
        let input = self.finish(input)?;

        let (terms, lineages): (Vec<_>, Vec<_>) =
            matching.terms.iter().map(|(_, term)| lower_term(term, &input)).unzip();
        let position = |id| matching.terms.iter().position(|(column, _)| column.id == id).expect("it reads only terms");
        let (mut pattern, mut measures) = (matching.pattern.clone(), matching.measures.clone());
        let conditions = pattern.variables.iter_mut().flat_map(|variable| &mut variable.condition);
        conditions.chain(&mut measures).for_each(|expr| expr.renumber(&position));

        let (keys, order) = (input.in_order(&matching.keys), sort_order(&matching.order, &input));
        let (time, lineage) = time_source(source.column(matching.time), &input);
        let rows = format!("{} {lineage} {} {}", input.lineages(&keys), order_meaning(&order), input.layout());
        let meaning = format!("match {rows} {}", pattern_meaning(&pattern, &lineages));
        let identity = identity(format!("MATCH_RECOGNIZE{}", by_keys(source, &keys)), &meaning, &[&input]);
        let results = plan
            .added
            .iter()
            .zip(&measures)
            .map(|(column, value)| origin(column, &format!("{meaning} {}", value.display(&lineages))));
        let origins: Vec<_> = input.origins().filter(|(id, ..)| keys.contains(id)).chain(results).collect();

        let measures = plan.added.iter().map(|column| column.name.clone()).zip(measures).collect();
        let keys = input.positions(&keys);
        let keeps = Some(keeps::pattern(pattern.within.is_some()));
        let spec = MatchRecognize {
            input: Arc::clone(&input.stream.schema),
            keys: keys.clone(),
            time,
            order,
            pattern,
            terms,
            measures,
        };
        let step = Step {
            time_use: time_use(time),
            keeps,
            keyed_by: vec![(0..keys.len()).collect()],
            ..step!(identity, spec)
        };
        Ok(self.keyed(step, &input, keys, origins))
    }
}

/// A term over the input's positions, and its lineage.
fn lower_term(term: &Term, input: &Flow) -> (Term, String) {
    match *term {
        Term::Value { variable, navigation, column } => {
            let row = match navigation {
                Navigation::First(distance) => format!("first {distance}"),
                Navigation::Last(distance) => format!("last {distance}"),
            };
            let lineage = format!("{row} {} {}", variable.spelt(), input.slot(column).lineage);
            (Term::Value { variable, navigation, column: input.position(column) }, lineage)
        }
        Term::Aggregate { variable, ref call, ref operands } => {
            let lineages: Vec<_> = operands.iter().map(|operand| input.lineage(operand)).collect();
            let lineage = format!("{} {} {} ({})", call.name, call.distinct, variable.spelt(), lineages.join(","));
            let operands = operands.iter().map(|operand| input.resolve(operand)).collect();
            (Term::Aggregate { variable, call: call.clone(), operands }, lineage)
        }
        Term::Time(_) => (term.clone(), "time".into()),
    }
}

/// A pattern as saved state knows it, which is without its variables' names.
fn pattern_meaning(pattern: &Pattern, lineages: &[String]) -> String {
    let variables = pattern.variables.iter().map(|variable| {
        let condition = variable.condition.as_ref().map(|condition: &Expr| condition.display(lineages));
        format!("{} {} {} {};", variable.min, variable.max, variable.greedy, condition.unwrap_or_default())
    });
    let skip = match pattern.skip {
        Skip::PastLastRow => "past".into(),
        Skip::ToNextRow => "next".into(),
        Skip::ToFirst(variable) => format!("first {variable}"),
        Skip::ToLast(variable) => format!("last {variable}"),
    };
    format!("{} {} {skip}", String::from_iter(variables), pattern.within.unwrap_or(0))
}
