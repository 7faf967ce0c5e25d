//! Waits for the disk or the network on a thread of its own, so that workers do not.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use crate::connector::feed::spawn;
use crate::error::Result;

type Task = Box<dyn FnOnce() -> Result<()> + Send>;

pub struct Background {
    tasks: Sender<Task>,
    results: Receiver<Result<()>>,
    outstanding: usize,
}

impl Background {
    pub fn start(waker: Waker) -> Result<Self> {
        let ((tasks, queue), (replies, results)) = (mpsc::channel::<Task>(), mpsc::channel());
        spawn("writer", move || {
            for task in queue {
                if replies.send(task()).is_err() {
                    return;
                }
                waker.wake_by_ref();
            }
        })?;
        Ok(Self { tasks, results, outstanding: 0 })
    }

    pub fn run(&mut self, task: impl FnOnce() -> Result<()> + Send + 'static) {
        self.tasks.send(Box::new(task)).expect("the thread runs as long as its owner");
        self.outstanding += 1;
    }

    /// How many tasks have yet to end, or the error of one that has failed.
    pub fn outstanding(&mut self) -> Result<usize> {
        for result in self.results.try_iter() {
            self.outstanding -= 1;
            result?;
        }
        Ok(self.outstanding)
    }
}
