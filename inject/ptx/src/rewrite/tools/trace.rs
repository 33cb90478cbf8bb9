//! Logs the addresses of each warp's accesses to global memory.

use crate::rewrite::access::Space;
use crate::rewrite::layout::fill_in;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe};

pub struct Trace;

impl<'m> Probe<'m> for Trace {
    fn support(&self, _module: &Outline<'m>) -> String {
        fill_in(include_str!("trace.ptx"))
    }

    fn access(&mut self, point: &AccessPoint<'m, '_>) -> String {
        let wanted = match point.access.space {
            Space::Shared => return String::new(),
            Space::Global => "mov.pred %__cuvet_wanted, %__cuvet_active;",
            Space::Generic => {
                "isspacep.global %__cuvet_wanted, %__cuvet_address;\n\
                 and.pred %__cuvet_wanted, %__cuvet_wanted, %__cuvet_active;"
            }
        };
        format!(
            ".reg .pred %__cuvet_wanted;\n{wanted}\n\
             @%__cuvet_wanted call __cuvet_trace, (%__cuvet_context, {}, %__cuvet_address);\n",
            point.site
        )
    }
}
