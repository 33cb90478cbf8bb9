use super::*;
use crate::function::cuFuncGetAttribute;
use crate::library::{cuKernelGetFunction, cuLibraryGetKernel, cuLibraryLoadData, cuLibraryUnload};

#[test]
fn each_launch_adds_a_line_of_counts() {
    let _session = Session::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    set_knobs(Knobs { counts: Some(file.path().into()), ..Knobs::default() });
    let source = c".version 8.0
        .func bump(.reg .u64 word) { red.add.u32 [word], 1; ret; }
        .entry counted(.param .u64 words) {
            .reg .u64 %a; .reg .u32 %r; .reg .pred %p; .shared .align 16 .b8 stage[16];
            ld.param.u64 %a, [words]; setp.lt.u32 %p, %laneid, 3;
            @%p ld.global.v2.u32 {%r, _}, [%a]; @!%p bra over; call bump, (%a);
            over: cp.async.cg.shared.global [stage], [%a], 16, 5; ld.shared.u8 %r, [stage];
        }";
    let module = get(|out| cuModuleLoadData(out, text(source)));
    let (counted, words) = (get(|out| cuModuleGetFunction(out, module, text(c"counted"))), allocate(16));
    (0..2).for_each(|_| ok(launch_add(counted, 0, 10, words, 0)));
    let line = concat!(
        r#"{"kernel":"counted","instructions":{"bra":10,"call":3,"cp":10,"ld":30,"red":3,"ret":3,"setp":10},"#,
        r#""global":{"read":86,"written":12},"shared":{"read":10,"written":160}}"#,
        "\n"
    );
    assert_eq!(std::fs::read_to_string(file.path()).unwrap(), line.repeat(2));
}

#[test]
fn a_refused_library_fails_only_when_a_context_needs_it() {
    let _session = Session::new();
    set_knobs(Knobs { refuse_load: Some("counter".to_owned()), ..Knobs::default() });
    fails(code_of(|out| cuModuleLoadData(out, text(PTX))), Error::INVALID_PTX);
    ok(code_of(|out| cuModuleLoadData(out, text(c".version 8.0"))));
    let library = get(|out| cuLibraryLoadData(out, text(PTX), In::NULL, Out::NULL, 0, 0, 0, 0));
    let kernel = get(|out| cuLibraryGetKernel(out, library, text(c"add")));
    fails(code_of(|out| cuKernelGetFunction(out, kernel)), Error::INVALID_PTX);
    fails(launch_add(kernel, 0, 1, 0, 0), Error::INVALID_PTX);
    ok(cuLibraryUnload(library));
}

#[test]
fn a_refused_kernel_has_room_for_one_thread() {
    let _session = Session::new();
    set_knobs(Knobs { refuse_launch: Some("ad".to_owned()), ..Knobs::default() });
    let (add, words) = (function(c"add"), upload(&[0, 0]));
    assert_eq!([add, function(c"stop")].map(|kernel| get(|out| cuFuncGetAttribute(out, 0, kernel))), [1, 1024]);
    fails(launch_add(add, 0, 2, words, 1), Error::LAUNCH_OUT_OF_RESOURCES);
    ok(launch_add(add, 0, 1, words, 1));
    assert_eq!(download(words), [1, 0]);
}
