/* What the core puts between a program and its C library. Each returns an errno or 0. */
#ifndef LT_HOOKS_H
#define LT_HOOKS_H

#include "spans.h"

int install_fault_handler(void);
int install_crash_reports(void);
int install_signal_hooks(void);
int install_allocation_hooks(void);
int install_io_hooks(void);
int install_mapping_hooks(void);
int install_descriptor_hooks(void);
/* Makes the system's report of its memory read as this file does. */
int install_memory_report_hooks(const char *report);
void signals_after_fork(void);

/* Both may be called again. Most processes of a command never need the pager. */
int start_hooks(void);
int start_pager(void);

/* A region, for any thread that does not hold the lock. Null when there is no address space. */
Region *allocate_region(int64_t size, View initial, int64_t guard);
Region *allocate_mapping(int64_t size, SpanState state);
void free_region(Region *region);

#define WIDEST_GUARD (64 * GIB) /* 2^32 elements of 16 bytes */
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
