//! How far each input of an operator has come by itself.

use crate::data::time::{self, Millis};
use crate::operator::Event;

/// Unlike the operator's watermark, it never goes on without a sender that is idle.
pub struct InputProgress {
    inputs: Vec<Input>,
}

#[derive(Default)]
struct Input {
    /// Each channel with its watermark, which is [`time::END`] only once it has ended.
    channels: Vec<(usize, Millis)>,
    told: Option<Millis>,
}

impl InputProgress {
    /// `channels` are in ascending order, each with the input that it feeds. A single input has nothing to tell.
    pub fn new(channels: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut inputs = Vec::new();
        for (channel, input) in channels {
            inputs.resize_with(inputs.len().max(input + 1), Input::default);
            inputs[input].channels.push((channel, time::START));
        }
        Self { inputs: if inputs.len() > 1 { inputs } else { Vec::new() } }
    }

    pub fn note(&mut self, channel: usize, event: &Event) {
        let reached = match *event {
            Event::Watermark(watermark) => watermark.min(time::END - 1),
            Event::End => time::END,
            _ => return,
        };
        for Input { channels, .. } in &mut self.inputs {
            if let Ok(found) = channels.binary_search_by_key(&channel, |&(channel, _)| channel) {
                channels[found].1 = channels[found].1.max(reached);
            }
        }
    }

    /// An event for each input that has come further since the last call.
    pub fn news(&mut self) -> impl Iterator<Item = (usize, Event)> {
        self.inputs.iter_mut().enumerate().filter_map(|(index, input)| {
            let reached = input.channels.iter().map(|&(_, watermark)| watermark).min()?;
            let before = input.told.replace(reached).unwrap_or(time::START);
            (reached > before).then_some((index, Event::InputProgress(reached)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_is_as_far_as_its_slowest_sender_even_if_that_is_idle() {
        let mut progress = InputProgress::new([(0, 0), (1, 0), (2, 1)].into_iter());
        let mut after = |channel, event| {
            progress.note(channel, &event);
            let reached =
                |(input, event)| if let Event::InputProgress(time) = event { Some((input, time)) } else { None };
            progress.news().find_map(reached)
        };
        assert_eq!([after(0, Event::Watermark(9)), after(1, Event::Idle(true))], [None, None]);
        assert_eq!(after(2, Event::Watermark(time::END)), Some((1, time::END - 1)));
        assert_eq!(after(2, Event::End), Some((1, time::END)));
        assert_eq!(after(1, Event::End), Some((0, 9)));
    }
}
