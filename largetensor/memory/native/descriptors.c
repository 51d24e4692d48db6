#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FIRST_KEPT 768 /* above the numbers that programs choose, and below the usual limit */

static _Atomic bool kept[MOST_KEPT];

bool descriptor_is_kept(int descriptor) {
    return (unsigned)descriptor < MOST_KEPT && kept[descriptor];
}

int descriptor_keep(int descriptor) {
    if (descriptor < 0) return descriptor;
    struct rlimit limit;
    bool is_low = getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < 1024;
    int first = is_low ? (int)limit.rlim_cur / 4 * 3 : FIRST_KEPT;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, first);
    if (moved >= 0) close(descriptor);
    else moved = descriptor;
    if (moved < MOST_KEPT) kept[moved] = true;
    return moved;
}

void descriptor_close(int descriptor) {
    if (descriptor_is_kept(descriptor)) kept[descriptor] = false;
    close(descriptor);
}

/* The name is unguessable and new, and the file only its user's, so the folder may be shared. */
int descriptor_of_temporary_file(void) {
    static char path[sizeof settings.folder + 32];
    strcat(strcpy(path, settings.folder), "/largetensor-XXXXXX");
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) unlink(path);
    return descriptor_keep(descriptor);
}

int descriptor_write(int descriptor, const void *data, int64_t size, int64_t offset) {
    ssize_t written = pwrite(descriptor, data, (size_t)size, offset);
    return written == size ? 0 : written < 0 ? errno : ENOSPC;
}
