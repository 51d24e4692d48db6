/* If the frames' descriptor came to name another file, the pager would write into that file. */
#include <errno.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descriptors.h"
#include "linux_hooks.h"

static int refuse(int error) {
    errno = error;
    return -1;
}

static int hooked_close(int descriptor) {
    return descriptor_is_kept(descriptor) ? refuse(EBADF) : close(descriptor);
}

static int hooked_dup2(int from, int to) {
    return descriptor_is_kept(to) ? refuse(EBUSY) : dup2(from, to);
}

static int hooked_dup3(int from, int to, int flags) {
    return descriptor_is_kept(to) ? refuse(EBUSY) : dup3(from, to, flags);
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
        if (!descriptor_is_kept((int)each)) continue;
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
    return redirect(hooks, COUNT(hooks));
}
