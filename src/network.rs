//! Lets threads that may block use asynchronous clients.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Waits for a request. It works on any thread, even within the caller's own runtime.
pub fn wait<T>(request: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("weir-network").enable_all().build();
        runtime.expect("the system allows two more threads")
    });
    let _entered = RUNTIME.enter();
    futures::executor::block_on(tokio::task::unconstrained(request))
}
