#include "address_space.h"
#include "../common/settings.h"
#include <array>
#include <map>
#include <sys/mman.h>

namespace address_space {
namespace {

constexpr size_t SMALL_ALIGNMENT = 512;

// Never destroyed, since PyTorch's exit handlers still free memory.
auto &regions = *new std::map<CUdeviceptr, Region>;
std::array<size_t, settings::MAX_DEVICES> usages;

size_t round_up(size_t value, size_t alignment) { return (value + alignment - 1) / alignment * alignment; }

// The slack is for fragmentation.
size_t arena_bytes() { return 4 * settings::device_bytes() * settings::device_count(); }

CUdeviceptr arena_start() {
    static const CUdeviceptr start = map_pages(arena_bytes());
    return start;
}

} // namespace

CUdeviceptr map_pages(size_t bytes) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *pages = mmap(nullptr, bytes + PAGE_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    return pages == MAP_FAILED ? 0 : round_up(reinterpret_cast<CUdeviceptr>(pages), PAGE_BYTES);
}

void unmap_pages(const Region &region) { munmap(reinterpret_cast<void *>(region.start), region.bytes); }

bool charge(CUdevice device, size_t bytes) {
    const std::scoped_lock lock(state_mutex);
    size_t &used = usages[device];
    if (bytes > settings::device_bytes() - used) {
        return false;
    }
    used += bytes;
    return true;
}

void refund(CUdevice device, size_t bytes) {
    const std::scoped_lock lock(state_mutex);
    usages[device] -= bytes;
}

size_t used_bytes(CUdevice device) {
    const std::scoped_lock lock(state_mutex);
    return usages[device];
}

// First fit in one arena, so that allocations are adjacent and freed addresses come back, as with a real driver.
CUdeviceptr allocate(CUdevice device, size_t bytes) {
    const std::scoped_lock lock(state_mutex);
    const size_t alignment = bytes >= PAGE_BYTES ? PAGE_BYTES : SMALL_ALIGNMENT;
    CUdeviceptr start = arena_start();
    for (auto next = regions.lower_bound(start); next != regions.end() && next->first < start + bytes; ++next) {
        start = round_up(next->first + next->second.bytes, alignment);
    }
    if (arena_start() == 0 || start + bytes > arena_start() + arena_bytes()) {
        return 0;
    }
    regions[start] = {.start = start, .bytes = bytes, .kind = Kind::Device, .device = device};
    return start;
}

void add(const Region &region) {
    const std::scoped_lock lock(state_mutex);
    regions[region.start] = region;
}

std::optional<Region> remove(CUdeviceptr start, Kind kind) {
    const std::scoped_lock lock(state_mutex);
    const auto found = regions.find(start);
    if (found == regions.end() || found->second.kind != kind) {
        return std::nullopt;
    }
    return regions.extract(found).mapped();
}

std::optional<Region> find(CUdeviceptr address) {
    const std::scoped_lock lock(state_mutex);
    const auto after = regions.upper_bound(address);
    if (after == regions.begin()) {
        return std::nullopt;
    }
    const Region &region = std::prev(after)->second;
    return address - region.start < region.bytes ? std::optional(region) : std::nullopt;
}

bool is_out_of_bounds(CUdeviceptr start, size_t bytes) {
    if (const std::optional<Region> region = find(start)) {
        return bytes > region->start + region->bytes - start;
    }
    return start - arena_start() < arena_bytes();
}

} // namespace address_space
