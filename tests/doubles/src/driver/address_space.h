// Which memory lies where. Device memory is host memory, which costs nothing until it is touched.
// These functions take state_mutex themselves.
#pragma once
#include "driver.h"
#include <cstdint>
#include <optional>

namespace address_space {

constexpr size_t PAGE_BYTES = 2 << 20;

enum class Kind : std::uint8_t { Device, Reserved, Pinned, Registered };

struct Region {
    CUdeviceptr start;
    size_t bytes;
    Kind kind;
    CUdevice device;
};

inline bool is_on_device(const std::optional<Region> &region) {
    return region && (region->kind == Kind::Device || region->kind == Kind::Reserved);
}

// Fresh host memory that starts on a device page, or 0.
CUdeviceptr map_pages(size_t bytes);
void unmap_pages(const Region &region);

// Counts bytes against a device's capacity. Returns false if they do not fit.
bool charge(CUdevice device, size_t bytes);
void refund(CUdevice device, size_t bytes);
size_t used_bytes(CUdevice device);

// Adds a region of Kind::Device and gives its start, or 0.
CUdeviceptr allocate(CUdevice device, size_t bytes);
void add(const Region &region);
// Removes the region of that kind which starts at the address.
std::optional<Region> remove(CUdeviceptr start, Kind kind);
std::optional<Region> find(CUdeviceptr address);
// Whether the range overruns its region, or lies in device memory that is not allocated.
bool is_out_of_bounds(CUdeviceptr start, size_t bytes);

} // namespace address_space
