//! A keyed sink deletes a row only when the query's result has lost it, and needs nothing of a retraction but its key.

use super::server::{Database, Kind, on_all_servers};
use super::{OFTEN, watched};
use crate::support::Sandbox;

on_all_servers!(
    a_left_joins_updates_keep_the_columns_that_are_not_declared,
    retractions_need_only_their_key,
    changes_that_spill_keep_the_columns_that_are_not_declared
);

const ORDERS: usize = 60;

fn a_left_joins_updates_keep_the_columns_that_are_not_declared(kind: Kind) {
    let database =
        Database::new(kind, "CREATE TABLE t (id INT PRIMARY KEY, shop INT, name VARCHAR(9), note VARCHAR(9))");
    let rarely = "SET 'execution.checkpointing.interval' = '1 h';";
    // With one row to a batch and to a flush, each half of an update is alone. No checkpoint helps the first two.
    for (guarantee, parallelism, checkpoints) in
        [("at-least-once", 1, rarely), ("at-least-once", 3, rarely), ("exactly-once", 3, OFTEN)]
    {
        database.sql("DELETE FROM t");
        let sandbox = Sandbox::new();
        let change_orders = |file: &str, change: &str| {
            let messages: String = (1..=ORDERS).map(|id| change.replace('#', &id.to_string()) + "\n").collect();
            sandbox.write(&format!("in/{file}"), messages);
        };
        change_orders("1", r#"{"after": {"id": #, "shop": 1}, "op": "c"}"#);
        std::fs::create_dir(sandbox.path("shops")).unwrap();
        let mut job = sandbox.start(&format!(
            "{checkpoints} SET 'weir.batch-rows' = '1'; SET 'parallelism.default' = '{parallelism}'; {} {} {}
             INSERT INTO t SELECT o.id, o.shop, s.name FROM orders o LEFT JOIN shops s ON o.shop = s.id",
            watched("orders (id INT PRIMARY KEY NOT ENFORCED, shop INT)", "debezium-json"),
            watched("shops (id INT PRIMARY KEY NOT ENFORCED, name STRING)", "debezium-json").replace("'in'", "'shops'"),
            database.table(
                "t (id INT PRIMARY KEY NOT ENFORCED, shop INT, name STRING)",
                &format!("'sink.delivery-guarantee' = '{guarantee}', 'sink.buffer-flush.max-rows' = '1'")
            )
        ));
        let mut all_come_to_have = |values: &str| {
            job.wait_until(|_| database.count(&format!("t WHERE {values}")) == ORDERS);
            database.count("t WHERE note = 'kept'")
        };
        all_come_to_have("name IS NULL");
        database.sql("UPDATE t SET note = 'kept'");

        sandbox.write("shops/1", r#"{"after": {"id": 1, "name": "ada"}, "op": "c"}"#);
        assert_eq!(all_come_to_have("name = 'ada'"), ORDERS, "{guarantee}: a partner comes");
        sandbox
            .write("shops/2", r#"{"before": {"id": 1, "name": "ada"}, "after": {"id": 1, "name": "bob"}, "op": "u"}"#);
        assert_eq!(all_come_to_have("name = 'bob'"), ORDERS, "{guarantee}: the partner changes");
        change_orders("2", r#"{"before": {"id": #, "shop": 1}, "after": {"id": #, "shop": 2}, "op": "u"}"#);
        assert_eq!(all_come_to_have("shop = 2 AND name IS NULL"), ORDERS, "{guarantee}: the rows change their key");

        change_orders("3", r#"{"before": {"id": #, "shop": 2}, "op": "d"}"#);
        job.wait_until(|_| database.count("t") == 0);
    }
}

fn retractions_need_only_their_key(kind: Kind) {
    let database = Database::new(kind, "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, note VARCHAR(9))");
    for guarantee in ["exactly-once", "at-least-once"] {
        database.sql("DELETE FROM t; INSERT INTO t VALUES (1, 0, 'kept'), (2, 0, 'kept')");
        let sandbox = Sandbox::new();
        sandbox.write(
            "changes",
            r#"{"after": {"id": 1, "v": 1}, "op": "r"}
               {"after": {"id": 1, "v": 2}, "op": "r"}
               {"before": {"id": 1, "v": 99}, "after": {"id": 1, "v": 3}, "op": "u"}
               {"after": {"id": 2, "v": 1}, "op": "r"}
               {"before": {"id": 2}, "op": "d"}
               {"before": {"id": 3}, "op": "d"}
               {"before": {"id": 4}, "after": {"id": 4, "v": 4}, "op": "u"}"#,
        );
        let options = format!("'sink.delivery-guarantee' = '{guarantee}', 'sink.buffer-flush.max-rows' = '1'");
        let sql = format!(
            "SET 'weir.batch-rows' = '1'; {}
             CREATE TABLE changes (id INT PRIMARY KEY NOT ENFORCED, v INT)
             WITH ('connector' = 'filesystem', 'path' = 'changes', 'format' = 'debezium-json');
             INSERT INTO t SELECT * FROM changes",
            database.table("t (id INT PRIMARY KEY NOT ENFORCED, v INT)", &options)
        );
        sandbox.run(&sql).ok();
        assert_eq!(database.sql("SELECT * FROM t"), ["1|3|kept", "4|4|NULL"], "{guarantee}");
    }
}

fn changes_that_spill_keep_the_columns_that_are_not_declared(kind: Kind) {
    let database = Database::new(
        kind,
        "CREATE TABLE t (id INT PRIMARY KEY, pad TEXT, note VARCHAR(9)); CREATE TABLE log (id INT, pad TEXT);
         INSERT INTO t VALUES (0, '', 'kept'), (1, '', 'kept')",
    );
    let sandbox = Sandbox::new();
    // Between the changes of one key come megabytes of other rows.
    let change = |op, side, id| format!("{{\"op\": \"{op}\", \"{side}\": {{\"id\": {id}}}}}\n");
    let mut changes = Vec::from_iter((0..100).map(|id| change("c", "after", id)));
    changes.extend((0..2).map(|id| change("d", "before", id)));
    changes.extend((100..302).map(|id| change("c", "after", id)));
    changes.extend([change("c", "after", 0), change("d", "before", 2)]);
    sandbox.write("changes", changes.concat());
    let settings = "SET 'weir.memory-limit' = '300 MB'; SET 'weir.batch-rows' = '16'; SET 'parallelism.default' = '1';
        SET 'execution.checkpointing.interval' = '1 h';";
    let pad = "RPAD(CAST(id AS STRING), 50000, 'x')";
    sandbox
        .run(&format!(
            "{settings} {}
             CREATE TABLE changes (id INT) WITH ('connector' = 'filesystem', 'path' = 'changes', 'format' = 'debezium-json');
             INSERT INTO t SELECT id, {pad} FROM changes",
            database.table("t (id INT PRIMARY KEY NOT ENFORCED, pad STRING)", "")
        ))
        .ok();
    assert_eq!(database.sql("SELECT id FROM t WHERE id < 3 AND note = 'kept'"), ["0"]);
    assert_eq!((database.count("t"), database.count("t WHERE LENGTH(pad) = 50000")), (300, 300));

    sandbox.write("ids", String::from_iter((0..300).map(|id| format!("{id}\n"))));
    let ids = "CREATE TABLE ids (id INT) WITH ('connector' = 'filesystem', 'path' = 'ids', 'format' = 'csv');";
    let log = database.table("log (id INT, pad STRING)", "");
    sandbox.run(&format!("{settings} {ids} {log} INSERT INTO log SELECT id, {pad} FROM ids")).ok();
    assert_eq!((database.count("log"), database.count("(SELECT DISTINCT id FROM log) ids")), (300, 300));
}
