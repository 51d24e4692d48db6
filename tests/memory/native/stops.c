/* Calls that cannot work on mocked memory. Each must stop the process, with the core's message. */
#include <aio.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "driver.h"
#include "probes.h"
#include "raw_calls.h"

#define SIZE GIB

static char *block;

static int scratch_file(int flags) { return open(".", O_RDWR | O_TMPFILE | flags, 0600); }

static void inner_pointer(void) {
    struct sock_fprog program = {1, (void *)block};
    setsockopt(socket(AF_UNIX, SOCK_DGRAM, 0), SOL_SOCKET, SO_ATTACH_FILTER, &program,
               sizeof program);
}

static void unlisted_call(void) { BY_INSTRUCTION(SYS_get_robust_list, 0, block, block + 8); }

static void too_much_at_once(void) {
    aio_read(&(struct aiocb){.aio_fildes = scratch_file(0), .aio_buf = block, .aio_nbytes = SIZE});
}

static void polled_ring(void) { BY_NUMBER(425, 1, ((uint32_t[30]){0, 0, 2})); }

static void older_polled_ring(void) {
    free(block);
    polled_ring();
    block = allocated(SIZE);
}

static void other_writer(void) {
    int file = scratch_file(O_APPEND);
    for (pid_t parent = getpid(), child = fork(); child == 0; usleep(50))
        if (write(file, "x", 1) != 1 || getppid() != parent) _exit(0);
    for (int i = 0; i < 100; i++)
        TRY(ftruncate(file, 0) == 0 && write(file, block, 32 * MIB) == 32 * MIB);
}

int main(int count, char **arguments) {
    start_core(64 * MIB, 4 * MIB);
    block = allocated(SIZE);
    SCENARIO(inner_pointer);
    SCENARIO(unlisted_call);
    SCENARIO(too_much_at_once);
    SCENARIO(polled_ring);
    SCENARIO(older_polled_ring);
    SCENARIO(other_writer);
    return 2;
}
