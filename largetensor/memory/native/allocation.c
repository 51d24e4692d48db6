/* The allocator's hooks: large requests become regions, and the rest go to the real allocator. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "os.h"
#include "pager.h"

/* The C library hands its own buffers to system calls that no hook sees. */
#define LIBC_THRESHOLD (64 * MIB)
#define GUARD_PER_BYTE 64
#define CALLER __builtin_return_address(0)

Region *allocate_region(int64_t size, View initial, int64_t guard) {
    sigset_t saved;
    core_lock(&saved);
    Region *region = region_create(size, initial, guard);
    core_note_peak();
    core_unlock(&saved);
    return region;
}

/* Not inline, or every free would pay for its stack frame. */
__attribute__((noinline)) void free_region(Region *region) {
    sigset_t saved;
    int saved_errno = errno;
    core_lock(&saved);
    pager_discard(region);
    region_destroy(region);
    if (settings.preloaded) pager_release_surplus(); /* a command never calls lt_trim */
    core_unlock(&saved);
    errno = saved_errno;
}

static bool is_large(size_t size, const void *caller) {
    size_t threshold = (size_t)settings.threshold;
    if (threshold && size > (size_t)status->largest_allocation && size <= INT64_MAX)
        status->largest_allocation = (int64_t)size;
    return threshold && size >= threshold && (size >= LIBC_THRESHOLD || !os_inside_libc(caller));
}

static Region *filled_region(int64_t size, int64_t filler) {
    View initial = {form_of_bytes(&(uint8_t){(uint8_t)filler}, 1), 0};
    int64_t guard = min64(size, WIDEST_GUARD / GUARD_PER_BYTE) * GUARD_PER_BYTE;
    Region *region = region_create(size, initial, guard);
    form_release(initial.form);
    return region;
}

Region *allocate_mapping(int64_t size, SpanState state) {
    if (start_pager() != 0) return NULL;
    sigset_t saved;
    core_lock(&saved);
    Region *region = filled_region(size, 0);
    if (region) region->is_mapping = true;
    if (region && state != SPAN_WRITABLE) spans_set(region, 0, region->length, state);
    core_note_peak();
    core_unlock(&saved);
    return region;
}

static void *mock(size_t request, int64_t filler) {
    int64_t size = request > INT64_MAX ? INT64_MAX : (int64_t)request;
    int error = start_pager();
    sigset_t saved;
    core_lock(&saved);
    if (error) {
        errno = error;
        core_stop(STOP_SYSTEM);
    }
    Region *region = filled_region(size, filler);
    if (!region) status->refused_bytes = size;
    core_note_peak();
    core_unlock(&saved);
    if (!region) errno = ENOMEM;
    return region ? region->base : NULL;
}

/* Else a small output could inherit the right answer from memory that was freed. */
static void *poisoned(void *memory, size_t size) {
    bool wanted = memory && settings.threshold && !settings.transparent;
    return wanted ? memset(memory, (int)settings.poison, size) : memory;
}

static void *allocate(size_t size, const void *caller) {
    return is_large(size, caller) ? mock(size, settings.poison) : poisoned(malloc(size), size);
}

static void *hooked_malloc(size_t size) {
    bool untouched = settings.transparent && size < (size_t)settings.threshold;
    return untouched ? malloc(size) : allocate(size, CALLER);
}

static void *hooked_calloc(size_t count, size_t item) {
    size_t size;
    bool large = !__builtin_mul_overflow(count, item, &size) && is_large(size, CALLER);
    return large ? mock(size, 0) : calloc(count, item);
}

static bool regions_have_alignment(size_t alignment) {
    return alignment >= sizeof(void *) && alignment <= GIB && !(alignment & (alignment - 1));
}

static int hooked_posix_memalign(void **result, size_t alignment, size_t size) {
    if (!is_large(size, CALLER) || !regions_have_alignment(alignment)) {
        int error = posix_memalign(result, alignment, size);
        if (!error) poisoned(*result, size);
        return error;
    }
    void *memory = mock(size, settings.poison);
    if (memory) *result = memory;
    return memory ? 0 : ENOMEM;
}

static void *hooked_aligned_alloc(size_t alignment, size_t size) {
    if (is_large(size, CALLER) && regions_have_alignment(alignment))
        return mock(size, settings.poison);
    return poisoned(aligned_alloc(alignment, size), size);
}

static void *hooked_memalign(size_t alignment, size_t size) {
    size_t power = sizeof(void *);
    while (power < alignment && power <= SIZE_MAX / 2) power *= 2;
    void *memory = NULL;
    int error = hooked_posix_memalign(&memory, power, size);
    if (error) errno = error;
    return memory;
}

/* Any other pointer into a region is the program's bug, and the real allocator will say so. */
static Region *region_starting_at(const void *pointer) {
    Region *region = region_at(pointer);
    return region && region->base == pointer && !region->is_mapping ? region : NULL;
}

static void hooked_free(void *pointer) {
    Region *region = region_starting_at(pointer);
    if (region) free_region(region);
    else free(pointer);
}

static size_t hooked_malloc_usable_size(void *pointer) {
    Region *region = region_starting_at(pointer);
    return region ? (size_t)region->size : os_allocation_size(pointer);
}

/* Shares the stored forms of the whole chunks among `size` bytes, and says how many bytes. */
static int64_t share_chunks(Region *from, Region *to, int64_t size) {
    sigset_t saved;
    core_lock(&saved);
    pager_flush(from);
    region_rechunk(to, from->chunk);
    int64_t shared = size - size % from->chunk;
    for (int64_t offset = 0; offset < shared; offset += from->chunk)
        region_set_view(to, offset, view_retain(region_view(from, offset)));
    region_move_touched(from, to);
    to->written = true;
    core_unlock(&saved);
    return shared;
}

static void *hooked_realloc(void *pointer, size_t size) {
    if (!pointer) return allocate(size, CALLER);
    Region *old = region_starting_at(pointer);
    if (!old && !is_large(size, CALLER)) return realloc(pointer, size);
    if (size == 0) {
        hooked_free(pointer);
        return NULL;
    }
    /* A region stays one while it is large, even once new allocations are no longer mocked. */
    bool large = !old || size >= HUGE_CHUNK;
    uint8_t *memory = large ? mock(size, settings.poison) : malloc(size);
    if (!memory) return NULL;
    int64_t kept = min64((int64_t)size, (int64_t)hooked_malloc_usable_size(pointer));
    bool can_share = old && large && old->length >= HUGE_CHUNK && !old->spans;
    int64_t shared = can_share ? share_chunks(old, region_at(memory), kept) : 0;
    memcpy(memory + shared, (uint8_t *)pointer + shared, (size_t)(kept - shared));
    hooked_free(pointer);
    return memory;
}

int install_allocation_hooks(void) {
    /* Whatever takes pointers back comes first. Where aligned_alloc is an alias of memalign,
     * the more lenient of the two must win. */
    static const Hook hooks[] = {
        HOOK(free),   HOOK(realloc),        HOOK(malloc_usable_size), HOOK(malloc),
        HOOK(calloc), HOOK(posix_memalign), HOOK(memalign),           HOOK(aligned_alloc),
    };
    return os_redirect(hooks, COUNT(hooks));
}
