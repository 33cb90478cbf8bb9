use super::*;
use crate::graph::instance::*;
use crate::graph::nodes::*;
use crate::graph::*;
use crate::launch::LaunchRequest;

fn new_graph() -> Handle {
    get(|out| cuGraphCreate(out, 0))
}

fn instantiate(graph: Handle) -> Handle {
    get(|out| cuGraphInstantiate_v2(out, graph, Out::NULL, Out::NULL, 0))
}

fn add_fill(graph: Handle, address: u64, value: u32) -> Handle {
    let fill = FillNode { address, pitch: 0, value, element_size: 4, width: 1, height: 1 };
    get(|out| cuGraphAddMemsetNode(out, graph, In::NULL, 0, In::of(&fill), 0))
}

fn with_add<T>(function: Handle, words: u64, amount: u32, call: impl FnOnce(In<LaunchRequest>) -> T) -> T {
    let arguments = add_arguments(&words, &amount);
    let arguments = In::of(arguments.as_ptr());
    call(In::of(&LaunchRequest { function, grid: [1; 3], block: [1; 3], shared_bytes: 0, arguments, extra: In::NULL }))
}

fn add_edge(graph: Handle, from: Handle, to: Handle) -> u32 {
    cuGraphAddDependencies(graph, In::of(&from), In::of(&to), 1)
}

#[test]
fn nodes_run_in_dependency_order_and_can_be_updated() {
    let _session = Session::new();
    let (add, words, graph) = (function(c"add"), allocate(4), new_graph());
    let kernel = with_add(add, words, 1, |request| get(|out| cuGraphAddKernelNode(out, graph, In::NULL, 0, request)));
    let fill = add_fill(graph, words, 10);
    ok(add_edge(graph, fill, kernel));
    let instance = instantiate(graph);
    let run = |instance| {
        ok(cuGraphLaunch(instance, 0));
        download(words)
    };
    assert_eq!(run(instance), [11]);

    ok(with_add(add, words, 2, |request| cuGraphExecKernelNodeSetParams(instance, kernel, request)));
    fails(
        with_add(add, words, 2, |request| cuGraphExecKernelNodeSetParams(instance, fill, request)),
        Error::INVALID_VALUE,
    );
    assert_eq!(run(instance), [12]);
    ok(cuGraphNodeSetEnabled(instance, fill, 0));
    assert_eq!(run(instance), [14]);
    assert_eq!(run(instantiate(graph)), [11]);

    ok(add_edge(graph, kernel, fill));
    fails(code_of(|out| cuGraphInstantiateWithFlags(out, graph, 0)), Error::INVALID_VALUE);
}

#[test]
fn an_instance_takes_the_parameters_of_a_graph_of_its_shape() {
    let _session = Session::new();
    let (words, old, new) = (allocate(4), new_graph(), new_graph());
    add_fill(old, words, 1);
    add_fill(new, words, 2);
    let instance = instantiate(old);
    assert_eq!(get(|out| cuGraphExecUpdate_v2(instance, new, out)).result, 0);
    ok(cuGraphLaunch(instance, 0));
    assert_eq!(download(words), [2]);

    get(|out| cuGraphAddEmptyNode(out, new, In::NULL, 0));
    let mut result = 0;
    fails(cuGraphExecUpdate(instance, new, Out::NULL, Out::to(&mut result)), Error::GRAPH_EXEC_UPDATE_FAILURE);
    assert_eq!(result, 2);
    ok(cuGraphExecDestroy(instance));
    fails(cuGraphLaunch(instance, 0), Error::INVALID_VALUE);
}

#[test]
fn children_and_clones_are_copies_and_host_nodes_run_in_order() {
    extern "C" fn double(word: usize) {
        let word = Out::to(word as *mut u32);
        word.set_optional(word.get().unwrap_or(0) * 2);
    }
    let _session = Session::new();
    let word = get(|out| crate::memory::host::cuMemAllocHost_v2(out, 4));
    let (child, parent) = (new_graph(), new_graph());
    add_fill(child, word, 21);
    let first = get(|out| cuGraphAddChildGraphNode(out, parent, In::NULL, 0, child));
    ok(cuGraphDestroy(child));
    let host = HostNode { function: Some(double), data: word as usize };
    let second = get(|out| cuGraphAddHostNode(out, parent, In::of(&first), 1, In::of(&host)));

    let clone = get(|out| cuGraphClone(out, parent));
    let second_copy = get(|out| cuGraphNodeFindInClone(out, second, clone));
    assert_eq!(get(|out| cuGraphNodeGetType(second_copy, out)), 3);
    ok(cuGraphDestroyNode(second));
    ok(cuGraphLaunch(instantiate(clone), 0));
    assert_eq!(download(word), [42]);
}

#[test]
fn a_kernel_node_gives_back_its_parameters() {
    let session = Session::new();
    let (add, words, graph) = (function(c"add"), upload(&[0, 0]), new_graph());
    let node = with_add(add, words, 5, |request| get(|out| cuGraphAddKernelNode(out, graph, In::NULL, 0, request)));
    let mut found = with_add(0, 0, 0, |request| KernelNode { request: request.get().unwrap(), kernel: 1, context: 1 });
    ok(cuGraphKernelNodeGetParams_v2(node, Out::to(&mut found)));
    assert_eq!((found.request.function, found.kernel, found.context), (add, 0, session.context));
    found.request.block[0] = 2;
    ok(cuGraphKernelNodeSetParams_v2(node, In::of(&found)));
    ok(cuGraphLaunch(instantiate(graph), 0));
    assert_eq!(download(words), [5, 5]);
    fails(cuGraphKernelNodeGetParams_v2(add_fill(graph, words, 0), Out::to(&mut found)), Error::INVALID_VALUE);
}
