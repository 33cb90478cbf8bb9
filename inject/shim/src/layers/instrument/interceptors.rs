//! The driver functions that instrumentation acts around, besides launches.

use super::code::images::{self, Options};
use super::code::linker;
use super::launching::nodes::{Form, hide_clone, set_node};
use super::{as_shim, disabling, with_state};
use crate::hooks::driver::{name_of, output, own};
use crate::hooks::{DEVICE_UPDATABLE, Function, Source, api};
use crate::layers::shared::{holding, interceptors};
use cuvet_ptx::rewrite::SUFFIX;

interceptors! {
    next, this;

    cuModuleLoad(out, path)
        => then(next(out, path), || images::replace(out, Source::File(path), Options::default(), None));
    cuModuleLoadData | cuModuleLoadFatBinary(out, image)
        => then(next(out, image), || images::replace(out, Source::Image(image), Options::default(), None));
    cuModuleLoadDataEx(out, image, count, keys, values) => then(
        next(out, image, count, keys, values),
        || images::replace(out, Source::Image(image), Options::of_compiler(keys, values, count), None),
    );
    cuLibraryLoadData | cuLibraryLoadFromFile(out, code, keys, values, count, own_keys, own_values, own) => {
        let source = if this == Function::cuLibraryLoadData { Source::Image(code) } else { Source::File(code) };
        then(next(out, code, keys, values, count, own_keys, own_values, own), || {
            let library = Some(Options::of_library(own_keys, own_values, own));
            images::replace(out, source, Options::of_compiler(keys, values, count), library);
        })
    };

    cuLinkCreate | cuLinkCreate_v2(count, keys, values, out) => then(next(count, keys, values, out), || {
        // SAFETY: the driver has just written it.
        let link = unsafe { out.read() }.unwrap_or(0);
        with_state(|state| state.links.begin(link, Options::of_compiler(keys, values, count)));
    });
    cuLinkAddData | cuLinkAddData_v2(link, kind, data, size, name, count, keys, values)
        => then(next(link, kind, data, size, name, count, keys, values), || {
            // SAFETY: the driver has just read it.
            let bytes = || unsafe { std::ptr::slice_from_raw_parts(data.raw(), size).as_ref() }.map(Vec::from);
            with_state(|state| state.links.add(link, kind, bytes(), Options::of_compiler(keys, values, count)));
        });
    cuLinkAddFile | cuLinkAddFile_v2(link, kind, path, count, keys, values)
        => then(next(link, kind, path, count, keys, values), || {
            // SAFETY: the driver has just accepted the path.
            let bytes = || unsafe { images::read(Source::File(path)) }.map(Vec::from);
            with_state(|state| state.links.add(link, kind, bytes(), Options::of_compiler(keys, values, count)));
        });
    cuLinkComplete(link, image, size) => then(next(link, image, size), || {
        // SAFETY: the driver has just made the image, and written where it is.
        let image = unsafe { image.read().and_then(|image| cuvet_ptx::image::at(image)) };
        image.and_then(|image| linker::complete(link, image));
    });
    cuLinkDestroy(link) => {
        with_state(|state| state.links.end(link));
        next(link)
    };

    cuModuleGetFunctionCount | cuLibraryGetKernelCount(out, container) => then(next(out, container), || {
        let is_library = matches!(this, Function::cuLibraryGetKernelCount);
        // SAFETY: the driver has just written there.
        own_functions(container, is_library).into_iter().for_each(|own| unsafe { out.write(own.len() as u32) });
    });
    cuModuleEnumerateFunctions | cuLibraryEnumerateKernels(out, room, container) => {
        let is_library = matches!(this, Function::cuLibraryEnumerateKernels);
        holding(own_functions(container, is_library).filter(|_| !out.is_null() && room > 0), |own| match own {
            Some(functions) => {
                // SAFETY: the program has this much room, which the driver would fill as well.
                functions.iter().zip(0..room).for_each(|(it, at)| unsafe { out.at(at as usize).write(*it) });
                0
            }
            None => next(out, room, container),
        })
    };
    cuFuncSetAttribute(function, attribute, value) => for_both(function, |function| next(function, attribute, value));
    cuKernelSetAttribute(attribute, value, kernel, device)
        => for_both(kernel, |kernel| next(attribute, value, kernel, device));

    cuGraphKernelNodeSetAttribute(node, attribute, value) => {
        if attribute == DEVICE_UPDATABLE {
            disabling::from_node(node);
        }
        next(node, attribute, value)
    };
    cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cuGraphAddNode(out, graph, after, count, node)
        => set_node(Form::of(this), node, |node| next(out, graph, after, count, node));
    cuGraphAddNode_v2(out, graph, after, edges, count, node)
        => set_node(Form::Any, node, |node| next(out, graph, after, edges, count, node));
    cuGraphKernelNodeSetParams | cuGraphKernelNodeSetParams_v2 | cuGraphNodeSetParams(handle, node)
        => set_node(Form::of(this), node, |node| next(handle, node));
    cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2 | cuGraphExecNodeSetParams(exec, handle, node)
        => set_node(Form::of(this), node, |node| next(exec, handle, node));
    cuGraphKernelNodeGetParams | cuGraphKernelNodeGetParams_v2 | cuGraphNodeGetParams(handle, node)
        => then(next(handle, node), || hide_clone(Form::of(this), node));
}

fn then(code: u32, on_success: impl FnOnce()) -> u32 {
    if code == 0 {
        crate::host::guarded(on_success);
    }
    code
}

/// Sets an attribute of the program's kernel, and then of its clone.
fn for_both(handle: u64, set: impl Fn(u64) -> u32) -> u32 {
    then(set(handle), || {
        with_state(|state| {
            let clone = state.kernels.handles.get(&handle).and_then(|handle| handle.clone.as_ref().ok());
            if let Some(clone) = clone.filter(|clone| set(clone.handle) != 0) {
                let why = "its instrumented form does not take one of its attributes";
                state.kernels.retired.insert(clone.number, why.into());
            }
        });
    })
}

/// The functions of a module or library that are the program's; `None` if it has no others.
fn own_functions(container: u64, is_library: bool) -> Option<Vec<u64>> {
    let (counter, lister) = match is_library {
        true => (api::cuLibraryGetKernelCount, api::cuLibraryEnumerateKernels),
        false => (api::cuModuleGetFunctionCount, api::cuModuleEnumerateFunctions),
    };
    with_state(|state| state.kernels.has_clones(container)).filter(|has_clones| *has_clones)?;
    as_shim(|| {
        let count: u32 = output(|out| own!((counter)(out, container))).ok()?;
        let mut functions = vec![0u64; count as usize];
        own!((lister)(functions.as_mut_ptr(), count, container)).ok()?;
        functions.retain(|&function| !name_of(function, is_library).is_some_and(|name| name.ends_with(SUFFIX)));
        Some(functions)
    })?
}
