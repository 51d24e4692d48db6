#include "spill.h"

#include <errno.h>
#include <unistd.h>

#include "descriptors.h"
#include "os.h"
#include "store.h"

typedef struct {
    int descriptor;
    int64_t references;
    int64_t size;
} SpillFile;

typedef struct {
    SpillFile *file;
    int64_t offset;
} Extent;

static SpillFile *writable_file;
static int last_error;

int spill_error(void) { return last_error; }

static SpillFile *open_file(void) {
    int descriptor = descriptor_of_temporary_file();
    if (descriptor < 0) return NULL;
    SpillFile *file = store_allocate(sizeof *file);
    file->descriptor = descriptor;
    return file;
}

static void close_if_unused(SpillFile *file) {
    if (file->references > 0) return;
    if (file == writable_file) writable_file = NULL;
    descriptor_close(file->descriptor);
    store_free(file, sizeof *file);
}

Form *spill_write(const uint8_t *data, int64_t size) {
    last_error = 0;
    if (status->spilled_bytes + size > settings.spill_limit) return NULL;
    if (!writable_file && !(writable_file = open_file())) {
        last_error = errno;
        return NULL;
    }
    SpillFile *file = writable_file;
    if ((last_error = descriptor_write(file->descriptor, data, size, file->size))) {
        close_if_unused(file);
        return NULL;
    }
    Form *form = form_new(FORM_SPILLED, size, sizeof(Extent));
    form->one_off = true;
    *(Extent *)form->data = (Extent){file, file->size};
    file->references++;
    file->size += size;
    status->spilled_bytes += size;
    return form;
}

void spill_read(const Form *form, int64_t position, uint8_t *out, int64_t size) {
    const Extent *extent = (const Extent *)form->data;
    ssize_t got = pread(extent->file->descriptor, out, (size_t)size, extent->offset + position);
    if (got != size) core_stop(STOP_SYSTEM, got < 0 ? errno : EIO);
}

void spill_release(const Form *form) {
    const Extent *extent = (const Extent *)form->data;
    if (extent->file == writable_file)
        os_release_file_range(writable_file->descriptor, extent->offset, form->period);
    status->spilled_bytes -= form->period;
    extent->file->references--;
    close_if_unused(extent->file);
}

void spill_before_fork(void) { writable_file = NULL; }
