/* A system call given paged-out memory fails with EFAULT, so transfers go through a real buffer. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "linux_hooks.h"
#include "region.h"

#define BUFFER_SIZE MIB
#define BUFFER_ALIGNMENT (4 * KIB) /* for files opened with O_DIRECT */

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

/* A second read could wait for data that the caller never asked to wait for. */
static bool may_go_on(const Transfer *how) {
    if (how->call == RECV) return how->flags & MSG_WAITALL && !(how->flags & MSG_PEEK);
    return how->call != READ || poll(&(struct pollfd){how->descriptor, POLLIN, 0}, 1, 0) > 0;
}

static ssize_t transfer(Transfer how, const void *memory, size_t size) {
    uint8_t *bytes = (uint8_t *)(uintptr_t)memory;
    if (!region_at(memory)) return call_once(&how, bytes, size, 0);
    uint8_t *buffer = aligned_alloc(BUFFER_ALIGNMENT, BUFFER_SIZE);
    if (!buffer) return -1;
    bool outward = how.call >= WRITE;
    size_t done = 0, part;
    ssize_t moved;
    do {
        part = size - done < BUFFER_SIZE ? size - done : BUFFER_SIZE;
        if (outward) memcpy(buffer, bytes + done, part);
        if ((moved = call_once(&how, buffer, part, done)) < 0) break;
        if (!outward) memcpy(bytes + done, buffer, (size_t)min64(moved, (int64_t)part));
        done += (size_t)moved;
    } while ((size_t)moved == part && done < size && may_go_on(&how));
    int saved_errno = errno;
    free(buffer);
    errno = saved_errno;
    return done || moved >= 0 ? (ssize_t)done : -1;
}

/* The commonest calls ask first, so that for real memory they are a jump to the system's own. */
static ssize_t hooked_read(int descriptor, void *memory, size_t size) {
    if (!region_at(memory)) return read(descriptor, memory, size);
    return transfer((Transfer){.call = READ, .descriptor = descriptor}, memory, size);
}

static ssize_t hooked_write(int descriptor, const void *memory, size_t size) {
    if (!region_at(memory)) return write(descriptor, memory, size);
    return transfer((Transfer){.call = WRITE, .descriptor = descriptor}, memory, size);
}

static ssize_t hooked_pread(int descriptor, void *memory, size_t size, off_t at) {
    if (!region_at(memory)) return pread(descriptor, memory, size, at);
    return transfer((Transfer){.call = PREAD, .descriptor = descriptor, .offset = at}, memory,
                    size);
}

static ssize_t hooked_pwrite(int descriptor, const void *memory, size_t size, off_t at) {
    if (!region_at(memory)) return pwrite(descriptor, memory, size, at);
    return transfer((Transfer){.call = PWRITE, .descriptor = descriptor, .offset = at}, memory,
                    size);
}

static ssize_t hooked_recv(int socket, void *memory, size_t size, int flags) {
    if (!region_at(memory)) return recv(socket, memory, size, flags);
    return transfer((Transfer){.call = RECV, .descriptor = socket, .flags = flags}, memory, size);
}

static ssize_t hooked_send(int socket, const void *memory, size_t size, int flags) {
    if (!region_at(memory)) return send(socket, memory, size, flags);
    return transfer((Transfer){.call = SEND, .descriptor = socket, .flags = flags}, memory, size);
}

static ssize_t hooked_getrandom(void *memory, size_t size, unsigned flags) {
    return transfer((Transfer){.call = GETRANDOM, .flags = (int)flags}, memory, size);
}

/* Programs built for an old C library, as conda's Python is, get random bytes this way. */
static long hooked_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_getrandom) return hooked_getrandom((void *)a, (size_t)b, (unsigned)c);
    return syscall(number, a, b, c, d, e, f);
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

static int hooked_fputs(const char *text, FILE *file) {
    if (!region_at(text)) return fputs(text, file);
    size_t size = strlen(text);
    return hooked_fwrite(text, 1, size, file) == size ? 1 : EOF;
}

static int hooked_puts(const char *text) {
    if (!region_at(text)) return puts(text);
    return hooked_fputs(text, stdout) == EOF ? EOF : putchar('\n');
}

static bool any_mocked(const struct iovec *parts, int64_t count) {
    bool mocked = false;
    for (int64_t i = 0; i < count; i++) mocked |= region_at(parts[i].iov_base) != NULL;
    return mocked;
}

static ssize_t transfer_vector(Transfer how, const struct iovec *parts, int count) {
    ssize_t done = 0;
    for (int i = 0; i < count && (done == 0 || may_go_on(&how)); i++) {
        ssize_t moved = transfer(how, parts[i].iov_base, parts[i].iov_len);
        if (moved < 0) return done ? done : -1;
        done += moved;
        how.offset += moved;
        if ((size_t)moved < parts[i].iov_len) break;
    }
    return done;
}

static ssize_t hooked_readv(int descriptor, const struct iovec *parts, int count) {
    if (!any_mocked(parts, count)) return readv(descriptor, parts, count);
    return transfer_vector((Transfer){.call = READ, .descriptor = descriptor}, parts, count);
}

static ssize_t hooked_writev(int descriptor, const struct iovec *parts, int count) {
    if (!any_mocked(parts, count)) return writev(descriptor, parts, count);
    return transfer_vector((Transfer){.call = WRITE, .descriptor = descriptor}, parts, count);
}

static ssize_t hooked_preadv(int descriptor, const struct iovec *parts, int count, off_t at) {
    if (!any_mocked(parts, count)) return preadv(descriptor, parts, count, at);
    Transfer how = {.call = PREAD, .descriptor = descriptor, .offset = at};
    return transfer_vector(how, parts, count);
}

static ssize_t hooked_pwritev(int descriptor, const struct iovec *parts, int count, off_t at) {
    if (!any_mocked(parts, count)) return pwritev(descriptor, parts, count, at);
    Transfer how = {.call = PWRITE, .descriptor = descriptor, .offset = at};
    return transfer_vector(how, parts, count);
}

#ifdef RWF_NOWAIT /* older C libraries lack these two */
static ssize_t hooked_preadv2(int descriptor, const struct iovec *parts, int count, off_t at,
                              int flags) {
    if (flags || !any_mocked(parts, count)) return preadv2(descriptor, parts, count, at, flags);
    return at == -1 ? hooked_readv(descriptor, parts, count)
                    : hooked_preadv(descriptor, parts, count, at);
}

static ssize_t hooked_pwritev2(int descriptor, const struct iovec *parts, int count, off_t at,
                               int flags) {
    if (flags || !any_mocked(parts, count)) return pwritev2(descriptor, parts, count, at, flags);
    return at == -1 ? hooked_writev(descriptor, parts, count)
                    : hooked_pwritev(descriptor, parts, count, at);
}
#endif

/* What _FORTIFY_SOURCE calls when it knows the buffer's size. */
static void check_fits(size_t size, size_t room) {
    if (size <= room) return;
    fputs("*** buffer overflow detected ***: terminated\n", stderr);
    abort();
}

static ssize_t hooked___read_chk(int descriptor, void *memory, size_t size, size_t room) {
    check_fits(size, room);
    return hooked_read(descriptor, memory, size);
}

static ssize_t hooked___pread_chk(int descriptor, void *memory, size_t size, off_t at,
                                  size_t room) {
    check_fits(size, room);
    return hooked_pread(descriptor, memory, size, at);
}

static ssize_t hooked___recv_chk(int socket, void *memory, size_t size, size_t room, int flags) {
    check_fits(size, room);
    return hooked_recv(socket, memory, size, flags);
}

static size_t hooked___fread_chk(void *memory, size_t room, size_t item, size_t count, FILE *file) {
    if (item) check_fits(count, room / item);
    return hooked_fread(memory, item, count, file);
}

static size_t hooked_fread_unlocked(void *memory, size_t item, size_t count, FILE *file) {
    return region_at(memory) ? hooked_fread(memory, item, count, file)
                             : (fread_unlocked)(memory, item, count, file);
}

static size_t hooked_fwrite_unlocked(const void *memory, size_t item, size_t count, FILE *file) {
    return region_at(memory) ? hooked_fwrite(memory, item, count, file)
                             : (fwrite_unlocked)(memory, item, count, file);
}

#define hooked_pread64 hooked_pread
#define hooked_pwrite64 hooked_pwrite
#define hooked_preadv64 hooked_preadv
#define hooked_pwritev64 hooked_pwritev
#define hooked_preadv64v2 hooked_preadv2
#define hooked_pwritev64v2 hooked_pwritev2
#define hooked___pread64_chk hooked___pread_chk

int install_io_hooks(void) {
    static const Hook hooks[] = {
        HOOK(read),        HOOK(write),          HOOK(pread),
        HOOK(pwrite),      HOOK(pread64),        HOOK(pwrite64),
        HOOK(readv),       HOOK(writev),         HOOK(preadv),
        HOOK(pwritev),     HOOK(preadv64),       HOOK(pwritev64),
        HOOK(recv),        HOOK(send),           HOOK(fread),
        HOOK(fwrite),      HOOK(fread_unlocked), HOOK(fwrite_unlocked),
        HOOK(fputs),       HOOK(puts),           HOOK(getrandom),
        HOOK(__read_chk),  HOOK(__pread_chk),    HOOK(__pread64_chk),
        HOOK(__recv_chk),  HOOK(__fread_chk),    HOOK(syscall),
#ifdef RWF_NOWAIT
        HOOK(preadv2),     HOOK(pwritev2),       HOOK(preadv64v2),
        HOOK(pwritev64v2),
#endif
    };
    return redirect(hooks, COUNT(hooks));
}
