//! Words what evidence the traces lack, and names the rules that need it.

use crate::judging::{Evidence, Rule};
use crate::rules::RULES;
use crate::words::Noun;
use crate::{options::Options, report::NotChecked, words};
use cuvet_replay::{Doubt, HostGap, Totals, Unchecked, Unseen};
use cuvet_traces::Aspect;
use indexmap::IndexSet;
use std::collections::BTreeSet;

fn needing(evidence: Evidence) -> impl Iterator<Item = &'static Rule> {
    let place = |rule: &Rule| rule.needs.iter().find(|(needed, _)| *needed == evidence).map(|&(_, place)| place);
    let mut rules = RULES.to_vec();
    rules.retain(|rule| evidence == Evidence::Calls || place(rule).is_some());
    rules.sort_by_key(|rule| place(rule));
    rules.into_iter()
}

/// One entry for each rule that needs the evidence, and of which the options ask something.
pub fn entries(evidence: Evidence, why: String, options: &Options) -> impl Iterator<Item = NotChecked> {
    let rules = needing(evidence).filter(|rule| rule.conditions.iter().all(|holds| holds(options)));
    rules.map(move |rule| NotChecked { rule: rule.name, why: why.clone() })
}

pub fn of(totals: &Totals, options: &Options) -> Vec<NotChecked> {
    let mut spots = Vec::new();
    let mut add = |evidence, why| spots.extend(entries(evidence, why, options));
    for (aspect, reason) in &totals.lacks {
        let evidence = match aspect {
            Aspect::Arguments => Evidence::Arguments,
            Aspect::Results => Evidence::Results,
            Aspect::LibraryCalls => Evidence::LibraryCalls,
            Aspect::DeviceMemory if options.has_device_budget() => Evidence::MemoryUse,
            Aspect::PinnedMemory if options.host_budget.is_some() => Evidence::MemoryUse,
            Aspect::DeviceMemory | Aspect::PinnedMemory | Aspect::PythonFrames => continue,
            Aspect::EarlierMemory => Evidence::MemoryUse,
            Aspect::Work | Aspect::Waits => Evidence::Waits,
            Aspect::Annotations => Evidence::Annotations,
            _ => Evidence::Calls,
        };
        add(evidence, reason.clone());
    }
    if let Some(range) = options.loop_range.as_ref().filter(|_| totals.marked_steps < options.min_runs) {
        let times = words::count(totals.marked_steps, "time");
        let why = format!(
            "the loop of the range `{range}`, which occurs {times} with a launch in it on the first thread to enter it"
        );
        add(Evidence::Steps, why);
    }
    if !totals.unrecorded.is_empty() {
        let names = words::list(totals.unrecorded.iter().map(|name| format!("`{name}`")), 5);
        add(Evidence::Calls, format!("calls of {names}, if there were any, are not in the trace"));
    }
    if !totals.unrecorded_in_libraries.is_empty() {
        let names = words::list(totals.unrecorded_in_libraries.iter().map(|name| format!("`{name}`")), 5);
        add(Evidence::LibraryFunctions, format!("calls of {names}, if there were any, are not in the trace"));
    }
    if !totals.abandoned.is_empty() {
        let names = words::list(totals.abandoned.iter().map(|name| format!("`{name}`")), 5);
        add(
            Evidence::Calls,
            format!("calls of {names} that an exception, a `longjmp` or a thread's cancellation left"),
        );
    }
    if totals.unknown_records > 0 {
        let records = words::count(totals.unknown_records, "record");
        add(Evidence::Calls, format!("{records} from a later release of cuvet could not be understood"));
    }
    if !totals.opaque_kernels.is_empty() {
        let name =
            |name: Option<&str>| name.map_or("unnamed kernels".into(), |it| format!("`{}`", words::demangle(it)));
        let names = words::list(totals.opaque_kernels.iter().map(|it| name(it.as_deref())), 3);
        add(Evidence::KernelArguments, format!("the arguments of {names}: the parameter layout is unknown"));
    }
    let places = IndexSet::<_>::from_iter(totals.places_in_doubt.iter().map(words::file_and_line));
    let places =
        if places.is_empty() { String::new() } else { format!(", as at {}", words::list(places.into_iter(), 3)) };
    for (launches, why) in [
        (totals.launches_hiding_pointers, "nothing says where all the pointers are, and streams ran side by side"),
        (
            totals.launches_in_doubt,
            &format!(
                "another stream may use the same allocation meanwhile, and which bytes each touches is not known{places}"
            ),
        ),
    ] {
        if launches > 0 {
            add(Evidence::KernelRanges, format!("{}: {why}", words::count(launches, "launch")));
        }
    }
    if totals.uncertain_graph_launches > 0 {
        let launches = words::count(totals.uncertain_graph_launches, "graph launch");
        add(
            Evidence::GraphNodes,
            format!("part of {launches}: some nodes are conditional, unknown, or were edited by an unknown handle"),
        );
    }
    for &doubt in &totals.doubts {
        add(Evidence::StreamOrder, in_doubt(doubt).to_owned());
    }
    if totals.guard.is_some_and(|it| it.turned_pytorch_cache_off) {
        let why =
            "work on either side of a tensor's free, which waits for the device while `--guard` has the cache off";
        add(Evidence::StreamOrder, why.to_owned());
    }
    for gap in &totals.host_gaps {
        let why = match gap {
            HostGap::Managed => "the host's uses of managed memory",
            HostGap::OtherPinned => "pinned memory that neither `cuMemHostAlloc` nor `cuMemHostRegister` gave",
            HostGap::Order(Doubt::HostSignal) => {
                "the host's uses of pinned memory after a host function, a value write or a copy of up to 16 bytes: it may have waited for that, or polled it as a flag"
            }
            &HostGap::Order(doubt) => in_doubt(doubt),
            HostGap::Unwatched(why) => why,
        };
        add(Evidence::HostAccesses, why.to_owned());
    }
    for (evidence, why) in totals.unseen.iter().copied().filter_map(explain) {
        add(evidence, why.to_owned());
    }
    if totals.undecided_queries >= options.min_runs {
        let copies = words::count(totals.undecided_queries, "copy");
        add(
            Evidence::Readbacks,
            format!("{copies} to the host: each was done at the first query, so a polling loop would not show"),
        );
    }
    if totals.unsized_arrays > 0 {
        let arrays = words::count(totals.unsized_arrays, "array");
        add(Evidence::MemoryUse, format!("the trace does not give the size of {arrays}"));
    }
    spots.dedup_by(|a, b| (a.rule, &a.why) == (b.rule, &b.why));
    spots
}

fn in_doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::HiddenOrder => {
            "work near value waits, IPC or launch events and external semaphores: the order that they give is not in the trace"
        }
        Doubt::HostSignal => {
            "work before a host function, a value write, an IPC event or a write to a flag in pinned memory: the host may have waited for it without the driver"
        }
        Doubt::DeviceSignal => {
            "work on streams whose kernels may share a flag in device memory: one may wait there for the other"
        }
        Doubt::UnseenStream => "work near a stream or context that the trace does not show being made",
        Doubt::UnknownEdges => "the nodes within a graph: the trace does not say which nodes some of its edges join",
        Doubt::MissingCalls => "work that calls which are missing from the trace may order",
        Doubt::TooTangled => "some unfinished work: it has more dependencies, branches or ranges than replay follows",
    }
}

/// What nearly every framework's program hides. It is said once, so that `not_checked` holds what is news.
pub fn limits(totals: &Totals, options: &Options) -> Vec<&'static str> {
    let limit = |unseen: &Unseen| match unseen {
        Unseen::RuntimeErrors => Some("errors that the CUDA runtime returns without calling the driver"),
        Unseen::NcclErrors => Some("errors that NCCL reports only through `ncclCommGetAsyncError`"),
        Unseen::DriversMemory if options.has_device_budget() => Some("memory that the driver takes for itself"),
        Unseen::Suballocations => Some("overruns, stale uses, races and small leaks of tensors inside a cached block"),
        Unseen::Tensors => Some("PyTorch's tensors inside a cached block, since its allocator did not report them"),
        Unseen::NewerTensors => {
            Some("a stale pointer into a newer tensor or a graph's private pool, or one in a table on the device")
        }
        Unseen::PossibleSuballocations => Some("tensors inside a cached block, if the program has a caching allocator"),
        _ => None,
    };
    let padding = totals.guard.map(|_| "a read in the up to 511 bytes between an allocation's end and its guard page");
    totals.unseen.iter().filter_map(limit).chain(padding).collect()
}

fn explain(unseen: Unseen) -> Option<(Evidence, &'static str)> {
    Some(match unseen {
        Unseen::RuntimeErrors
        | Unseen::NcclErrors
        | Unseen::DriversMemory
        | Unseen::Suballocations
        | Unseen::Tensors
        | Unseen::NewerTensors
        | Unseen::PossibleSuballocations => {
            return None;
        }
        Unseen::AbandonedLibraryCall => (
            Evidence::LibraryFunctions,
            "a library's call that an exception or a `longjmp` left: the driver calls after it were taken for the library's",
        ),
        Unseen::UncertainPointer => (
            Evidence::KernelArguments,
            "a kernel argument that is a fault only if the kernel uses the memory there: it may be a dummy, the end of another allocation, or a whole pool",
        ),
        Unseen::ReplacedTensor => (
            Evidence::GraphTensors,
            "a graph that ran after one of its tensors was freed: another had that address and size, which is right only if it holds what the graph expects",
        ),
        Unseen::DeviceTimes => (Evidence::DeviceTimes, "the device's idle time, as over 5% of its work has no time"),
        Unseen::OldFrees => (Evidence::FreedMemory, "uses of memory that was freed over 32,768 frees earlier"),
        Unseen::PoolRegions => (
            Evidence::KernelArguments,
            "a pool's regions in graphs and in the buffers of libraries' calls: those were held against the driver's blocks",
        ),
        Unseen::WorkersReadbacks => {
            (Evidence::Readbacks, "whether a loop waits for the thread that reads back and launches nothing")
        }
        Unseen::GraphBounds => (
            Evidence::KernelArguments,
            "memory that was freed after a graph's node was made, if the node has its pointer in a structure",
        ),
        Unseen::LongRuns => {
            (Evidence::Loops, "a long series of launches in which no loop was found: mark its steps with --loop-range")
        }
        Unseen::UnwaitedSignals => (
            Evidence::Steps,
            "whether the host waits for its host functions or for flags in pinned memory, which takes no driver call",
        ),
    })
}

/// What `--redzone` and `--guard` did not check.
pub fn redzones(totals: &Totals) -> impl Iterator<Item = String> {
    let unread = |has_faulted: bool| match has_faulted {
        true => "the device faulted before the canaries were read",
        false => "the program ended with no wait that reads the canaries",
    };
    let describe = |(what, &count)| match what {
        &Unchecked::NoCanary(kind) => (kind.noun(), "such memory has no canary", count),
        Unchecked::Unguarded(why) | Unchecked::NoGuardPage(why) => ("allocation", why.as_str(), count),
        Unchecked::UnknownBlock => ("allocation", "the canary was damaged, but the trace lacks the allocation", count),
        &Unchecked::Launch { has_faulted } => ("launch", unread(has_faulted), count),
        &Unchecked::FreedBlock { has_faulted } => ("freed allocation", unread(has_faulted), count),
        Unchecked::Unread => ("allocation", "the canary was not read after the last launch", count),
        Unchecked::InvalidSize => ("process", "CUVET_REDZONE is no size up to 1MiB", count),
    };
    let means = |what: &Unchecked| match what {
        Unchecked::NoGuardPage(_) => "guard pages",
        Unchecked::NoCanary(_) if totals.guard.is_some() => "guard pages and redzones",
        _ => "redzones",
    };
    let spots = BTreeSet::from_iter(totals.redzones.iter().map(|it| (means(it.0), describe(it))));
    spots.into_iter().map(|(means, (noun, why, count))| format!("the {means} of {}: {why}", words::count(count, noun)))
}
