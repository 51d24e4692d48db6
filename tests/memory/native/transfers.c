/* Reads into memory and writes from it by every call that the core redirects. */
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "driver.h"
#include "probes.h"
#include "raw_calls.h"

#define SIZE (5 * MIB)
#define PART (MIB + 4096) /* more than the core moves at once */

static _Alignas(8) char real_out[SIZE], real_in[SIZE];
static char *out, *in;

static int scratch_file(void) {
    int file = open(".", O_RDWR | O_TMPFILE, 0600);
    TRY(file >= 0);
    return file;
}

static void arrived(size_t size) {
    CHECK(counts_up(in, size, 0) && in[size] == 0);
    memset(in, 0, size);
}

/* Once with large blocks, and once with memory that is never mocked. */
static void on_both(void (*steps)(void)) {
    char *blocks[] = {allocated(SIZE), allocated(SIZE)};
    out = blocks[0], in = blocks[1];
    count_up(out, 2 * PART);
    steps();
    free(out), free(in);
    out = real_out, in = real_in;
    count_up(out, 2 * PART);
    steps();
}

static void with_files(void) {
    int file = scratch_file();
    TRY(write(file, out, PART) == PART && pwrite(file, out + PART, PART, PART) == PART);
    TRY(pread(file, in, SIZE, 0) == 2 * PART);
    arrived(2 * PART);
    TRY(lseek(file, 0, SEEK_SET) == 0 && read(file, in, 2 * MIB) == 2 * MIB);
    arrived(2 * MIB);
    TRY(pread(file, in, PART, SIZE) == 0);
    REFUSES(read(-1, in, PART), EBADF);
    TRY(getrandom(in, PART, 0) == PART);
    CHECK(!all(in + PART - 64, 64, 0));
    TRY(syscall(SYS_getrandom, in + 2 * MIB, (long)PART, 0L) == PART);
    CHECK(!all(in + 2 * MIB + PART - 64, 64, 0));
    TRY(syscall(SYS_getpid) == getpid());
}

static void with_vectors(void) {
    int file = scratch_file();
    struct iovec from[] = {{out, 8}, {out + 8, PART - 8}};
    struct iovec to[] = {{in, 16}, {in + 16, PART}, {in + 16 + PART, 8}};
    TRY(writev(file, from, 2) == PART && pwritev(file, from, 2, PART) == PART);
    TRY(preadv(file, to, 3, PART) == PART);
    arrived(PART);
    TRY(ftruncate(file, PART) == 0 && lseek(file, 0, SEEK_SET) == 0 && readv(file, to, 3) == PART);
    arrived(PART);
    REFUSES(readv(-1, to, 3), EBADF);
#ifdef RWF_NOWAIT
    TRY(pwritev2(file, from, 2, -1, 0) == PART && pwritev2(file, from, 2, 0, 0) == PART);
    TRY(preadv2(file, to, 3, PART, 0) == PART);
    arrived(PART);
    TRY(lseek(file, PART, SEEK_SET) == PART && preadv2(file, to, 3, -1, 0) == PART);
    arrived(PART);
    CHECK(preadv2(file, to, 3, 0, 1 << 30) == -1 && pwritev2(file, from, 2, 0, 1 << 30) == -1);
#endif
}

static void with_streams(void) {
    FILE *file = fdopen(scratch_file(), "w+");
    TRY(file && fwrite(out, 8, PART / 8, file) == PART / 8);
    TRY(fwrite_unlocked(out + PART, 8, PART / 8, file) == PART / 8);
    rewind(file);
    TRY(fread(in, 8, PART / 8, file) == PART / 8);
    TRY(fread_unlocked(in + PART, 8, PART / 4, file) == PART / 8);
    arrived(2 * PART);
    CHECK(fread(in, 8, 1, file) == 0);

    memset(out, 'x', PART), out[PART] = 0;
    rewind(file);
    TRY(fputs(out, file) >= 0 && fflush(file) == 0 && dup2(fileno(file), 1) == 1);
    TRY(puts(out) >= 0 && fflush(stdout) == 0 && pread(1, in, SIZE, 0) == 2 * PART + 1);
    CHECK(all(in, 2 * PART, 'x') && in[2 * PART] == '\n');
    TRY(dup2(open("/dev/full", O_WRONLY), 1) == 1);
    CHECK(puts(out) == EOF);
    clearerr(stdout);
    fclose(file);
}

/* None may wait for more than it was asked to wait for. */
static void with_sockets(void) {
    int ends[2], pipes[2];
    TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pipe(pipes) == 0);
    pid_t child = fork();
    if (child == 0) {
        TRY(close(ends[1]) == 0);
        TRY(send(ends[0], out, 2 * PART, 0) == 2 * PART && send(ends[0], out, 16, 0) == 16);
        _exit(0);
    }
    TRY(close(ends[0]) == 0);
    TRY(recv(ends[1], in, 2 * PART, MSG_WAITALL) == 2 * PART);
    arrived(2 * PART);
    await(child);
    struct iovec halves[] = {{in, 8}, {in + 8, 8}};
    TRY(recv(ends[1], in, PART, MSG_PEEK) == 16 && readv(ends[1], halves, 2) == 16);
    arrived(16);
    TRY(write(pipes[1], out, 8) == 8 && readv(pipes[0], halves, 2) == 8);
    arrived(8);
}

#ifdef __GLIBC__
ssize_t(__read_chk)(int, void *, size_t, size_t), (__pread_chk)(int, void *, size_t, off_t, size_t);
ssize_t(__recv_chk)(int, void *, size_t, size_t, int);
size_t(__fread_chk)(void *, size_t, size_t, size_t, FILE *);

static void with_bounds(void) {
    int file = scratch_file(), ends[2], ending;
    TRY(pwrite(file, out, PART, 0) == PART && __read_chk(file, in, PART, PART) == PART);
    arrived(PART);
    TRY(__pread_chk(file, in, PART, 0, PART) == PART);
    arrived(PART);
    FILE *stream = fdopen(file, "r");
    TRY(stream);
    rewind(stream);
    TRY(__fread_chk(in, PART, 8, PART / 8, stream) == PART / 8);
    arrived(PART);
    CHECK(__fread_chk(in, 0, 0, 8, stream) == 0);
    TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && send(ends[0], out, 8, 0) == 8);
    TRY(__recv_chk(ends[1], in, 8, 8, 0) == 8);
    arrived(8);
    if (fork() == 0) close(2), _exit((int)__read_chk(file, in, 9, 8));
    CHECK(wait(&ending) > 0 && WTERMSIG(ending) == SIGABRT);
}
#else
static void with_bounds(void) { with_files(); } /* only glibc has these calls */
#endif

static void files(void) { on_both(with_files); }
static void vectors(void) { on_both(with_vectors); }
static void streams(void) { on_both(with_streams); }
static void sockets(void) { on_both(with_sockets); }
static void bounds(void) { on_both(with_bounds); }

/* Linux moves at most so much in one call, and code that ignores the count must fail. */
static void short_counts(void) {
    size_t size = 3 * GIB, most = INT_MAX & -PAGE;
    char *huge = mapped(NULL, size, READ_WRITE, PRIVATE | MAP_NORESERVE);
    int null = open("/dev/null", O_WRONLY);
    struct iovec parts[] = {{huge, GIB}, {real_out, SIZE}, {huge + GIB, 2 * GIB}};
    CHECK(write(null, huge, size) == (ssize_t)most && pwritev(null, parts, 3, 0) == (ssize_t)most);
}

static void on_file_too_large(int number) { CHECK(!number); }

/* The limit falls between two of the core's pieces. */
static void size_limit(void) {
    char *block = allocated(4 * SIZE);
    int file = scratch_file();
    signal(SIGXFSZ, on_file_too_large);
    TRY(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, RLIM_INFINITY}) == 0);
    TRY(pwrite(file, block, 4 * SIZE, 0) == 2 * MIB && write(file, block, 4 * SIZE) == 2 * MIB);
}

/* A write that has sent something raises no SIGPIPE. */
static void reader_leaves(void) {
    char *block = allocated(4 * SIZE);
    int ends[2];
    TRY(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t child = fork();
    if (child == 0) _exit(recv(ends[0], real_in, MIB, MSG_WAITALL) == MIB ? 0 : REFUSED);
    TRY(close(ends[0]) == 0);
    ssize_t sent = write(ends[1], block, 4 * SIZE);
    await(child);
    TRY(sent >= MIB);
    CHECK(sent < 4 * SIZE);
}

/* The error comes just after one of the core's pieces, and belongs to the next call. */
static void connection_reset(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0),
        unsent = 1;
    TRY(bind(server, name, sizeof address) == 0 && listen(server, 1) == 0);
    TRY(getsockname(server, name, &(socklen_t){sizeof address}) == 0 &&
        connect(client, name, sizeof address) == 0);
    pid_t child = fork();
    if (child == 0) {
        int other = accept(server, NULL, NULL);
        TRY(write(other, real_out, MIB) == MIB);
        while (unsent) TRY(ioctl(other, TIOCOUTQ, &unsent) == 0);
        _exit(setsockopt(other, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                         sizeof(struct linger)));
    }
    char *block = allocated(SIZE);
    TRY(recv(client, block, 4 * MIB, MSG_WAITALL) == MIB);
    await(child);
    REFUSES(recv(client, block, 4 * MIB, 0), ECONNRESET);
    free(block);
}

/* As many parts as there can be, and one of them half pinned. */
static void longest_vector(void) {
    static struct iovec parts[1024];
    char *block = mapped(NULL, 64 * MIB, READ_WRITE, PRIVATE);
    int ends[2];
    TRY(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && getcwd(block + MIB, PATH_MAX));
    for (int i = 0; i < COUNT(parts); i++) parts[i] = (struct iovec){block + MIB - 8 - 16 * i, 16};
    TRY(writev(ends[0], parts, COUNT(parts)) == 16 * COUNT(parts));
    TRY(recv(ends[1], real_in, SIZE, 0) == 16 * COUNT(parts));
}

/* Records of several writers stay whole. */
static void appends(void) {
    int file = open(".", O_RDWR | O_TMPFILE | O_APPEND, 0600);
    pid_t child = fork();
    char *record = memset(allocated(SIZE), child ? 'p' : 'c', SIZE);
    for (int i = 0; i < 4; i++) TRY(write(file, record, SIZE) == SIZE);
    if (child == 0) _exit(0);
    await(child);
    for (int i = 0; i < 8; i++) {
        TRY(pread(file, record, SIZE, i * SIZE) == SIZE);
        CHECK(all(record, SIZE, *record));
    }
}

/* The child is asleep, and must not be woken. */
static void other_processes(void) {
    char *theirs = allocated(4 * SIZE), *ours = allocated(4 * SIZE);
    int ready[2], ending;
    TRY(pipe(ready) == 0);
    pid_t child = fork();
    if (child == 0) {
        count_up(theirs, 3 * SIZE);
        TRY(write(ready[1], "", 1) == 1);
        while (pause(), !RESUMES_WAITS) continue;
        _exit(0);
    }
    TRY(child > 0 && read(ready[0], real_in, 1) == 1);
    struct iovec here[] = {{ours, 8}, {real_in, 0}, {ours + 8, 3 * SIZE}},
                 there[] = {{theirs, SIZE}, {theirs + SIZE, 2 * SIZE}};
    ssize_t got = process_vm_readv(child, here, 3, there, 2, 0);
    bool is_forbidden = got < 0 && (errno == EPERM || errno == ENOSYS);
    if (got == 3 * SIZE) {
        CHECK(counts_up(ours, 3 * SIZE, 0));
        memset(ours, 7, SIZE);
        struct iovec whole = {ours, SIZE}, back = {real_in, SIZE}, plain = {real_out, SIZE};
        TRY(process_vm_writev(child, &whole, 1, there, 1, 0) == SIZE &&
            process_vm_readv(child, &back, 1, there, 1, 0) == SIZE);
        CHECK(all(real_in, SIZE, 7));
        TRY(process_vm_readv(child, &whole, 1, &plain, 1, 0) == SIZE);
        CHECK(all(ours, SIZE, 0));
        TRY(syscall(SYS_process_vm_writev, getpid(), &back, 1L, there, 1L, 0L) == SIZE);
        CHECK(all(theirs, SIZE, 7));
        REFUSES(process_vm_readv(child, &whole, 1, &(struct iovec){NULL, 8}, 1, 0), EFAULT);
    }
    kill(child, SIGKILL);
    TRY(waitpid(child, &ending, 0) == child && (got == 3 * SIZE || is_forbidden));
    CHECK(WIFSIGNALED(ending));
    if (!is_forbidden) REFUSES(process_vm_readv(child, here, 3, there, 2, 0), ESRCH);
}

/* A daemon closes what it does not know, and reuses the numbers. The pager must not notice. */
static void descriptors(void) {
    char *block = allocated(4 * SIZE);
    count_up(block, SIZE);
    int file = scratch_file();
    for (int each = 765; each < 775; each++) dup2(file, each), dup3(file, each, 0);
    for (int each = 764; each < 774; each++) close(each);
#ifdef __GLIBC__
    close_range(768, 768, 0), close_range(760, 770, 0);
    TRY(close_range(772, 780, 0) == 0);
    CHECK(fcntl(774, F_GETFD) == -1);
    REFUSES(close_range(760, 780, 1 << 20), EINVAL);
    TRY(dup2(file, 900) == 900);
    closefrom(file + 1);
    TRY(fcntl(900, F_GETFD) == -1);
#endif
    REFUSES(close(-1), EBADF);
    memset(block + SIZE, 1, 3 * SIZE);
    CHECK(counts_up(block, SIZE, 0) && all(block + SIZE, 3 * SIZE, 1));
    CHECK(lseek(file, 0, SEEK_END) == 0);
    free(block);
}

int main(int count, char **arguments) {
    start_core(40 * MIB, 4 * MIB);
    SCENARIO(files);
    SCENARIO(vectors);
    SCENARIO(streams);
    SCENARIO(sockets);
    SCENARIO(bounds);
    SCENARIO(short_counts);
    SCENARIO(size_limit);
    SCENARIO(reader_leaves);
    SCENARIO(connection_reset);
    SCENARIO(longest_vector);
    SCENARIO(appends);
    SCENARIO(other_processes);
    SCENARIO(descriptors);
    return 2;
}
