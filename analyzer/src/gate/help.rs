//! The gate's advice on a figure that has risen. Each piece ends in the caller's own way to accept the rise.

pub struct Help {
    pub update: &'static str,
    pub peak: &'static str,
    pub transfers: &'static str,
    pub launches: &'static str,
    pub waits: &'static str,
}

macro_rules! with_command {
    ($command:literal) => {
        Help {
            update: concat!("run ", $command),
            peak: concat!("free or shrink the new holders before the peak; if the rise is meant, run ", $command),
            transfers: concat!("move the copy out of the loop; if it is meant, run ", $command),
            launches: concat!(
                "look for a graph, a JIT or a fused kernel that is no longer used; if the rise is meant, run ",
                $command
            ),
            waits: concat!("wait once after the loop; if the wait is meant, run ", $command),
        }
    };
}

pub const FOR_PROGRAM: Help = with_command!("`cuvet check --update-baseline`");
pub const FOR_TEST: Help = with_command!("`pytest --cuvet-update-baseline`");
