/* `sequences SEED STEPS CHANNEL` makes seeded calls that move data, and prints all that can be seen
 * of each. With the core and without it, it must print the same. */
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "driver.h"
#include "probes.h"
#include "raw_calls.h"

#define SIZE (64 * MIB)
#define USED (24 * MIB) /* and then a page that is read-only, and one that is closed */
#define LONGEST (10 * MIB)
#define PARTS 5

static char *arena;
static _Alignas(4096) char real[4 * MIB], pumped[LONGEST];
static uint64_t state;
static int ends[2]; /* to read, and to write */
static bool is_file, is_socket, is_direct, is_lossless;

static size_t below(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 24) % limit;
}

static uint64_t digest(uint64_t sum, const char *bytes, size_t size) {
    uint64_t word;
    for (; size >= 8; bytes += 8, size -= 8)
        __builtin_memcpy(&word, bytes, 8), sum = (sum ^ word) * 0x100000001B3 + (sum >> 29);
    while (size--) sum = sum * 31 + (uint8_t)*bytes++;
    return sum;
}

static void fill(char *bytes, size_t size, size_t period) {
    for (size_t i = 0; i < period; i++) bytes[i] = (char)(1 + below(255));
    for (size_t done = period; done < size; done *= 2)
        memcpy(bytes + done, bytes, (size_t)min64((int64_t)done, (int64_t)(size - done)));
}

static size_t any_size(void) {
    size_t kind = below(20), size = kind < 1    ? 0
                                    : kind < 9  ? below(300)
                                    : kind < 15 ? below(70000)
                                    : kind < 17 ? MIB * (1 + below(2)) + below(3) - 1
                                    : kind < 19 ? below(3 * MIB)
                                                : below(LONGEST);
    if (is_direct) size %= 3 * MIB / 2; /* a longer vector that it refuses would stop the core */
    return is_direct && below(8) ? size - size % PAGE : size;
}

/* Mostly mocked, often across the edge of a chunk, and at times running into protected pages. */
static struct iovec any_part(void) {
    size_t size = any_size(), kind = below(24);
    char *start = arena + below(USED - size);
    if (kind < 6)
        start = arena + 2 * MIB * (1 + below(6)) - below(size < 2 * MIB ? size + 1 : 4096);
    if (kind < 10 && kind >= 6 && size < sizeof real) start = real + below(sizeof real - size);
    if (kind == 10 && !is_lossless) start = arena + USED - below(size + 1);
    if (is_direct && below(8)) start -= (uintptr_t)start % PAGE;
    return (struct iovec){start, size};
}

/* Room for what describes a call: on its own pages of the arena, or real. */
static void *any_place(size_t slot) {
    static _Alignas(16) char places[8][1024];
    return below(3) ? places[slot] : arena + 2 * USED + slot * 2 * MIB - 64;
}

static bool is_partly_protected(struct iovec part) {
    return (uintptr_t)(arena + USED) - (uintptr_t)part.iov_base < part.iov_len;
}

static size_t open_size(struct iovec part) {
    return is_partly_protected(part) ? (size_t)(arena + USED - (char *)part.iov_base)
                                     : part.iov_len;
}

static bool overlap(const struct iovec *parts, int count) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++)
            if (i != j &&
                (uintptr_t)parts[j].iov_base - (uintptr_t)parts[i].iov_base < parts[i].iov_len)
                return true;
    return false;
}

/* A direct write that fails may have written any part of its data, as write(2) says. How much
 * depends on where the pages lie in real memory, so the file starts afresh. */
static void forget_failed_direct_write(long result, const struct iovec *parts, int count) {
    long total = 0;
    for (int i = 0; i < count; i++) total += (long)parts[i].iov_len;
    if (result == total) return;
    TRY(ftruncate(ends[1], 0) == 0 && pwrite(ends[1], pumped, MIB / 2, 0) == MIB / 2);
}

/* A read that runs into protected pages, or that is direct, may have written more than it
 * counts, and a direct one fills its parts in any order. What that leaves open is wiped. */
static void show(const char *name, long result, const struct iovec *parts, int count) {
    int error = errno;
    uint64_t sum = 0;
    bool has_run_out = is_direct;
    for (int i = 0; i < count; i++) has_run_out |= is_partly_protected(parts[i]);
    size_t counted = result > 0 && strcmp(name, "several") != 0 ? (size_t)result : 0;
    if (is_direct && strstr(name, "read") && overlap(parts, count)) counted = 0;
    if (is_direct && strstr(name, "write")) forget_failed_direct_write(result, parts, count);
    /* Of two errors that both apply, a call may give either. */
    for (int i = 0; i < count && is_direct && error == EFAULT; i++)
        if (((uintptr_t)parts[i].iov_base | parts[i].iov_len) % PAGE) error = EINVAL;
    for (int i = 0; i < count; i++) {
        size_t size = open_size(parts[i]), kept = has_run_out && counted < size ? counted : size;
        memset((char *)parts[i].iov_base + kept, 'w', size - kept);
        counted -= counted < kept ? counted : kept;
    }
    for (int i = 0; i < count; i++) sum = digest(sum, parts[i].iov_base, open_size(parts[i]));
    printf("%s: %ld, errno %d, bytes %lx", name, result, result < 0 ? error : 0, sum);
    if (is_file) printf(", at %ld", (long)lseek(ends[0], 0, SEEK_CUR));
    puts("");
}

#define ANY_WAY(name, number, ...)                                                                 \
    (way == 0   ? (long)name(__VA_ARGS__)                                                          \
     : way == 1 ? BY_NUMBER(number, __VA_ARGS__)                                                   \
                : BY_INSTRUCTION(number, __VA_ARGS__))
#define STEP(name, number, count, ...) show(#name, ANY_WAY(name, number, __VA_ARGS__), parts, count)

static struct iovec *any_parts(int count, size_t slot) {
    struct iovec *parts = any_place(slot);
    for (int i = 0; i < count; i++) parts[i] = any_part();
    return parts;
}

static void file_step(void) {
    int way = (int)below(3), count = (int)below(PARTS + 1), in = ends[0], out = ends[1];
    struct iovec *parts = any_parts(PARTS, 0);
    off_t at = below(30) ? (off_t)any_size() : -2;
    int flags = below(2) ? 0 : below(4) ? 0x10 /* RWF_APPEND */ : 1 << 30;
    switch (below(11)) {
    case 0: return STEP(read, SYS_read, 1, in, parts->iov_base, parts->iov_len);
    case 1: return STEP(write, SYS_write, 1, out, parts->iov_base, parts->iov_len);
    case 2: return STEP(readv, SYS_readv, count, in, parts, count);
    case 3: return STEP(writev, SYS_writev, count, out, parts, count);
    case 4: return STEP(pread, SYS_pread64, 1, in, parts->iov_base, parts->iov_len, at);
    case 5: return STEP(pwrite, SYS_pwrite64, 1, out, parts->iov_base, parts->iov_len, at);
    case 6: return STEP(preadv, SYS_preadv, count, in, parts, count, at);
    case 7: return STEP(pwritev, SYS_pwritev, count, out, parts, count, at);
    case 8:
        return show("preadv2",
                    BY_NUMBER(SYS_preadv2, in, parts, count, below(2) ? at : -1, 0, flags), parts,
                    count);
    case 9:
        return show("pwritev2",
                    BY_NUMBER(SYS_pwritev2, out, parts, count, below(2) ? at : -1, 0, flags), parts,
                    count);
    }
    if (is_file && below(2)) TRY(ftruncate(out, (off_t)any_size()) == 0);
    lseek(in, at, SEEK_SET);
    volatile int negative = -1 - way;
    show("negative", below(2) ? read(in, parts->iov_base, negative) : writev(out, parts, negative),
         parts, 0);
}

static struct msghdr any_message(bool outward, size_t slot) {
    int count = (int)below(PARTS + 1);
    struct msghdr message = {.msg_iov = any_parts(count, slot), .msg_iovlen = count};
    if (!outward && below(2))
        message.msg_name = any_place(slot + 1), message.msg_namelen = (socklen_t)below(40);
    if (below(3)) return message;
    struct cmsghdr *control = message.msg_control = any_place(slot + 2);
    message.msg_controllen = outward ? CMSG_SPACE(sizeof(int)) : below(40);
    *control = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &(int){2}, sizeof(int));
    return message;
}

static void show_message(const char *name, long result, const struct msghdr *message) {
    show(name, result, message->msg_iov, (int)message->msg_iovlen);
    printf("  name %u, control %zu, flags %x\n", message->msg_namelen,
           (size_t)message->msg_controllen, message->msg_flags);
}

static void socket_step(void) {
    int way = (int)below(3), in = ends[0], out = ends[1];
    int flags = (int[]){0, 0, 0, MSG_PEEK, MSG_TRUNC, MSG_WAITALL}[below(6)];
    struct iovec *parts = any_parts(1, 0);
    struct mmsghdr *messages = any_place(7);
    socklen_t *length = any_place(1);
    size_t kind = below(9);
    bool outward = kind % 2;
    for (size_t i = 0; i < 2 && kind >= 4; i++)
        messages[i] = (struct mmsghdr){any_message(outward, 3 * i), 0};
    switch (kind) {
    case 0: return show("recv", recv(in, parts->iov_base, parts->iov_len, flags), parts, 1);
    case 1: return show("send", send(out, parts->iov_base, parts->iov_len, 0), parts, 1);
    case 2:
        *length = (socklen_t)below(40);
        STEP(recvfrom, SYS_recvfrom, 1, in, parts->iov_base, parts->iov_len, flags,
             (struct sockaddr *)any_place(2), length);
        return (void)printf("  name %u\n", *length);
    case 3: return STEP(sendto, SYS_sendto, 1, out, parts->iov_base, parts->iov_len, 0, NULL, 0);
    case 4:
    case 8:
        return show_message("recvmsg", ANY_WAY(recvmsg, SYS_recvmsg, in, &messages->msg_hdr, flags),
                            &messages->msg_hdr);
    case 5:
        return show_message("sendmsg", ANY_WAY(sendmsg, SYS_sendmsg, out, &messages->msg_hdr, 0),
                            &messages->msg_hdr);
    }
    /* Linux keeps a later message's error for the next call, which the core does not. */
    for (int i = 0; i < PARTS && !outward && i < (int)messages[1].msg_hdr.msg_iovlen; i++)
        messages[1].msg_hdr.msg_iov[i].iov_base = arena + i * 2 * MIB;
    /* musl sends them one by one, and goes on after a short one. */
    long result = outward ? BY_NUMBER(SYS_sendmmsg, out, messages, 2, 0)
                          : ANY_WAY(recvmmsg, SYS_recvmmsg, in, messages, 2, flags, NULL);
    for (int i = 0; i < 2; i++)
        show_message("several", result, &messages[i].msg_hdr),
            printf("  %u\n", messages[i].msg_len);
}

static void *pump_in(void *size) {
    for (size_t done = 0; done < (size_t)size;) {
        ssize_t moved = read(ends[0], pumped + done, (size_t)size - done);
        TRY(moved > 0);
        done += (size_t)moved;
    }
    return NULL;
}

static void *pump_out(void *size) {
    TRY(write(ends[1], pumped, (size_t)size) == (ssize_t)size);
    return NULL;
}

/* A call that waits moves everything, with a thread at the other end. */
static void waiting_step(void) {
    int way = (int)below(3);
    struct iovec parts[] = {any_part(), any_part()};
    if (parts[0].iov_len + parts[1].iov_len > LONGEST) parts[1].iov_len = 0;
    size_t size = parts[0].iov_len + parts[1].iov_len, kind = below(is_socket ? 3 : 1);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    pthread_t thread;
    if (!size) return;
    TRY(pthread_create(&thread, NULL, kind == 2 ? pump_out : pump_in, (void *)size) == 0);
    if (kind == 0) STEP(writev, SYS_writev, 2, ends[1], parts, 2);
    if (kind == 1) STEP(sendmsg, SYS_sendmsg, 2, ends[1], &message, 0);
    if (kind == 2) STEP(recvmsg, SYS_recvmsg, 2, ends[0], &message, MSG_WAITALL);
    pthread_join(thread, NULL);
    printf("  pumped %lx\n", digest(0, pumped, size));
}

static void splice_step(void) {
    int way = (int)below(3), count = (int)below(PARTS + 1);
    struct iovec *parts = any_parts(count, 0);
    long sent = ANY_WAY(vmsplice, SYS_vmsplice, ends[1], parts, (size_t)count, SPLICE_F_NONBLOCK);
    int error = errno;
    /* At once, since real pages would show later changes. Another transfer comes first. */
    TRY(write(-1, arena + MIB, 70000) == -1);
    struct iovec back = {arena + 30 * MIB + below(4096), 2 * MIB};
    show("back", ANY_WAY(vmsplice, SYS_vmsplice, ends[0], &back, 1, SPLICE_F_NONBLOCK), &back, 1);
    errno = error;
    show("vmsplice", sent, parts, count);
}

static void stream_step(void) {
    static FILE *stream;
    if (!stream || !below(12)) {
        if (stream) fclose(stream);
        TRY(stream = fdopen(dup(ends[0]), "r+"));
        if (below(3))
            setvbuf(stream, arena + 30 * MIB - 100, below(4) ? _IOFBF : _IOLBF, 1024 + any_size());
        else if (below(2)) setvbuf(stream, NULL, _IONBF, 0);
    }
    struct iovec part = any_part();
    char *bytes = part.iov_base;
    size_t item = 1 + below(8), count = part.iov_len / item, kind = below(10);
    bytes[part.iov_len] = 0;
    fseek(stream, below(3) ? 0 : (long)any_size() - ftell(stream), SEEK_CUR);
    long result = kind == 0   ? (long)fread(bytes, item, count, stream)
                  : kind == 1 ? (long)fread_unlocked(bytes, item, count, stream)
                  : kind == 2 ? (long)fwrite(bytes, item, count, stream)
                  : kind == 3 ? (long)fwrite_unlocked(bytes, item, count, stream)
                  : kind == 4 ? fputs(bytes, stream) >= 0
                  : kind == 5 ? fputs_unlocked(bytes, stream) >= 0
                  : kind == 6 ? fprintf(stream, "<%s>%zu\n", bytes, item)
                  : kind == 7 ? fprintf(stream, "%.*s", (int)count, bytes)
                  : kind == 8 ? !fgets(bytes, (int)count + 1, stream)
                              : (fflush(stream), dprintf(ends[1], "[%s]", bytes));
    printf("%zu at %ld, end %d, error %d, ", kind, kind == 9 ? 0 : ftell(stream), feof(stream),
           ferror(stream));
    TRY(fflush(stream) == 0);
    show("stdio", result, &part, 1);
    bytes[part.iov_len] = 1;
}

static void open_file(int flags) {
    is_file = true;
    ends[0] = ends[1] = open(".", O_RDWR | O_TMPFILE | flags, 0600);
    /* Not every file system has direct I/O. */
    if (ends[0] < 0) ends[0] = ends[1] = open(".", O_RDWR | O_TMPFILE, 0600);
}

static void open_loopback(int type) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    ends[0] = socket(AF_INET, type, 0), ends[1] = socket(AF_INET, type, 0);
    TRY(bind(ends[0], name, sizeof address) == 0 &&
        getsockname(ends[0], name, &(socklen_t){sizeof address}) == 0);
    TRY((type != SOCK_STREAM || listen(ends[0], 1) == 0) &&
        connect(ends[1], name, sizeof address) == 0);
    if (type == SOCK_STREAM) ends[0] = accept(ends[0], NULL, NULL);
}

static void open_pair(int type) {
    TRY(socketpair(AF_UNIX, type, 0, ends) == 0);
    /* Where that is allowed, a message can be longer than one piece of the core's. */
    if ((type & 15) != SOCK_STREAM)
        setsockopt(ends[1], SOL_SOCKET, SO_SNDBUFFORCE, &(int){MIB}, sizeof(int));
}

static void mixed_step(void) { below(4) ? socket_step() : file_step(); }

#define CHANNEL(name, opening, step)                                                               \
    if (strcmp(channel, #name) == 0) return opening, step

static void (*open_channel(const char *channel))(void) {
    is_socket = strstr(channel, "unix") || strstr(channel, "tcp");
    is_direct = strstr(channel, "direct");
    is_lossless = strstr(channel, "waiting") || strstr(channel, "stdio");
    CHANNEL(file, open_file(0), file_step);
    CHANNEL(appending, open_file(O_APPEND), file_step);
    CHANNEL(direct, open_file(O_DIRECT), file_step);
    CHANNEL(stdio, open_file(0), stream_step);
    CHANNEL(devices, (ends[0] = open("/dev/zero", O_RDONLY), ends[1] = open("/dev/null", O_WRONLY)),
            file_step);
    CHANNEL(pipe, TRY(pipe2(ends, O_NONBLOCK) == 0), file_step);
    CHANNEL(packet_pipe, TRY(pipe2(ends, O_NONBLOCK | O_DIRECT) == 0), file_step);
    CHANNEL(spliced_pipe, TRY(pipe2(ends, O_NONBLOCK) == 0), splice_step);
    CHANNEL(waiting_pipe, TRY(pipe(ends) == 0), waiting_step);
    CHANNEL(unix_stream, open_pair(SOCK_STREAM | SOCK_NONBLOCK), mixed_step);
    CHANNEL(unix_datagrams, open_pair(SOCK_DGRAM | SOCK_NONBLOCK), mixed_step);
    CHANNEL(unix_packets, open_pair(SOCK_SEQPACKET | SOCK_NONBLOCK), mixed_step);
    CHANNEL(waiting_unix, open_pair(SOCK_STREAM), waiting_step);
    CHANNEL(udp, open_loopback(SOCK_DGRAM | SOCK_NONBLOCK), mixed_step);
    CHANNEL(waiting_tcp, open_loopback(SOCK_STREAM), waiting_step);
    return NULL;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    start_core(64 * MIB, 4 * MIB);
    state = (uint64_t)atol(arguments[1]);
    void (*step)(void) = open_channel(arguments[3]);
    CHECK(step && ends[0] >= 0 && ends[1] >= 0);
    arena = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    fill(arena, USED + PAGE, 1009), fill(real, sizeof real, 251), fill(pumped, sizeof pumped, 4099);
    TRY(mprotect(arena + USED, PAGE, PROT_READ) == 0 &&
        mprotect(arena + USED + PAGE, PAGE, PROT_NONE) == 0);
    for (long steps = atol(arguments[2]); steps--;) step();
    uint64_t sum = digest(digest(0, arena, USED), real, sizeof real);
    for (ssize_t got, at = 0; is_file && (got = pread(ends[0], real, sizeof real, at)) > 0;
         at += got)
        sum = digest(sum, real, (size_t)got);
    printf("in all %lx\n", sum);
#ifndef PLAIN
    CHECK(lt_status()->faults > 20);
#endif
    return 0;
}
