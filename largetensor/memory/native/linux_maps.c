#include "linux_maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool find_mapping(pid_t process, bool (*visit)(const MapLine *, void *), void *data) {
    char path[32], *text = NULL;
    snprintf(path, sizeof path, process ? "/proc/%d/maps" : "/proc/self/maps", process);
    FILE *maps = fopen(path, "re");
    if (!maps) return false;
    bool found = false;
    for (size_t room = 0; !found && getline(&text, &room, maps) > 0;) {
        MapLine line;
        int path_at = 0;
        sscanf(text, "%lx-%lx %4s %lx %*s %lu %n", &line.start, &line.end, line.mode, &line.offset,
               &line.inode, &path_at);
        line.path = text + path_at;
        found = path_at && visit(&line, data);
    }
    free(text);
    fclose(maps);
    return found;
}

static bool holds_plainly(const MapLine *line, void *data) {
    const MapLine *range = data;
    return line->start <= range->start && range->end <= line->end && !line->inode &&
           strcmp(line->mode, "rw-p") == 0;
}

bool is_plain_memory(const void *address, size_t size) {
    MapLine range = {.start = (uintptr_t)address, .end = (uintptr_t)address + size};
    return find_mapping(0, holds_plainly, &range);
}
