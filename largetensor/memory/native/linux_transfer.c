#include "linux_transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE ((size_t)MIB)       /* stays in cache */
#define WHOLE ((size_t)(8 * MIB)) /* more than any one message can be */
/* A copy lies in its page as the original does, which direct I/O and pipes can tell. */
#define ALIGNMENT ((size_t)(4 * KIB))
#define SPARE_BUFFERS 8

typedef struct {
    struct iovec parts[MOST_PARTS];
    void *originals[MOST_PARTS]; /* null for a part that the system gets as it is */
    int count;
    size_t size;    /* of the parts together */
    size_t reached; /* the most of `data` that was ever used */
    _Alignas(ALIGNMENT) uint8_t data[WHOLE + 2 * MOST_PARTS * ALIGNMENT];
} Buffer;

/* Where the next piece starts. */
typedef struct {
    const struct iovec *part, *end;
    size_t within, left;
} Cursor;

typedef enum { OTHER, FILE_WITH_POSITION, FILE_AT_OFFSET, STREAM_SOCKET, MESSAGE_SOCKET } Kind;

static Buffer *_Atomic spare[SPARE_BUFFERS];

/* Not from malloc, as a signal handler may be the caller. */
static Buffer *buffer_take(void) {
    for (int i = 0; i < SPARE_BUFFERS; i++) {
        Buffer *buffer = atomic_exchange(&spare[i], NULL);
        if (buffer) return buffer;
    }
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    Buffer *buffer = mmap(NULL, sizeof *buffer, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (buffer == MAP_FAILED) core_stop(STOP_SYSTEM, errno);
    return buffer;
}

static void buffer_release(Buffer *buffer, bool is_lent) {
    for (int i = 0; i < SPARE_BUFFERS && !is_lent && buffer->reached <= 2 * PIECE; i++)
        if (atomic_compare_exchange_strong(&spare[i], &(Buffer *){NULL}, buffer)) return;
    munmap(buffer, sizeof *buffer);
}

/* Takes parts until `room` bytes of them are copies. What the pager would not serve is passed as
 * it is, so that a guard or a protected page ends the transfer just where real memory would. */
static void gather(Buffer *buffer, Cursor *cursor, size_t room, const Transfer *how) {
    uint8_t *next = buffer->data;
    buffer->count = 0;
    buffer->size = 0;
    while (cursor->part < cursor->end && buffer->count < MOST_PARTS) {
        uint8_t *start = (uint8_t *)cursor->part->iov_base + cursor->within, *given = start;
        size_t size = smaller(cursor->part->iov_len - cursor->within, cursor->left);
        if (is_paged(start, &size, how->outward ? ACCESS_READ : ACCESS_WRITE)) {
            /* The odd bytes go first: so a pipe fills as it would, and direct I/O refuses them
             * before it has moved anything. */
            size_t odd = (cursor->left - smaller(room, cursor->left)) % ALIGNMENT;
            if (!room && !odd) break;
            size = smaller(size, room + odd);
            room -= smaller(size, room);
            given = next + ((uintptr_t)start - (uintptr_t)next) % ALIGNMENT;
            next = given + size;
            if (how->outward || how->may_skip) memcpy(given, start, size);
        }
        buffer->originals[buffer->count] = given == start ? NULL : start;
        buffer->parts[buffer->count++] = (struct iovec){given, size};
        buffer->size += size;
        cursor->left -= size;
        cursor->within += size;
        if (cursor->within < cursor->part->iov_len && cursor->left) continue;
        cursor->part++;
        cursor->within = 0;
    }
    if ((size_t)(next - buffer->data) > buffer->reached)
        buffer->reached = (size_t)(next - buffer->data);
}

static void scatter(const Buffer *buffer, size_t moved) {
    for (int i = 0; i < buffer->count && moved; i++) {
        size_t size = smaller(buffer->parts[i].iov_len, moved);
        if (buffer->originals[i]) memcpy(buffer->originals[i], buffer->parts[i].iov_base, size);
        moved -= size;
    }
}

static bool is_file(Kind kind) { return kind == FILE_WITH_POSITION || kind == FILE_AT_OFFSET; }

static Kind kind_of(const Transfer *how) {
    struct stat file;
    if (fstat(how->descriptor, &file) != 0) {
        if (errno != EBADF) core_stop(STOP_SYSTEM, errno);
        return OTHER;
    }
    if (S_ISREG(file.st_mode)) return how->has_offset ? FILE_AT_OFFSET : FILE_WITH_POSITION;
    int type;
    if (!S_ISSOCK(file.st_mode) ||
        getsockopt(how->descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0)
        return OTHER;
    return type == SOCK_STREAM ? STREAM_SOCKET : MESSAGE_SOCKET;
}

/* One call would have stopped short there, where a second is killed by SIGXFSZ. */
static bool has_reached_size_limit(off_t position) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)position >= limit.rlim_cur;
}

/* How long the call may still wait for data, as `poll` takes it. */
static int patience_ms(const Transfer *how) {
    if (!how->waits_for_all || how->flags & MSG_DONTWAIT ||
        fcntl(how->descriptor, F_GETFL) & O_NONBLOCK)
        return 0;
    struct timeval limit = {0};
    getsockopt(how->descriptor, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit});
    int64_t milliseconds =
        min64(limit.tv_sec, INT_MAX / 1000 - 1) * 1000 + (limit.tv_usec + 999) / 1000;
    return milliseconds ? (int)milliseconds : -1;
}

/* A second read could wait for data that the caller never asked to wait for. And a second call of
 * either kind could use up a socket's error, which belongs to the caller's next. */
static bool is_ready(const Transfer *how) {
    struct pollfd asked = {how->descriptor, how->outward ? 0 : POLLIN, 0};
    int waiting = 0, ready = poll(&asked, 1, how->outward ? 0 : patience_ms(how));
    if (how->is_socket && asked.revents & POLLERR && asked.revents & POLLHUP)
        return !how->outward && ioctl(how->descriptor, FIONREAD, &waiting) == 0 && waiting > 0;
    return how->outward || ready > 0;
}

/* `position` is the file's after the piece before. */
static bool may_go_on(const Transfer *how, Kind kind, off_t position) {
    if (how->has_ended || kind == MESSAGE_SOCKET) return false;
    if (kind == FILE_AT_OFFSET) position = how->offset + (off_t)how->done;
    if (is_file(kind)) return !how->outward || !has_reached_size_limit(position);
    return how->descriptor < 0 || is_ready(how);
}

/* Linux keeps other users of a file's position out for the length of one call. */
static off_t checked_position(const Transfer *how, off_t before, ssize_t moved) {
    off_t position = lseek(how->descriptor, 0, SEEK_CUR);
    /* Files such as those of /proc keep no true position. */
    if (before > 0 && position > 0 && position != before + moved)
        core_stop_call(how->name, STOP_INTERLEAVED);
    return position;
}

static size_t total_size(const struct iovec *parts, size_t count) {
    size_t most = INT_MAX & -(size_t)getpagesize(), total = 0; /* that Linux moves in one call */
    for (size_t i = 0; i < count; i++) total += smaller(parts[i].iov_len, most - total);
    return total;
}

/* For one call that no copy will do for: it is too large, or has too many parts once they are split
 * at pinned pages. */
static ssize_t move_pinned(Transfer *how, const struct iovec *parts, size_t count) {
    pin_parts(how->name, parts, count);
    how->is_last_piece = true;
    return how->move(how, parts, (int)count);
}

ssize_t transfer(Transfer how, const struct iovec *parts, size_t count) {
    int error = errno;
    size_t total = total_size(parts, count);
    Cursor cursor = {parts, parts + count, 0, total};
    Kind kind = total > PIECE ? kind_of(&how) : OTHER;
    how.is_socket = kind == STREAM_SOCKET;
    /* A file may have other writers, and direct I/O refuses a whole vector for any of its parts. */
    bool is_delicate = (kind == FILE_WITH_POSITION && how.outward) || (is_file(kind) && count > 1);
    bool as_one = how.is_repeatable || kind == MESSAGE_SOCKET || (is_delicate && total <= WHOLE);
    size_t room = as_one ? WHOLE : PIECE;
    off_t position = 0;
    ssize_t moved;
    for (bool goes_on = true; goes_on;) {
        Buffer *buffer = buffer_take();
        gather(buffer, &cursor, room, &how);
        if (!how.done && buffer->count == MOST_PARTS && cursor.left && total <= room) {
            buffer_release(buffer, false);
            return move_pinned(&how, parts, count);
        }
        how.is_last_piece = !cursor.left;
        moved = how.move(&how, buffer->parts, buffer->count);
        if (moved < 0 && !how.done) error = errno;
        if (moved < 0 && how.done && errno == EINVAL) core_stop_call(how.name, STOP_HALF_REFUSED);
        if (moved > 0 && !how.outward) scatter(buffer, (size_t)moved);
        goes_on = moved == (ssize_t)buffer->size && cursor.left;
        buffer_release(buffer, how.lends_pages);
        if (moved <= 0) break;
        if (goes_on && how.is_repeatable) return move_pinned(&how, parts, count);
        if (kind == FILE_WITH_POSITION && (goes_on || how.done))
            position = checked_position(&how, position, moved);
        how.done += (size_t)moved;
        goes_on = goes_on && may_go_on(&how, kind, position);
    }
    errno = error;
    return how.done ? (ssize_t)how.done : moved;
}

bool is_mocked_vector(const struct iovec *parts, size_t count) {
    if (!any_paged(parts, count)) return false;
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len > SSIZE_MAX) return false;
    return true;
}
