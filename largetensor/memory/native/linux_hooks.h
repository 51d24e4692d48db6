/* What the core puts between a program and its C library. Each returns an errno or 0. */
#ifndef LT_LINUX_HOOKS_H
#define LT_LINUX_HOOKS_H

#include "os.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

int install_allocation_hooks(void);
int install_io_hooks(void);
int install_mapping_hooks(void);
int install_descriptor_hooks(void);
int install_thread_hooks(void);
/* Makes the system's report of its memory read as this file does. */
int install_memory_report_hooks(const char *report);

typedef struct {
    const char *name;
    void (*replacement)(void);
} Hook;

#define HOOK(name) {#name, (void (*)(void))hooked_##name}
#define CALLER __builtin_return_address(0)

/* Redirects every library but this one, now and when loaded later. */
int redirect(const Hook *hooks, int count);
/* Whether the code belongs to the object that provides malloc. */
bool is_inside_allocator(const void *code);
/* Whether the range is private, anonymous, readable and writable. */
bool is_plain_memory(const void *address, size_t size);

#endif
