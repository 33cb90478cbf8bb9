//! What graphs and executable graphs hold.
//!
//! Capture does not tell the program its nodes' handles, and the trace does not say which node a handle from
//! `cuGraphGetNodes` means. An edit to such a node puts every node that it may have been in doubt.

mod branches;
mod captures;

pub(crate) use branches::*;
pub use captures::*;

use crate::accounts::Pool;
use crate::instrumentation::Coverage;
use crate::memory::Bound;
use crate::objects::{Geometry, GraphId, LaunchEvidence, LaunchableId, Operand};
use crate::stacks::Site;
use crate::streams::{StreamId, StreamPosition};
use cuvet_traces::{Fill, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Child graphs can double a graph's size with each call. Larger ones are not followed.
const CHILD_LIMIT: usize = 1 << 17;
/// A capturing stream that depends on more nodes than this gets an empty one that joins them.
const TIP_LIMIT: usize = 64;

#[derive(Clone)]
pub(crate) struct Pointer {
    pub operand: Operand,
    pub bound: Bound,
}

#[derive(Clone)]
pub(crate) enum Work {
    Nothing,
    HostFunction,
    HiddenOrder,
    Launch {
        coverage: Coverage,
        kernel: LaunchableId,
        pointers: Rc<[Pointer]>,
        evidence: LaunchEvidence,
        parameters: Rc<[u8]>,
        geometry: Geometry,
    },
    /// The source's block, then the destination's.
    Copy(Box<Transfer>, [Bound; 2]),
    Memset(Fill, [Bound; 1]),
    Record(u64),
    Wait(u64),
    Alloc {
        address: u64,
        bytes: u64,
        pool: Pool,
    },
    Free(u64),
    /// A child graph's nodes, with its own children's in line.
    Child(Rc<Vec<Node>>),
    /// Work that replay cannot see.
    Opaque,
}

/// A set of kinds of work, one bit each.
pub(crate) type Kinds = u8;
pub(crate) const ALL_KINDS: Kinds = 0b1111;

impl Work {
    pub fn kinds(&self) -> Kinds {
        match self {
            Self::Launch { .. } => 0b0001,
            Self::Copy(..) => 0b0010,
            Self::Memset(..) => 0b0100,
            Self::Record(_) | Self::Wait(_) => 0b1000,
            Self::Child(_) => ALL_KINDS,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub work: Work,
    /// The positions of the nodes that it depends on.
    pub after: Vec<usize>,
    /// Whether its graph has edges that the trace does not show.
    pub loose: bool,
    captured: Option<Site>,
    /// 0 if unknown.
    handle: u64,
    /// How many edits to unknown nodes there had been when this one was made.
    born: u64,
    /// The kinds of its work that may have been changed.
    doubt: Kinds,
    enabled: bool,
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// During capture, the nodes that each stream's next work will depend on, and those that each event stands for.
    tips: FxHashMap<StreamId, Vec<usize>>,
    recorded: FxHashMap<u64, Vec<usize>>,
    /// As [`Node::loose`].
    loose: bool,
    handle: u64,
    /// The graph that this is a clone of.
    original: Option<GraphId>,
}

pub(crate) struct Exec {
    pub launchable: LaunchableId,
    nodes: Vec<Node>,
    positions: FxHashMap<u64, usize>,
    /// The kinds of unknown nodes that have been edited.
    doubt: Kinds,
    pub plan: Plan,
    /// The end of its latest launch, which the next one waits for on any stream.
    pub latest_end: StreamPosition,
}

impl Exec {
    /// The work that a launch does, each piece with whether it is in doubt.
    pub fn work(&self) -> impl Iterator<Item = (&Work, bool)> {
        self.plan.stages.iter().map(|stage| self.work_at(stage.leaf))
    }

    pub fn work_at(&self, leaf: Option<(usize, usize)>) -> (&Work, bool) {
        let Some((position, index)) = leaf.filter(|&(position, _)| self.nodes[position].enabled) else {
            return (&Work::Nothing, false);
        };
        let node = &self.nodes[position];
        let (leaf, is_child) = (&node.leaves()[index], matches!(node.work, Work::Child(_)));
        let doubt = node.doubt | if node.handle == 0 || is_child { self.doubt } else { 0 };
        (&leaf.work, (doubt | leaf.doubt) & leaf.work.kinds() != 0)
    }

    pub fn captured_at(&self, leaf: Option<(usize, usize)>) -> Option<&Site> {
        leaf.and_then(|(position, index)| self.nodes[position].leaves()[index].captured.as_ref())
    }

    pub fn set(&mut self, handle: u64, work: Work) {
        let Some(&position) = self.positions.get(&handle) else { return self.doubt |= work.kinds() };
        let node = &mut self.nodes[position];
        let reshapes = [&node.work, &work].iter().any(|work| matches!(work, Work::Child(_)));
        (node.work, node.doubt) = (work, 0);
        if reshapes {
            self.plan = Plan::of(&self.nodes);
        }
    }

    pub fn enable(&mut self, handle: u64, enabled: bool) {
        match self.positions.get(&handle) {
            Some(&position) => self.nodes[position].enabled = enabled,
            None if enabled => {}
            // An update does not enable a node again, so this doubt is the nodes' own.
            None => {
                let unknown = |node: &&mut Node| node.handle == 0 || matches!(node.work, Work::Child(_));
                self.nodes.iter_mut().filter(unknown).for_each(|node| node.doubt = ALL_KINDS);
            }
        }
    }

    /// Takes the parameters of a graph of the same shape. The nodes keep their handles and stay enabled or not.
    pub fn update(&mut self, nodes: Vec<Node>) {
        let same_shape = nodes.len() == self.nodes.len()
            && nodes.iter().zip(&self.nodes).all(|(new, old)| new.work.kinds() == old.work.kinds());
        if same_shape {
            for (old, new) in self.nodes.iter_mut().zip(nodes) {
                old.doubt = if old.doubt == ALL_KINDS { ALL_KINDS } else { new.doubt };
                (old.work, old.after, old.loose, old.captured) = (new.work, new.after, new.loose, new.captured);
            }
            self.doubt = 0;
        } else {
            let any_disabled = self.nodes.iter().any(|node| !node.enabled);
            self.doubt = if any_disabled { ALL_KINDS } else { 0 };
            self.nodes = nodes.into_iter().map(|node| Node { handle: 0, ..node }).collect();
            self.positions.clear();
        }
        self.plan = Plan::of(&self.nodes);
    }
}

impl Node {
    pub fn leaves(&self) -> &[Node] {
        match &self.work {
            Work::Child(nodes) => nodes,
            _ => std::slice::from_ref(self),
        }
    }
}

#[derive(Default)]
pub(crate) struct Graphs {
    all: FxHashMap<GraphId, Graph>,
    handles: FxHashMap<u64, GraphId>,
    nodes: FxHashMap<u64, (GraphId, usize)>,
    /// The handles of child graphs inside their nodes.
    embedded: FxHashMap<u64, (GraphId, usize)>,
    /// Those into which a capture is under way.
    capturing: FxHashSet<GraphId>,
    pub execs: FxHashMap<u64, Exec>,
    /// Whether the edges of the graph that is being launched are known.
    pub knows_edges: bool,
    /// Its nodes so far, with the calls that captured them.
    pub running: Vec<(StreamPosition, Site)>,
    made: u64,
    blind_edits: u64,
    /// By kind, the number of the latest edit to an unknown node.
    latest_blind_edit: [u64; 4],
}

impl Graphs {
    pub fn create(&mut self, handle: u64) -> GraphId {
        self.made += 1;
        let id = GraphId(self.made);
        self.all.insert(id, Graph::default());
        self.name(id, handle);
        id
    }

    pub fn id_of(&self, handle: u64) -> Option<GraphId> {
        self.handles.get(&handle).copied()
    }

    fn name(&mut self, id: GraphId, handle: u64) {
        if handle != 0 && self.handles.get(&handle) != Some(&id) {
            self.destroy(handle);
            self.handles.insert(handle, id);
            self.all.entry(id).or_default().handle = handle;
        }
    }

    pub fn destroy(&mut self, handle: u64) {
        self.embedded.remove(&handle);
        if let Some(id) = self.handles.remove(&handle) {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: GraphId) {
        self.capturing.remove(&id);
        let Some(graph) = self.all.remove(&id) else { return };
        self.handles.remove(&graph.handle);
        for node in &graph.nodes {
            if self.nodes.get(&node.handle).is_some_and(|(owner, _)| *owner == id) {
                self.nodes.remove(&node.handle);
            }
        }
        if graph.nodes.iter().any(|node| matches!(node.work, Work::Child(_))) {
            self.embedded.retain(|_, (owner, _)| *owner != id);
        }
    }

    /// The graph's nodes as they are now. A graph that the trace did not show being made is opaque.
    pub fn snapshot(&self, handle: u64) -> Vec<Node> {
        let Some(graph) = self.handles.get(&handle).and_then(|id| self.all.get(id)) else {
            return vec![self.node(0, Work::Opaque)];
        };
        let mut nodes = graph.nodes.clone();
        nodes.iter_mut().take(1).for_each(|first| first.loose |= graph.loose);
        for node in nodes.iter_mut().filter(|node| node.handle == 0 || matches!(node.work, Work::Child(_))) {
            for (bit, &edit) in self.latest_blind_edit.iter().enumerate() {
                node.doubt |= u8::from(edit > node.born) << bit;
            }
        }
        nodes
    }

    pub fn child(&self, handle: u64) -> Work {
        let nodes = self.snapshot(handle);
        if nodes.iter().map(|node| node.leaves().len() + 1).sum::<usize>() > CHILD_LIMIT {
            return Work::Opaque;
        }
        let loose = nodes.iter().any(|node| node.loose);
        let leaves = flatten(&nodes).into_iter().map(|piece| {
            let leaf = piece.leaf.map_or_else(
                || self.node(0, Work::Nothing),
                |(position, index)| {
                    let (node, leaf) = (&nodes[position], &nodes[position].leaves()[index]);
                    Node { handle: 0, doubt: leaf.doubt | node.doubt, ..leaf.clone() }
                },
            );
            Node { after: piece.after, loose: loose || leaf.loose, ..leaf }
        });
        Work::Child(Rc::new(leaves.collect()))
    }

    pub fn clone_graph(&mut self, handle: u64, original: u64) {
        let born = self.blind_edits;
        let nodes = self.snapshot(original).into_iter().map(|node| Node { handle: 0, born, ..node }).collect();
        let original = self.handles.get(&original).copied();
        let id = self.create(handle);
        self.all.insert(id, Graph { nodes, handle, original, ..Graph::default() });
    }

    pub fn name_node_in_clone(&mut self, clone: u64, handle: u64, original: u64) {
        if let (Some(&id), Some(&(owner, position))) = (self.handles.get(&clone), self.nodes.get(&original))
            && self.all.get(&id).is_some_and(|graph| graph.original == Some(owner))
        {
            self.name_node(id, position, handle);
        }
    }

    fn name_node(&mut self, id: GraphId, position: usize, handle: u64) {
        let Some(node) = self.all.get_mut(&id).and_then(|graph| graph.nodes.get_mut(position)) else { return };
        if node.handle == 0 && handle != 0 {
            node.handle = handle;
            self.nodes.insert(handle, (id, position));
        }
    }

    pub fn name_child_graph(&mut self, node: u64, handle: u64) {
        if let Some(&place) = self.nodes.get(&node) {
            self.embedded.insert(handle, place);
        }
    }

    fn node(&self, handle: u64, work: Work) -> Node {
        let (after, born) = (Vec::new(), self.blind_edits);
        Node { work, after, loose: false, captured: None, handle, born, doubt: 0, enabled: true }
    }

    fn node_mut(&mut self, (id, position): (GraphId, usize)) -> Option<&mut Node> {
        self.all.get_mut(&id)?.nodes.get_mut(position)
    }

    /// The positions of those nodes that are known. Any other makes the graph's edges unknown.
    fn positions(&mut self, id: GraphId, handles: &[u64]) -> Vec<usize> {
        let known = handles.iter().filter_map(|handle| self.nodes.get(handle).filter(|(owner, _)| *owner == id));
        let positions: Vec<_> = known.map(|&(_, position)| position).collect();
        if let Some(graph) = self.all.get_mut(&id) {
            graph.loose |= positions.len() < handles.len();
        }
        positions
    }

    pub fn add_node(&mut self, graph: u64, handle: u64, dependencies: &[u64], work: Work) {
        let mut node = self.node(0, work);
        if let Some(&id) = self.handles.get(&graph) {
            node.after = self.positions(id, dependencies);
            let nodes = &mut self.all.entry(id).or_default().nodes;
            let position = nodes.len();
            nodes.push(node);
            self.name_node(id, position, handle);
        } else if let Some(&place) = self.embedded.get(&graph)
            && let Some(Node { work: Work::Child(leaves), loose, .. }) = self.node_mut(place)
        {
            *loose = true;
            Rc::make_mut(leaves).extend(node.leaves().iter().map(|leaf| Node { after: Vec::new(), ..leaf.clone() }));
        }
    }

    pub fn change_edges(&mut self, graph: u64, from: &[u64], to: &[u64], add: bool) {
        let Some(&id) = self.handles.get(&graph) else {
            let child = self.embedded.get(&graph).copied().and_then(|place| self.node_mut(place));
            return child.into_iter().for_each(|node| node.loose = true);
        };
        for (&from, &to) in from.iter().zip(to) {
            if let [from, to] = self.positions(id, &[from, to])[..]
                && let Some(node) = self.node_mut((id, to))
            {
                if add { node.after.push(from) } else { node.after.retain(|&other| other != from) }
            }
        }
    }

    pub fn set_node(&mut self, handle: u64, work: Work) {
        let born = self.blind_edits;
        match self.nodes.get(&handle).copied().and_then(|place| self.node_mut(place)) {
            Some(node) => (node.work, node.born, node.doubt) = (work, born, 0),
            None => self.edit_blindly(work.kinds()),
        }
    }

    pub fn destroy_node(&mut self, handle: u64) {
        match self.nodes.remove(&handle).and_then(|place| self.node_mut(place)) {
            // Its edges go with it, so it no longer links the nodes before it to those after it.
            Some(node) => (node.work, node.after) = (Work::Nothing, Vec::new()),
            None => self.edit_blindly(ALL_KINDS),
        }
    }

    fn edit_blindly(&mut self, kinds: Kinds) {
        self.blind_edits += 1;
        for (bit, latest) in self.latest_blind_edit.iter_mut().enumerate() {
            if kinds >> bit & 1 == 1 {
                *latest = self.blind_edits;
            }
        }
    }

    pub fn instantiate(&mut self, handle: u64, nodes: Vec<Node>, launchable: LaunchableId) {
        let named = nodes.iter().enumerate().filter(|(_, node)| node.handle != 0);
        let positions = named.map(|(position, node)| (node.handle, position)).collect();
        let plan = Plan::of(&nodes);
        self.execs.insert(
            handle,
            Exec { launchable, nodes, positions, doubt: 0, plan, latest_end: StreamPosition::default() },
        );
    }

    /// The graph gets a new identity, so that streams which took part in an earlier capture into it are left out.
    pub fn begin_capture(&mut self, into: u64) -> GraphId {
        let earlier = self.handles.remove(&into).inspect(|id| _ = self.capturing.remove(id));
        let earlier = earlier.and_then(|id| self.all.remove(&id)).unwrap_or_default();
        let id = self.create(into);
        for (position, node) in earlier.nodes.iter().enumerate().filter(|(_, node)| node.handle != 0) {
            self.nodes.insert(node.handle, (id, position));
        }
        self.all.insert(id, Graph { handle: into, ..earlier });
        self.capturing.insert(id);
        id
    }

    pub fn is_capturing(&self, id: GraphId) -> bool {
        self.capturing.contains(&id)
    }

    pub fn is_any_capturing(&self) -> bool {
        !self.capturing.is_empty()
    }

    pub fn capture(&mut self, id: GraphId, stream: StreamId, work: Work, site: Option<&Site>) {
        let node = self.node(0, work);
        if let Some(graph) = self.all.get_mut(&id) {
            let after = graph.tips.insert(stream, vec![graph.nodes.len()]).unwrap_or_default();
            graph.nodes.push(Node { after, captured: site.cloned(), ..node });
        }
    }

    pub fn newest_node(&self, id: GraphId) -> Option<(GraphId, usize)> {
        Some((id, self.all.get(&id)?.nodes.len().checked_sub(1)?))
    }

    /// With these, a kernel's node has all of its operands.
    pub fn add_operands(&mut self, (id, index): (GraphId, usize), more: impl IntoIterator<Item = Pointer>) {
        let node = self.all.get_mut(&id).and_then(|graph| graph.nodes.get_mut(index));
        if let Some(Node { work: Work::Launch { pointers, evidence, .. }, .. }) = node {
            (*pointers, evidence.hides_pointers) = (pointers.iter().cloned().chain(more).collect(), false);
        }
    }

    pub fn capture_record(&mut self, id: GraphId, stream: StreamId, event: u64) {
        if let Some(graph) = self.all.get_mut(&id) {
            graph.recorded.insert(event, graph.tips.get(&stream).cloned().unwrap_or_default());
        }
    }

    pub fn capture_wait(&mut self, id: GraphId, stream: StreamId, event: u64) {
        let recorded = self.all.get(&id).and_then(|graph| graph.recorded.get(&event)).cloned();
        self.add_tips(id, stream, recorded.unwrap_or_default(), false);
    }

    pub fn capture_dependencies(&mut self, id: GraphId, stream: StreamId, dependencies: &[u64], replace: bool) {
        let positions = self.positions(id, dependencies);
        self.add_tips(id, stream, positions, replace);
    }

    fn add_tips(&mut self, id: GraphId, stream: StreamId, positions: Vec<usize>, replace: bool) {
        let Some(graph) = self.all.get_mut(&id) else { return };
        let tips = graph.tips.entry(stream).or_default();
        tips.retain(|_| !replace);
        tips.extend(positions);
        tips.sort_unstable();
        tips.dedup();
        if tips.len() > TIP_LIMIT {
            self.capture(id, stream, Work::Nothing, None);
        }
    }

    pub fn capture_info(&mut self, id: GraphId, stream: StreamId, handle: u64, dependencies: &[u64]) {
        self.name(id, handle);
        let graph = self.all.get(&id).filter(|graph| !graph.loose);
        let tips = graph.and_then(|graph| graph.tips.get(&stream)).map(Vec::as_slice);
        if let (&[node], Some(&[tip])) = (dependencies, tips) {
            self.name_node(id, tip, node);
        }
    }

    /// A `handle` of 0 throws the graph away.
    pub fn end_capture(&mut self, id: GraphId, handle: u64) {
        self.name(id, handle);
        self.capturing.remove(&id);
        match self.all.get_mut(&id) {
            Some(graph) if handle != 0 => (graph.tips, graph.recorded) = Default::default(),
            _ => self.remove(id),
        }
    }
}
