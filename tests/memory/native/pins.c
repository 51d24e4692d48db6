/* Calls in which the system reads or writes a caller's structures, which here lie in large blocks.
 */
#include <aio.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <threads.h>
#include <time.h>

#include "driver.h"
#include "probes.h"
#include "raw_calls.h"

#define SIZE (512 * MIB)
#define PART (MIB + 4096)

static char *block;

/* Across the edge of two chunks that have never been touched. */
static void *fresh(void) {
    static size_t used;
    return block + (used += 4 * MIB) - 16;
}

/* A fork stores every chunk. */
static void page_out(void) { await(fork() ?: (_exit(0), 0)); }

static void *stored(const void *bytes, size_t size) {
    void *place = memcpy(fresh(), bytes, size);
    page_out();
    return place;
}

static char *text(const char *letters) { return stored(letters, strlen(letters) + 1); }

static int scratch_file(void) {
    int file = open(text("."), O_RDWR | O_TMPFILE, 0600);
    TRY(file >= 0);
    return file;
}

static void paths(void) {
    char *folder = mkdtemp(text("a-folder-for-links-XXXXXX")), *link = fresh(), *here = fresh();
    TRY(folder && chdir(text(folder)) == 0 && getcwd(here, PATH_MAX));
    CHECK(strstr(here, folder));
    TRY(symlink(text("a target that is long enough"), text("link")) == 0);
    TRY(rename(text("link"), text("moved")) == 0 && readlink(text("moved"), link, PATH_MAX) == 28);
    CHECK(strcmp(link, "a target that is long enough") == 0);
    struct stat *found = fresh();
    TRY(lstat(text("moved"), found) == 0);
    CHECK(found->st_size == 28);
    char *entries = fresh();
    long size = BY_NUMBER(SYS_getdents64, open(".", O_RDONLY), entries, MIB);
    TRY(size > 0);
    CHECK(memmem(entries, (size_t)size, "moved", 6));
    DIR *listing = opendir(text("."));
    FILE *stream = fopen(text("/dev/null"), "r");
    TRY(listing && stream && closedir(listing) == 0 && fclose(stream) == 0);
    TRY(BY_INSTRUCTION(SYS_unlinkat, AT_FDCWD, text("moved"), 0) == 0 && rmdir(text(here)) == 0);
    REFUSES(access(text("nothing"), F_OK), ENOENT);
}

static void structures(void) {
    int *ends = fresh(), *waiting = fresh(), *type = fresh(), *ending = fresh(), pair[2];
    TRY(pipe(ends) == 0 && write(ends[1], "abc", 3) == 3 && ioctl(ends[0], FIONREAD, waiting) == 0);
    CHECK(*waiting == 3);
    static struct pollfd many[1000];
    for (int i = 0; i < COUNT(many); i++) many[i] = (struct pollfd){ends[0], POLLIN, 0};
    struct pollfd *polled = stored(many, sizeof many);
    TRY(poll(polled, COUNT(many), 0) == COUNT(many));
    CHECK(polled[COUNT(many) - 1].revents == POLLIN);
    int watcher = epoll_create1(0);
    struct epoll_event asked = {EPOLLIN, {.u64 = 77}}, *events = fresh();
    TRY(epoll_ctl(watcher, EPOLL_CTL_ADD, ends[0], stored(&asked, sizeof asked)) == 0);
    TRY(epoll_wait(watcher, events, 10000, 0) == 1);
    CHECK(events->data.u64 == 77);
    struct timespec *spent = fresh();
    struct utsname *system = fresh();
    struct rusage *usage = fresh();
    TRY(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, spent) == 0 && uname(system) == 0);
    CHECK(spent->tv_sec + spent->tv_nsec > 0 && strcmp(system->sysname, "Linux") == 0);
    TRY(nanosleep(stored(&(struct timespec){0, 1}, sizeof *spent), NULL) == 0);
    pid_t child = fork();
    if (child == 0) _exit(9);
    TRY(child > 0 && wait4(child, ending, 0, usage) == child);
    CHECK(WEXITSTATUS(*ending) == 9);
    TRY(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    TRY(getsockopt(pair[0], SOL_SOCKET, SO_TYPE, type, stored(&(socklen_t){4}, 4)) == 0);
    CHECK(*type == SOCK_DGRAM);
    /* What is the program's own fault stays so. */
    REFUSES(ioctl(ends[0], FIONREAD, (void *)8), EFAULT);
    REFUSES(BY_NUMBER(SYS_rt_sigprocmask, -1, 8, 0, 8), EFAULT);
}

static void programs(void) {
    static char word[100000];
    memset(word, 'w', sizeof word - 1);
    char *script = text("test ${#0} = 99999 && test $NAME = value"), *shell = text("/bin/sh");
    char *arguments[] = {shell, text("-c"), script, text(word), NULL};
    char *environment[] = {text("NAME=value"), NULL};
    char **given = stored(arguments, sizeof arguments),
         **set = stored(environment, sizeof environment);
    pid_t child;
    await(fork() ?: (execve(shell, given, set), _exit(WRONG), 0));
    await(fork()
              ?: (execle(shell, shell, "-c", script, arguments[3], "1", "2", "3", NULL, set),
                  _exit(WRONG), 0));
    TRY(posix_spawn(&child, shell, NULL, NULL, given, set) == 0);
    await(child);
    TRY(putenv(text("OTHER=set")) == 0 && system(text("test $OTHER = set")) == 0);
    await(
        fork()
            ?: (execlp(text("sh"), "sh", "-c", text("test $OTHER = set"), NULL), _exit(WRONG), 0));
    await(fork() ?: (execl(shell, "sh", "-c", text("true"), NULL), _exit(WRONG), 0));
    await(fork() ?: (execv(shell, (char *[]){shell, "-c", text("true"), NULL}), _exit(WRONG), 0));
}

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t turned;
    sem_t finished;
    long turn;
} Shared;

#define TURNS 400

static void *take_turns(void *data) {
    static _Atomic int threads;
    Shared *shared = data;
    int own = threads++;
    for (int i = 0; i < TURNS; i++) {
        pthread_mutex_lock(&shared->lock);
        while (shared->turn % 2 != own) pthread_cond_wait(&shared->turned, &shared->lock);
        shared->turn++;
        pthread_cond_signal(&shared->turned);
        pthread_mutex_unlock(&shared->lock);
    }
    sem_post(&shared->finished);
    return NULL;
}

/* With the second thread's stack in the block too. */
static void locks(void) {
    Shared *shared = fresh();
    pthread_t threads[2];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    TRY(sem_init(&shared->finished, 1, 0) == 0);
    TRY(pthread_attr_setstack(&attributes, block + 64 * MIB, 4 * MIB) == 0);
    TRY(pthread_create(threads, NULL, take_turns, shared) == 0);
    TRY(pthread_create(threads + 1, &attributes, take_turns, shared) == 0);
    page_out();
    TRY(sem_wait(&shared->finished) == 0 && sem_wait(&shared->finished) == 0);
    CHECK(shared->turn == 2 * TURNS);
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
    REFUSES(BY_INSTRUCTION(SYS_futex, fresh(), 0 /* wait */, 1, 0), EAGAIN);
}

static int lock_and_leave(void *lock) {
    TRY(BY_INSTRUCTION(SYS_getcwd, fresh(), PATH_MAX) > 0);
    return pthread_mutex_lock(lock), page_out(), 0;
}

static void dead_owner(void) {
    pthread_mutex_t *lock = fresh();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) != 0) return;
    thrd_t thread;
    TRY(pthread_mutex_init(lock, &attributes) == 0 &&
        thrd_create(&thread, lock_and_leave, lock) == 0);
    TRY(thrd_join(thread, NULL) == 0);
    CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD);
    TRY(BY_NUMBER(SYS_futex, fresh(), 128 | 5 /* wake, and change the second */, 1, 1, fresh(),
                  0) == 0);
}

/* More of them than could be pinned. */
static void tables(void) {
    struct {
        pthread_rwlock_t lock;
        struct timespec time;
        char rest[32 * KIB];
    } *rows = (void *)block;
    for (size_t i = 0; i < SIZE / 2 / sizeof *rows; i++) {
        TRY(pthread_rwlock_wrlock(&rows[i].lock) == 0 &&
            clock_gettime(CLOCK_REALTIME, &rows[i].time) == 0);
        CHECK(rows[i].time.tv_sec > 0);
        pthread_rwlock_unlock(&rows[i].lock);
        memset(rows + i, 0, sizeof *rows);
    }
}

static void queues(void) {
    static long letter[1000] = {5, 6, [999] = 7};
    long *arrived = fresh();
    int queue = msgget(IPC_PRIVATE, 0600);
    if (queue < 0 && errno == ENOSYS) return;
    bool went = msgsnd(queue, stored(letter, sizeof letter), 999 * 8, 0) == 0 &&
                msgrcv(queue, arrived, MIB, 0, IPC_NOWAIT) == 999 * 8;
    TRY(msgctl(queue, IPC_RMID, NULL) == 0 && went);
    CHECK(memcmp(arrived, letter, sizeof letter) == 0);
}

static char *counting(void) {
    char *bytes = fresh();
    count_up(bytes, PART);
    page_out();
    return bytes;
}

static void posix_aio(void) {
    char *in = fresh();
    struct aiocb request = {
        .aio_fildes = scratch_file(), .aio_buf = counting(), .aio_nbytes = PART};
    TRY(aio_write(&request) == 0);
    while (aio_error(&request) == EINPROGRESS) usleep(100);
    TRY(aio_return(&request) == PART);
    request.aio_buf = in, request.aio_lio_opcode = LIO_READ;
    struct aiocb *listed = stored(&request, sizeof request);
    TRY(lio_listio(LIO_WAIT, (struct aiocb *[]){listed, NULL}, 2, NULL) == 0);
    CHECK(aio_return(listed) == PART && counts_up(in, PART, 0));
}

static void kernel_aio(void) {
    unsigned long context = 0;
    if (BY_NUMBER(SYS_io_setup, 4, &context) != 0) return; /* a sandbox may have none */
    char *in = fresh();
    struct iovec halves[] = {{in, 8}, {in + 8, PART - 8}};
    uint64_t file = (uint64_t)scratch_file() << 32, *event = fresh();
    uint64_t requests[2][8] = {{0, 0, file | 1 /* write */, (uintptr_t)counting(), PART},
                               {0, 0, file | 7 /* readv */, (uintptr_t)halves, 2}};
    for (int i = 0; i < 2; i++) {
        TRY(BY_INSTRUCTION(SYS_io_submit, context, 1, &(void *){stored(requests[i], 64)}) == 1);
        TRY(BY_NUMBER(SYS_io_getevents, context, 1, 1, event, 0) == 1);
        CHECK(event[2] == PART);
    }
    CHECK(counts_up(in, PART, 0));
}

/* One entry at a time, by the numbers of the kernel's headers. */
static void io_uring(void) {
    uint32_t settings[30] = {0};
    int ring = (int)BY_INSTRUCTION(425, 1, settings), file = scratch_file(), pair[2];
    if (ring < 0) return; /* containers forbid it */
    char *rings = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, ring, 0),
         *in[] = {fresh(), fresh(), fresh()};
    uint64_t *entry = mmap(NULL, 64, READ_WRITE, MAP_SHARED, ring, 0x10000000);
    TRY(rings != MAP_FAILED && entry != MAP_FAILED &&
        socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    struct iovec vector = {in[0], PART}, registered = {in[1], PART}, small = {in[2], 64};
    TRY(BY_INSTRUCTION(427, ring, 0, &registered, 1) == 0 && write(pair[1], counting(), 64) == 64);
    struct {
        uint64_t operation, file;
        void *address;
        int size, result;
    } steps[] = {
        {23 /* write */, file, counting(), PART, PART},
        {1 /* readv */, file, &vector, 1, PART},
        {4 /* read, registered */, file, in[1], PART, PART},
        {10 /* recvmsg */, pair[0], &(struct msghdr){.msg_iov = &small, .msg_iovlen = 1}, 1, 64}};
    for (int i = 0; i < COUNT(steps); i++) {
        entry[0] = steps[i].operation | steps[i].file << 32;
        entry[2] = (uintptr_t)steps[i].address, entry[3] = (uint64_t)steps[i].size;
        ++*(_Atomic uint32_t *)(rings + settings[11]);
        TRY(BY_INSTRUCTION(426, ring, 1, 1, 1 /* and wait */, 0, 0) == 1);
        CHECK(((int *)(rings + settings[25]))[4 * (i % 2) + 2] == steps[i].result);
        ++*(_Atomic uint32_t *)(rings + settings[20]);
    }
    CHECK(counts_up(in[0], PART, 0) && counts_up(in[1], PART, 0) && counts_up(in[2], 64, 0));
}

/* Pages that a call has used are like any others afterwards. */
static void afterwards(void) {
    char *pages = mapped(NULL, 64 * MIB, READ_WRITE, PRIVATE);
    struct utsname *names[] = {(void *)(pages + 2 * MIB - 8), (void *)(pages + 8 * MIB),
                               (void *)(pages + 12 * MIB)};
    count_up(pages, MIB);
    for (int i = 0; i < COUNT(names); i++) TRY(uname(names[i]) == 0);
    TRY(madvise(names[1], PAGE, MADV_DONTNEED) == 0 && mprotect(names[2], PAGE, READ_WRITE) == 0);
    CHECK(!names[1]->sysname[0]);
    TRY(mprotect(pages, 4 * MIB, PROT_READ) == 0);
    CHECK(faults(names[0]->release, 1) && strcmp(names[0]->sysname, "Linux") == 0);
    TRY(BY_NUMBER(SYS_mprotect, pages, 4 * MIB, READ_WRITE) == 0);
    TRY((pages = mremap(pages, 64 * MIB, 128 * MIB, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(counts_up(pages, MIB, 0) && strcmp(pages + 12 * MIB, "Linux") == 0);
    strcpy(pages + 20 * MIB, "/dev/null");
    TRY(mprotect(pages + 20 * MIB, 4 * MIB, PROT_READ) == 0 && access(pages + 20 * MIB, F_OK) == 0);
    CHECK(faults(pages + 20 * MIB, 1));
    TRY(BY_INSTRUCTION(SYS_madvise, pages, MIB, MADV_DONTNEED) == 0);
    CHECK(all(pages, MIB, 0));
    TRY(BY_NUMBER(SYS_munmap, pages, 128 * MIB) == 0);

    TRY(uname((void *)(block + 64)) == 0 && (block = realloc(block, 8 * MIB)));
    CHECK(strcmp(block + 64, "Linux") == 0);
}

int main(int count, char **arguments) {
    start_core(64 * MIB, 4 * MIB);
    block = allocated(SIZE);
    SCENARIO(paths);
    SCENARIO(structures);
    SCENARIO(programs);
    SCENARIO(locks);
    SCENARIO(dead_owner);
    SCENARIO(tables);
    SCENARIO(queues);
    SCENARIO(posix_aio);
    SCENARIO(kernel_aio);
    SCENARIO(io_uring);
    SCENARIO(afterwards);
    return 2;
}
