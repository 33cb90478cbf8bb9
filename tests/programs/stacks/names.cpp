// A failed call in a member of a template, reached through the standard library.
#include <algorithm>
#include <vector>

extern "C" int cuInit(unsigned flags);
extern "C" int cuDeviceGet(int *device, int ordinal);

namespace app {
template <typename T> struct Devices {
    [[gnu::noipa]] bool has(T ordinal) {
        int device;
        return cuDeviceGet(&device, ordinal) == 0; /* member */
    }
};
} // namespace app

int main(int count, char **) {
    std::vector<int> ordinals(count, 99);
    int device;
    cuInit(0);
    app::Devices<int>().has(98);
    std::vector<int *> outputs(count, &device);
    return std::equal(outputs.begin(), outputs.end(), ordinals.begin(), cuDeviceGet) ? 0 : 1; /* through std */
}
