/* The hooks of send, recv and their kin. Data goes through a transfer, and the rest is pinned. */
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_transfer.h"

#ifndef MSG_ZEROCOPY
#define MSG_ZEROCOPY 0x4000000
#endif
#ifndef __GLIBC__ /* musl's flags are unsigned, and its own macros mix signs */
#pragma GCC diagnostic ignored "-Wsign-conversion"
#endif

static struct msghdr piece_of(const Transfer *how, const struct iovec *parts, int count) {
    struct msghdr piece = *(const struct msghdr *)how->context;
    piece.msg_iov = (void *)(uintptr_t)parts;
    piece.msg_iovlen = (uint16_t)count;
    return piece;
}

/* What belongs to the start of a stream's data, or to its end, is sent once. */
static ssize_t move_out(Transfer *how, const struct iovec *parts, int count) {
    struct msghdr piece = piece_of(how, parts, count);
    int flags = how->flags;
    if (how->done) {
        piece = (struct msghdr){.msg_iov = piece.msg_iov, .msg_iovlen = piece.msg_iovlen};
        flags = (flags | MSG_NOSIGNAL) & ~(MSG_FASTOPEN | MSG_ZEROCOPY);
    }
    if (how->is_socket && !how->is_last_piece) flags &= ~(MSG_OOB | MSG_EOR);
    return sendmsg(how->descriptor, &piece, flags);
}

static bool has_descriptors(struct msghdr *message) {
    for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each; each = CMSG_NXTHDR(message, each))
        if (each->cmsg_level == SOL_SOCKET && each->cmsg_type == SCM_RIGHTS) return true;
    return false;
}

/* The context is the caller's request, and then what it is to be told. */
static ssize_t move_in(Transfer *how, const struct iovec *parts, int count) {
    struct msghdr piece = piece_of(how, parts, count), *answer = (struct msghdr *)how->context + 1;
    ssize_t moved = recvmsg(how->descriptor, &piece, how->flags);
    if (moved < 0 || (moved == 0 && how->done)) return moved;
    *answer = piece;
    /* The system ends a read at the data that descriptors came with. */
    how->has_ended = piece.msg_flags & MSG_CTRUNC || has_descriptors(&piece);
    return moved;
}

static void pin_envelope(const char *name, const struct msghdr *message) {
    pin(name, message->msg_name, smaller(message->msg_namelen, PIN_SMALL));
    pin(name, message->msg_control, message->msg_controllen);
}

static ssize_t send_message(const char *name, int socket, struct msghdr message, int flags) {
    pin_envelope(name, &message);
    Transfer how = {.name = name,
                    .move = move_out,
                    .outward = true,
                    .descriptor = socket,
                    .flags = flags,
                    .context = &message,
                    .lends_pages = flags & MSG_ZEROCOPY};
    return transfer(how, message.msg_iov, (size_t)message.msg_iovlen);
}

static ssize_t receive_message(const char *name, int socket, struct msghdr *message, int flags) {
    struct msghdr request_and_answer[] = {*message, *message}, *answer = request_and_answer + 1;
    pin_envelope(name, message);
    Transfer how = {.name = name,
                    .move = move_in,
                    .descriptor = socket,
                    .flags = flags,
                    .context = request_and_answer,
                    .may_skip = flags & MSG_TRUNC,
                    .is_repeatable = flags & MSG_PEEK,
                    .waits_for_all = flags & MSG_WAITALL};
    ssize_t moved = transfer(how, message->msg_iov, (size_t)message->msg_iovlen);
    if (moved < 0) return moved;
    message->msg_namelen = answer->msg_namelen;
    message->msg_controllen = answer->msg_controllen;
    message->msg_flags = answer->msg_flags;
    return moved;
}

static bool is_mocked_message(const struct msghdr *message) {
    if (!any_region() || !message || (size_t)message->msg_iovlen > MOST_PARTS) return false;
    return is_mocked_buffer(message, sizeof *message) ||
           is_mocked_buffer(message->msg_name, message->msg_namelen) ||
           is_mocked_buffer(message->msg_control, message->msg_controllen) ||
           is_mocked_vector(message->msg_iov, (size_t)message->msg_iovlen);
}

static bool any_mocked_message(const struct mmsghdr *messages, unsigned count) {
    for (unsigned i = 0; messages && i < count && i < MOST_PARTS; i++)
        if (is_mocked_message(&messages[i].msg_hdr)) return true;
    return false;
}

static ssize_t hooked_sendmsg(int socket, const struct msghdr *message, int flags) {
    if (!is_mocked_message(message)) return sendmsg(socket, message, flags);
    return send_message("sendmsg", socket, *message, flags);
}

static ssize_t hooked_recvmsg(int socket, struct msghdr *message, int flags) {
    if (!is_mocked_message(message)) return recvmsg(socket, message, flags);
    return receive_message("recvmsg", socket, message, flags);
}

static ssize_t hooked_sendto(int socket, const void *bytes, size_t size, int flags,
                             const struct sockaddr *to, socklen_t length) {
    if (region_at(to)) pin("sendto", to, PIN_SMALL);
    /* This call refuses an address that sendmsg would cut short. */
    if (!is_mocked_buffer(bytes, size) || (to && length > sizeof(struct sockaddr_storage)))
        return sendto(socket, bytes, size, flags, to, length);
    struct iovec data = {(void *)(uintptr_t)bytes, size};
    struct msghdr message = {.msg_name = (void *)(uintptr_t)to,
                             .msg_namelen = to ? length : 0,
                             .msg_iov = &data,
                             .msg_iovlen = 1};
    return send_message("sendto", socket, message, flags);
}

static ssize_t hooked_recvfrom(int socket, void *bytes, size_t size, int flags,
                               struct sockaddr *from, socklen_t *length) {
    if (region_at(from)) pin("recvfrom", from, PIN_SMALL);
    if (region_at(length)) pin("recvfrom", length, sizeof *length);
    if (!is_mocked_buffer(bytes, size) || (from && !length))
        return recvfrom(socket, bytes, size, flags, from, length);
    struct iovec data = {bytes, size};
    struct msghdr message = {
        .msg_name = from, .msg_namelen = from ? *length : 0, .msg_iov = &data, .msg_iovlen = 1};
    ssize_t moved = receive_message("recvfrom", socket, &message, flags);
    if (moved >= 0 && from) *length = message.msg_namelen;
    return moved;
}

static ssize_t hooked_send(int socket, const void *bytes, size_t size, int flags) {
    if (!region_at(bytes)) return send(socket, bytes, size, flags);
    return hooked_sendto(socket, bytes, size, flags, NULL, 0);
}

static ssize_t hooked_recv(int socket, void *bytes, size_t size, int flags) {
    if (!region_at(bytes)) return recv(socket, bytes, size, flags);
    return hooked_recvfrom(socket, bytes, size, flags, NULL, NULL);
}

static size_t size_of(const struct msghdr *message) {
    size_t size = 0;
    for (size_t i = 0; i < (size_t)message->msg_iovlen; i++) size += message->msg_iov[i].iov_len;
    return size;
}

static int hooked_sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags) {
    if (!any_mocked_message(messages, count)) return sendmmsg(socket, messages, count, flags);
    int sent = 0, saved_errno = errno;
    while ((unsigned)sent < count && sent < MOST_PARTS) {
        struct mmsghdr *next = &messages[sent];
        ssize_t moved = hooked_sendmsg(socket, &next->msg_hdr, flags);
        if (moved < 0 && !sent) return -1;
        if (moved < 0) break;
        next->msg_len = (unsigned)moved;
        sent++;
        if ((size_t)moved < size_of(&next->msg_hdr)) break;
    }
    errno = saved_errno;
    return sent;
}

/* As in Linux, the timeout is looked at only after each message. */
static int hooked_recvmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags,
                           struct timespec *timeout) {
    pin("recvmmsg", timeout, sizeof *timeout);
    if (!any_mocked_message(messages, count) ||
        (timeout && (timeout->tv_sec < 0 || (unsigned long)timeout->tv_nsec >= SECOND)))
        return recvmmsg(socket, messages, count, flags, timeout);
    int received = 0, saved_errno = errno;
    bool is_timed = timeout && timeout->tv_sec < INT_MAX;
    int64_t deadline = is_timed ? clock_ns(CLOCK_MONOTONIC) + nanoseconds(*timeout) : 0;
    while ((unsigned)received < count && received < MOST_PARTS) {
        struct mmsghdr *next = &messages[received];
        ssize_t moved = hooked_recvmsg(socket, &next->msg_hdr, flags & ~MSG_WAITFORONE);
        if (moved < 0 && !received) return -1;
        if (moved < 0) break;
        next->msg_len = (unsigned)moved;
        received++;
        if (flags & MSG_WAITFORONE) flags |= MSG_DONTWAIT;
        int64_t left = is_timed ? max64(0, deadline - clock_ns(CLOCK_MONOTONIC)) : 1;
        if (is_timed) *timeout = (struct timespec){left / SECOND, left % SECOND};
        if (!left || next->msg_hdr.msg_flags & MSG_OOB) break;
    }
    errno = saved_errno;
    return received;
}

static ssize_t hooked___recv_chk(int socket, void *bytes, size_t size, size_t room, int flags) {
    check_fits(size, room);
    return hooked_recv(socket, bytes, size, flags);
}

static ssize_t hooked___recvfrom_chk(int socket, void *bytes, size_t size, size_t room, int flags,
                                     struct sockaddr *from, socklen_t *length) {
    check_fits(size, room);
    return hooked_recvfrom(socket, bytes, size, flags, from, length);
}

static bool takes_mocked_memory(long number, const long *a) {
    switch (number) {
    case SYS_sendto:
    case SYS_recvfrom: return is_mocked_buffer((void *)a[1], (size_t)a[2]);
    case SYS_sendmsg:
    case SYS_recvmsg: return is_mocked_message((void *)a[1]);
    case SYS_sendmmsg:
    case SYS_recvmmsg: return any_mocked_message((void *)a[1], (unsigned)a[2]);
    default: return false;
    }
}

bool route_socket_call(long number, const long *a, long *result) {
    if (!takes_mocked_memory(number, a)) return false;
    int socket = (int)a[0];
    void *data = (void *)a[1];
    if (number == SYS_sendto)
        *result =
            hooked_sendto(socket, data, (size_t)a[2], (int)a[3], (void *)a[4], (socklen_t)a[5]);
    if (number == SYS_recvfrom)
        *result =
            hooked_recvfrom(socket, data, (size_t)a[2], (int)a[3], (void *)a[4], (void *)a[5]);
    if (number == SYS_sendmsg) *result = hooked_sendmsg(socket, data, (int)a[2]);
    if (number == SYS_recvmsg) *result = hooked_recvmsg(socket, data, (int)a[2]);
    if (number == SYS_sendmmsg) *result = hooked_sendmmsg(socket, data, (unsigned)a[2], (int)a[3]);
    if (number == SYS_recvmmsg)
        *result = hooked_recvmmsg(socket, data, (unsigned)a[2], (int)a[3], (void *)a[4]);
    return true;
}

int install_socket_hooks(void) {
    static const Hook hooks[] = {
        HOOK(send),       HOOK(recv),           HOOK(sendto),        HOOK(recvfrom),
        HOOK(sendmsg),    HOOK(recvmsg),        HOOK(sendmmsg),      HOOK(recvmmsg),
        HOOK(__recv_chk), HOOK(__recvfrom_chk), ALIAS(__send, send),
    };
    return redirect(hooks, COUNT(hooks));
}
