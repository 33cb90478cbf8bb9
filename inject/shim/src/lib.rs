//! cuvet's LD_PRELOAD library, which records CUDA driver calls.
