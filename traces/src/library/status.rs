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

    /// A `cudnnStatus_t` of cuDNN 9. The thousands give its kind.
    Cudnn(CudnnStatus) {
        Success = 0 "CUDNN_STATUS_SUCCESS",
        NotInitialized = 1001 "CUDNN_STATUS_NOT_INITIALIZED",
        SublibraryVersionMismatch = 1002 "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        SerializationVersionMismatch = 1003 "CUDNN_STATUS_SERIALIZATION_VERSION_MISMATCH",
        Deprecated = 1004 "CUDNN_STATUS_DEPRECATED",
        LicenseError = 1005 "CUDNN_STATUS_LICENSE_ERROR",
        RuntimeInProgress = 1006 "CUDNN_STATUS_RUNTIME_IN_PROGRESS",
        RuntimeFpOverflow = 1007 "CUDNN_STATUS_RUNTIME_FP_OVERFLOW",
        SublibraryLoadingFailed = 1008 "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        BadParam = 2000 "CUDNN_STATUS_BAD_PARAM",
        InvalidValue = 2001 "CUDNN_STATUS_INVALID_VALUE",
        BadParamNullPointer = 2002 "CUDNN_STATUS_BAD_PARAM_NULL_POINTER",
        BadParamMisalignedPointer = 2003 "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER",
        BadParamNotFinalized = 2004 "CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED",
        BadParamOutOfBound = 2005 "CUDNN_STATUS_BAD_PARAM_OUT_OF_BOUND",
        BadParamSizeInsufficient = 2006 "CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT",
        BadParamStreamMismatch = 2007 "CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH",
        BadParamShapeMismatch = 2008 "CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH",
        BadParamDuplicatedEntries = 2009 "CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES",
        BadParamAttributeType = 2010 "CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE",
        BadParamCudaGraphMismatch = 2011 "CUDNN_STATUS_BAD_PARAM_CUDA_GRAPH_MISMATCH",
        BadParamDescriptorType = 2012 "CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE",
        NotSupported = 3000 "CUDNN_STATUS_NOT_SUPPORTED",
        NotSupportedGraphPattern = 3001 "CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN",
        NotSupportedShape = 3002 "CUDNN_STATUS_NOT_SUPPORTED_SHAPE",
        NotSupportedDataType = 3003 "CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE",
        NotSupportedLayout = 3004 "CUDNN_STATUS_NOT_SUPPORTED_LAYOUT",
        NotSupportedIncompatibleCudaDriver = 3005 "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER",
        NotSupportedIncompatibleCudart = 3006 "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART",
        NotSupportedArchMismatch = 3007 "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
        NotSupportedRuntimePrerequisiteMissing = 3008 "CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING",
        NotSupportedSublibraryUnavailable = 3009 "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE",
        NotSupportedSharedMemoryInsufficient = 3010 "CUDNN_STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT",
        NotSupportedPadding = 3011 "CUDNN_STATUS_NOT_SUPPORTED_PADDING",
        NotSupportedBadLaunchParam = 3012 "CUDNN_STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM",
        NotSupportedCudaGraphNativeApi = 3013 "CUDNN_STATUS_NOT_SUPPORTED_CUDA_GRAPH_NATIVE_API",
        NotSupportedInvalidDynamicShape = 3014 "CUDNN_STATUS_NOT_SUPPORTED_INVALID_DYNAMIC_SHAPE",
        InternalError = 4000 "CUDNN_STATUS_INTERNAL_ERROR",
        InternalErrorCompilationFailed = 4001 "CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED",
        InternalErrorUnexpectedValue = 4002 "CUDNN_STATUS_INTERNAL_ERROR_UNEXPECTED_VALUE",
        InternalErrorHostAllocationFailed = 4003 "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
        InternalErrorDeviceAllocationFailed = 4004 "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        InternalErrorBadLaunchParam = 4005 "CUDNN_STATUS_INTERNAL_ERROR_BAD_LAUNCH_PARAM",
        InternalErrorTextureCreationFailed = 4006 "CUDNN_STATUS_INTERNAL_ERROR_TEXTURE_CREATION_FAILED",
        ExecutionFailed = 5000 "CUDNN_STATUS_EXECUTION_FAILED",
        ExecutionFailedCudaDriver = 5001 "CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER",
        ExecutionFailedCublas = 5002 "CUDNN_STATUS_EXECUTION_FAILED_CUBLAS",
        ExecutionFailedCudart = 5003 "CUDNN_STATUS_EXECUTION_FAILED_CUDART",
        ExecutionFailedCurand = 5004 "CUDNN_STATUS_EXECUTION_FAILED_CURAND",
    }
}
