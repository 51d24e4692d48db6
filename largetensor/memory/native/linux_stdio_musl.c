/* musl's streams call the system directly, so each call that passes memory on has a hook. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_transfer.h"

#ifndef __GLIBC__
static ssize_t move_stream(Transfer *how, const struct iovec *parts, int count) {
    size_t done = 0;
    for (int i = 0; i < count; i++) {
        void *bytes = parts[i].iov_base;
        size_t size = parts[i].iov_len;
        size_t moved = how->outward ? fwrite(bytes, 1, size, how->context)
                                    : fread(bytes, 1, size, how->context);
        done += moved;
        if (moved < size) return done ? (ssize_t)done : -1;
    }
    return (ssize_t)done;
}

/* A stream goes on where one call of the system would stop. */
static size_t transfer_items(bool outward, const char *bytes, size_t item, size_t count,
                             FILE *stream) {
    Transfer how = {.name = "stdio",
                    .move = move_stream,
                    .outward = outward,
                    .descriptor = -1,
                    .context = stream};
    size_t done = 0;
    flockfile(stream);
    for (size_t size = item * count; done < size;) {
        size_t asked = (size_t)min64((int64_t)(size - done), GIB);
        ssize_t moved = transfer_bytes(how, bytes + done, asked);
        if (moved > 0) done += (size_t)moved;
        if (moved != (ssize_t)asked) break;
    }
    funlockfile(stream);
    return item ? done / item : 0;
}

static size_t hooked_fread(void *bytes, size_t item, size_t count, FILE *stream) {
    if (!region_at(bytes)) return fread(bytes, item, count, stream);
    return transfer_items(false, bytes, item, count, stream);
}

static size_t hooked_fwrite(const void *bytes, size_t item, size_t count, FILE *stream) {
    if (!region_at(bytes)) return fwrite(bytes, item, count, stream);
    return transfer_items(true, bytes, item, count, stream);
}

static int hooked_fputs(const char *text, FILE *stream) {
    size_t size = strlen(text);
    return hooked_fwrite(text, 1, size, stream) == size ? 0 : EOF;
}

static int hooked_puts(const char *text) {
    if (!region_at(text)) return puts(text);
    return hooked_fputs(text, stdout) == EOF || putchar('\n') == EOF ? EOF : 0;
}

static ssize_t write_to_stream(void *stream, const char *bytes, size_t size) {
    return hooked_fwrite(bytes, 1, size, stream) == size ? (ssize_t)size : -1;
}

static ssize_t write_to_descriptor(void *descriptor, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t moved = hooked_write(*(int *)descriptor, bytes + done, size - done);
        if (moved < 0) return -1;
        done += (size_t)moved;
    }
    return (ssize_t)size;
}

/* Any argument may be a mocked string, and a stream of our own sees each. */
static int print_through(ssize_t (*writer)(void *, const char *, size_t), void *target,
                         const char *format, va_list values) {
    FILE *relay = fopencookie(target, "w", (cookie_io_functions_t){.write = writer});
    if (!relay) return -1;
    int printed = vfprintf(relay, format, values);
    return fclose(relay) == 0 ? printed : -1;
}

static int hooked_vfprintf(FILE *stream, const char *format, va_list values) {
    if (!any_region()) return vfprintf(stream, format, values);
    flockfile(stream);
    int printed = print_through(write_to_stream, stream, format, values);
    funlockfile(stream);
    return printed;
}

static int hooked_vdprintf(int descriptor, const char *format, va_list values) {
    if (!any_region()) return vdprintf(descriptor, format, values);
    return print_through(write_to_descriptor, &descriptor, format, values);
}

static int hooked_vprintf(const char *format, va_list values) {
    return hooked_vfprintf(stdout, format, values);
}

#define RETURN_WITH_VALUES(call)                                                                   \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    int printed = call;                                                                            \
    va_end(values);                                                                                \
    return printed

static int hooked_printf(const char *format, ...) {
    RETURN_WITH_VALUES(hooked_vprintf(format, values));
}

static int hooked_fprintf(FILE *stream, const char *format, ...) {
    RETURN_WITH_VALUES(hooked_vfprintf(stream, format, values));
}

static int hooked_dprintf(int descriptor, const char *format, ...) {
    RETURN_WITH_VALUES(hooked_vdprintf(descriptor, format, values));
}

static int hooked_setvbuf(FILE *stream, char *buffer, int mode, size_t size) {
    pin("setvbuf", buffer, size);
    return setvbuf(stream, buffer, mode, size);
}

static void hooked_setbuffer(FILE *stream, char *buffer, size_t size) {
    hooked_setvbuf(stream, buffer, buffer ? _IOFBF : _IONBF, size);
}

static void hooked_setbuf(FILE *stream, char *buffer) { hooked_setbuffer(stream, buffer, BUFSIZ); }

int install_stdio_hooks(void) {
    static const Hook hooks[] = {
        HOOK(fread),
        HOOK(fwrite),
        HOOK(fputs),
        HOOK(puts),
        HOOK(printf),
        HOOK(fprintf),
        HOOK(dprintf),
        HOOK(vprintf),
        HOOK(vfprintf),
        HOOK(vdprintf),
        HOOK(setvbuf),
        HOOK(setbuffer),
        HOOK(setbuf),
        ALIAS(fread_unlocked, fread),
        ALIAS(fwrite_unlocked, fwrite),
        ALIAS(fputs_unlocked, fputs),
    };
    return redirect(hooks, COUNT(hooks));
}
#endif
