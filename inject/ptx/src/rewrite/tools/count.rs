//! Counts the threads that enter each basic block, and the bytes of accesses that not all of them make.

use crate::rewrite::access::Part;
use crate::rewrite::layout::slot;
use crate::rewrite::probe::{AccessPoint, Probe};

pub struct Count;

impl<'m> Probe<'m> for Count {
    fn block(&mut self, site: u32, _instructions: usize) -> String {
        add_for_warp(site, 1)
    }

    fn access(&mut self, point: &AccessPoint<'m, '_>) -> String {
        let site = point.site;
        match point.access.part {
            _ if point.is_certain => String::new(),
            Part::Bytes(_) => format!(
                ".reg .b64 %__cuvet_sum; cvt.u64.u32 %__cuvet_sum, %__cuvet_bytes;\n\
                 @%__cuvet_active red.global.add.u64 {}, %__cuvet_sum;\n",
                counter(site)
            ),
            _ => format!(
                "@!%__cuvet_active bra $__cuvet_idle{site};\n{}$__cuvet_idle{site}:\n",
                add_for_warp(site, point.access.bytes)
            ),
        }
    }
}

/// The lowest lane adds for all that are here together.
fn add_for_warp(site: u32, each: u32) -> String {
    format!(
        ".reg .b32 %__cuvet_lanes, %__cuvet_below; .reg .b64 %__cuvet_sum; .reg .pred %__cuvet_leads;\n\
         activemask.b32 %__cuvet_lanes; mov.u32 %__cuvet_below, %lanemask_lt;\n\
         and.b32 %__cuvet_below, %__cuvet_below, %__cuvet_lanes; setp.eq.u32 %__cuvet_leads, %__cuvet_below, 0;\n\
         popc.b32 %__cuvet_lanes, %__cuvet_lanes; mul.wide.u32 %__cuvet_sum, %__cuvet_lanes, {each};\n\
         @%__cuvet_leads red.global.add.u64 {}, %__cuvet_sum;\n",
        counter(site)
    )
}

fn counter(site: u32) -> String {
    format!("[%__cuvet_slot+{}]", slot::COUNTERS + 8 * site as usize)
}
