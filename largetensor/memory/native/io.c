/* A system call given paged-out memory fails with EFAULT, so transfers go through a real buffer. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "hooks.h"
#include "os.h"

#define BUFFER_SIZE MIB

typedef enum { READ, PREAD, RECV, FREAD, GETRANDOM, WRITE, PWRITE, SEND, FWRITE } Call;

typedef struct {
    Call call;
    int descriptor;
    int flags;
    off_t offset;
    FILE *stream;
} Transfer;

static ssize_t call_once(const Transfer *how, void *buffer, size_t size, size_t done) {
    switch (how->call) {
    case READ: return read(how->descriptor, buffer, size);
    case PREAD: return pread(how->descriptor, buffer, size, how->offset + (off_t)done);
    case RECV: return recv(how->descriptor, buffer, size, how->flags);
    case FREAD: return (ssize_t)fread(buffer, 1, size, how->stream);
    case GETRANDOM: return getrandom(buffer, size, (unsigned)how->flags);
    case WRITE: return write(how->descriptor, buffer, size);
    case PWRITE: return pwrite(how->descriptor, buffer, size, how->offset + (off_t)done);
    case SEND: return send(how->descriptor, buffer, size, how->flags);
    default: return (ssize_t)fwrite(buffer, 1, size, how->stream);
    }
}

static ssize_t transfer(Transfer how, const void *memory, size_t size) {
    uint8_t *bytes = (uint8_t *)(uintptr_t)memory;
    if (!region_at(memory)) return call_once(&how, bytes, size, 0);
    uint8_t *buffer = malloc(BUFFER_SIZE);
    if (!buffer) return -1;
    bool outward = how.call >= WRITE;
    /* A second receive could wait for data that the caller never asked to wait for. */
    bool once = how.call == RECV && !(how.flags & MSG_WAITALL);
    size_t done = 0, part;
    ssize_t moved;
    do {
        part = size - done < BUFFER_SIZE ? size - done : BUFFER_SIZE;
        if (outward) memcpy(buffer, bytes + done, part);
        if ((moved = call_once(&how, buffer, part, done)) < 0) break;
        if (!outward) memcpy(bytes + done, buffer, (size_t)min64(moved, (int64_t)part));
        done += (size_t)moved;
    } while ((size_t)moved == part && done < size && !once);
    int saved_errno = errno;
    free(buffer);
    errno = saved_errno;
    return done || moved >= 0 ? (ssize_t)done : -1;
}

static ssize_t hooked_read(int descriptor, void *memory, size_t size) {
    return transfer((Transfer){.call = READ, .descriptor = descriptor}, memory, size);
}

static ssize_t hooked_write(int descriptor, const void *memory, size_t size) {
    return transfer((Transfer){.call = WRITE, .descriptor = descriptor}, memory, size);
}

static ssize_t hooked_pread(int descriptor, void *memory, size_t size, off_t at) {
    return transfer((Transfer){.call = PREAD, .descriptor = descriptor, .offset = at}, memory,
                    size);
}

static ssize_t hooked_pwrite(int descriptor, const void *memory, size_t size, off_t at) {
    return transfer((Transfer){.call = PWRITE, .descriptor = descriptor, .offset = at}, memory,
                    size);
}

static ssize_t hooked_recv(int socket, void *memory, size_t size, int flags) {
    return transfer((Transfer){.call = RECV, .descriptor = socket, .flags = flags}, memory, size);
}

static ssize_t hooked_send(int socket, const void *memory, size_t size, int flags) {
    return transfer((Transfer){.call = SEND, .descriptor = socket, .flags = flags}, memory, size);
}

static ssize_t hooked_getrandom(void *memory, size_t size, unsigned flags) {
    return transfer((Transfer){.call = GETRANDOM, .flags = (int)flags}, memory, size);
}

static size_t transfer_items(Call call, const void *memory, size_t item, size_t count, FILE *file) {
    ssize_t moved = transfer((Transfer){.call = call, .stream = file}, memory, item * count);
    return moved > 0 ? (size_t)moved / item : 0;
}

static size_t hooked_fread(void *memory, size_t item, size_t count, FILE *file) {
    return transfer_items(FREAD, memory, item, count, file);
}

static size_t hooked_fwrite(const void *memory, size_t item, size_t count, FILE *file) {
    return transfer_items(FWRITE, memory, item, count, file);
}

static ssize_t transfer_vector(Call call, int descriptor, const struct iovec *parts, int count) {
    bool mocked = false;
    for (int i = 0; i < count; i++) mocked |= region_at(parts[i].iov_base) != NULL;
    if (!mocked)
        return call == READ ? readv(descriptor, parts, count) : writev(descriptor, parts, count);
    ssize_t done = 0;
    for (int i = 0; i < count; i++) {
        Transfer how = {.call = call, .descriptor = descriptor};
        ssize_t moved = transfer(how, parts[i].iov_base, parts[i].iov_len);
        if (moved < 0) return done ? done : -1;
        done += moved;
        if ((size_t)moved < parts[i].iov_len) break;
    }
    return done;
}

static ssize_t hooked_readv(int descriptor, const struct iovec *parts, int count) {
    return transfer_vector(READ, descriptor, parts, count);
}

static ssize_t hooked_writev(int descriptor, const struct iovec *parts, int count) {
    return transfer_vector(WRITE, descriptor, parts, count);
}

#define hooked_pread64 hooked_pread
#define hooked_pwrite64 hooked_pwrite

int install_io_hooks(void) {
    static const Hook hooks[] = {
        HOOK(read),  HOOK(write),  HOOK(pread),     HOOK(pwrite), HOOK(pread64),
        HOOK(readv), HOOK(writev), HOOK(recv),      HOOK(send),   HOOK(pwrite64),
        HOOK(fread), HOOK(fwrite), HOOK(getrandom),
    };
    return os_redirect(hooks, COUNT(hooks));
}
