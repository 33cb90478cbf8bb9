//! The rules, one a file or folder. Each has a `RULE`, from `rule!`, and a `State` that implements `Judge`.

/// Declares the rules' modules, and all that lists them. rustfmt finds modules only in a macro of this name and shape.
macro_rules! cfg_if {
    (if #[cfg(true)] { $(mod $rule:ident;)* }) => {
        $(pub mod $rule;)*

        /// Every rule.
        pub const RULES: &[&crate::judging::Rule] = &[$(&$rule::RULE),*];

        #[derive(Default)]
        pub struct Judges {
            $(pub $rule: $rule::State,)*
        }

        /// Repeats a statement for each rule's state. It is no loop, so that a hook which a rule lacks costs nothing.
        macro_rules! each_rule {
            ($judges:expr, $judge:ident => $body:expr) => {{
                $({ let $judge = &mut $judges.$rule; if $judge.goes_first() { $body; } })*
                $({ let $judge = &mut $judges.$rule; if !$judge.goes_first() { $body; } })*
            }};
        }
        pub(crate) use each_rule;
    };
}

// In the order in which reports and the manual list them.
cfg_if! {
    if #[cfg(true)] {
        mod readback_per_run;
        mod illegal_address;
        mod over_budget;
        mod range_budget;
        mod invalid_free;
        mod invalid_handle;
        mod context_mismatch;
        mod misaligned;
        mod stream_race;
        mod host_race;
        mod shared_race;
        mod collective_mismatch;
        mod hang;
        mod capture_escape;
        mod uninitialized;
        mod failed_call;
        mod idle_context;
        mod sync_per_run;
        mod alloc_per_run;
        mod upload_per_run;
        mod leak;
        mod launch_bound;
        mod pageable_copy;
    }
}
