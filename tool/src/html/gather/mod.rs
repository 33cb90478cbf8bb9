//! Reduces rows to what a page shows, in memory that does not grow with the number of calls.

mod curves;
mod runs;
mod timeline;
mod totals;

pub use curves::Curve;
pub use runs::Run;
pub use timeline::{Kind, Lane, Piece, Timeline};
pub use totals::{Tally, Timing, Totals};

use cuvet_analyzer::rows::Row;

/// What one reading of the traces gives.
#[derive(Default)]
pub struct Survey {
    pub runs: runs::Runs,
    pub curves: curves::Curves,
    pub totals: Totals,
}

impl Survey {
    pub fn add(&mut self, row: Row) {
        match row {
            Row::Call(call) => self.curves.see(&call.caller),
            Row::Memory(memory) => self.curves.add(memory),
            Row::Run(run) => self.runs.add(run),
            Row::Work(work) => self.totals.add(work),
            _ => {}
        }
    }
}
