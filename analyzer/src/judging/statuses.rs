//! What a library's status says about the program.

use cuvet_traces::library::LibraryStatus::{self, *};
use cuvet_traces::library::{
    CublasStatus as Blas, CudnnStatus as Dnn, CusparseStatus as Sparse, CutensorStatus as Tensor, LibraryCall,
    LibraryOp, NvrtcStatus,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    NotInitialized,
    /// It cannot be done this way; another may do.
    Unsupported,
    OutOfMemory,
    Other,
}

pub fn class(status: LibraryStatus) -> Class {
    match status {
        Cublas(Blas::NotInitialized) | Cusparse(Sparse::NotInitialized) | Cutensor(Tensor::NotInitialized) => {
            Class::NotInitialized
        }
        Cublas(Blas::NotSupported | Blas::ArchMismatch)
        | Cusparse(Sparse::NotSupported | Sparse::ArchMismatch | Sparse::InsufficientResources)
        | Cutensor(Tensor::NotSupported | Tensor::ArchMismatch)
        | Nvrtc(NvrtcStatus::InvalidOption) => Class::Unsupported,
        Cublas(Blas::AllocFailed) | Cusparse(Sparse::AllocFailed) | Cutensor(Tensor::AllocFailed) => Class::OutOfMemory,
        Cudnn(Dnn::NotInitialized) => Class::NotInitialized,
        Cudnn(Dnn::InternalErrorHostAllocationFailed | Dnn::InternalErrorDeviceAllocationFailed) => Class::OutOfMemory,
        // The first two numbers are cuDNN 8's.
        Cudnn(_) if matches!(status.code(), 6 | 9 | 3000..4000) => Class::Unsupported,
        _ => Class::Other,
    }
}

pub fn is_failure(function: &str, call: &LibraryCall) -> bool {
    !cuvet_replay::is_accepted(call) && !is_an_answer(function, call)
}

/// Whether the status answers a question, and nothing went wrong.
pub fn is_an_answer(function: &str, call: &LibraryCall) -> bool {
    const QUESTIONS: &[&str] = &[
        "cublasLtMatmulAlgoCheck",
        "cublasLtMatmulAlgoInit",
        "cublasLtMatmulAlgoGetIds",
        "cublasLtMatmulAlgoConfig",
        "cublasLtMatmulAlgoCap",
        // Frameworks try one engine after another.
        "cudnnBackendFinalize",
        "cudnnFind",
        "cudnnGet",
        "cudnnQuery",
        "nvrtcGetPCH",
        "ncclParamGet",
    ];
    match call.result() {
        Some(Cusparse(Sparse::ZeroPivot) | Nvrtc(NvrtcStatus::Cancelled)) => true,
        // The first run has no cache to read.
        Some(Cutensor(Tensor::IoError)) => function.contains("Read"),
        _ => {
            function.contains("Get") && function.contains("Attribute")
                || QUESTIONS.iter().any(|start| function.starts_with(start))
        }
    }
}

/// Whether the function only looks for a way to do the work.
pub fn plans(function: &str) -> bool {
    ["Heuristic", "CreatePlan", "EstimateWorkspace", "_bufferSize"].iter().any(|part| function.contains(part))
}

/// Whether the call gives the device work.
pub fn works(function: &str, op: &LibraryOp) -> bool {
    let manages = ["Get", "Set", "Create", "Algo", "Cache", "_zeroPivot", "nccl", "nvrtc"];
    match op {
        LibraryOp::Run { .. } | LibraryOp::Product { .. } | LibraryOp::Collective { .. } => true,
        LibraryOp::Tensors { .. } | LibraryOp::RunPack { .. } => true,
        LibraryOp::Use { .. } => !plans(function) && !manages.iter().any(|part| function.contains(part)),
        _ => false,
    }
}

/// These stand in for each other.
pub fn multiplies(function: &str) -> bool {
    function.starts_with("cublas") && ["gemm", "Gemm", "Matmul"].iter().any(|part| function.contains(part))
}

pub fn help(status: LibraryStatus) -> &'static str {
    match (status, class(status)) {
        (Nvrtc(NvrtcStatus::Compilation), _) => "correct the source at the lines that the log names",
        (Nvrtc(NvrtcStatus::InvalidOption), _) => "check the options against this release of NVRTC",
        (Nvrtc(NvrtcStatus::BuiltinOperationFailure), _) => "put libnvrtc-builtins where the loader finds it",
        (Cutensor(Tensor::InsufficientWorkspace), _) => "give it the workspace that `cutensorPlanGetAttribute` names",
        (Nvrtc(NvrtcStatus::NoNameExpressionsAfterCompilation), _) => "add each name expression before compiling",
        (Nvrtc(NvrtcStatus::NoLoweredNamesBeforeCompilation), _) => "compile the program first, and check that result",
        (Nvrtc(NvrtcStatus::NameExpressionNotValid), _) => "pass the very text that `nvrtcAddNameExpression` was given",
        (Nvrtc(_), _) => "check that the program was created and is not destroyed, and that no argument is null",
        (Cutensor(Tensor::InsufficientDriver), _) => "install a newer driver, or use an older cuTENSOR",
        (Cusparse(Sparse::MatrixTypeNotSupported), _) => "describe the matrix as `CUSPARSE_MATRIX_TYPE_GENERAL`",
        (Cublas(Blas::ExecutionFailed | Blas::MappingError | Blas::InternalError), _)
        | (Cusparse(Sparse::ExecutionFailed | Sparse::MappingError | Sparse::InternalError), _)
        | (Cutensor(Tensor::ExecutionFailed | Tensor::InternalError | Tensor::CudaError), _) => {
            "an earlier kernel's fault often shows up this way: record with `--sync-launches` to find it. If there is none, \
             check that all buffers are on the handle's device"
        }
        (Nccl(_), _) => "run with `NCCL_DEBUG=WARN` for NCCL's own account, and check this result in the program",
        (_, Class::NotInitialized) => {
            "check that the handle was made, and that `cuvet doctor` finds a driver and a GPU"
        }
        (_, Class::Unsupported) => "choose types, layouts and an algorithm that the library supports on this GPU",
        (_, Class::OutOfMemory) => "leave the library some device memory: a caching allocator may hold it all",
        (Cublas(_), _) => {
            "check the sizes and leading dimensions; cuBLAS names the parameter with `CUBLAS_LOGINFO_DBG=1` and \
             `CUBLAS_LOGDEST_DBG=stderr`, and cuBLASLt with `CUBLASLT_LOG_LEVEL=1`"
        }
        (Cudnn(_), _) => "run with `CUDNN_LOGLEVEL_DBG=2` and `CUDNN_LOGDEST_DBG=stderr` for cuDNN's own account",
        (Cusparse(_), _) => "run with `CUSPARSE_LOG_LEVEL=1` for cuSPARSE's own account of the argument",
        (Cutensor(_), _) => "run with `CUTENSOR_LOG_LEVEL=1` for cuTENSOR's own account of the argument",
        _ => "look the status up in the library's manual, and check this result in the program",
    }
}
