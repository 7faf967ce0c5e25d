//! Lets threads that may block use asynchronous clients.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("weir-network").enable_all().build();
    runtime.expect("the system allows two more threads")
});

/// Waits for a request. It works on any thread, even within the caller's own runtime.
pub fn wait<T>(request: impl Future<Output = T>) -> T {
    within(|| futures::executor::block_on(tokio::task::unconstrained(request)))
}

/// The sockets and timers that `work` makes are served in the background.
pub fn within<T>(work: impl FnOnce() -> T) -> T {
    let _entered = RUNTIME.enter();
    work()
}

/// Runs a task in the background. It must not block.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    RUNTIME.spawn(task)
}
