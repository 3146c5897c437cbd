// A stand-in for libcuda, which runs the kernels of shaders/cuda on the host, as late as it may.
//
// Each allocation ends at a page that cannot be touched, starts as garbage, and is unmapped when it
// is freed. EMULATED_CUDA=old, empty, full or turing makes it an old driver, or one with no card,
// with no memory to spare, or with a card too old for the screen. `tensor_cores.cpp` has more.

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "device.hpp"
#include "streams.hpp"
// After the definitions that they need.
#include "../../shaders/cuda/backward.cu"
#include "../../shaders/cuda/batch_top.cu"
#include "../../shaders/cuda/estimate.cu"
#include "../../shaders/cuda/matmul.cu"
#include "../../shaders/cuda/memory.cu"
#include "../../shaders/cuda/muon.cu"
#include "../../shaders/cuda/product.cu"
#include "../../shaders/cuda/quantise.cu"
#include "../../shaders/cuda/rescore.cu"
#include "../../shaders/cuda/select.cu"
#include "../../shaders/cuda/sift.cu"
#include "../../shaders/cuda/step.cu"
#include "../../shaders/cuda/train.cu"
#include "../../shaders/cuda/update.cu"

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

using Clock = std::chrono::steady_clock;
using Allocations = std::map<char*, size_t>;

struct Event {
    Moment moment, last_kernel;
    std::shared_ptr<Clock::time_point> time;
    // It claims to be unfinished the first time that it is asked.
    bool was_asked = false;
};

std::mutex lock;
Allocations on_device, pinned;
size_t allocated;
// By handle, since the default streams' are only numbers. They are never removed.
std::map<void*, Stream> streams;
char the_context;
thread_local void* context;

// What the tests can ask about the calls of one thread:
//   waits           those that would have blocked on a card
//   stalled_copies  copies from or to the host that could not overlap the kernels before them
//   pinnings        allocations of pinned memory
//   barriers        those that the blocks of its launches have passed, as a measure of their work
thread_local const auto counts = std::make_shared<std::map<std::string, u64>>();

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// This thread's allocations until one is refused, if that is not 0.
thread_local u64 until_refusal;

bool holds(const Allocations& allocations, const char* at, size_t bytes) {
    auto next = allocations.upper_bound(const_cast<char*>(at));
    return next != allocations.begin() && (--next, at + bytes <= next->first + next->second);
}

// Does `work` as the one thing that the card is doing.
template <typename Work>
Result on_card(Work work) {
    const std::lock_guard<std::mutex> guard(lock);
    return context ? work() : INVALID_CONTEXT;
}

Result wait_for(Moment moment) {
    (*counts)["waits"] += !moment.has_passed();
    return moment.reach(), OK;
}

void finish_all() {
    for (auto& [handle, stream] : streams) stream.end().reach();
}

Result enqueue(void* stream, std::function<void()> work) {
    return streams[stream].queue.push_back(std::move(work)), OK;
}

// Counts a copy from or to the host, and says whether the card can do it in its own time. One of
// pageable memory may block, whatever the call's name says.
bool is_asynchronous(const char* host, size_t bytes, void* stream) {
    const bool is_pinned = holds(pinned, host, bytes);
    (*counts)["waits"] += !is_pinned;
    (*counts)["stalled_copies"] += !is_pinned || !streams[stream].last_kernel.has_passed();
    return is_pinned;
}

void unmap(char* at, size_t bytes) {
    const size_t pages = round_up(bytes, PAGE);
    char* map = at + round_up(bytes, ALIGNMENT) - pages;
    // A write just outside it, where no page could guard it, has changed the garbage.
    for (char* byte = map; byte < map + pages; byte += byte + 1 == at ? bytes + 1 : 1) {
        if ((byte < at || byte >= at + bytes) && *byte != char(0xab)) std::abort();
    }
    munmap(map, pages + PAGE);
}

Result map(Allocations& allocations, char** at, size_t bytes) {
    const size_t pages = round_up(bytes, PAGE);
    void* map = mmap(nullptr, pages + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED || mprotect(map, pages, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    *at = static_cast<char*>(std::memset(map, 0xab, pages)) + pages - round_up(bytes, ALIGNMENT);
    return allocations[*at] = bytes, OK;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

u64 emulator_count(const char* name) {
    const std::lock_guard<std::mutex> guard(lock);
    return (*counts)[name];
}

// Has this thread's `nth` allocation from now fail, and says how far the last such count had to go.
u64 emulator_refuse(u64 nth) { return replace(&until_refusal, nth); }

Result cuInit(unsigned) { return plays("empty") ? NO_DEVICE : OK; }
Result cuDriverGetVersion(int* version) { return *version = plays("old") ? 11040 : 12000, OK; }
Result cuDeviceGet(int* device, int ordinal) {
    return *device = ordinal, ordinal > plays("pair") ? INVALID_VALUE : OK;
}
Result cuDeviceGetName(char* name, int len, int) { return std::strncpy(name, "emulator", len), OK; }
// The speeds are a small discrete card's, and every feature is there.
Result cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { CLOCK = 13, MULTIPROCESSORS = 16, INTEGRATED = 18, MEMORY_CLOCK = 36, BUS_WIDTH = 37 };
    constexpr int GENERATION = 75;
    const std::map<int, int> values = {{CLOCK, 1500000}, {MULTIPROCESSORS, 40},
                                       {INTEGRATED, 0},  {MEMORY_CLOCK, 5000000},
                                       {BUS_WIDTH, 256}, {GENERATION, plays("turing") ? 7 : 8}};
    return *value = values.count(attribute) ? values.at(attribute) : 1, OK;
}
Result cuGetErrorString(Result, const char** text) { return *text = "emulated", OK; }

Result cuDevicePrimaryCtxRetain(void** handle, int) { return *handle = &the_context, OK; }
Result cuDevicePrimaryCtxRelease_v2(int) { return OK; }
Result cuCtxGetCurrent(void** handle) { return *handle = context, OK; }
Result cuCtxSetCurrent(void* handle) { return context = handle, OK; }
Result cuCtxSynchronize() {
    return on_card([] { return (*counts)["waits"]++, finish_all(), OK; });
}

Result cuStreamCreate(char** stream, unsigned) { return *stream = new char, OK; }
// A stream's work outlives it. Its handle is never used again, so that no other inherits its past.
Result cuStreamDestroy_v2(void* stream) {
    return on_card([&] { return streams[stream].end().reach(), OK; });
}
Result cuStreamSynchronize(void* stream) {
    return on_card([&] { return wait_for(streams[stream].end()); });
}
Result cuStreamWaitEvent(void* stream, Event* event, unsigned) {
    return on_card([&] {
        if (!event->last_kernel.has_passed()) streams[stream].last_kernel = event->last_kernel;
        return enqueue(stream, [moment = event->moment] { moment.reach(); });
    });
}

Result cuEventCreate(Event** event, unsigned) { return *event = new Event, OK; }
Result cuEventDestroy_v2(Event* event) { return delete event, OK; }
Result cuEventRecord(Event* event, void* stream) {
    return on_card([&] {
        const auto time = std::make_shared<Clock::time_point>();
        enqueue(stream, [time] { *time = Clock::now(); });
        return *event = {streams[stream].end(), streams[stream].last_kernel, time}, OK;
    });
}
Result cuEventSynchronize(Event* event) {
    return on_card([&] { return wait_for(event->moment); });
}
Result cuEventQuery(Event* event) {
    return on_card([&] {
        if (event->was_asked) event->moment.reach();
        return event->was_asked = true, event->moment.has_passed() ? OK : NOT_READY;
    });
}
Result cuEventElapsedTime(float* ms, Event* start, Event* end) {
    return on_card([&] {
        if (!start->moment.has_passed() || !end->moment.has_passed()) return NOT_READY;
        return *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count(),
               OK;
    });
}

Result cuMemAllocAsync(char** at, size_t bytes, void*) {
    return on_card([&] {
        if (until_refusal > 0 && --until_refusal == 0) return OUT_OF_MEMORY;
        const size_t memory = plays("full") ? 1 << 20 : MEMORY;
        if (bytes > memory - allocated) finish_all();
        if (bytes > memory - allocated || map(on_device, at, bytes) != OK) return OUT_OF_MEMORY;
        return allocated += bytes, OK;
    });
}

Result cuMemFreeAsync(char* at, void* stream) {
    return on_card([&] {
        const auto found = on_device.extract(at);
        if (!found) return INVALID_VALUE;
        return enqueue(stream,
                       [at, bytes = found.mapped()] { unmap(at, bytes), allocated -= bytes; });
    });
}

// Both of these may wait for the whole card.
Result cuMemHostAlloc(char** at, size_t bytes, unsigned) {
    return on_card(
        [&] { return (*counts)["waits"]++, (*counts)["pinnings"]++, map(pinned, at, bytes); });
}

Result cuMemFreeHost(char* at) {
    return on_card([&] {
        const auto found = pinned.extract(at);
        return found ? ((*counts)["waits"]++, unmap(at, found.mapped()), OK) : INVALID_VALUE;
    });
}

Result cuMemsetD8Async(char* at, unsigned char byte, size_t bytes, void* stream) {
    return on_card([&] {
        if (!holds(on_device, at, bytes)) return INVALID_VALUE;
        return enqueue(stream, [=] { std::memset(at, byte, bytes); });
    });
}

Result cuMemcpyHtoDAsync_v2(char* to, char* from, size_t bytes, void* stream) {
    return on_card([&] {
        if (!holds(on_device, to, bytes)) return INVALID_VALUE;
        if (is_asynchronous(from, bytes, stream))
            return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
        return enqueue(stream, [=, staged = std::vector<char>(from, from + bytes)] {
            std::memcpy(to, staged.data(), bytes);
        });
    });
}

Result cuMemcpyDtoHAsync_v2(char* to, char* from, size_t bytes, void* stream) {
    return on_card([&] {
        if (!holds(on_device, from, bytes)) return INVALID_VALUE;
        enqueue(stream, [=] { std::memcpy(to, from, bytes); });
        if (!is_asynchronous(to, bytes, stream)) streams[stream].end().reach();
        return OK;
    });
}

Result cuMemcpyDtoDAsync_v2(char* to, char* from, size_t bytes, void* stream) {
    return on_card([&] {
        if (!holds(on_device, to, bytes) || !holds(on_device, from, bytes)) return INVALID_VALUE;
        return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
    });
}

Result cuModuleLoadData(std::string** module, const char* ptx) {
    if (plays("refusing")) return INVALID_VALUE;
    if (plays("turing") && std::strstr(ptx, ".target sm_80")) return INVALID_VALUE;
    return *module = new std::string(ptx), OK;
}
Result cuModuleUnload(std::string* module) { return delete module, OK; }

Result cuModuleGetFunction(Kernel** kernel, std::string* module, const char* name) {
    const auto found = kernels().find(name);
    const bool in_ptx = module->find(".entry " + std::string(name) + "(") != std::string::npos;
    return found != kernels().end() && in_ptx ? (*kernel = &found->second, OK) : NOT_FOUND;
}

// The least that any card with tensor cores allows, less 8 KiB that the kernel may declare.
Result cuFuncSetAttribute(Kernel* kernel, int attribute, int bytes) {
    constexpr int MOST_SHARED = 8;
    if (attribute != MOST_SHARED || bytes > (99 - 8) << 10) return INVALID_VALUE;
    return kernel->most_shared = bytes, OK;
}

Result cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                      unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                      void* stream, void** args, void**) {
    const bool is_a_line = grid_y * grid_z * block_y * block_z == 1;
    if (!is_a_line || shared > kernel->most_shared || blocks == 0 || blocks >> 31 ||
        threads != kernel->most_threads)
        return INVALID_VALUE;
    const char* given = static_cast<char*>(args[0]);
    return on_card([&] {
        enqueue(stream, [=, args = std::vector<char>(given, given + kernel->args_bytes),
                         launchers = counts] {
            (*launchers)["barriers"] += launch(*kernel, args.data(), blocks, threads, shared);
        });
        return streams[stream].last_kernel = streams[stream].end(), OK;
    });
}
}
#pragma GCC visibility pop
