/* The hooks of read, write and their kin. For real memory each is a jump to the system's own. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_transfer.h"

static ssize_t move_file(Transfer *how, const struct iovec *parts, int count) {
    int file = how->descriptor;
    off_t at = how->has_offset ? how->offset + (off_t)how->done : -1;
    /* A write that has sent something raises no SIGPIPE. */
    if (how->outward && how->is_socket && how->done && !how->flags) {
        struct msghdr message = {.msg_iov = (void *)(uintptr_t)parts,
                                 .msg_iovlen = (uint16_t)count};
        return sendmsg(file, &message, MSG_NOSIGNAL);
    }
    if (how->flags) /* by number, as older C libraries lack these two */
        return syscall(how->outward ? SYS_pwritev2 : SYS_preadv2, file, parts, count, at, 0L,
                       how->flags);
    if (how->has_offset) return (how->outward ? pwritev : preadv)(file, parts, count, at);
    return (how->outward ? writev : readv)(file, parts, count);
}

static Transfer on_file(const char *name, bool outward, int file) {
    return (Transfer){.name = name, .move = move_file, .outward = outward, .descriptor = file};
}

static Transfer on_file_at(const char *name, bool outward, int file, off_t offset) {
    Transfer how = on_file(name, outward, file);
    how.has_offset = true;
    how.offset = offset;
    return how;
}

static Transfer with_flags(const char *name, bool outward, int file, off_t offset, int flags) {
    Transfer how = on_file_at(name, outward, file, offset);
    how.has_offset = offset != -1;
    how.flags = flags;
    return how;
}

ssize_t hooked_read(int file, void *bytes, size_t size) {
    if (!is_mocked_buffer(bytes, size)) return read(file, bytes, size);
    return transfer_bytes(on_file("read", false, file), bytes, size);
}

ssize_t hooked_write(int file, const void *bytes, size_t size) {
    if (!is_mocked_buffer(bytes, size)) return write(file, bytes, size);
    return transfer_bytes(on_file("write", true, file), bytes, size);
}

static ssize_t hooked_pread(int file, void *bytes, size_t size, off_t at) {
    if (!is_mocked_buffer(bytes, size)) return pread(file, bytes, size, at);
    return transfer_bytes(on_file_at("pread", false, file, at), bytes, size);
}

static ssize_t hooked_pwrite(int file, const void *bytes, size_t size, off_t at) {
    if (!is_mocked_buffer(bytes, size)) return pwrite(file, bytes, size, at);
    return transfer_bytes(on_file_at("pwrite", true, file, at), bytes, size);
}

static ssize_t hooked_readv(int file, const struct iovec *parts, int count) {
    if (!is_mocked_vector(parts, (size_t)count)) return readv(file, parts, count);
    return transfer(on_file("readv", false, file), parts, (size_t)count);
}

static ssize_t hooked_writev(int file, const struct iovec *parts, int count) {
    if (!is_mocked_vector(parts, (size_t)count)) return writev(file, parts, count);
    return transfer(on_file("writev", true, file), parts, (size_t)count);
}

static ssize_t hooked_preadv(int file, const struct iovec *parts, int count, off_t at) {
    if (!is_mocked_vector(parts, (size_t)count)) return preadv(file, parts, count, at);
    return transfer(on_file_at("preadv", false, file, at), parts, (size_t)count);
}

static ssize_t hooked_pwritev(int file, const struct iovec *parts, int count, off_t at) {
    if (!is_mocked_vector(parts, (size_t)count)) return pwritev(file, parts, count, at);
    return transfer(on_file_at("pwritev", true, file, at), parts, (size_t)count);
}

static ssize_t hooked_preadv2(int file, const struct iovec *parts, int count, off_t at, int flags) {
    Transfer how = with_flags("preadv2", false, file, at, flags);
    if (!is_mocked_vector(parts, (size_t)count)) return move_file(&how, parts, count);
    return transfer(how, parts, (size_t)count);
}

static ssize_t hooked_pwritev2(int file, const struct iovec *parts, int count, off_t at,
                               int flags) {
    Transfer how = with_flags("pwritev2", true, file, at, flags);
    if (!is_mocked_vector(parts, (size_t)count)) return move_file(&how, parts, count);
    return transfer(how, parts, (size_t)count);
}

static ssize_t move_spliced(Transfer *how, const struct iovec *parts, int count) {
    /* One call takes what fits in the pipe, and waits only while nothing does. */
    unsigned flags = (unsigned)how->flags | (how->done ? SPLICE_F_NONBLOCK : 0);
    return vmsplice(how->descriptor, parts, (size_t)count, flags);
}

static ssize_t hooked_vmsplice(int pipe, const struct iovec *parts, size_t count, unsigned flags) {
    if (!is_mocked_vector(parts, count)) return vmsplice(pipe, parts, count, flags);
    Transfer how = {
        .name = "vmsplice", .move = move_spliced, .descriptor = pipe, .flags = (int)flags};
    how.outward = how.lends_pages = (fcntl(pipe, F_GETFL) & O_ACCMODE) != O_RDONLY;
    return transfer(how, parts, count);
}

static ssize_t move_random(Transfer *how, const struct iovec *parts, int count) {
    ssize_t done = 0;
    for (int i = 0; i < count; i++) {
        ssize_t got = getrandom(parts[i].iov_base, parts[i].iov_len, (unsigned)how->flags);
        if (got < 0) return done ? done : -1;
        done += got;
        if ((size_t)got < parts[i].iov_len) break;
    }
    return done;
}

static ssize_t hooked_getrandom(void *bytes, size_t size, unsigned flags) {
    if (!is_mocked_buffer(bytes, size)) return getrandom(bytes, size, flags);
    Transfer how = {
        .name = "getrandom", .move = move_random, .descriptor = -1, .flags = (int)flags};
    return transfer_bytes(how, bytes, size);
}

void check_fits(size_t size, size_t room) {
    if (size <= room) return;
    core_say("*** buffer overflow detected ***: terminated\n");
    abort();
}

static ssize_t hooked___read_chk(int file, void *bytes, size_t size, size_t room) {
    check_fits(size, room);
    return hooked_read(file, bytes, size);
}

static ssize_t hooked___pread_chk(int file, void *bytes, size_t size, off_t at, size_t room) {
    check_fits(size, room);
    return hooked_pread(file, bytes, size, at);
}

static bool route_one_buffer(long number, const long *a, long *result) {
    int file = (int)a[0];
    void *bytes = (void *)a[1];
    size_t size = (size_t)a[2];
    if (!is_mocked_buffer(bytes, size)) return false;
    if (number == SYS_read) *result = hooked_read(file, bytes, size);
    if (number == SYS_write) *result = hooked_write(file, bytes, size);
    if (number == SYS_pread64) *result = hooked_pread(file, bytes, size, a[3]);
    if (number == SYS_pwrite64) *result = hooked_pwrite(file, bytes, size, a[3]);
    return true;
}

static bool route_vector(long number, const long *a, long *result) {
    int file = (int)a[0], count = (int)a[2];
    const struct iovec *parts = (const void *)a[1];
    if (!is_mocked_vector(parts, (size_t)count)) return false;
    if (number == SYS_readv) *result = hooked_readv(file, parts, count);
    if (number == SYS_writev) *result = hooked_writev(file, parts, count);
    if (number == SYS_preadv) *result = hooked_preadv(file, parts, count, a[3]);
    if (number == SYS_pwritev) *result = hooked_pwritev(file, parts, count, a[3]);
    if (number == SYS_preadv2) *result = hooked_preadv2(file, parts, count, a[3], (int)a[5]);
    if (number == SYS_pwritev2) *result = hooked_pwritev2(file, parts, count, a[3], (int)a[5]);
    if (number == SYS_vmsplice)
        *result = hooked_vmsplice(file, parts, (size_t)count, (unsigned)a[3]);
    return true;
}

bool route_io_call(long number, const long *a, long *result) {
    switch (number) {
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64: return route_one_buffer(number, a, result);
    case SYS_readv:
    case SYS_writev:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2:
    case SYS_vmsplice: return route_vector(number, a, result);
    case SYS_getrandom:
        if (!is_mocked_buffer((void *)a[0], (size_t)a[1])) return false;
        *result = hooked_getrandom((void *)a[0], (size_t)a[1], (unsigned)a[2]);
        return true;
    default: return false;
    }
}

int install_io_hooks(void) {
    static const Hook hooks[] = {
        HOOK(read),
        HOOK(write),
        HOOK(pread),
        HOOK(pwrite),
        HOOK(readv),
        HOOK(writev),
        HOOK(preadv),
        HOOK(pwritev),
        HOOK(preadv2),
        HOOK(pwritev2),
        HOOK(vmsplice),
        HOOK(getrandom),
        HOOK(__read_chk),
        HOOK(__pread_chk),
        ALIAS(__read, read),
        ALIAS(__write, write),
        ALIAS(pread64, pread),
        ALIAS(pwrite64, pwrite),
        ALIAS(__pread64, pread),
        ALIAS(__pwrite64, pwrite),
        ALIAS(preadv64, preadv),
        ALIAS(pwritev64, pwritev),
        ALIAS(preadv64v2, preadv2),
        ALIAS(pwritev64v2, pwritev2),
        ALIAS(__pread64_chk, __pread_chk),
    };
    return redirect(hooks, COUNT(hooks));
}
