#include "images.h"
#include "driver.h"
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <elf.h>
#include <string_view>

// Declared here, since most systems have these libraries but not their headers.
extern "C" size_t ZSTD_decompress(void *to, size_t capacity, const void *from, size_t bytes);
extern "C" int LZ4_decompress_safe(const char *from, char *to, int bytes, int capacity);

namespace images {
namespace {

// What nvcc's host code registers.
struct FatbinWrapper {
    static constexpr uint32_t MAGIC = 0x466243b1;
    uint32_t magic;
    uint32_t version;
    const char *fatbin;
};

struct FatbinHeader {
    static constexpr uint32_t MAGIC = 0xba55ed50;
    uint32_t magic;
    uint16_t version;
    uint16_t header_bytes;
    uint64_t entries_bytes;
};

struct FatbinEntry {
    static constexpr uint16_t CUBIN = 2;
    static constexpr uint64_t LZ4 = 0x2000;
    static constexpr uint64_t ZSTD = 0x8000;
    uint16_t kind;
    uint16_t version;
    uint32_t header_bytes;
    uint64_t payload_bytes;
    uint32_t compressed_bytes;
    uint32_t unread_at_20;
    uint32_t code_version;
    uint32_t architecture;
    uint64_t unread_at_32;
    uint64_t flags;
    uint64_t unread_at_48;
    uint64_t plain_bytes;
};

// A kernel's .nv.info section is a sequence of these. Only a sized one has a body, of `value` bytes.
struct Attribute {
    static constexpr uint8_t SIZED = 4;
    static constexpr uint8_t PARAMETER = 0x17;
    static constexpr uint8_t LARGE_PARAMETER = 0x45;
    uint8_t format;
    uint8_t kind;
    uint16_t value;
};

struct ParameterBody {
    uint32_t index;
    uint16_t ordinal;
    uint16_t offset;
    // Holds the size: from bit 18 up, or for a large parameter in the low 16 bits.
    uint32_t packed;
};

template <class Value> Value load(const char *unaligned) {
    Value value;
    std::memcpy(&value, unaligned, sizeof value);
    return value;
}

Parameters read_parameters(const char *next, const char *end) {
    Parameters parameters;
    while (next < end) {
        const auto attribute = load<Attribute>(next);
        next += sizeof attribute;
        if (attribute.format != Attribute::SIZED) {
            continue;
        }
        if (attribute.kind == Attribute::PARAMETER || attribute.kind == Attribute::LARGE_PARAMETER) {
            const auto body = load<ParameterBody>(next);
            const size_t bytes = attribute.kind == Attribute::PARAMETER ? body.packed >> 18 : body.packed & 0xffff;
            parameters.resize(std::max<size_t>(parameters.size(), body.ordinal + 1));
            parameters[body.ordinal] = {.offset = body.offset, .bytes = bytes};
        }
        next += attribute.value;
    }
    return parameters;
}

void read_cubin(const char *cubin, Kernels &kernels) {
    constexpr std::string_view PREFIX = ".nv.info.";
    const auto header = load<Elf64_Ehdr>(cubin);
    const auto section = [&](size_t i) { return load<Elf64_Shdr>(cubin + header.e_shoff + (i * header.e_shentsize)); };
    // A count too large for the header stands in the first section.
    const size_t count = header.e_shnum != 0 ? header.e_shnum : section(0).sh_size;
    const char *names = cubin + section(header.e_shstrndx).sh_offset;
    for (size_t i = 0; i < count; i++) {
        const Elf64_Shdr info = section(i);
        const std::string_view name = names + info.sh_name;
        if (name.starts_with(PREFIX)) {
            const char *start = cubin + info.sh_offset;
            kernels.emplace(name.substr(PREFIX.size()), read_parameters(start, start + info.sh_size));
        }
    }
}

CUresult read_entry(const FatbinEntry &entry, const char *payload, Kernels &kernels) {
    if ((entry.flags & (FatbinEntry::ZSTD | FatbinEntry::LZ4)) == 0) {
        read_cubin(payload, kernels);
        return CUDA_SUCCESS;
    }
    std::vector<char> cubin(entry.plain_bytes);
    const size_t written = (entry.flags & FatbinEntry::ZSTD) != 0
                               ? ZSTD_decompress(cubin.data(), cubin.size(), payload, entry.compressed_bytes)
                               : LZ4_decompress_safe(payload, cubin.data(), static_cast<int>(entry.compressed_bytes),
                                                     static_cast<int>(cubin.size()));
    if (written != cubin.size()) {
        return CUDA_ERROR_INVALID_IMAGE;
    }
    read_cubin(cubin.data(), kernels);
    return CUDA_SUCCESS;
}

CUresult read_fatbin(const char *fatbin, Kernels &kernels) {
    const auto header = load<FatbinHeader>(fatbin);
    const char *next = fatbin + header.header_bytes;
    const char *end = next + header.entries_bytes;
    while (next < end) {
        const auto entry = load<FatbinEntry>(next);
        const char *payload = next + entry.header_bytes;
        if (entry.kind == FatbinEntry::CUBIN && entry.architecture == ARCHITECTURE) {
            return read_entry(entry, payload, kernels);
        }
        next = payload + entry.payload_bytes;
    }
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

} // namespace

CUresult read(const char *image, Kernels &kernels) {
    if (std::memcmp(image, ELFMAG, SELFMAG) == 0) {
        read_cubin(image, kernels);
        return CUDA_SUCCESS;
    }
    switch (load<uint32_t>(image)) {
    case FatbinWrapper::MAGIC:
        return read_fatbin(load<FatbinWrapper>(image).fatbin, kernels);
    case FatbinHeader::MAGIC:
        return read_fatbin(image, kernels);
    default:
        return CUDA_ERROR_INVALID_IMAGE;
    }
}

} // namespace images
