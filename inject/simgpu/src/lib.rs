//! A simulated libcuda.so.1 for cuvet's tests and demo.
