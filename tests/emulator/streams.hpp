// Streams that put their work off for as long as a card might: nothing runs until the host waits
// for it, and then only what it depends on.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>

struct Stream;

// The moment when a stream has done its first so many pieces of work.
struct Moment {
    Stream* stream = nullptr;
    uint64_t ticket = 0;

    bool has_passed() const;
    void reach() const;
};

struct Stream {
    std::deque<std::function<void()>> queue;
    uint64_t done = 0;
    // The end of the latest kernel that new work here would have to wait for.
    Moment last_kernel;

    Moment end() { return {this, done + queue.size()}; }
};

inline bool Moment::has_passed() const { return !stream || stream->done >= ticket; }

inline void Moment::reach() const {
    while (!has_passed()) {
        stream->queue.front()();
        stream->queue.pop_front(), stream->done++;
    }
}
