//! Lets threads that may block use asynchronous clients.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("weir-network").enable_all().build();
    runtime.expect("the system allows two more threads")
});

/// Waits for a request. It works on any thread, even within the caller's own runtime.
pub fn wait<T>(request: impl Future<Output = T>) -> T {
    within(|| block_on(tokio::task::unconstrained(request)))
}

/// Unlike that of `futures`, it may be called within another executor.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), unparker());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// It unparks this thread.
pub fn unparker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unpark(thread::current())).into()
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
