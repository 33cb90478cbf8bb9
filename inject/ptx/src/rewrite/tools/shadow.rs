//! Gives each running block a [`region`] of global memory that shadows its shared memory, for racecheck and initcheck.

use super::fault;
use crate::rewrite::Tools;
use crate::rewrite::access::Space;
use crate::rewrite::layout::{fill_in, launch, region};
use crate::rewrite::outline::{Outline, Traits};
use crate::rewrite::probe::Probe;

#[derive(Clone, Copy)]
pub struct Shadow {
    pub has_racecheck: bool,
}

impl<'m> Probe<'m> for Shadow {
    fn support(&self, _module: &Outline<'m>) -> String {
        fault::function() + &self.fill_in(include_str!("shadow.ptx"))
    }

    fn carries(&self) -> Option<(&'static str, &'static str)> {
        Some(("b64", "%__cuvet_region"))
    }

    fn entry(&mut self, _site: u32) -> String {
        let mut text =
            format!(".reg .b64 %__cuvet_pool; ld.param.u64 %__cuvet_pool, [__cuvet_bounds+{}];\n", launch::SHADOW);
        let mut arguments = "%__cuvet_pool".to_owned();
        for index in 0..4 {
            let (name, at) = (format!("%__cuvet_word{index}"), launch::SHADOW + 8 + 4 * index);
            text += &format!(".reg .b32 {name}; ld.param.u32 {name}, [__cuvet_bounds+{at}];\n");
            arguments.extend([", ", &name]);
        }
        format!("{text}call (%__cuvet_region), __cuvet_claim, ({arguments});\n")
    }

    fn exit(&mut self, _site: u32) -> String {
        "call __cuvet_release, (%__cuvet_region);\n".to_owned()
    }
}

impl Shadow {
    pub fn fill_in(&self, template: &str) -> String {
        fill_in(template).replace("{CELL_BYTES}", &region::cell_bytes(self.has_racecheck).to_string())
    }
}

/// The form of a kernel's regions, and phrases for the checks that it must go without.
pub fn form(tools: &Tools, traits: &Traits) -> (Option<u32>, Vec<&'static str>) {
    const LARGEST_GRANULE: u32 = 16;
    const RACES: &str = "races in its shared memory, since a function that is not instrumented may hold a barrier";
    const WRITES: &str = "reads of unwritten shared memory, since initcheck does not see all its writes there";
    let Some(narrowest) = traits.narrowest_shared else { return (None, Vec::new()) };
    let (mut form, mut blind_spots) = (narrowest.min(LARGEST_GRANULE).ilog2(), Vec::new());
    for (is_on, is_blind, flag, phrase) in [
        (tools.racecheck, traits.calls_unseen, region::CHECKS_RACES, RACES),
        (tools.initcheck, traits.writes_shared_unseen, region::CHECKS_WRITES, WRITES),
    ] {
        form |= if is_blind { 0 } else { flag };
        blind_spots.extend((is_on && is_blind && !traits.shared.is_empty()).then_some(phrase));
    }
    let has_groups = tools.racecheck && traits.has_named_barriers && !traits.calls_unseen && !traits.shared.is_empty();
    blind_spots.extend(has_groups.then_some("races between two turns of a named barrier"));
    (Some(form), blind_spots)
}

/// Sets `%__cuvet_in_shared` in the threads that access shared memory, and `%__cuvet_at` to the address there.
pub fn locate(space: Space) -> String {
    let declarations = ".reg .pred %__cuvet_in_shared; .reg .b64 %__cuvet_at;\n".to_owned();
    declarations
        + match space {
            Space::Generic => {
                "isspacep.shared %__cuvet_in_shared, %__cuvet_address; cvta.to.shared.u64 %__cuvet_at, %__cuvet_address;\n\
                 and.pred %__cuvet_in_shared, %__cuvet_in_shared, %__cuvet_active;\n"
            }
            _ => "mov.pred %__cuvet_in_shared, %__cuvet_active; mov.b64 %__cuvet_at, %__cuvet_address;\n",
        }
}
