// The machine that the test described, and the cards that its processes share.

#include "fake.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static Gpu devices[MOST_DEVICES];
static int device_count;

// Paragraphs of "\nkey=value" lines.
__attribute__((constructor)) static void read_description(void) {
    char path[4096], *content = NULL, *rest;
    size_t size;
    snprintf(path, sizeof path, "%s.txt", getenv("FAKE_GPUS"));
    FILE* file = fopen(path, "r");
    if (!file || getdelim(&content, &size, 0, file) < 0) abort();
    fclose(file);
    Gpu* board = NULL;
    for (char* part = strtok_r(content, "\f", &rest); part; part = strtok_r(NULL, "\f", &rest)) {
        Gpu* gpu = &devices[device_count++];
        gpu->settings = part;
        if (setting(gpu, "is_slice")) gpu->parent = board;
        else board = gpu;
    }
    srand48(nanoseconds_now() ^ getpid());
}

Gpu* described(int* count) {
    if (count) *count = device_count;
    return devices;
}

const char* setting(const Gpu* gpu, const char* key) {
    char line[128];
    int length = snprintf(line, sizeof line, "\n%s=", key);
    const char* found = strstr(gpu->settings, line);
    return found ? found + length : NULL;
}

double number(const Gpu* gpu, const char* key, double otherwise) {
    const char* value = setting(gpu, key);
    return value ? strtod(value, NULL) : otherwise;
}

char* text(const Gpu* gpu, const char* key, char* out, unsigned size) {
    const char* value = setting(gpu, key) ?: "";
    snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
    return out;
}

int is(const Gpu* gpu, const char* key, const char* value) {
    char found[128];
    return !strcmp(text(gpu, key, found, sizeof found), value);
}

void numbers(const Gpu* gpu, const char* key, double* out) {
    char* next = (char*)setting(gpu, key);
    while (*next != '\n') *out++ = strtod(next, &next);
}

double noise(double deviation) { return deviation * sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()); }

uint64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// A card is a file. A process with a context locks one byte of it, and notes in its slot how long it works.
enum { SLOTS = 64 };
static volatile uint64_t* working_until;
static int own_slot = -1;

static int open_card(const Gpu* gpu) {
    char path[4096];
    return open(text(gpu, "card", path, sizeof path), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
}

void open_context(const Gpu* gpu) {
    int card = open_card(gpu);
    if (card < 0 || ftruncate(card, SLOTS * 8)) return;
    working_until = mmap(NULL, SLOTS * 8, PROT_READ | PROT_WRITE, MAP_SHARED, card, 0);
    for (int slot = 0; slot < SLOTS && own_slot < 0; slot++)
        if (!fcntl(card, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = slot, .l_len = 1}))
            own_slot = slot;
}

int contexts_on(const Gpu* gpu) {
    int card = open_card(gpu), count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = slot, .l_len = 1};
        count += !fcntl(card, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
    }
    close(card);
    return count;
}

int work_beside_others(const Gpu* gpu, uint64_t nanoseconds) {
    uint64_t began = nanoseconds_now();
    if (own_slot >= 0) working_until[own_slot] = began + nanoseconds;
    if (nanoseconds) usleep(nanoseconds / 1000);
    int others = setting(gpu, "busy") && !is(gpu, "busy", "holding");
    for (int slot = 0; own_slot >= 0 && slot < SLOTS; slot++) others |= slot != own_slot && working_until[slot] > began;
    return others;
}
