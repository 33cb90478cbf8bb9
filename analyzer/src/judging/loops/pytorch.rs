//! What a stack says of the PyTorch operation that made a call, and of PyTorch's own way to avoid it.

use crate::report::Finding;
use cuvet_replay::{Location, ownership};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation<'a> {
    /// A method of a tensor, or a function of `torch`, by the name that Python has for it.
    Method(&'a str),
    Printing,
    Condition,
    Conversion,
    Mask,
    /// With a list or a tensor on the host.
    HostIndex,
    /// With a tensor whose value the host needs.
    ValueIndex,
    Synchronize,
    /// A node of the backward pass.
    Backward(&'a str),
    /// As a profiler or the dispatcher names it.
    Operator(&'a str),
}

fn is_in(frame: &Location, file: &str) -> bool {
    frame.file.as_ref().is_some_and(|it| it.ends_with(file))
}

impl<'a> Operation<'a> {
    pub fn of(finding: &'a Finding) -> Option<Self> {
        let stack = &finding.stack;
        let functions = || stack.iter().rev().map(|it| it.function.as_str());
        let has = |name: &str| functions().any(|it| it.contains(name));
        let operator = finding.location.as_ref().and_then(|it| it.operator.as_deref());
        let binding = functions().find_map(|it| it.strip_prefix("torch::autograd::THPVariable_"));
        Some(match (binding, operator) {
            _ if stack.iter().any(|it| is_in(it, "torch/_tensor_str.py")) => Self::Printing,
            _ if stack.iter().any(|it| is_in(it, "torch/_tensor.py") && it.function == "__format__") => Self::Printing,
            (Some("is_nonzero" | "bool_scalar"), _) | (_, Some("aten::is_nonzero")) => Self::Condition,
            (Some("float_scalar" | "integral_scalar" | "index_scalar" | "complex_scalar"), _) => Self::Conversion,
            (Some("getitem" | "setitem"), _) if has("::nonzero") => Self::Mask,
            (Some("getitem" | "setitem"), _) if has("::item") => Self::ValueIndex,
            (Some("getitem" | "setitem"), _) => Self::HostIndex,
            (Some(name), _) => {
                Self::Method(name.trim_start_matches('_').trim_end_matches(|it: char| it.is_ascii_digit()))
            }
            (_, Some(node)) if has("torch::autograd::Engine::") => Self::Backward(node),
            (_, Some(operator)) => Self::Operator(operator),
            _ if has("THCPModule_cudaSynchronize") => Self::Synchronize,
            _ => Self::Operator(functions().find_map(|it| it.strip_prefix("at::_ops::")?.strip_suffix("::call"))?),
        })
    }

    /// The subject of a sentence.
    pub fn name(self) -> String {
        match self {
            Self::Method(name @ ("tensor" | "as_tensor")) => format!("`torch.{name}()`"),
            Self::Method(name) => match name.split_once('_') {
                Some((module @ ("linalg" | "fft" | "special"), name)) => format!("`torch.{module}.{name}()`"),
                _ => format!("`.{name}()`"),
            },
            Self::Printing => "printing a tensor".to_owned(),
            Self::Condition => "using a tensor as a condition".to_owned(),
            Self::Conversion => "turning a tensor into a Python number".to_owned(),
            Self::Mask => "indexing with a mask".to_owned(),
            Self::HostIndex => "indexing with values from the host".to_owned(),
            Self::ValueIndex => "indexing with a tensor's value".to_owned(),
            Self::Synchronize => "`torch.cuda.synchronize()`".to_owned(),
            Self::Backward(node) => format!("`{node}` in the backward pass"),
            Self::Operator(name) => format!("`{name}`"),
        }
    }
}

const ACCUMULATE: &str = "accumulate on the device, as in `total += loss.detach()`, and read the total after the loop or \
                          every so many steps; if the host needs each value, copy it with `non_blocking=True` and wait \
                          for it one step later";
const LOG_LESS: &str = "print only every so many steps, and accumulate on the device in between, as in \
                        `total += loss.detach()`";
const BRANCH: &str =
    "decide on the device, with `torch.where` or `torch._assert_async`, or test only every so many steps";
const SHAPE: &str = "the size of the result depends on the data, so the host must read it; keep the shape fixed, with \
                     `torch.where`, `masked_fill` or a product with the mask, or pass the size where the operator takes one";
const FETCH: &str = "keep the results on the device and copy them once after the loop, or copy with \
                     `.to(\"cpu\", non_blocking=True)` and wait for an event one step later";
const PIN: &str = "an upload from pageable memory waits for the GPU; use `DataLoader(..., pin_memory=True)` or \
                   `.pin_memory()`, and copy with `non_blocking=True`";
const NON_BLOCKING: &str = "the source is pinned already; copy it with `non_blocking=True`";
const CONSTANT: &str = "this uploads from pageable memory, which waits for the GPU; make the tensor once before the loop, \
                        or on the device with `torch.full` or `torch.arange`, or upload it with `.pin_memory()` and \
                        `non_blocking=True`";
const IN_FORWARD: &str = "this uploads from pageable memory inside a module's `forward`, which waits for the GPU; keep a \
                          constant on the device with `register_buffer`, or make the tensor there with `device=`. Upload \
                          inputs with `pin_memory=True` and `non_blocking=True`";
const GATHER: &str =
    "index with a tensor of at least one dimension, or use `gather` or `index_select`, which stay on the device";
const UNCHECKED_FORM: &str = "it reads back whether the factorization failed; its `_ex` form, such as \
                              `torch.linalg.inv_ex`, leaves that status on the device";
const STATUS: &str = "it reads back the solver's status, and has no form that does not; give it all the matrices in one \
                      batch, or accept it with an `[[allow]]` in cuvet.toml";
const BACKWARD: &str = "this operator's backward formula reads from the device; write the forward pass with another \
                        operator, or give it a backward function of your own";
const SCALER: &str = "`GradScaler.step` reads whether the gradients overflowed; make the optimizer with `fused=True`, which \
                      checks that on the device, or use bfloat16, which needs no scaler";
const SCALE: &str = "`GradScaler.get_scale` reads the scale from the device; call it only every so many steps";
const OPTIMIZER: &str = "make the optimizer with `fused=True` or `capturable=True`, which keep its state on the device";
const LOGGING: &str = "Trainer reads the loss and the gradient norm for each log line; raise `logging_steps`";
const NAN_FILTER: &str = "Trainer tests each loss for NaN on the host; set `logging_nan_inf_filter=False` in \
                          `TrainingArguments`";
const TRAINER_UPLOAD: &str = "set `accelerator_config={\"non_blocking\": True}` in `TrainingArguments`, and keep \
                              `dataloader_pin_memory=True`; with Accelerate alone, use \
                              `DataLoaderConfiguration(non_blocking=True)` and `pin_memory=True`";
const IN_LIBRARY: &str = "the library does this, at the line shown; look there for an option that turns it off, or accept \
                          it with an `[[allow]]` in cuvet.toml";

/// PyTorch's fix for a readback or, without `reads_back`, for a wait. `library` is the line inside a library that did it.
/// `is_pinned` is for the source of an upload.
pub fn advice(
    finding: &Finding,
    library: Option<&Location>,
    reads_back: bool,
    is_pinned: bool,
) -> Option<&'static str> {
    use Operation::*;
    let operation = Operation::of(finding)?;
    let calls_forward = |it: &Location| is_in(it, "nn/modules/module.py") && it.function.ends_with("_call_impl");
    let file = library.and_then(|it| it.file.as_deref()).unwrap_or_default();
    let inside = |part: &str| ownership::path_in_packages(file).contains(part);
    let passes = |name: &str| finding.stack.iter().any(|it| it.function.contains(name));
    let is_copy = matches!(operation, Method("to" | "cuda" | "cpu" | "copy_" | "tolist" | "numpy"))
        || matches!(operation, Operator("aten::to" | "aten::copy_"));
    Some(match operation {
        _ if inside("grad_scaler.py") && library.is_some_and(|it| it.function.ends_with("get_scale")) => SCALE,
        _ if inside("grad_scaler.py") => SCALER,
        _ if inside("torch/optim/lbfgs.py") => IN_LIBRARY,
        _ if inside("torch/optim/") && reads_back => OPTIMIZER,
        Condition if inside("transformers/trainer.py") => NAN_FILTER,
        _ if library.is_some_and(|it| it.function == "_maybe_log_save_evaluate") => LOGGING,
        _ if is_copy && !reads_back && inside("accelerate/") => TRAINER_UPLOAD,
        _ if is_copy && !reads_back && is_pinned => NON_BLOCKING,
        _ if is_copy && !reads_back && finding.stack.iter().any(calls_forward) => IN_FORWARD,
        _ if is_copy && !reads_back => PIN,
        _ if library.is_some() && !super::place::is_pytorchs(file) => IN_LIBRARY,
        Backward(_) => BACKWARD,
        Method("tensor" | "as_tensor" | "new_tensor") | HostIndex if !reads_back => CONSTANT,
        _ if !reads_back => return None,
        _ if is_copy => FETCH,
        Method(
            "linalg_inv" | "linalg_cholesky" | "linalg_solve" | "linalg_lu_factor" | "linalg_ldl_factor" | "inverse",
        ) => UNCHECKED_FORM,
        Method(name) if name.starts_with("linalg_") => STATUS,
        Printing => LOG_LESS,
        Condition => BRANCH,
        ValueIndex => GATHER,
        Method("item") | Operator("aten::item") | Conversion if library.is_none() => ACCUMULATE,
        Mask | Operator("aten::nonzero" | "aten::index" | "aten::masked_select") => SHAPE,
        _ if ["nonzero", "unique", "repeat_interleave", "bincount"].into_iter().any(passes) => SHAPE,
        _ => library.map(|_| IN_LIBRARY)?,
    })
}
