/* If the frames' descriptor came to name another file, the pager would write into that file. */
#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hooks.h"
#include "os.h"

#define FIRST_KEPT 768 /* above the numbers that programs choose, and below the usual limit */
#define MOST_KEPT 4096

static bool kept[MOST_KEPT];

static bool is_kept(int descriptor) { return (unsigned)descriptor < MOST_KEPT && kept[descriptor]; }

int descriptor_keep(int descriptor) {
    struct rlimit limit;
    if (descriptor < 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0) return descriptor;
    int first = limit.rlim_cur < 1024 ? (int)limit.rlim_cur / 4 * 3 : FIRST_KEPT;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, first);
    if (moved >= 0) close(descriptor);
    else fcntl(moved = descriptor, F_SETFD, FD_CLOEXEC);
    if (moved < MOST_KEPT) kept[moved] = true;
    return moved;
}

void descriptor_close(int descriptor) {
    if (is_kept(descriptor)) kept[descriptor] = false;
    close(descriptor);
}

static int refuse(int error) {
    errno = error;
    return -1;
}

static int hooked_close(int descriptor) {
    return is_kept(descriptor) ? refuse(EBADF) : close(descriptor);
}

static int hooked_dup2(int from, int to) { return is_kept(to) ? refuse(EBUSY) : dup2(from, to); }

static int hooked_dup3(int from, int to, int flags) {
    return is_kept(to) ? refuse(EBUSY) : dup3(from, to, flags);
}

/* Older C libraries lack the function, and older headers the number. */
static int close_between(unsigned first, unsigned last, int flags) {
#ifdef SYS_close_range
    return (int)syscall(SYS_close_range, first, last, flags);
#else
    (void)first, (void)last, (void)flags;
    return refuse(ENOSYS);
#endif
}

static int hooked_close_range(unsigned first, unsigned last, int flags) {
    for (unsigned each = first; each <= last && each < MOST_KEPT; each++) {
        if (!kept[each]) continue;
        if (each > first && close_between(first, each - 1, flags) != 0) return -1;
        if (each == last) return 0;
        first = each + 1;
    }
    return close_between(first, last, flags);
}

static void hooked_closefrom(int first) {
    if (first < 0) first = 0;
    if (hooked_close_range((unsigned)first, UINT_MAX, 0) == 0) return;
    for (int end = getdtablesize(); first < end; first++) hooked_close(first);
}

int install_descriptor_hooks(void) {
    static const Hook hooks[] = {HOOK(close), HOOK(close_range), HOOK(closefrom), HOOK(dup2),
                                 HOOK(dup3)};
    return os_redirect(hooks, COUNT(hooks));
}
