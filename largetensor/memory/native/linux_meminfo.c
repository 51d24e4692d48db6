/* Hands a program another file when it asks the system how much memory is free. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "linux_hooks.h"
#include "linux_pins.h"

static char stand_in[PATH_MAX];

static const char *redirected(const char *path) {
    pin("open", path, PIN_SMALL);
    bool asks = path && strcmp(path, "/proc/meminfo") == 0;
    return asks && access(stand_in, R_OK) == 0 ? stand_in : path;
}

static mode_t mode_among(va_list rest, int flags) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

static int hooked_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return open(redirected(path), flags, mode);
}

static FILE *hooked_fopen(const char *path, const char *mode) {
    return fopen(redirected(path), mode);
}

#define hooked_open64 hooked_open
#define hooked_fopen64 hooked_fopen

int install_memory_report_hooks(const char *report) {
    static const Hook hooks[] = {HOOK(open), HOOK(open64), HOOK(fopen), HOOK(fopen64)};
    snprintf(stand_in, sizeof stand_in, "%s", report);
    return redirect(hooks, COUNT(hooks));
}
