//! What cuDNN's calls say of its kernels, and what it does for itself.

use crate::operands::in_library;
use crate::program::*;
use crate::tensors::make;
use cuvet_traces::library::{Library, LibraryCall, LibraryOp};
use cuvet_traces::{Fact, Op};

const EXECUTE: (Library, &str) = (Library::Cudnn, "cudnnBackendExecute");

fn convolve(p: &mut Program, stream: u64, addresses: &[u64]) {
    let fill = LibraryOp::SetPack { pack: 7, addresses: addresses.into() };
    in_library(p, (Library::Cudnn, "cudnnBackendSetAttribute"), None, fill);
    in_library(p, EXECUTE, Some(stream), LibraryOp::RunPack { pack: 7 });
}

#[test]
fn a_graph_writes_the_tensor_that_its_operator_has_just_made() {
    // Two convolutions in a row at one line, and then a read on another stream.
    let reading = |place: u64| {
        let mut p = Program::new();
        let (first, second, segment) = (p.stream(), p.stream(), p.alloc(4 * MIB));
        let mut input = make(p.at("net.py:4:main"), segment, MIB);
        for layer in 1..3 {
            let output = make(p.at("net.py:5:main"), segment + layer * MIB, MIB);
            convolve(&mut p, first, &[input, output]);
            input = output;
        }
        p.at("net.py:6:main").launch("_Z4readPKf", second, &[segment + place * MIB]);
        p
    };
    assert_eq!(reading(2).finds("stream-race").details["earlier"]["does"], "writes");
    reading(0).finds_nothing();
}

#[test]
fn a_layer_races_on_its_input_only_with_a_write() {
    let after = |kernel: Option<&str>| {
        let mut p = Program::new();
        let (first, second, input, output) = (p.stream(), p.stream(), p.filled(MIB), p.alloc(MIB));
        match kernel {
            Some(kernel) => p.launch(kernel, first, &[input]),
            None => p.memset_async(input, MIB, first),
        }
        let op = LibraryOp::Tensors { inputs: vec![input], outputs: vec![output] };
        in_library(&mut p, (Library::Cudnn, "cudnnRNNForward"), Some(second), op);
        p
    };
    assert!(after(None).finds("stream-race").message.starts_with("`cudnnRNNForward` on stream"));
    assert_eq!(after(Some("_Z4readPKf")).finds_nothing().summary.unjudged_launches, Some(0));
}

#[test]
fn a_pack_that_the_trace_lacks_leaves_its_launch_unjudged() {
    let mut p = Program::new();
    let (first, second, block) = (p.stream(), p.stream(), p.alloc(MIB));
    p.memset_async(block, MIB, first);
    in_library(&mut p, EXECUTE, Some(second), LibraryOp::RunPack { pack: 7 });
    assert_eq!(p.finds_nothing().summary.unjudged_launches, Some(1));
}

#[test]
fn clearing_its_own_memory_is_no_work_beside_the_programs() {
    let mut p = Program::new();
    let (own, programs) = (p.stream(), p.stream());
    p.fact(Fact::InsideLibrary { library: Library::Cudnn, function: "cudnnCreate" });
    let block = p.alloc(64);
    p.memset_async(block, 64, own);
    in_library(&mut p, (Library::Cudnn, "cudnnCreate"), None, LibraryOp::None);
    in_library(&mut p, (Library::Cudnn, "cudnnPoolingForward"), Some(programs), LibraryOp::None);
    assert_eq!(p.finds_nothing().summary.unjudged_launches, Some(0));
}

#[test]
fn an_engine_that_is_refused_is_a_fault_only_if_no_other_runs() {
    let trying = |statuses: &[u32]| {
        let mut p = Program::new();
        p.at("net.py:5:main > /site-packages/torch/nn/modules/conv.py:548:forward");
        for &status in statuses {
            for (function, op) in
                [("cudnnBackendFinalize", LibraryOp::None), (EXECUTE.1, LibraryOp::RunPack { pack: 7 })]
            {
                p.call(function, Op::Library(LibraryCall { library: Library::Cudnn, status: Some(status), op }));
            }
        }
        p
    };
    trying(&[3000, 2000, 0]).finds_nothing();
    assert!(trying(&[2000]).finds("failed-call").message.ends_with("failed with CUDNN_STATUS_BAD_PARAM (2000)"));
}

#[test]
fn a_kernel_for_each_new_shape_gets_cudnns_help() {
    let help = |loader: &str| {
        let mut p = Program::new();
        for _ in 0..30 {
            p.at("train.py:5:main").launch("step", 0, &[]);
            p.at(&format!("train.py:6:main > {loader}")).module(false);
        }
        p.finds("leak").help
    };
    assert!(help("/site-packages/nvidia/cudnn/lib/libcudnn_graph.so.9").contains("pad inputs to a few lengths"));
    assert!(help("kernels.py:9:load").starts_with("unload what each"));
}
