//! Passes NCCL's calls, and the graphs that captured them, to the communicators.

use super::{Observer, Process, Step};
use crate::communicators::Communication;
use crate::stacks::Site;
use cuvet_traces::library::LibraryCall;
use cuvet_traces::{Node, Op};

impl Process {
    /// There is no `call` if it never returned.
    pub(crate) fn communicate(&mut self, site: &Site, call: Option<&LibraryCall>, observer: &mut dyn Observer) {
        let thread = site.origin.thread;
        let stream = self.communicators.requested_stream(thread).and_then(|handle| match handle {
            2 => Some(self.stream_of(thread, handle)),
            _ => self.streams.known(handle),
        });
        self.communicators.follow(site, call, stream.and_then(|it| self.capture_of(it)));
        self.show_communication(observer);
    }

    /// Comes after the graphs have seen the call, unless it destroys one.
    pub(crate) fn communicate_by_graph(&mut self, step: &mut Step) {
        let Self { graphs, communicators, .. } = self;
        match step.call.op {
            Op::GraphInstantiate { exec, graph, .. } | Op::GraphExecUpdate { exec, graph } => {
                communicators.set_exec(exec, graphs.id_of(graph));
            }
            Op::GraphExecDestroy { exec } => communicators.set_exec(exec, None),
            Op::GraphClone { graph, original: from } | Op::NodeAdd { graph, work: Node::Child { graph: from }, .. } => {
                if let Some((graph, from)) = graphs.id_of(graph).zip(graphs.id_of(from)) {
                    communicators.copy_graph(graph, from);
                }
            }
            Op::GraphDestroy { graph } => graphs.id_of(graph).into_iter().for_each(|it| communicators.forget_graph(it)),
            Op::GraphLaunch { exec, stream } => communicators.launch_graph(exec, stream, &step.site),
            _ => return,
        }
        self.show_communication(step.observer);
    }

    pub(crate) fn show_communication(&mut self, observer: &mut dyn Observer) {
        let mut news = std::mem::take(&mut self.communicators.news);
        for each in news.drain(..) {
            if let Communication::Issued(exchange) = &each {
                self.stalls.latest_work = self.stalls.latest_work.max(exchange.site.start);
            }
            observer.communicated(self, &each);
        }
        self.communicators.news = news;
    }
}
