//! Topics that several processes read and write.

use super::job::OFTEN;
use super::topic::Topic;
use crate::cluster::{Peers, stop_all};
use crate::support::{Process, Sandbox};

#[test]
fn output_is_exactly_once_whichever_process_dies() {
    let [input, output] = ["cluster-in", "cluster-out"].map(|name| Topic::new(name, 3));
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let sql = format!(
        "{OFTEN} SET 'parallelism.default' = '3'; {} {} INSERT INTO firsts
         SELECT n FROM (SELECT n, PROCTIME() AS p FROM numbers) QUALIFY ROW_NUMBER() OVER (PARTITION BY n ORDER BY p) = 1",
        input.table("numbers (n BIGINT)", ""),
        output.table("firsts (n BIGINT)", "'format' = 'csv'")
    );
    let mut processes = Vec::from(peers.start_all::<3>(&sandbox, &sql));
    let send = |count: i64| (0..3).for_each(|partition| input.send_numbers(partition, 0..count));
    let await_output = |leader: &mut Process, count: i64| leader.wait_until(|_| output.values().len() as i64 >= count);
    for (round, victim) in (1..).zip([2, 0, 1]) {
        send(round * 200 - 100);
        await_output(&mut processes[0], round * 200 - 100);
        send(round * 200);
        drop(processes.remove(victim));
        processes.insert(victim, peers.start(&sandbox, victim, &sql));
    }
    await_output(&mut processes[0], 600);
    stop_all(processes);
    let mut numbers: Vec<i64> = output.values().iter().map(|number| number.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..600));
}
