#include "linux_peers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_maps.h"
#include "linux_masks.h"
#include "linux_transfer.h"
#include "start.h"

#define SIGNATURE 0x6C74706565727331 /* marks a mailbox, and a signal as a request */
#define REMEMBERED_PEERS 64
#define PAUSE_NS 20000
#define PAUSES_PER_SIGNAL 1000
#define MOST_PAUSES 400000 /* about half a minute */

enum { ANSWERED, ASKED, COPYING };

typedef struct {
    uint8_t *address;
    size_t size; /* the answer lowers it, to what is or is not paged */
    bool writes, is_paged;
} Request;

typedef struct {
    uintptr_t signature; /* plus the mailbox's own address */
    Request request;
    _Atomic long state;
    uint8_t data[MIB];
} Mailbox;

static Mailbox mailbox;

static void answer(void) {
    if (!atomic_compare_exchange_strong(&mailbox.state, &(long){ASKED}, COPYING)) return;
    Request *asked = &mailbox.request;
    asked->is_paged =
        is_paged(asked->address, &asked->size, asked->writes ? ACCESS_WRITE : ACCESS_READ);
    if (asked->is_paged && asked->writes) memcpy(asked->address, mailbox.data, asked->size);
    if (asked->is_paged && !asked->writes) memcpy(mailbox.data, asked->address, asked->size);
    mailbox.state = ANSWERED;
}

bool answer_peer(const siginfo_t *info, void *context) {
    if (info->si_code != SI_QUEUE || info->si_value.sival_ptr != (void *)SIGNATURE) return false;
    answer();
    resume_interrupted_wait(context);
    return true;
}

void peers_after_fork(void) { mailbox.state = ANSWERED; }

/* A process with this core has each of its variables at one distance from ours. */
typedef struct {
    const char *call;
    pid_t process;
    uintptr_t distance;
} Peer;

static ssize_t copy(pid_t process, bool writes, void *own, void *other, size_t size) {
    struct iovec local = {own, size}, remote = {other, size};
    return (writes ? process_vm_writev : process_vm_readv)(process, &local, 1, &remote, 1, 0);
}

static void *in_peer(const Peer *peer, void *variable) {
    return (void *)((uintptr_t)variable + peer->distance);
}

static bool exchange(const Peer *peer, bool writes, void *value, void *variable, size_t size) {
    return copy(peer->process, writes, value, in_peer(peer, variable), size) == (ssize_t)size;
}

static bool has_mailbox(const Peer *peer) {
    uintptr_t signature;
    return exchange(peer, false, &signature, &mailbox.signature, sizeof signature) &&
           signature == SIGNATURE + (uintptr_t)in_peer(peer, &mailbox);
}

static MapLine own_code;

static bool note_own_code(const MapLine *line, void *unused) {
    (void)unused;
    if ((uintptr_t)note_own_code - line->start >= line->end - line->start) return false;
    own_code = *line;
    return true;
}

static bool note_distance(const MapLine *line, void *data) {
    Peer *peer = data;
    peer->distance = line->start - own_code.start;
    return line->inode == own_code.inode && line->offset == own_code.offset && has_mailbox(peer);
}

static bool find_core(Peer *peer) {
    static _Atomic uintptr_t distances[REMEMBERED_PEERS];
    _Atomic uintptr_t *remembered = &distances[(unsigned)peer->process % REMEMBERED_PEERS];
    peer->distance = *remembered;
    if (has_mailbox(peer)) return true;
    if (!own_code.start) find_mapping(0, note_own_code, NULL);
    if (!find_mapping(peer->process, note_distance, peer)) return false;
    *remembered = peer->distance;
    return true;
}

static bool is_in_peers_region(const Peer *peer, const void *address) {
    uintptr_t granule = (uintptr_t)address / GRANULE;
    void *owner;
    return granule < GRANULES &&
           exchange(peer, false, &owner, &granule_owners[granule], sizeof owner) && owner;
}

/* False once the peer has gone. */
static bool await_answer(const Peer *peer) {
    siginfo_t info = {.si_signo = SIGSYS, .si_code = SI_QUEUE};
    info.si_value.sival_ptr = (void *)SIGNATURE;
    for (long pauses = 0, state; pauses < MOST_PAUSES; pauses++) {
        if (!exchange(peer, false, &state, &mailbox.state, sizeof state)) return false;
        if (state == ANSWERED) return true;
        if (peer->process == getpid()) answer();
        else if (state == ASKED && pauses % PAUSES_PER_SIGNAL == 0 && has_mailbox(peer))
            syscall(SYS_rt_tgsigqueueinfo, peer->process, peer->process, SIGSYS, &info);
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    start_pager(); /* so that a launcher hears why */
    core_stop_call(peer->call, STOP_NO_ANSWER);
}

/* An earlier caller may have died, and left its request. */
static ssize_t ask(const Peer *peer, Request request, void *own) {
    void *data = in_peer(peer, mailbox.data);
    if (!await_answer(peer)) return -1;
    /* It falls short where the caller's own buffer does. */
    ssize_t sent =
        request.writes ? copy(peer->process, true, own, data, request.size) : (ssize_t)request.size;
    request.size = (size_t)sent;
    if (sent < 0 || !exchange(peer, true, &request, &mailbox.request, sizeof request) ||
        !exchange(peer, true, &(char){ASKED}, &mailbox.state, 1) || !await_answer(peer) ||
        !exchange(peer, false, &request, &mailbox.request, sizeof request))
        return -1;
    if (!request.is_paged)
        return copy(peer->process, request.writes, own, request.address, request.size);
    return request.writes ? (ssize_t)request.size
                          : copy(peer->process, false, own, data, request.size);
}

/* Callers take turns by a lock on a file of the peer's, which ends if they die. */
static ssize_t ask_in_turn(const Peer *peer, Request request, void *own) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", peer->process);
    int turn = open(path, O_RDONLY | O_CLOEXEC);
    if (turn < 0 && (errno == ENOENT || errno == ESRCH)) return errno = ESRCH, -1;
    while (turn < 0 || flock(turn, LOCK_EX) != 0)
        if (errno != EINTR) core_stop(STOP_SYSTEM, errno);
    ssize_t moved = ask(peer, request, own);
    int saved_errno = errno;
    flock(turn, LOCK_UN); /* a fork may have copied the descriptor */
    close(turn);
    errno = saved_errno;
    return moved;
}

typedef struct {
    Peer peer;
    bool has_core;
    const struct iovec *part, *end;
    size_t within;
} Remote;

/* Pairs each stretch of the caller's memory with the next of the peer's. */
static ssize_t move_with_peer(Transfer *how, const struct iovec *parts, int count) {
    Remote *remote = how->context;
    size_t done = 0, within = 0;
    for (const struct iovec *end = parts + count; parts < end && remote->part < remote->end;) {
        uint8_t *own = (uint8_t *)parts->iov_base + within;
        uint8_t *other = (uint8_t *)remote->part->iov_base + remote->within;
        size_t size = smaller(parts->iov_len - within, remote->part->iov_len - remote->within);
        ssize_t moved = 0;
        if (size && remote->has_core && is_in_peers_region(&remote->peer, other))
            moved = ask_in_turn(&remote->peer,
                                (Request){other, smaller(size, MIB), how->outward, false}, own);
        else if (size) moved = copy(remote->peer.process, how->outward, own, other, size);
        if (size && moved <= 0) return done ? (ssize_t)done : moved;
        done += (size_t)moved;
        if ((within += (size_t)moved) == parts->iov_len) parts++, within = 0;
        if ((remote->within += (size_t)moved) == remote->part->iov_len)
            remote->part++, remote->within = 0;
    }
    return (ssize_t)done;
}

static bool is_valid(const struct iovec *parts, size_t count) {
    for (size_t i = 0; parts && i < count && i < MOST_PARTS; i++)
        if (parts[i].iov_len > SSIZE_MAX) return false;
    return parts && count <= MOST_PARTS;
}

/* The arguments are those of the call: a process, two vectors with their lengths, and flags. */
static bool copy_with_peer(bool writes, const long *a, long *result) {
    const struct iovec *own = (void *)a[1], *other = (void *)a[3];
    size_t own_count = (size_t)a[2], other_count = (size_t)a[4];
    if (a[5] || !is_valid(own, own_count) || !is_valid(other, other_count)) return false;
    int saved_errno = errno;
    const char *call = writes ? "process_vm_writev" : "process_vm_readv";
    Remote remote = {.peer = {call, (pid_t)a[0], 0}, .part = other, .end = other + other_count};
    remote.has_core = find_core(&remote.peer);
    bool is_mocked =
        any_paged(own, own_count) || is_mocked_buffer(other, other_count * sizeof *other);
    for (size_t i = 0; i < other_count && remote.has_core && !is_mocked; i++)
        is_mocked = is_in_peers_region(&remote.peer, other[i].iov_base);
    errno = saved_errno;
    Transfer how = {.name = call,
                    .move = move_with_peer,
                    .outward = writes,
                    .descriptor = -1,
                    .context = &remote};
    if (is_mocked) *result = transfer(how, own, own_count);
    return is_mocked;
}

bool route_peer_call(long number, const long *arguments, long *result) {
    return (number == SYS_process_vm_readv || number == SYS_process_vm_writev) &&
           copy_with_peer(number == SYS_process_vm_writev, arguments, result);
}

static long hooked_process_vm_readv(long a, long b, long c, long d, long e, long f) {
    return call_by_number(SYS_process_vm_readv, (long[]){a, b, c, d, e, f});
}

static long hooked_process_vm_writev(long a, long b, long c, long d, long e, long f) {
    return call_by_number(SYS_process_vm_writev, (long[]){a, b, c, d, e, f});
}

/* Call once the handler of SIGSYS is there, since the signature invites that signal. */
int install_peer_hooks(void) {
    static const Hook hooks[] = {HOOK(process_vm_readv), HOOK(process_vm_writev)};
    mailbox.signature = SIGNATURE + (uintptr_t)&mailbox;
    return redirect(hooks, COUNT(hooks));
}
