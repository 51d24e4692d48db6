/* What the core puts between a program and its C library. Each returns an errno or 0. */
#ifndef LT_LINUX_HOOKS_H
#define LT_LINUX_HOOKS_H

#include "os.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

int install_allocation_hooks(void);
int install_io_hooks(void);
int install_socket_hooks(void);
int install_stdio_hooks(void);
int install_peer_hooks(void);
int install_call_hooks(void);
int install_exec_hooks(void);
int install_lock_hooks(void);
int install_stack_hooks(void);
int install_mapping_hooks(void);
int install_descriptor_hooks(void);
int install_thread_hooks(void);
/* Makes the system's report of its memory read as this file does. */
int install_memory_report_hooks(const char *report);

typedef struct {
    const char *name;
    void (*replacement)(void);
    /* If not null, only the C library's own function is replaced, and this is set to it. Another
     * library's `times` or `link` may be anything. */
    void (**original)(void);
} Hook;

#define HOOK(name) {#name, (void (*)(void))hooked_##name, NULL}
#define HOOK_KEEPING(name, original)                                                               \
    {#name, (void (*)(void))hooked_##name, (void (**)(void)) & original}
#define ALIAS(name, of) {#name, (void (*)(void))hooked_##of, NULL}
#define CALLER __builtin_return_address(0)

/* Redirects every library but this one, now and when loaded later. */
int redirect(const Hook *hooks, int count);
/* Redirects the C library's own calls through its tables of functions. */
int redirect_in_libc_tables(void (*original)(void), void (*replacement)(void));
const void *libc_code(size_t *size);
/* Whether the code belongs to the object that provides malloc. */
bool is_inside_allocator(const void *code);

#endif
