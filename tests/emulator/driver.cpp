// A stand-in for libcuda, which runs the kernels of shaders/cuda on the host as they are launched.
//
// Each allocation ends at a page that cannot be touched, starts as garbage, and is unmapped when it
// is freed. EMULATED_CUDA=old, empty or full makes it an old driver, one with no card, or one with
// no memory to spare.

#include <sys/mman.h>

#include <cstdlib>
#include <mutex>

#include "device.hpp"
// After the definitions that they need.
#include "../../shaders/cuda/kernels.cu"

namespace {

enum Result {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    NOT_READY = 600
};

constexpr size_t PAGE = 4096, MEMORY = size_t(4) << 30, ALIGNMENT = 16;

std::mutex lock;
std::map<char*, size_t> allocations;
size_t allocated;
char the_context;
thread_local void* context;
// The calls of this thread's that would have waited for a card.
thread_local u64 waits;

bool plays(const char* part) {
    const char* mode = std::getenv("EMULATED_CUDA");
    return mode && std::string(mode) == part;
}

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

bool is_allocated(char* at, size_t bytes) {
    auto next = allocations.upper_bound(at);
    return next != allocations.begin() && (--next, at + bytes <= next->first + next->second);
}

// Does `work` as the one thing that the card is doing.
template <typename Work>
Result on_card(Work work) {
    const std::lock_guard<std::mutex> guard(lock);
    return context ? work() : INVALID_CONTEXT;
}

Result copy(void* to, const void* from, size_t bytes, std::initializer_list<char*> on_device) {
    return on_card([&] {
        for (char* at : on_device) {
            if (!is_allocated(at, bytes)) return INVALID_VALUE;
        }
        return std::memcpy(to, from, bytes), OK;
    });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

u64 emulator_waits() { return waits; }

Result cuInit(unsigned) { return plays("empty") ? NO_DEVICE : OK; }
Result cuDriverGetVersion(int* version) { return *version = plays("old") ? 11040 : 12000, OK; }
Result cuDeviceGet(int* device, int ordinal) { return *device = 0, ordinal ? INVALID_VALUE : OK; }
Result cuDeviceGetName(char* name, int len, int) { return std::strncpy(name, "emulator", len), OK; }
Result cuDeviceGetAttribute(int* value, int, int) { return *value = 1, OK; }
Result cuGetErrorString(Result, const char** text) { return *text = "emulated", OK; }

Result cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &the_context, OK; }
Result cuDevicePrimaryCtxRelease_v2(int) { return OK; }
Result cuCtxGetCurrent(void** handle) { return *handle = context, OK; }
Result cuCtxSetCurrent(void* handle) { return context = handle, OK; }
Result cuCtxSynchronize() { return waits++, OK; }

Result cuStreamCreate(char** stream, unsigned) { return *stream = new char, OK; }
Result cuStreamDestroy_v2(char* stream) { return delete stream, OK; }
Result cuStreamSynchronize(void*) { return waits++, OK; }
Result cuStreamWaitEvent(void*, void*, unsigned) { return OK; }

// An event claims to be unfinished the first time that it is asked.
Result cuEventCreate(bool** event, unsigned) { return *event = new bool(true), OK; }
Result cuEventDestroy_v2(bool* event) { return delete event, OK; }
Result cuEventRecord(bool* done, void*) {
    return on_card([&] { return *done = false, OK; });
}
Result cuEventSynchronize(bool* done) {
    return waits++, on_card([&] { return *done = true, OK; });
}
Result cuEventQuery(bool* done) {
    return on_card([&] { return *done ? OK : (*done = true, NOT_READY); });
}

Result cuMemAllocAsync(char** at, size_t bytes, void*) {
    return on_card([&] {
        if (bytes > (plays("full") ? 1 << 20 : MEMORY) - allocated) return OUT_OF_MEMORY;
        const size_t pages = round_up(bytes, PAGE);
        void* map = mmap(nullptr, pages + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (map == MAP_FAILED || mprotect(map, pages, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
        *at =
            static_cast<char*>(std::memset(map, 0xab, pages)) + pages - round_up(bytes, ALIGNMENT);
        allocations[*at] = bytes, allocated += bytes;
        return OK;
    });
}

Result cuMemFreeAsync(char* at, void*) {
    return on_card([&] {
        const auto found = allocations.find(at);
        if (found == allocations.end()) return INVALID_VALUE;
        const size_t bytes = found->second, pages = round_up(bytes, PAGE);
        char* map = at + round_up(bytes, ALIGNMENT) - pages;
        // A write just outside it, where no page could guard it, has changed the garbage.
        for (char* byte = map; byte < map + pages; byte += byte + 1 == at ? bytes + 1 : 1) {
            if ((byte < at || byte >= at + bytes) && *byte != char(0xab)) std::abort();
        }
        munmap(map, pages + PAGE);
        allocations.erase(found), allocated -= bytes;
        return OK;
    });
}

Result cuMemsetD8Async(char* at, unsigned char byte, size_t bytes, void*) {
    return on_card([&] {
        return is_allocated(at, bytes) ? (std::memset(at, byte, bytes), OK) : INVALID_VALUE;
    });
}

// Copies from and to pageable memory may wait for a card, whatever their names say.
Result cuMemcpyHtoDAsync_v2(char* to, void* from, size_t bytes, void*) {
    return waits++, copy(to, from, bytes, {to});
}
Result cuMemcpyDtoHAsync_v2(void* to, char* from, size_t bytes, void*) {
    return waits++, copy(to, from, bytes, {from});
}
Result cuMemcpyDtoDAsync_v2(char* to, char* from, size_t bytes, void*) {
    return copy(to, from, bytes, {to, from});
}

Result cuModuleLoadData(std::string** module, const char* ptx) {
    return *module = new std::string(ptx), OK;
}
Result cuModuleUnload(std::string* module) { return delete module, OK; }

Result cuModuleGetFunction(Kernel** kernel, std::string* module, const char* name) {
    const auto found = kernels().find(name);
    const bool in_ptx = module->find(".entry " + std::string(name) + "(") != std::string::npos;
    return found != kernels().end() && in_ptx ? (*kernel = &found->second, OK) : NOT_FOUND;
}

Result cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                      unsigned threads, unsigned block_y, unsigned block_z, unsigned shared, void*,
                      void** args, void**) {
    const bool is_a_line = grid_y * grid_z * block_y * block_z == 1 && shared == 0;
    if (!is_a_line || blocks == 0 || blocks >> 31 || threads != kernel->most_threads)
        return INVALID_VALUE;
    return on_card([&] { return launch(*kernel, args[0], blocks, threads), OK; });
}
}
#pragma GCC visibility pop
