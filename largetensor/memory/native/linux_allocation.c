/* The hooks of malloc and its kin. */
#include <errno.h>

#include "allocation.h"
#include "linux_hooks.h"

static void *hooked_malloc(size_t size) {
    bool untouched = settings.transparent && size < LEAST_SLOT && size < (size_t)settings.threshold;
    return untouched ? malloc(size) : block_allocate(size, CALLER);
}

static void *hooked_calloc(size_t count, size_t item) { return block_zeroed(count, item, CALLER); }
static void *hooked_realloc(void *block, size_t size) { return block_resize(block, size, CALLER); }

static bool regions_have_alignment(size_t alignment) {
    return alignment >= sizeof(void *) && alignment <= GRANULE && !(alignment & (alignment - 1));
}

static int allocate_aligned(void **result, size_t alignment, size_t size, const void *caller) {
    if (!block_is_large(size, caller) || !regions_have_alignment(alignment)) {
        bool may_share = regions_have_alignment(alignment) && alignment <= SLOT_ALIGNMENT;
        void *shared = may_share ? block_shared(size, caller) : NULL;
        if (shared) *result = shared;
        int error = shared ? 0 : posix_memalign(result, alignment, size);
        if (!error) block_poisoned(*result, size);
        return error;
    }
    void *memory = block_mocked(size, settings.poison, (int64_t)alignment);
    if (memory) *result = memory;
    return memory ? 0 : ENOMEM;
}

static int hooked_posix_memalign(void **result, size_t alignment, size_t size) {
    return allocate_aligned(result, alignment, size, CALLER);
}

static void *hooked_aligned_alloc(size_t alignment, size_t size) {
    bool is_large = block_is_large(size, CALLER);
    if (!regions_have_alignment(alignment))
        return block_poisoned(aligned_alloc(alignment, size), size);
    if (is_large) return block_mocked(size, settings.poison, (int64_t)alignment);
    void *shared = alignment <= SLOT_ALIGNMENT ? block_shared(size, CALLER) : NULL;
    return block_poisoned(shared ? shared : aligned_alloc(alignment, size), size);
}

static void *hooked_memalign(size_t alignment, size_t size) {
    size_t power = sizeof(void *);
    while (power < alignment && power <= SIZE_MAX / 2) power *= 2;
    void *memory = NULL;
    int error = allocate_aligned(&memory, power, size, CALLER);
    if (error) errno = error;
    return memory;
}

#define hooked_free block_free
#define hooked_malloc_usable_size block_size

int install_allocation_hooks(void) {
    /* Whatever takes pointers back comes first. Where aligned_alloc is an alias of memalign,
     * the more lenient of the two must win. */
    static const Hook hooks[] = {
        HOOK(free),   HOOK(realloc),        HOOK(malloc_usable_size), HOOK(malloc),
        HOOK(calloc), HOOK(posix_memalign), HOOK(memalign),           HOOK(aligned_alloc),
    };
    return redirect(hooks, COUNT(hooks));
}
