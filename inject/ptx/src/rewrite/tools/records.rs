//! What `trace` and the user's tool share: the launch's [`context`], and a log that also gets each launch's end.
//!
//! The kernel itself reports that end, with the tool's counters, so it works alike in a stream and in a graph.

use crate::rewrite::layout::{context, fill_in, launch, record};
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::Probe;

/// Goes before the probes that log.
pub struct Opening;

/// Goes after them.
pub struct Closing {
    pub has_counters: bool,
}

impl<'m> Probe<'m> for Opening {
    fn support(&self, _module: &Outline<'m>) -> String {
        fill_in(include_str!("records.ptx"))
    }

    fn carries(&self) -> Option<(&'static str, &'static str)> {
        Some(("b64", "%__cuvet_context"))
    }

    fn entry(&mut self, _site: u32) -> String {
        format!(
            "ld.param.u64 %__cuvet_context, [__cuvet_bounds+{}];\n\
             st.global.u64 [%__cuvet_context+{}], %__cuvet_slot;\n\
             st.global.u32 [%__cuvet_context+{}], %__cuvet_launch;\n",
            launch::CONTEXT,
            context::SLOT,
            context::LAUNCH
        )
    }
}

impl<'m> Probe<'m> for Closing {
    fn exit(&mut self, site: u32) -> String {
        let report = "@%__cuvet_ends call (%__cuvet_mixed), __cuvet_report_counters, (%__cuvet_context);\n";
        format!(
            ".reg .b32 %__cuvet_is_last; .reg .b64 %__cuvet_mixed; .reg .pred %__cuvet_ends;\n\
             call (%__cuvet_is_last), __cuvet_leave, (%__cuvet_context);\n\
             setp.ne.u32 %__cuvet_ends, %__cuvet_is_last, 0; mov.u64 %__cuvet_mixed, 0;\n{}\
             @%__cuvet_ends call __cuvet_emit, (%__cuvet_context, {}, {site}, %__cuvet_context, %__cuvet_mixed, 0);\n",
            if self.has_counters { report } else { "" },
            record::END
        )
    }
}
