//! Reduces rows to what a page shows, in memory that does not grow with the number of calls.

mod beats;
mod curves;
mod timeline;
mod totals;

pub use beats::Run;
pub use curves::Curve;
pub use timeline::{Kind, Lane, Piece, Timeline};
pub use totals::{Tally, Timing, Totals};

use cuvet_analyzer::Options;
use cuvet_analyzer::rows::Row;

/// What one reading of the traces gives.
pub struct Survey {
    pub beats: beats::Beats,
    pub curves: curves::Curves,
    pub totals: Totals,
}

impl Survey {
    pub fn new(options: &Options) -> Self {
        Self { beats: beats::Beats::new(options), curves: Default::default(), totals: Default::default() }
    }

    pub fn add(&mut self, row: Row) {
        match row {
            Row::Call(call) => self.curves.see(&call.caller),
            Row::Memory(memory) => self.curves.add(memory),
            Row::Range(range) => self.beats.add_range(range),
            Row::Work(work) => {
                self.beats.add_work(work);
                self.totals.add(work);
            }
            _ => {}
        }
    }
}
