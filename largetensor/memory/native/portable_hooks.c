/* The portable core patches nothing and is never preloaded. NumPy asks it for memory instead. */
#include "allocation.h"
#include "os.h"
#include "preload.h"

/* NumPy's PyDataMem_Handler, in version 1. */
typedef struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*zeroed)(void *context, size_t count, size_t item);
    void *(*resize)(void *context, void *block, size_t size);
    void (*release)(void *context, void *block, size_t size);
} NumpyHandler;

#define UNUSED __attribute__((unused))

static void *allocate(UNUSED void *context, size_t size) { return block_allocate(size, NULL); }

static void *zeroed(UNUSED void *context, size_t count, size_t item) {
    return block_zeroed(count, item, NULL);
}

static void *resize(UNUSED void *context, void *block, size_t size) {
    return block_resize(block, size, NULL);
}

static void release(UNUSED void *context, void *block, UNUSED size_t size) { block_free(block); }

EXPORT const NumpyHandler lt_numpy_handler = {"largetensor", 1,      NULL,   allocate,
                                              zeroed,        resize, release};
/* A capsule does not copy its name, and arrays may outlive every Python object. */
EXPORT const char lt_numpy_capsule_name[] = "mem_handler";

bool os_inside_libc(UNUSED const void *code) { return false; }
int os_install_signal_hooks(void) { return 0; }
int os_install_hooks(void) { return 0; }
void os_after_fork(void) {}
void os_note_region(void) {}
void os_read_clock(clockid_t clock, struct timespec *now) { clock_gettime(clock, now); }

void preload_amend_settings(void) {}
void preload_share_status(void) {}
void preload_after_fork(void) {}
void preload_resign(void) {}
