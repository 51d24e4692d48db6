/* Linked into a core whose hooks would collide with a sanitizer's. It hands them out by name. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux_hooks.h"

static Hook known[1024];
static int known_count;

#ifndef PORTABLE
int __real_redirect(const Hook *hooks, int count);

static pid_t hooked_getppid(void) { return -7; }

int __wrap_redirect(const Hook *hooks, int count) {
    memcpy(known + known_count, hooks, (size_t)count * sizeof *hooks);
    known_count += count;
    for (const Hook *hook = hooks; hook < hooks + count; hook++)
        if (hook->original) *hook->original = (void (*)(void))dlsym(RTLD_DEFAULT, hook->name);
    /* So that the real one is checked too, on a function that no sanitizer wants. */
    return __real_redirect(&(Hook)HOOK(getppid), 1);
}
#endif

EXPORT void *hook_named(const char *name, void *otherwise) {
    for (int i = 0; i < known_count; i++)
        if (strcmp(known[i].name, name) == 0) return (void *)known[i].replacement;
    return otherwise;
}

#ifdef ADDRESSES
/* The sanitizer sees the bounds of a block only if it gave it out. */
void *__wrap_store_allocate(int64_t size) {
    status->stored_bytes += size;
    return calloc(1, (size_t)size);
}

void __wrap_store_free(void *memory, int64_t size) {
    if (!memory) return;
    status->stored_bytes -= size;
    free(memory);
}
#endif

#ifdef THREADS
/* The sanitizer takes a mapping for a write to its pages, and paging changes no contents. */
void *__real_mmap(void *address, size_t size, int protection, int flags, int file, off_t at);

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t at) {
    if (!(flags & MAP_FIXED)) return __real_mmap(address, size, protection, flags, file, at);
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, at);
}
#endif
