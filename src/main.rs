//! The `weir` command.

mod allocator;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod malloc;

use std::ptr::null_mut;

fn main() -> std::process::ExitCode {
    weir::shell::main(release_memory)
}

/// Empties this thread's cache, and returns the free pages of all arenas, for which 4096 stands.
fn release_memory() {
    for command in [c"thread.tcache.flush", c"arena.4096.purge"] {
        // SAFETY: the name ends with a zero, and these commands neither take nor give a value.
        unsafe { tikv_jemalloc_sys::mallctl(command.as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
    }
}
