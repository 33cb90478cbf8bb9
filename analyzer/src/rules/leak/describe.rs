//! Words a leak's finding.

use super::{Leak, RULE};
use crate::judging::prelude::*;
use cuvet_replay::{Loop, Reads, Resource, Trend};
use cuvet_traces::library::Library;
use std::rc::Rc;

impl Leak<'_> {
    pub(super) fn describe(&self) -> Finding {
        let (key, noun, release) = match self.resource {
            Resource::DeviceBytes => ("device-memory", "device memory", "free"),
            Resource::PinnedBytes => ("pinned-memory", "pinned memory", "free"),
            Resource::PooledBytes => ("pool-regions", "memory taken from pools", "give back"),
            Resource::TensorBytes => ("tensors", "memory in tensors", "free"),
            Resource::Context => ("contexts", "context", "destroy"),
            Resource::ExecutableGraph => ("executable-graphs", "executable graph", "destroy"),
            Resource::Graph => ("graphs", "graph", "destroy"),
            Resource::Module => ("modules", "module", "unload"),
            Resource::Stream => ("streams", "stream", "destroy"),
            Resource::Event => ("events", "event", "destroy"),
        };
        let is_memory = self.resource.is_memory();
        let amount = |number| if is_memory { words::size(number) } else { words::count(number, noun) };
        let Trend { per_run, per_rise, runs_between, site, .. } = self.trend;
        let (threads, (first, last)) = self.with_other_threads();
        let (runs, (iteration, run), whose) = (self.subject.it.runs, self.subject.nouns(), self.subject.whose());
        let grows = if is_memory { format!("{noun} grows") } else { format!("{noun}s pile up") };
        let (message, rate) = match runs_between {
            ..2 => (format!("{grows} with every {iteration} {whose}"), format!("{} more after each", amount(per_run))),
            _ => {
                let average = if is_memory { format!(", or {} a {run}", amount(per_run)) } else { String::new() };
                let rate = format!("{} more after every {runs_between}{average}", amount(per_rise));
                (format!("{grows} with the {iteration}s {whose}"), rate)
            }
        };
        let mut notes = vec![
            format!("{runs} {run}s, with {rate}"),
            format!("the process held {} before the first {run} and {} after the last", amount(first), amount(last)),
        ];
        notes
            .extend((threads > 1).then(|| format!("{threads} threads run this loop, and the {run}s are one thread's")));
        let help = format!("{release} what each {run} makes once it is no longer needed, or make it once and reuse it");
        let details = json!({
            "resource": key, "growth_per_run": per_run.max(1), "runs_between_rises": runs_between,
            "at_first_run": first, "at_last_run": last,
        });
        let mut found = finding(&RULE, site, message, notes, &help, details);
        if let Some((freed, outer)) = self.freed.and_then(|it| Some((it, self.subject.loop_around(it)?))) {
            found.related.extend(related("freed", freed));
            let outer = words::file_and_line(&outer);
            found.notes.push(format!("it starts over in each iteration of the loop at {outer}"));
        }
        if self.resource == Resource::TensorBytes {
            found.help = String::from(match self.reads {
                Reads::EachBackward { .. } => GRAPH_HELP,
                Reads::Slices => SLICE_HELP,
                Reads::History => HISTORY_HELP,
                Reads::ForAWhile => STATE_HELP,
                _ if site.is_in_backward() => GRADIENT_HELP,
                _ => TENSOR_HELP,
            });
        } else if self.resource == Resource::Module && site.owning_library() == Some(Library::Cudnn) {
            found.help = CUDNN_HELP.to_owned();
        } else if self.resource == Resource::DeviceBytes
            && site.is_in_allocator()
            && self.subject.process.memory.has_tensors()
        {
            let is_expandable = *site.function == *"cuMemCreate";
            found.help = format!("{RESERVE_HELP}{}", if is_expandable { "" } else { SIZES_HELP });
        } else if is_memory && site.is_in_allocator() {
            found.help = format!("{TENSOR_HELP}. {SEGMENT_HELP}");
        }
        self.subject.complete(found, std::slice::from_ref(site), runs / runs_between.max(1))
    }

    /// How many threads leak in this loop, as a pool's workers do, and the levels for them all. A trend of tensors has
    /// only its own loop's.
    fn with_other_threads(&self) -> (usize, (u64, u64)) {
        if self.resource != Resource::TensorBytes {
            return (1, self.trend.levels);
        }
        let Subject { it, process, .. } = self.subject;
        let is_other = |other: &&Loop| Rc::ptr_eq(&other.body, &it.body) && other.thread != it.thread;
        let others = process.loops.all().iter().filter(is_other);
        let piles = others.filter_map(|other| Some(other.pile(self.subject.settings())?.unused?.0.levels));
        let levels = Vec::from_iter(piles.chain([self.trend.levels]));
        let first = levels.iter().map(|it| it.0).min().unwrap_or(0);
        (levels.len(), (first, levels.iter().fold(first, |sum, it| sum.saturating_add(it.1 - it.0))))
    }
}

const TENSOR_HELP: &str = "something keeps a tensor from each run, such as a list or a sum of losses with their graphs; \
                           keep `.detach()`ed scalars or `.detach().cpu()` tensors, and evaluate under `torch.no_grad()`";
const GRADIENT_HELP: &str = "something keeps a gradient from each run, such as a list or another tensor's `.grad`; \
                             drop it once it is no longer needed, or move what you keep to the CPU";
const GRAPH_HELP: &str = "each backward pass goes through all earlier runs, and `retain_graph=True` keeps their tensors; \
                          unless you need gradients through all runs, `detach()` what one run hands to the next, \
                          such as a hidden state or a running loss";
const SLICE_HELP: &str = "the program later reads only a small part of each, but a slice such as `x[:, 0]` keeps its \
                          whole tensor; keep `x[:, 0].clone()`";
const STATE_HELP: &str = "these tensors are used for a while and then kept, as a request's state is in a cache that \
                          drops nothing; delete them when their work is done, or move them to the CPU";
const HISTORY_HELP: &str = "each run copies this tensor into a larger one, and nothing else reads it; keep only its \
                            latest rows, or collect the parts on the CPU and join them once";
const CUDNN_HELP: &str = "cuDNN compiles and keeps a kernel for each new shape, which is slow too: pad inputs to a few \
                          lengths, or for attention call `torch.backends.cuda.enable_cudnn_sdp(False)`";
const RESERVE_HELP: &str = "PyTorch's reserve grows far faster than its tensors. Each stream and each graph's pool \
                            has a cache of its own, so reuse those";
const SIZES_HELP: &str = ". If ever larger tensors fit no cached block, begin with the largest, or set \
                          `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`";
const SEGMENT_HELP: &str =
    "The line is where the allocator ran out of cached memory, which need not be where the kept tensor was made";
