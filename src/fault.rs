//! Places where tests can make the process die.

/// In a debug build, aborts if `WEIR_CRASH_AT` is this point's name. `name:3` waits for the third visit.
pub fn crash_point(name: &str) {
    use std::sync::atomic::{AtomicU32, Ordering};
    static VISITS: AtomicU32 = AtomicU32::new(0);

    if !cfg!(debug_assertions) {
        return;
    }
    let Ok(wanted) = std::env::var("WEIR_CRASH_AT") else { return };
    let (point, visit) = wanted.split_once(':').unwrap_or((&wanted, "1"));
    if point == name && visit.parse() == Ok(VISITS.fetch_add(1, Ordering::Relaxed) + 1) {
        std::process::abort();
    }
}
