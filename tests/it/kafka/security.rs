use std::ffi::CString;
use std::ptr;

use rdkafka::bindings as c;

use super::broker::{Broker, PASSWORD};
use super::topic::Topic;
use crate::support::{PATIENCE, Sandbox};

const ROUND_TRIP: &str = "INSERT INTO t VALUES (1); SELECT n FROM t";

#[test]
fn tls_and_sasl_take_javas_properties_and_keep_the_password_out_of_sight() {
    let sandbox = Sandbox::new();
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let topic = Topic::new(mechanism, 1);
        let sql = |password| {
            topic.bounded_table("t (n INT)", &Broker::shared().secure_options(mechanism, "admin", password))
                + ROUND_TRIP
        };
        let accepted = sandbox.run(&sql(PASSWORD));
        let refused = sandbox.run(&sql("hunter22"));
        refused.fails_with(&["uthentication"]);
        assert!(!accepted.stderr.contains(PASSWORD) && !refused.stderr.contains(PASSWORD));
        assert_eq!(accepted.table(), ["1"]);
    }
    for file in walkdir::WalkDir::new(sandbox.path(".weir")).into_iter().map(Result::unwrap) {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(PASSWORD), "{file:?}");
    }
}

#[test]
fn missing_rights_are_named_at_the_start_with_a_way_round() {
    let (topic, sandbox) = (Topic::new("guests", 1), Sandbox::new());
    let guest = Broker::shared().secure_options("PLAIN", "guest", PASSWORD);
    let sql = |options: &str| topic.bounded_table("t (n INT)", &format!("{guest}{options}")) + ROUND_TRIP;
    sandbox.run(&sql("")).fails_with(&["topic 'guests'", "authorization failed"]);
    allow_guest(c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, "guests");
    sandbox.run(&sql("")).fails_with(&["cannot use the transactional id 'weir-", "'at-least-once'"]);
    allow_guest(c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TRANSACTIONAL_ID, "weir-");
    sandbox.run(&sql("")).fails_with(&["topic '__weir_progress'", "authorization failed", "'at-least-once'"]);
    assert_eq!(sandbox.run(&sql(", 'sink.delivery-guarantee' = 'at-least-once'")).table(), ["1"]);
}

/// Gives the user `guest` all rights to names with a prefix. The `rdkafka` crate has no call for it.
fn allow_guest(kind: c::rd_kafka_ResourceType_t, prefix: &str) {
    let (admin, prefix) = (Broker::shared().admin(), CString::new(prefix).unwrap());
    // SAFETY: the client and the strings outlive the calls, and each handle is destroyed once, after its last use.
    unsafe {
        let mut right = c::rd_kafka_AclBinding_new(
            kind,
            prefix.as_ptr(),
            c::rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_PREFIXED,
            c"User:guest".as_ptr(),
            c"*".as_ptr(),
            c::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_ALL,
            c::rd_kafka_AclPermissionType_t::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
            ptr::null_mut(),
            0,
        );
        let answers = c::rd_kafka_queue_new(admin.inner().native_ptr());
        c::rd_kafka_CreateAcls(admin.inner().native_ptr(), &mut right, 1, ptr::null(), answers);
        let answer = c::rd_kafka_queue_poll(answers, PATIENCE.as_millis() as i32);
        assert!(!answer.is_null());
        c::rd_kafka_event_destroy(answer);
        c::rd_kafka_queue_destroy(answers);
        c::rd_kafka_AclBinding_destroy(right);
    }
}
