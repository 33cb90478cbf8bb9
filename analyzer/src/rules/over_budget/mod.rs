//! `over-budget`, in more detail than its manual.
//!
//! A device is charged with plain, pitched, managed, stream-ordered, pool and graph allocations, with arrays, and with
//! the physical memory behind virtual mappings, once however often it is mapped. A host is charged with pinned and
//! registered memory. A peak equal to the budget passes.

mod in_use;

use crate::judging::{holders, prelude::*};
use cuvet_replay::{Account, Ledger, Pool, Site, When};
use cuvet_traces::library::Library;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

rule! {
    /// More bytes were live on a device, or pinned on a host, than the budget allows.
    ///
    /// ## What it finds
    ///
    /// A peak above `--budget` or `--in-use-budget` on any one device, or above `--host-budget` on any one host. The
    /// finding lists [who holds the peak](out-of-memory.md). Processes of one trace that share a device or host are
    /// added up.
    ///
    /// Every kind of allocation counts, at the size that the program asked for. Contexts, modules, rounding, imported
    /// memory and the reserve of the driver's own pools do not.
    ///
    /// ## Why it matters
    ///
    /// A program that fits the developer's GPU can run out of memory on a smaller or shared one.
    ///
    /// ## Example
    ///
    /// With `--budget 3MiB`:
    ///
    /// ```c
    /// cuMemAlloc(&old, 2 << 20);
    /// cuMemAlloc(&new, 2 << 20);  // 4 MiB are live
    /// cuMemFree(old);
    /// ```
    ///
    /// ## Fix
    ///
    /// Free a buffer before allocating its successor, reuse it, or work in smaller pieces.
    "over-budget", Deny, needs [MemoryUse], if has_budget
}

const HELP: &str = "free or shrink the largest holders before the peak, or raise the budget";

#[derive(Default)]
pub struct State;

impl Judge for State {
    fn traces_ended(&mut self, ledger: &Ledger, options: &Options, findings: &mut Findings) {
        let accounts = &ledger.accounts;
        let several_hosts = accounts.iter().any(|account| account.host != accounts[0].host);
        // The highest peak describes a finding that processes share.
        let mut accounts = Vec::from_iter(accounts);
        accounts.sort_by_key(|account| Reverse(account.peak_bytes()));
        let mut ordinals = FxHashMap::<_, u32>::default();
        for account in accounts {
            let budget = match account.pool {
                Pool::Device(device) => options.device_budgets.get(&device).copied().or(options.budget),
                Pool::Pinned => options.host_budget,
            };
            if let (Some(budget), Some(site)) = (budget, &account.peak_site)
                && account.peak_bytes() > budget
            {
                // Two devices of one process are two findings.
                let is_pinned = account.pool == Pool::Pinned;
                let ordinal = ordinals.entry((site.trace, site.origin.process, is_pinned)).or_default();
                *ordinal += 1;
                let cause = ((RULE.name, is_pinned, budget, *ordinal), ());
                findings.record(site, 1, cause, || describe(account, site, budget, several_hosts));
            }
        }
        in_use::judge(ledger, options, findings);
    }
}

fn has_budget(options: &Options) -> bool {
    options.has_device_budget() || options.host_budget.or(options.in_use_budget).is_some()
}

fn describe(account: &Account, site: &Site, budget: u64, several_hosts: bool) -> Finding {
    let required = account.peak_bytes();
    let (memory, device, mut subject) = match account.pool {
        Pool::Device(device) => ("device", Some(device), format!("memory on device {device}")),
        Pool::Pinned => ("pinned", None, "pinned host memory".to_owned()),
    };
    if several_hosts {
        subject += &format!(" of {}", account.host);
    }
    let message = format!(
        "{subject} peaks at {}, {} over the budget of {}",
        words::size(required),
        words::size(required - budget),
        words::size(budget)
    );
    // A pool keeps what it has reserved, so its peak can come long after the use that made it so large.
    let census = Some(account.census(When::PeakInUse)).filter(|it| account.has_pool() && it.live_bytes > budget);
    let census = census.unwrap_or_else(|| account.census(When::Peak));
    let mut notes = vec![format!("required: {required} bytes; budget: {budget} bytes")];
    if census.live_bytes < required {
        notes.push(format!(
            "the holders are those when the most was in use, with {} live",
            words::size(census.live_bytes)
        ));
    }
    let mut details = json!({
        "memory": memory, "device": device, "host": &*account.host, "required_bytes": required, "budget_bytes": budget,
    });
    holders::describe(&census, site.origin.process, &mut notes, &mut details);
    let mut libraries = BTreeMap::<Library, u64>::new();
    for (library, holder) in census.holders.iter().filter_map(|holder| Some((holder.first.owning_library()?, holder))) {
        let held = libraries.entry(library).or_default();
        *held = held.saturating_add(holder.bytes);
    }
    notes.extend(
        libraries.iter().map(|(library, &held)| format!("in all, {library} holds {} for itself", words::size(held))),
    );
    details["library_bytes"] = json!(libraries);
    let help = holders::fragmentation_help(&census, required - budget).unwrap_or(HELP);
    finding(&RULE, site, message, notes, help, details)
}
