//! Checks transfers against limits that change while the job runs. Every subtask gets every limit.

use std::collections::HashMap;

use weir::datastream::{BroadcastProcessFunction, Context, Environment, Fallible};

#[derive(Clone)]
struct Limit {
    currency: &'static str,
    most: u32,
}

#[derive(Clone)]
struct Transfer {
    id: u32,
    currency: &'static str,
    amount: u32,
}

#[derive(Clone)]
struct Check;

type Limits = HashMap<String, u32>;

impl BroadcastProcessFunction<Transfer, Limit> for Check {
    type Out = String;
    type State = Limits;

    fn on_broadcast(
        &mut self,
        Limit { currency, most }: Limit,
        limits: &mut Limits,
        context: &mut Context<String>,
    ) -> Fallible {
        limits.insert(currency.to_owned(), most);
        context.emit(format!("subtask {} limits {currency} to {most}", context.runtime().subtask));
        Ok(())
    }

    fn process(
        &mut self,
        Transfer { id, currency, amount }: Transfer,
        limits: &Limits,
        context: &mut Context<String>,
    ) -> Fallible {
        let verdict = if limits.get(currency).is_some_and(|&most| amount > most) { "blocked" } else { "allowed" };
        context.emit(format!("transfer {id} of {amount} {currency} is {verdict}"));
        Ok(())
    }
}

const SUBTASKS: usize = 2;

fn main() -> Fallible {
    let env = Environment::new().parallelism(SUBTASKS);
    let ((send_limit, limits), (send_transfer, transfers)) = (env.channel(16), env.channel(16));
    let mut lines = transfers.process_with_broadcast(&limits, Check).execute_and_collect("limits")?.blocking();
    // The two streams have no order between them, so this program waits to see each step's effect.
    let mut print = |count| lines.by_ref().take(count).try_for_each(|line| line.map(|line| println!("{line}")));

    for (id, most) in [(1, 1_000), (3, 100)] {
        send_limit.blocking_send(Limit { currency: "EUR", most })?;
        print(SUBTASKS)?;
        send_transfer.blocking_send(Transfer { id, currency: "EUR", amount: 500 })?;
        send_transfer.blocking_send(Transfer { id: id + 1, currency: "EUR", amount: 5_000 })?;
        print(2)?;
    }
    Ok(())
}
