//! The functions that users write.

use std::marker::PhantomData;

use super::{Context, KeyedContext, Timer};
use crate::datastream::{Data, Fallible, Function, Persist};

/// Turns each record into any number of others. Each subtask has its own clone of the function.
///
/// On a [connected](crate::datastream::DataStream::connect) stream it is Flink's co-process function.
pub trait ProcessFunction<In>: Function {
    /// The records of the main output.
    type Out: Data;

    /// Is called once before any record, with the operator state restored. Open connections here.
    fn open(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }

    /// Takes one record.
    fn process(&mut self, record: In, context: &mut Context<Self::Out>) -> Fallible;

    /// Is called once the input has ended, and may still emit. A job that stops earlier only drops the function.
    fn close(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }
}

/// A [`ProcessFunction`] with state and timers for each key.
///
/// ```
/// use weir::datastream::*;
///
/// /// Counts each user's clicks, and emits the count once the user has been quiet for ten seconds.
/// #[derive(Clone)]
/// struct CountUntilQuiet;
///
/// const CLICKS: ValueState<(u32, Millis)> = ValueState::new("clicks");
///
/// impl KeyedProcessFunction<char, (char, Millis)> for CountUntilQuiet {
///     type Out = (char, u32);
///
///     fn process(&mut self, (_, at): (char, Millis), context: &mut KeyedContext<char, Self::Out>) -> Fallible {
///         let (count, deadline) = context.state(&CLICKS).unwrap_or_default();
///         *context.state(&CLICKS) = Some((count + 1, at + 10_000));
///         context.delete_timer(Timer::event_time(deadline));
///         context.set_timer(Timer::event_time(at + 10_000));
///         Ok(())
///     }
///
///     fn on_timer(&mut self, _: Timer, context: &mut KeyedContext<char, Self::Out>) -> Fallible {
///         let (count, _) = context.state(&CLICKS).take().unwrap_or_default();
///         context.emit((context.key(), count));
///         Ok(())
///     }
/// }
///
/// let env = Environment::new().parallelism(1);
/// let clicks = env.elements([('a', 1_000), ('b', 2_000), ('a', 3_000)]);
/// let clicks = clicks.assign_timestamps(WatermarkStrategy::monotonic(|click: &(char, Millis)| click.1));
/// let counts = clicks.key_by(|click| click.0).process(CountUntilQuiet).collect();
/// env.execute("clicks")?;
/// assert_eq!(counts.take(), [('b', 1), ('a', 2)]);
/// # Ok::<(), weir::Error>(())
/// ```
pub trait KeyedProcessFunction<K, In>: Function {
    /// The records of the main output.
    type Out: Data;

    /// Is called once before any record.
    fn open(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }

    /// Takes one record.
    fn process(&mut self, record: In, context: &mut KeyedContext<K, Self::Out>) -> Fallible;

    /// Is called for each timer that is due, earliest first. When the input ends, all event-time timers are due,
    /// and the processing-time timers that are not are dropped.
    fn on_timer(&mut self, _timer: Timer, _context: &mut KeyedContext<K, Self::Out>) -> Fallible {
        Ok(())
    }

    /// Is called once the input has ended and the timers have fired.
    fn close(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }
}

/// A [`ProcessFunction`] that reads state which it makes of a broadcast stream.
pub trait BroadcastProcessFunction<In, Broadcast>: Function {
    /// The records of the main output.
    type Out: Data;
    /// The broadcast state. Every checkpoint holds all of it, and after rescaling each subtask has a copy.
    type State: Persist + Default;

    /// Is called once before any record.
    fn open(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }

    /// Takes one record of the broadcast stream. It must change the state in the same way in every subtask.
    fn on_broadcast(
        &mut self,
        record: Broadcast,
        state: &mut Self::State,
        context: &mut Context<Self::Out>,
    ) -> Fallible;

    /// Takes one record of the main stream.
    fn process(&mut self, record: In, state: &Self::State, context: &mut Context<Self::Out>) -> Fallible;

    /// Is called once both inputs have ended.
    fn close(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }
}

/// A [`KeyedProcessFunction`] that reads state which it makes of a broadcast stream.
pub trait KeyedBroadcastProcessFunction<K, In, Broadcast>: Function {
    /// The records of the main output.
    type Out: Data;
    /// See [`BroadcastProcessFunction::State`].
    type State: Persist + Default;

    /// Is called once before any record.
    fn open(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }

    /// See [`BroadcastProcessFunction::on_broadcast`].
    fn on_broadcast(
        &mut self,
        record: Broadcast,
        state: &mut Self::State,
        context: &mut Context<Self::Out>,
    ) -> Fallible;

    /// Takes one record of the keyed stream.
    fn process(&mut self, record: In, state: &Self::State, context: &mut KeyedContext<K, Self::Out>) -> Fallible;

    /// See [`KeyedProcessFunction::on_timer`].
    fn on_timer(&mut self, _timer: Timer, _state: &Self::State, _context: &mut KeyedContext<K, Self::Out>) -> Fallible {
        Ok(())
    }

    /// Is called once both inputs have ended and the timers have fired.
    fn close(&mut self, _context: &mut Context<Self::Out>) -> Fallible {
        Ok(())
    }
}

/// A function as one whose broadcast stream is empty, so that one operator runs both kinds.
#[derive(Clone)]
pub struct Plain<F>(pub F);

macro_rules! without_broadcast {
    () => {
        type Out = F::Out;
        type State = ();

        fn open(&mut self, context: &mut Context<F::Out>) -> Fallible {
            self.0.open(context)
        }

        fn on_broadcast(&mut self, (): (), (): &mut (), _: &mut Context<F::Out>) -> Fallible {
            Ok(())
        }

        fn close(&mut self, context: &mut Context<F::Out>) -> Fallible {
            self.0.close(context)
        }
    };
}

impl<In, F: ProcessFunction<In>> BroadcastProcessFunction<In, ()> for Plain<F> {
    without_broadcast!();

    #[inline]
    fn process(&mut self, record: In, (): &(), context: &mut Context<F::Out>) -> Fallible {
        self.0.process(record, context)
    }
}

impl<K, In, F: KeyedProcessFunction<K, In>> KeyedBroadcastProcessFunction<K, In, ()> for Plain<F> {
    without_broadcast!();

    #[inline]
    fn process(&mut self, record: In, (): &(), context: &mut KeyedContext<K, F::Out>) -> Fallible {
        self.0.process(record, context)
    }

    fn on_timer(&mut self, timer: Timer, (): &(), context: &mut KeyedContext<K, F::Out>) -> Fallible {
        self.0.on_timer(timer, context)
    }
}

/// A closure as a function.
#[derive(Clone)]
pub struct Closure<F, Out>(pub F, pub PhantomData<Out>);

impl<In, Out: Data, F: FnMut(In, &mut Context<Out>) -> Fallible + Function> ProcessFunction<In> for Closure<F, Out> {
    type Out = Out;

    #[inline]
    fn process(&mut self, record: In, context: &mut Context<Out>) -> Fallible {
        self.0(record, context)
    }
}

impl<K, In, Out: Data, F> KeyedProcessFunction<K, In> for Closure<F, Out>
where
    F: FnMut(In, &mut KeyedContext<K, Out>) -> Fallible + Function,
{
    type Out = Out;

    #[inline]
    fn process(&mut self, record: In, context: &mut KeyedContext<K, Out>) -> Fallible {
        self.0(record, context)
    }
}
