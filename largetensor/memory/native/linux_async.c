/* Transfers that go on after their call has returned. Their buffers are found and pinned. */
#include <aio.h>
#include <string.h>

#include "linux_calls.h"
#include "linux_maps.h"
#include "linux_pins.h"

void prepare_aio(const char *call, const long *arguments) {
    const struct aiocb *request = (void *)arguments[0];
    pin(call, request, sizeof *request);
    if (request) pin(call, (void *)(uintptr_t)request->aio_buf, request->aio_nbytes);
}

void prepare_aio_list(const char *call, const long *arguments) {
    for (int i = 0; i < (int)arguments[2]; i++) prepare_aio(call, (const long *)arguments[1] + i);
}

/* The layouts and numbers from here on are the kernel's. Not every compiler has its headers. */
typedef struct {
    uint64_t data, key_and_flags;
    uint16_t operation, priority;
    uint32_t file;
    uint64_t buffer, size, rest[3];
} KernelRequest;

enum { KERNEL_READ, KERNEL_WRITE, KERNEL_READV = 7, KERNEL_WRITEV };

void prepare_io_submit(const char *call, const long *arguments) {
    void *address;
    KernelRequest request;
    for (long i = 0; i < arguments[1] && any_region(); i++) {
        if (!read_safely(&address, (void **)arguments[2] + i, sizeof address)) return;
        pin(call, address, sizeof request);
        if (!read_safely(&request, address, sizeof request)) return;
        if (request.operation == KERNEL_READ || request.operation == KERNEL_WRITE)
            pin(call, (void *)request.buffer, request.size);
        if (request.operation == KERNEL_READV || request.operation == KERNEL_WRITEV)
            pin_parts(call, (void *)request.buffer, request.size);
    }
}

typedef struct {
    uint8_t operation, flags;
    uint16_t priority;
    uint32_t file;
    uint64_t second_address, address;
    uint32_t size, operation_flags;
    uint64_t rest[4];
} RingEntry;

enum {
    RING_READV = 1,
    RING_WRITEV = 2,
    RING_SENDMSG = 9,
    RING_RECVMSG = 10,
    RING_PROVIDE_BUFFERS = 31,
    RING_SENDMSG_ZC = 48,
};
enum {
    REGISTER_BUFFERS = 0,
    REGISTER_BUFFERS2 = 15,
    UPDATE_BUFFERS = 16,
    REGISTER_BUFFER_RING = 22
};
#define SETUP_POLLED (1u << 1)
#define SETUP_NO_MMAP (1u << 14)
#define ENTRIES_OFFSET 0x10000000

/* The system takes addresses from such a ring with no call, or from a place that is not known. */
static _Atomic bool has_hidden_ring;

void refuse_hidden_ring(const char *call) {
    if (has_hidden_ring && any_region()) core_stop_call(call, STOP_UNKNOWN_BUFFER);
}

void prepare_ring_setup(const char *call, const long *arguments) {
    struct {
        uint32_t entries, completions, flags;
    } asked;
    if (read_safely(&asked, (void *)arguments[1], sizeof asked) &&
        asked.flags & (SETUP_POLLED | SETUP_NO_MMAP))
        has_hidden_ring = true;
    refuse_hidden_ring(call);
}

void prepare_ring_register(const char *call, const long *arguments) {
    struct {
        uint32_t count, flags;
        uint64_t unused, parts;
    } whole;
    struct {
        uint64_t place, parts, tags;
        uint32_t count;
    } update;
    void *details = (void *)arguments[2];
    uint16_t operation = (uint16_t)arguments[1];
    if (operation == REGISTER_BUFFER_RING) has_hidden_ring = true;
    refuse_hidden_ring(call);
    if (operation == REGISTER_BUFFERS) pin_parts(call, details, (unsigned)arguments[3]);
    if (operation == REGISTER_BUFFERS2 && read_safely(&whole, details, sizeof whole))
        pin_parts(call, (void *)whole.parts, whole.count);
    if (operation == UPDATE_BUFFERS && read_safely(&update, details, sizeof update))
        pin_parts(call, (void *)update.parts, update.count);
}

static void pin_entry(const char *call, const RingEntry *entry) {
    void *address = (void *)entry->address;
    switch (entry->operation) {
    case RING_READV:
    case RING_WRITEV: pin_parts(call, address, entry->size); break;
    case RING_SENDMSG:
    case RING_RECVMSG:
    case RING_SENDMSG_ZC: pin_message(call, address); break;
    case RING_PROVIDE_BUFFERS: pin(call, address, (size_t)entry->size * entry->file); break;
    default:
        pin(call, address, entry->size + PIN_SMALL);
        pin(call, (void *)entry->second_address, PIN_SMALL);
    }
}

typedef struct {
    const char *call;
    bool has_found_ring;
} Search;

/* Entries that were used earlier are pinned already, so there is no need to tell them apart. */
static bool pin_entries(const MapLine *line, void *data) {
    Search *search = data;
    if (line->offset != ENTRIES_OFFSET || !strstr(line->path, "[io_uring]")) return false;
    for (const RingEntry *entry = (void *)line->start; entry < (RingEntry *)line->end; entry++)
        pin_entry(search->call, entry);
    search->has_found_ring = true;
    return false;
}

void prepare_ring_enter(const char *call, const long *arguments) {
    refuse_hidden_ring(call);
    if (!(unsigned)arguments[1] || !any_region()) return;
    Search search = {call, false};
    find_mapping(0, pin_entries, &search);
    if (!search.has_found_ring) core_stop_call(call, STOP_UNKNOWN_BUFFER);
}
