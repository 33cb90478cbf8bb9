// Launches through the stubs that nvcc makes for each kind of kernel.
extern "C" __global__ void plain(int *) {}

namespace app {
template <typename T> __global__ void scale(T *) {}
__global__ void fill(int *) {}
} // namespace app

int main() {
    plain<<<1, 1>>>(nullptr);
    app::scale<float><<<1, 1>>>(nullptr);
    app::fill<<<1, 1>>>(nullptr);
}
