//! Names for the libraries' statuses. Their numbers overlap with each other's and the driver's.

use super::Library;
use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! statuses {
    ($($(#[$attribute:meta])* $library:ident($type:ident) { $($name:ident = $code:literal $own:literal,)* })*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
            #[non_exhaustive]
            pub enum $type {
                /// A number that this release has no name for.
                Other(u32),
                $($name,)*
            }
        )*

        /// A status of any library. It is displayed as the library names it, such as `ncclInvalidUsage`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum LibraryStatus {
            /// Of a library that a later release added.
            Unknown(u32),
            $($library($type),)*
        }

        impl LibraryStatus {
            pub const fn new(library: Library, code: u32) -> Self {
                match library {
                    $(Library::$library => Self::$library(match code {
                        $($code => $type::$name,)*
                        _ => $type::Other(code),
                    }),)*
                    Library::Unknown => Self::Unknown(code),
                }
            }

            /// The raw number. In every library 0 is success.
            pub const fn code(self) -> u32 {
                match self {
                    $($(Self::$library($type::$name) => $code,)*)*
                    Self::Unknown(code) $(| Self::$library($type::Other(code)))* => code,
                }
            }
        }

        impl fmt::Display for LibraryStatus {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $($(Self::$library($type::$name) => formatter.write_str($own),)*)*
                    $(Self::$library($type::Other(code)) => write!(formatter, "{} status {code}", Library::$library),)*
                    Self::Unknown(code) => write!(formatter, "status {code}"),
                }
            }
        }
    };
}

statuses! {
    /// An `nvrtcResult`.
    Nvrtc(NvrtcStatus) {
        Success = 0 "NVRTC_SUCCESS",
        OutOfMemory = 1 "NVRTC_ERROR_OUT_OF_MEMORY",
        ProgramCreationFailure = 2 "NVRTC_ERROR_PROGRAM_CREATION_FAILURE",
        InvalidInput = 3 "NVRTC_ERROR_INVALID_INPUT",
        InvalidProgram = 4 "NVRTC_ERROR_INVALID_PROGRAM",
        InvalidOption = 5 "NVRTC_ERROR_INVALID_OPTION",
        Compilation = 6 "NVRTC_ERROR_COMPILATION",
        BuiltinOperationFailure = 7 "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE",
        NoNameExpressionsAfterCompilation = 8 "NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION",
        NoLoweredNamesBeforeCompilation = 9 "NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION",
        NameExpressionNotValid = 10 "NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
        InternalError = 11 "NVRTC_ERROR_INTERNAL_ERROR",
        TimeFileWriteFailed = 12 "NVRTC_ERROR_TIME_FILE_WRITE_FAILED",
        NoPchCreateAttempted = 13 "NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED",
        PchCreateHeapExhausted = 14 "NVRTC_ERROR_PCH_CREATE_HEAP_EXHAUSTED",
        PchCreate = 15 "NVRTC_ERROR_PCH_CREATE",
        Cancelled = 16 "NVRTC_ERROR_CANCELLED",
        TimeTraceFileWriteFailed = 17 "NVRTC_ERROR_TIME_TRACE_FILE_WRITE_FAILED",
    }

    /// A `cublasStatus_t`.
    Cublas(CublasStatus) {
        Success = 0 "CUBLAS_STATUS_SUCCESS",
        NotInitialized = 1 "CUBLAS_STATUS_NOT_INITIALIZED",
        AllocFailed = 3 "CUBLAS_STATUS_ALLOC_FAILED",
        InvalidValue = 7 "CUBLAS_STATUS_INVALID_VALUE",
        ArchMismatch = 8 "CUBLAS_STATUS_ARCH_MISMATCH",
        MappingError = 11 "CUBLAS_STATUS_MAPPING_ERROR",
        ExecutionFailed = 13 "CUBLAS_STATUS_EXECUTION_FAILED",
        InternalError = 14 "CUBLAS_STATUS_INTERNAL_ERROR",
        NotSupported = 15 "CUBLAS_STATUS_NOT_SUPPORTED",
        LicenseError = 16 "CUBLAS_STATUS_LICENSE_ERROR",
    }

    /// A `cusparseStatus_t`.
    Cusparse(CusparseStatus) {
        Success = 0 "CUSPARSE_STATUS_SUCCESS",
        NotInitialized = 1 "CUSPARSE_STATUS_NOT_INITIALIZED",
        AllocFailed = 2 "CUSPARSE_STATUS_ALLOC_FAILED",
        InvalidValue = 3 "CUSPARSE_STATUS_INVALID_VALUE",
        ArchMismatch = 4 "CUSPARSE_STATUS_ARCH_MISMATCH",
        MappingError = 5 "CUSPARSE_STATUS_MAPPING_ERROR",
        ExecutionFailed = 6 "CUSPARSE_STATUS_EXECUTION_FAILED",
        InternalError = 7 "CUSPARSE_STATUS_INTERNAL_ERROR",
        MatrixTypeNotSupported = 8 "CUSPARSE_STATUS_MATRIX_TYPE_NOT_SUPPORTED",
        ZeroPivot = 9 "CUSPARSE_STATUS_ZERO_PIVOT",
        NotSupported = 10 "CUSPARSE_STATUS_NOT_SUPPORTED",
        InsufficientResources = 11 "CUSPARSE_STATUS_INSUFFICIENT_RESOURCES",
    }

    /// A `cutensorStatus_t`.
    Cutensor(CutensorStatus) {
        Success = 0 "CUTENSOR_STATUS_SUCCESS",
        NotInitialized = 1 "CUTENSOR_STATUS_NOT_INITIALIZED",
        AllocFailed = 3 "CUTENSOR_STATUS_ALLOC_FAILED",
        InvalidValue = 7 "CUTENSOR_STATUS_INVALID_VALUE",
        ArchMismatch = 8 "CUTENSOR_STATUS_ARCH_MISMATCH",
        MappingError = 11 "CUTENSOR_STATUS_MAPPING_ERROR",
        ExecutionFailed = 13 "CUTENSOR_STATUS_EXECUTION_FAILED",
        InternalError = 14 "CUTENSOR_STATUS_INTERNAL_ERROR",
        NotSupported = 15 "CUTENSOR_STATUS_NOT_SUPPORTED",
        LicenseError = 16 "CUTENSOR_STATUS_LICENSE_ERROR",
        CublasError = 17 "CUTENSOR_STATUS_CUBLAS_ERROR",
        CudaError = 18 "CUTENSOR_STATUS_CUDA_ERROR",
        InsufficientWorkspace = 19 "CUTENSOR_STATUS_INSUFFICIENT_WORKSPACE",
        InsufficientDriver = 20 "CUTENSOR_STATUS_INSUFFICIENT_DRIVER",
        IoError = 21 "CUTENSOR_STATUS_IO_ERROR",
    }

    /// An `ncclResult_t`.
    Nccl(NcclStatus) {
        Success = 0 "ncclSuccess",
        UnhandledCudaError = 1 "ncclUnhandledCudaError",
        SystemError = 2 "ncclSystemError",
        InternalError = 3 "ncclInternalError",
        InvalidArgument = 4 "ncclInvalidArgument",
        InvalidUsage = 5 "ncclInvalidUsage",
        RemoteError = 6 "ncclRemoteError",
        InProgress = 7 "ncclInProgress",
    }
}
