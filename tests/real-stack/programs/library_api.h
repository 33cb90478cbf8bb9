/* Every header that declares a function of the recorded libraries. */
#ifdef FIRST_CUBLAS_API
#include <cublas.h>
#else
#include <cublasLt.h>
#include <cublasXt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <cusparse.h>
#include <cutensor.h>
#include <nccl.h>
#include <nvrtc.h>
#endif
