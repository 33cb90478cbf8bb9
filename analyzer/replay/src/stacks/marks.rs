//! What the names in a stack say of the calls that are made under it.

use super::ownership;

/// Parts of the names of other caching allocators' functions or files: CuPy's, XLA's, RMM's and CUB's.
const POOLS: [&str; 5] =
    ["cupy/cuda/memory", "BFCAllocator", "xla_cuda_plugin", "pool_memory_resource", "CachingDeviceAllocator"];

/// What a call is inside of.
#[derive(Clone, Copy)]
pub enum Mark {
    /// PyTorch's `backward()` or `grad()`, which hand their work to another thread.
    Backward,
    /// Of those, `grad()`.
    Gradients,
    /// That other thread.
    AutogradEngine,
    /// An operator that uploads its kernel's table of pointers, as `clip_grad_norm_` does.
    Foreach,
    /// One of PyTorch's caching allocators.
    Allocator,
    /// Another caching allocator that cuvet knows by name.
    OtherPool,
    /// A compiler's timing of the kernels that it can choose from, or another warm-up.
    Autotuner,
    /// The part of `torch.compile` that manages graphs and their private pool.
    GraphTrees,
    /// Where PyTorch sets the random seed and offset of a graph, before a capture or a replay.
    GraphSeeding,
    /// The `step()` of any PyTorch optimizer.
    Optimizer,
    /// `torch.nn.init`, which gives a new layer its weights.
    Initializer,
    /// A function of the CUDA runtime, unless it is one by which the program asks for a library to be loaded.
    RuntimeCall,
    /// One of NVIDIA's libraries of kernels, whether or not its calls are recorded.
    MathLibrary,
    /// A call of cuBLAS, or a graph of cuDNN, which takes another way and other kernels for each shape.
    Product,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Marks(u16);

impl Marks {
    /// Those that one frame gives. `function` may be a profiler's name for an operator.
    pub fn of(function: &str, file: &str, module: &str) -> Self {
        use Mark::*;
        let is_math = ownership::math_library(module).is_some();
        let is_backward = matches!(function, "backward" | "grad") && file.ends_with("torch/autograd/__init__.py");
        let starts = |starts: &[&str]| starts.iter().any(|it| function.starts_with(it));
        let ends = |ends: &[&str]| ends.iter().any(|it| function.ends_with(it));
        let all = [
            (Backward, is_backward),
            (Gradients, is_backward && function == "grad"),
            (AutogradEngine, starts(&["torch::autograd::Engine::thread_init"])),
            (Foreach, starts(&["at::_ops::_foreach_", "aten::_foreach_"])),
            (Allocator, function.contains("CachingAllocator") || function.contains("CachingHostAllocator")),
            (OtherPool, POOLS.iter().any(|it| function.contains(it) || module.contains(it))),
            (Autotuner, ownership::is_autotuner(file, function)),
            (MathLibrary, is_math),
            (Product, is_math && starts(&["cublas", "cudnnBackendExecute"])),
            (GraphTrees, file.ends_with("torch/_inductor/cudagraph_trees.py")),
            (GraphSeeding, file.ends_with("torch/cuda/graphs.py") && ends(&["capture_begin", "replay"])),
            (Initializer, file.ends_with("torch/nn/init.py")),
            (Optimizer, function == "wrapper" && file.ends_with("torch/optim/optimizer.py")),
            (
                RuntimeCall,
                ownership::is_named_like_runtime_call(function.trim_start_matches('_'))
                    && !function.contains("LibraryLoad"),
            ),
        ];
        Self(all.into_iter().map(|(mark, is_so)| u16::from(is_so) << mark as u8).sum())
    }

    #[inline]
    pub fn has(self, mark: Mark) -> bool {
        self.0 >> mark as u8 & 1 == 1
    }

    /// cuSOLVER's many products are the steps of one call.
    pub fn under(self, outer: Self) -> Self {
        Self(self.0 & !(u16::from(outer.has(Mark::MathLibrary)) << Mark::Product as u8))
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
