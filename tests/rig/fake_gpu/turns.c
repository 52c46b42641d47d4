// The proof's kernel. Processes book a card's time in a shared file, and run in turn where they meet.

#include "fake.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TICK_MICROSECONDS = 2500, TICK = 1000 * TICK_MICROSECONDS, TICKS = 1 << 18, QUEUED_WITHIN = 2000000 };

typedef struct {
    uint64_t origin;
    unsigned launches, blocks, count, unused, spans[][2];
} Log;

static _Atomic unsigned char* bookings(const Gpu* gpu) {
    static _Atomic unsigned char* booked;
    if (!booked) {
        char path[4096];
        int file = open(strcat(text(gpu, "card", path, sizeof path - 8), ".turns"), O_RDWR | O_CREAT, 0666);
        if (!ftruncate(file, TICKS)) booked = mmap(NULL, TICKS, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    return booked;
}

KERNEL(turns, 3) {
    static uint64_t returned_at, done;
    Log* log = POINTER(0);
    uint64_t now = nanoseconds_now();
    if (!INT(2)) {
        log->origin = now - now % TICK;
        return;
    }
    // A real launch would have been waiting in the queue, however late this process is.
    uint64_t first = now - returned_at < QUEUED_WITHIN ? done : (now - log->origin) / TICK;
    uint64_t end = done = INT(2) / TICK_MICROSECONDS, deadline = log->origin + end * TICK;
    _Atomic unsigned char* booked = bookings(launch->gpu);
    for (uint64_t tick = first; tick < end; tick++) booked[(log->origin / TICK + tick) % TICKS]++;
    work_beside_others(launch->gpu, deadline > now ? deadline - now : 0);
    int busy = setting(launch->gpu, "busy") && !is(launch->gpu, "busy", "holding");
    for (uint64_t tick = first; tick < end && log->count < INT(1); tick++) {
        unsigned begin = tick * TICK_MICROSECONDS, sharers = booked[(log->origin / TICK + tick) % TICKS] + busy;
        if (tick % sharers) continue;
        if (!log->count || log->spans[log->count - 1][1] != begin) log->spans[log->count++][0] = begin;
        log->spans[log->count - 1][1] = begin + TICK_MICROSECONDS;
    }
    if (first < end) log->launches++, log->blocks += launch->blocks;
    returned_at = nanoseconds_now();
}
