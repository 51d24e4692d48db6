/* A process's mappings, as the system lists them. */
#ifndef LT_LINUX_MAPS_H
#define LT_LINUX_MAPS_H

#include <sys/types.h>

#include "core.h"

typedef struct {
    unsigned long start, end, offset, inode;
    char mode[5];
    const char *path;
} MapLine;

/* Goes on until `visit` returns true, and says whether it did. A `process` of 0 is this one. */
bool find_mapping(pid_t process, bool (*visit)(const MapLine *, void *), void *data);
/* Whether the range is private, anonymous, readable and writable. */
bool is_plain_memory(const void *address, size_t size);

#endif
