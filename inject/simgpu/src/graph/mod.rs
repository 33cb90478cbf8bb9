//! Graphs and their shape. `nodes` says what each node does, and `instance` runs them.

pub mod instance;
pub mod nodes;

use std::collections::{BTreeMap, BTreeSet};

use crate::driver::{Driver, Handle, new_handle};
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::work::{Task, Work};

/// `CUgraphEdgeData`; 0 is an ordinary dependency.
pub type EdgeData = u64;

/// In the order of their creation.
pub type Nodes = BTreeMap<Handle, Node>;

#[derive(Clone)]
pub struct Node {
    pub task: Task,
    pub dependencies: Vec<Handle>,
    /// Can be false only in an instance.
    enabled: bool,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Nodes,
    /// For a clone: its nodes, by those of the original.
    copies: BTreeMap<Handle, Handle>,
}

impl Graph {
    pub fn check_members(&self, nodes: &[Handle]) -> Result {
        valid(nodes.iter().all(|node| self.nodes.contains_key(node)))
    }

    pub fn add(&mut self, task: Task, dependencies: Vec<Handle>) -> Result<Handle> {
        self.check_members(&dependencies)?;
        valid(BTreeSet::from_iter(&dependencies).len() == dependencies.len())?;
        let handle = new_handle();
        self.nodes.insert(handle, Node { task, dependencies, enabled: true });
        Ok(handle)
    }

    /// The nodes, for use in another graph. A graph that allocates or frees can have no copy.
    fn copy_nodes(&self) -> Result<Nodes> {
        let owns_memory = self.nodes.values().any(|node| matches!(node.task.work, Work::Allocate(_) | Work::Free(_)));
        ensure(!owns_memory, Error::NOT_SUPPORTED)?;
        Ok(self.nodes.clone())
    }
}

/// Each edge, as the earlier node and the later one.
fn edges(nodes: &Nodes) -> impl Iterator<Item = (Handle, Handle)> {
    nodes.iter().flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to)))
}

pub fn check_plain_edges(data: In<EdgeData>, count: usize) -> Result {
    if data.is_null() || data.to_vec(count)?.iter().all(|&edge| edge == 0) {
        return Ok(());
    }
    Err(Error::NOT_SUPPORTED.because("programmatic graph edges are not simulated"))
}

/// Answers a query whose `count` is the array's capacity on the way in, and the length on the way out.
fn list(items: &[Handle], out: Out<Handle>, data: Out<EdgeData>, count: Out<usize>) -> Result {
    if out.is_null() {
        return count.set(items.len());
    }
    let capacity = count.get()?;
    out.set_all(capacity, items.iter().copied().chain(std::iter::repeat(0)))?;
    (0..capacity).for_each(|index| data.at(index).set_optional(0));
    count.set(capacity.min(items.len()))
}

impl Driver {
    fn graph_holding(&mut self, node: Handle) -> Result<&mut Graph> {
        self.graphs.entries.values_mut().find(|graph| graph.nodes.contains_key(&node)).ok_or(Error::INVALID_VALUE)
    }

    fn node_mut(&mut self, node: Handle) -> Result<&mut Node> {
        self.graph_holding(node)?.nodes.get_mut(&node).ok_or(Error::INVALID_VALUE)
    }
}

exports!(
    #[export(cuGraphCreate = 10000)]
    fn create(gpu: &mut Driver, out: Out<Handle>, flags: u32) -> Result {
        valid(flags == 0)?;
        out.set_with(|| Ok(gpu.graphs.add(Graph::default())))
    }

    #[export(cuGraphDestroy = 10000)]
    fn destroy(gpu: &mut Driver, graph: Handle) -> Result {
        ensure(gpu.captures.handles_where(|capture| capture.graph == graph).is_empty(), Error::ILLEGAL_STATE)?;
        gpu.graphs.remove(graph).map(drop)
    }

    #[export(cuGraphClone = 10000)]
    fn clone(gpu: &mut Driver, out: Out<Handle>, original: Handle) -> Result {
        let nodes = gpu.graphs.get(original)?.copy_nodes()?;
        let copies: BTreeMap<_, _> = nodes.keys().map(|&node| (node, new_handle())).collect();
        let renamed = nodes.into_iter().map(|(handle, mut node)| {
            node.dependencies.iter_mut().for_each(|dependency| *dependency = copies[dependency]);
            (copies[&handle], node)
        });
        let nodes = renamed.collect();
        out.set_with(|| Ok(gpu.graphs.add(Graph { nodes, copies })))
    }

    #[export(cuGraphNodeFindInClone = 10000)]
    fn find_in_clone(gpu: &mut Driver, out: Out<Handle>, original: Handle, graph: Handle) -> Result {
        let graph = gpu.graphs.get(graph)?;
        out.set(*graph.copies.get(&original).filter(|copy| graph.nodes.contains_key(copy)).ok_or(Error::INVALID_VALUE)?)
    }

    #[export(cuGraphDestroyNode = 10000)]
    fn destroy_node(gpu: &mut Driver, node: Handle) -> Result {
        let nodes = &mut gpu.graph_holding(node)?.nodes;
        nodes.remove(&node);
        nodes.values_mut().for_each(|other| other.dependencies.retain(|&dependency| dependency != node));
        Ok(())
    }

    #[export(cuGraphAddDependencies_v2 = 12030)]
    fn add_edges(
        gpu: &mut Driver,
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        data: In<EdgeData>,
        count: usize,
    ) -> Result {
        let graph = gpu.graphs.get_mut(graph)?;
        check_plain_edges(data, count)?;
        for index in 0..count {
            let (from, to) = (from.at(index)?, to.at(index)?);
            graph.check_members(&[from])?;
            let dependencies = &mut graph.nodes.get_mut(&to).ok_or(Error::INVALID_VALUE)?.dependencies;
            valid(from != to && !dependencies.contains(&from))?;
            dependencies.push(from);
        }
        Ok(())
    }

    #[export(cuGraphAddDependencies = 10000)]
    fn add_edges_v1(gpu: &mut Driver, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) -> Result {
        add_edges(gpu, graph, from, to, In::NULL, count)
    }

    #[export(cuGraphRemoveDependencies_v2 = 12030)]
    fn remove_edges(
        gpu: &mut Driver,
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        data: In<EdgeData>,
        count: usize,
    ) -> Result {
        let graph = gpu.graphs.get_mut(graph)?;
        check_plain_edges(data, count)?;
        for index in 0..count {
            let (from, to) = (from.at(index)?, to.at(index)?);
            let dependencies = &mut graph.nodes.get_mut(&to).ok_or(Error::INVALID_VALUE)?.dependencies;
            valid(dependencies.contains(&from))?;
            dependencies.retain(|&dependency| dependency != from);
        }
        Ok(())
    }

    #[export(cuGraphRemoveDependencies = 10000)]
    fn remove_edges_v1(gpu: &mut Driver, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) -> Result {
        remove_edges(gpu, graph, from, to, In::NULL, count)
    }

    #[export(cuGraphGetNodes = 10000)]
    fn get_nodes(gpu: &mut Driver, graph: Handle, out: Out<Handle>, count: Out<usize>) -> Result {
        list(&Vec::from_iter(gpu.graphs.get(graph)?.nodes.keys().copied()), out, Out::NULL, count)
    }

    #[export(cuGraphGetRootNodes = 10000)]
    fn get_roots(gpu: &mut Driver, graph: Handle, out: Out<Handle>, count: Out<usize>) -> Result {
        let roots = gpu.graphs.get(graph)?.nodes.iter().filter(|(_, node)| node.dependencies.is_empty());
        list(&Vec::from_iter(roots.map(|(&handle, _)| handle)), out, Out::NULL, count)
    }

    #[export(cuGraphGetEdges_v2 = 12030)]
    fn get_edges(
        gpu: &mut Driver,
        graph: Handle,
        from: Out<Handle>,
        to: Out<Handle>,
        data: Out<EdgeData>,
        count: Out<usize>,
    ) -> Result {
        valid(from.is_null() == to.is_null())?;
        let (earlier, later): (Vec<_>, Vec<_>) = edges(&gpu.graphs.get(graph)?.nodes).unzip();
        let capacity = count.get()?;
        list(&earlier, from, data, count)?;
        count.set(capacity)?;
        list(&later, to, Out::NULL, count)
    }

    #[export(cuGraphGetEdges = 10000)]
    fn get_edges_v1(gpu: &mut Driver, graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) -> Result {
        get_edges(gpu, graph, from, to, Out::NULL, count)
    }

    #[export(cuGraphNodeGetDependencies_v2 = 12030)]
    fn get_earlier(gpu: &mut Driver, node: Handle, out: Out<Handle>, data: Out<EdgeData>, count: Out<usize>) -> Result {
        list(&gpu.node_mut(node)?.dependencies, out, data, count)
    }

    #[export(cuGraphNodeGetDependencies = 10000)]
    fn get_earlier_v1(gpu: &mut Driver, node: Handle, out: Out<Handle>, count: Out<usize>) -> Result {
        get_earlier(gpu, node, out, Out::NULL, count)
    }

    #[export(cuGraphNodeGetDependentNodes_v2 = 12030)]
    fn get_later(gpu: &mut Driver, node: Handle, out: Out<Handle>, data: Out<EdgeData>, count: Out<usize>) -> Result {
        let later = edges(&gpu.graph_holding(node)?.nodes).filter_map(|(from, to)| (from == node).then_some(to));
        list(&Vec::from_iter(later), out, data, count)
    }

    #[export(cuGraphNodeGetDependentNodes = 10000)]
    fn get_later_v1(gpu: &mut Driver, node: Handle, out: Out<Handle>, count: Out<usize>) -> Result {
        get_later(gpu, node, out, Out::NULL, count)
    }
);
