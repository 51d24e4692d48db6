/* The hooks of mmap and its kin: large private anonymous mappings become regions. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocation.h"
#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_maps.h"
#include "linux_masks.h"
#include "linux_pages.h"
#include "pager.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

/* Smaller mappings are often stacks, scratch space, or heaps whose objects go to system calls. */
#define LEAST_MAPPING (64 * MIB)
/* So are the small parts of a reservation that a program opens one by one. */
#define LEAST_COMMIT (4 * MIB)

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE_ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define HARMLESS_FLAGS (MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK | MAP_LOCKED)
#define PLACING_FLAGS (MAP_FIXED | MAP_FIXED_NOREPLACE)

static int64_t whole_pages(size_t size) {
    return round_up(size > LARGEST_REGION ? 2 * LARGEST_REGION : (int64_t)size, getpagesize());
}

static bool is_aligned(const void *address) {
    return !((uintptr_t)address % (size_t)getpagesize());
}

/* No region where the system should answer: the range is not mocked, or not valid. */
static Pages pages_at(const void *address, size_t size) {
    Region *region = region_at(address);
    int64_t offset = region ? (const uint8_t *)address - region->base : -1;
    if (offset < 0 || offset >= region->length || !size || !is_aligned(address)) return (Pages){0};
    return (Pages){region, offset, min64(whole_pages(size), region->length - offset)};
}

static SpanState state_for(int protection) {
    return protection & PROT_WRITE ? SPAN_WRITABLE : protection ? SPAN_READ_ONLY : SPAN_NO_ACCESS;
}

static bool can_be_paged(int protection, int flags) {
    return !(protection & ~READ_WRITE) && (flags & ~HARMLESS_FLAGS) == PRIVATE_ANONYMOUS;
}

/* The arenas of malloc itself stay real: its large blocks are caught before they get there. */
static bool is_large(size_t size, const void *caller) {
    return settings.threshold && whole_pages(size) >= max64(settings.threshold, LEAST_MAPPING) &&
           !is_inside_allocator(caller);
}

static int failure(int error) { return error ? (errno = error, -1) : 0; }

static void *map_failure(int error) {
    errno = error;
    return MAP_FAILED;
}

static void *map_over(Pages pages, size_t size, int protection, int flags, int file, off_t at) {
    void *address = pages_address(pages);
    bool paged = can_be_paged(protection, flags & ~PLACING_FLAGS) &&
                 (protection == PROT_NONE || pages.size >= LEAST_COMMIT);
    SpanState state;
    bool vacant = pages_first_span(pages, &state).size == pages.size && state == SPAN_UNMAPPED;
    if (flags & MAP_FIXED_NOREPLACE && !vacant) return map_failure(EEXIST);
    if (whole_pages(size) > pages.size) return map_failure(ENOMEM);
    if (paged) {
        pages_reset(pages, state_for(protection));
        return address;
    }
    pager_evict_range(pages.region, pages.offset, pages.size);
    if (mmap(address, size, protection, (flags & ~PLACING_FLAGS) | MAP_FIXED, file, at) != address)
        return MAP_FAILED;
    spans_set(pages.region, pages.offset, pages.size, SPAN_REAL);
    pages_clear(pages);
    return address;
}

static void *map(void *address, size_t size, int protection, int flags, int file, off_t at,
                 const void *caller) {
    Pages pages = pages_at(address, size);
    if (pages.region && flags & PLACING_FLAGS) {
        sigset_t saved;
        core_lock(&saved);
        address = map_over(pages, size, protection, flags, file, at);
        core_unlock(&saved);
        return address;
    }
    Region *region = can_be_paged(protection, flags) && is_large(size, caller)
                         ? allocate_mapping(whole_pages(size), state_for(protection))
                         : NULL;
    return region ? region->base : mmap(address, size, protection, flags, file, at);
}

/* The size tells an overflow from a shortage. */
static void *noting_refusal(void *mapping, size_t size) {
    if (mapping == MAP_FAILED && errno == ENOMEM) status->refused_bytes = clamped_size(size);
    return mapping;
}

static void *hooked_mmap(void *address, size_t size, int protection, int flags, int file,
                         off_t at) {
    return noting_refusal(map(address, size, protection, flags, file, at, CALLER), size);
}

static int unmap(void *address, size_t size) {
    Pages pages = pages_at(address, size);
    if (!pages.region) return munmap(address, size);
    Pages all = {pages.region, 0, pages.region->length};
    bool gone = pages.size == all.size && pages.region->is_mapping;
    if (!gone) {
        sigset_t saved;
        SpanState state;
        core_lock(&saved);
        pages_reset(pages, SPAN_UNMAPPED);
        gone = pages.region->is_mapping && pages_first_span(all, &state).size == all.size;
        core_unlock(&saved);
    }
    if (gone) free_region(pages.region);
    return 0;
}

typedef int (*SpanAction)(Pages span, SpanState state, int argument);

/* Each action returns an errno or 0. */
static int each_span(Pages pages, size_t size, SpanAction action, int argument) {
    sigset_t saved;
    core_lock(&saved);
    int error = pages.size < whole_pages(size) ? ENOMEM : 0;
    while (pages.size && !error) {
        SpanState state;
        Pages span = pages_first_span(pages, &state);
        error = state == SPAN_UNMAPPED ? ENOMEM : action(span, state, argument);
        pages = pages_after(pages, span);
    }
    core_unlock(&saved);
    return failure(error);
}

static int protect_span(Pages span, SpanState state, int protection) {
    if (state == SPAN_PINNED) {
        if (protection == READ_WRITE) return 0;
        pages_unpin(span);
        state = SPAN_WRITABLE;
    }
    if (state != SPAN_REAL) {
        bool small_commit = state == SPAN_NO_ACCESS && protection && span.size < LEAST_COMMIT;
        if (!(protection & ~READ_WRITE) && !small_commit) {
            if (state != state_for(protection)) pages_protect(span, state_for(protection));
            return 0;
        }
        if (!pages_make_real(span)) return errno;
    }
    return mprotect(pages_address(span), (size_t)span.size, protection) == 0 ? 0 : errno;
}

static int protect(void *address, size_t size, int protection) {
    Pages pages = pages_at(address, size);
    if (!pages.region) return mprotect(address, size, protection);
    return each_span(pages, size, protect_span, protection);
}

static int advise_span(Pages span, SpanState state, int advice) {
    if (state == SPAN_REAL || state == SPAN_PINNED)
        return madvise(pages_address(span), (size_t)span.size, advice) == 0 ? 0 : errno;
    switch (advice) {
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
    case MADV_FREE: pages_clear(span); return 0;
    case MADV_REMOVE:
    case MADV_WIPEONFORK: return EINVAL;
    /* The rest changes no contents. An empty range has the system say whether it knows it. */
    default: return madvise(pages_address(span), 0, advice) == 0 ? 0 : errno;
    }
}

static int advise(void *address, size_t size, int advice) {
    Pages pages = pages_at(address, size);
    if (!pages.region) return madvise(address, size, advice);
    return each_span(pages, size, advise_span, advice);
}

/* Locking asks for no swapping, and the system would refuse it for pages that are paged out. */
static int hooked_mlock(const void *address, size_t size) {
    return region_at(address) ? 0 : mlock(address, size);
}

static int hooked_mlock2(const void *address, size_t size, unsigned flags) {
    if (!flags) return hooked_mlock(address, size);
    return region_at(address) ? 0 : (int)syscall(SYS_mlock2, address, size, flags);
}

/* Or the system would fill all the gigabytes that the pager has mapped for frames. */
static int hooked_mlockall(int flags) { return mlockall(flags | MCL_ONFAULT); }

static void set_state(void *address, size_t size, SpanState state) {
    Pages pages = pages_at(address, size);
    if (!pages.region) return;
    sigset_t saved;
    core_lock(&saved);
    pages_reset(pages, state);
    core_unlock(&saved);
}

static void *remap_real(void *old, size_t old_size, size_t size, int flags, void *target) {
    if (flags & MREMAP_FIXED) set_state(target, size, SPAN_REAL);
    void *moved = mremap(old, old_size, size, flags, target);
    if (moved != MAP_FAILED && moved != old && !(flags & MREMAP_DONTUNMAP))
        set_state(old, old_size, SPAN_UNMAPPED);
    return moved;
}

/* A mapping that started small joins mocked memory once it has grown large. */
static void *remap_ordinary(void *old, size_t old_size, size_t size, int flags, void *target,
                            const void *caller) {
    bool joins = flags == MREMAP_MAYMOVE && size > old_size && old_size && is_aligned(old) &&
                 is_large(size, caller) && is_plain_memory(old, old_size);
    Region *region = joins ? allocate_mapping(whole_pages(size), SPAN_WRITABLE) : NULL;
    if (!region) return remap_real(old, old_size, size, flags, target);
    memcpy(region->base, old, (size_t)whole_pages(old_size));
    munmap(old, old_size);
    return region->base;
}

static void *move_paged(Pages pages, SpanState state, size_t size, void *target) {
    Region *fresh = allocate_mapping(whole_pages(size), SPAN_WRITABLE);
    if (!fresh) return map_failure(ENOMEM);
    pages.size = min64(pages.size, fresh->length);
    sigset_t saved;
    core_lock(&saved);
    pages_share(pages, fresh);
    core_unlock(&saved);
    void *moved = fresh->base;
    if (target) { /* a region cannot start at a chosen address */
        moved = map(target, size, READ_WRITE, PRIVATE_ANONYMOUS | MAP_FIXED, -1, 0, NULL);
        if (moved != MAP_FAILED) memcpy(moved, fresh->base, (size_t)pages.size);
        free_region(fresh);
    }
    if (moved != MAP_FAILED && state != SPAN_WRITABLE)
        protect(moved, size, state == SPAN_READ_ONLY ? PROT_READ : PROT_NONE);
    return moved;
}

static void *remap(void *old, size_t old_size, size_t size, int flags, void *target,
                   const void *caller) {
    Pages pages = pages_at(old, old_size);
    if (!pages.region) return remap_ordinary(old, old_size, size, flags, target, caller);

    bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
    if (!size || (must_move && !(flags & MREMAP_MAYMOVE))) return map_failure(EINVAL);
    int64_t kept = whole_pages(size);
    if (kept <= pages.size && !must_move) {
        if (kept < pages.size) unmap((uint8_t *)old + kept, (size_t)(pages.size - kept));
        return old;
    }
    sigset_t saved;
    SpanState state;
    core_lock(&saved);
    pages_unpin(pages);
    bool uniform = pages_first_span(pages, &state).size == whole_pages(old_size);
    core_unlock(&saved);
    if (!uniform || state == SPAN_UNMAPPED) return map_failure(EFAULT);
    if (!(flags & MREMAP_MAYMOVE)) return map_failure(ENOMEM);
    if (state == SPAN_REAL) return remap_real(old, old_size, size, flags, target);

    void *moved = move_paged(pages, state, size, target);
    if (moved == MAP_FAILED) return moved;
    if (flags & MREMAP_DONTUNMAP) set_state(old, old_size, state);
    else unmap(old, old_size);
    return moved;
}

static void *hooked_mremap(void *old, size_t old_size, size_t size, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    return noting_refusal(remap(old, old_size, size, flags, target, CALLER), size);
}

/* UCX writes over the code of these functions, and then makes the calls by number. So the core
 * never calls its own hooks. */
static int hooked_munmap(void *address, size_t size) { return unmap(address, size); }
static int hooked_mprotect(void *address, size_t size, int protection) {
    return protect(address, size, protection);
}
static int hooked_madvise(void *address, size_t size, int advice) {
    return advise(address, size, advice);
}

bool route_mapping_call(long number, const long *a, long *result) {
    void *address = (void *)a[0], *target = a[3] & MREMAP_FIXED ? (void *)a[4] : NULL;
    size_t size = (size_t)a[1];
    /* The pager's own calls come this way where another library makes them by number. */
    if (!pages_at(address, size).region || faults_are_blocked()) return false;
    switch (number) {
    case SYS_munmap: *result = unmap(address, size); break;
    case SYS_mprotect: *result = protect(address, size, (int)a[2]); break;
    case SYS_madvise: *result = advise(address, size, (int)a[2]); break;
    case SYS_mlock:
    case SYS_mlock2: *result = 0; break;
    case SYS_mremap:
        *result = (long)remap(address, size, (size_t)a[2], (int)a[3], target, NULL);
        break;
    case SYS_mmap:
        *result = (long)map(address, size, (int)a[2], (int)a[3], (int)a[4], a[5], NULL);
        break;
    default: return false;
    }
    return true;
}

int install_mapping_hooks(void) {
    /* Whatever takes addresses back comes first. */
    static const Hook hooks[] = {HOOK(munmap), HOOK(mprotect), HOOK(madvise),
                                 HOOK(mlock),  HOOK(mlock2),   HOOK(mlockall),
                                 HOOK(mremap), HOOK(mmap),     ALIAS(mmap64, mmap)};
    return redirect(hooks, COUNT(hooks));
}
