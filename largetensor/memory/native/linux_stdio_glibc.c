/* glibc's streams call the system by themselves, with their own buffer or with the caller's. */
#include <stdio.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "region.h"

#ifdef __GLIBC__
/* Every form of stdio gets there through these two, which it finds in tables. */
ssize_t _IO_file_read(FILE *stream, void *bytes, ssize_t size);
ssize_t _IO_file_write(FILE *stream, const void *bytes, ssize_t size);

static ssize_t read_for_stream(FILE *stream, void *bytes, ssize_t size) {
    if (!region_at(bytes)) return _IO_file_read(stream, bytes, size);
    return hooked_read(stream->_fileno, bytes, (size_t)size);
}

static ssize_t write_for_stream(FILE *stream, const void *bytes, ssize_t size) {
    if (!region_at(bytes)) return _IO_file_write(stream, bytes, size);
    ssize_t done = 0, moved = 0;
    for (; done < size; done += moved) {
        moved = hooked_write(stream->_fileno, (const char *)bytes + done, (size_t)(size - done));
        if (moved < 0) break;
    }
    if (moved < 0) stream->_flags |= _IO_ERR_SEEN;
    if (stream->_offset >= 0) stream->_offset += done;
    return done;
}

int install_stdio_hooks(void) {
    int error =
        redirect_in_libc_tables((void (*)(void))_IO_file_read, (void (*)(void))read_for_stream);
    if (error) return error;
    return redirect_in_libc_tables((void (*)(void))_IO_file_write,
                                   (void (*)(void))write_for_stream);
}
#endif
