//! Parses and plans damaged copies of the conformance cases.

use super::cases::{self, Expected};
use super::{Session, run};
use crate::fuzz::fuzz_text;
use crate::sql::parse::{Statement, parse_script};
use crate::stack::with_room;

#[test]
fn damaged_sql_is_planned_or_refused() {
    let (mut sessions, mut samples, mut homes) = (Vec::new(), Vec::new(), Vec::new());
    for file in cases::all() {
        let mut session = Session::new();
        for case in file {
            if matches!(case.expected, Expected::Accepted) && case.sql.starts_with("CREATE") {
                run(&mut session, &case.sql).unwrap();
            }
            samples.push(case.sql);
            homes.push(sessions.len());
        }
        sessions.push(session);
    }
    fuzz_text(2_000, &samples, |sample, sql| {
        parse_script(sql)?.iter().try_for_each(|located| match &located.statement {
            Statement::Query(query) => with_room(|| sessions[homes[sample]].plan_query(query).map(drop)),
            _ => Ok(()),
        })
    });
}
