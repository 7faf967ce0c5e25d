//! What the system says of the process's memory, and giving back what is free.

use std::sync::{LazyLock, OnceLock};

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The default share of all memory. The rest is for the page cache, and for what grows between two looks.
const DEFAULT_PERCENT: u64 = 80;

/// Set if the process does nothing but run jobs.
static RELEASE: OnceLock<fn()> = OnceLock::new();

/// Says that all of the process's memory is the jobs', and how to make its allocator give back what is free.
pub fn dedicate_process(release: fn()) {
    RELEASE.get_or_init(|| release);
}

pub fn is_dedicated() -> bool {
    RELEASE.get().is_some()
}

/// Allocators keep freed memory for a while, and it counts as held.
pub fn release_free() {
    match RELEASE.get() {
        Some(release) => release(),
        // SAFETY: it takes no pointer, and any thread may call it.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        None => drop(unsafe { libc::malloc_trim(0) }),
        #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
        None => {}
    }
}

/// A share of the machine's memory, or of that of the process's cgroup if it has less.
pub static DEFAULT_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let of_machine = System::new().ok().map(|mut system| {
        system.refresh_memory();
        system.total_memory()
    });
    let of_cgroup = about_process(|process| Some(process.cgroup_limits()?.total_memory));
    let least = of_cgroup.into_iter().chain(of_machine).filter(|&bytes| bytes > 0).min();
    least.unwrap_or(u64::MAX) / 100 * DEFAULT_PERCENT
});

pub fn resident_bytes() -> u64 {
    about_process(|process| Some(process.memory())).unwrap_or(0)
}

fn about_process(question: impl FnOnce(&Process) -> Option<u64>) -> Option<u64> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let details = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, details);
    question(system.process(id)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_tells_its_memory_and_that_of_the_process() {
        assert!((1 << 20..*DEFAULT_LIMIT).contains(&resident_bytes()) && *DEFAULT_LIMIT < 1 << 50);
    }
}
