use cuvet_ptx::image::{Unusable, usable_ptx};

use super::*;
use crate::link::*;

const CALLER: &str = ".version 8.0
    .extern .func (.reg .u32 sum) plus_own(.reg .u32 value);
    .extern .global .u32 common;
    .global .u32 own = 1;
    .weak .func (.reg .u32 value) bonus() { mov.u32 value, 0; }
    .visible .entry run(.param .u64 out) {
        .reg .u32 %a, %b, %c, %d; .reg .u64 %out;
        ld.global.u32 %a, [own]; call (%b), plus_own, (%a); ld.global.u32 %c, [common]; call (%d), bonus;
        ld.param.u64 %out, [out]; st.v4.u32 [%out], {%a, %b, %c, %d};
    }";
const CALLEE: &str = ".version 8.0
    .visible .global .u32 common = 300;
    .global .u32 own = 20;
    .visible .func (.reg .u32 value) bonus() { mov.u32 value, 4000; }
    .visible .func (.reg .u32 sum) plus_own(.reg .u32 value) { ld.global.u32 sum, [own]; add.u32 sum, sum, value; }";

fn add(link: Handle, ptx: &str) -> u32 {
    cuLinkAddData_v2(link, 1, In::of(ptx.as_ptr()), ptx.len(), 0, 0, 0, 0)
}

fn link_of(inputs: &[&str]) -> Handle {
    let link = get(|out| cuLinkCreate_v2(0, In::NULL, Out::NULL, out));
    inputs.iter().for_each(|ptx| ok(add(link, ptx)));
    link
}

#[test]
fn inputs_share_only_their_visible_names() {
    let _session = Session::new();
    let (link, mut size) = (link_of(&[CALLER, CALLEE]), 0);
    let image = In::of(get(|out| cuLinkComplete(link, out, Out::to(&mut size)))).cast();
    assert_eq!(image.image().map(<[u8]>::len), Ok(size));
    assert_eq!(usable_ptx(image.image().unwrap(), 70), Err(Unusable::NoPtx));
    let (module, words) = (get(|out| cuModuleLoadData(out, image)), allocate(16));
    ok(cuLinkDestroy(link));
    fails(add(link, CALLEE), Error::INVALID_HANDLE);
    ok(launch_add(get(|out| cuModuleGetFunction(out, module, text(c"run"))), 0, 1, words, 0));
    assert_eq!(download(words), [1, 21, 300, 4000]);
}

#[test]
fn missing_private_and_repeated_names_do_not_link() {
    let _session = Session::new();
    for inputs in [&[CALLER][..], &[CALLER, &CALLEE.replace(".visible", "")], &[CALLER, CALLEE, CALLEE]] {
        fails(code_of(|out| cuLinkComplete(link_of(inputs), out, Out::NULL)), Error::INVALID_PTX);
    }
    fails(add(link_of(&[]), ".version 8.0 .entry ("), Error::INVALID_PTX);
}
