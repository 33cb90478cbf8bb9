//! Numbers the launches that could be instrumented, and applies `--launches` and `--sample` to them.

use crate::layers::instrument::choices;
use crate::layers::instrument::code::kernels::Why;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Selection {
    next: u64,
    /// How many launches of each kernel were in the range. One count for all would miss the same kernels of a loop
    /// in every iteration.
    in_range: FxHashMap<u32, u64>,
}

impl Selection {
    /// Gives the launch's number, if it is to be instrumented.
    pub fn choose(&mut self, kernel: u32) -> Result<u32, Why> {
        let (choices, number) = (choices::get().ok_or("no tool is on")?, self.next);
        self.next += 1;
        if !choices.launches.0.contains(&number) {
            return Err(format!("it is outside --launches {}", choices.launches).into());
        }
        let earlier = *self.in_range.entry(kernel).and_modify(|count| *count += 1).or_default();
        match earlier % choices.sample {
            0 => Ok(number as u32),
            _ => Err(format!("--sample {} left it out", choices.sample).into()),
        }
    }
}
