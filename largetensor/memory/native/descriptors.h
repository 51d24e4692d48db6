/* The core's own files, which must outlive a program's closing of all that it does not know. */
#ifndef LT_DESCRIPTORS_H
#define LT_DESCRIPTORS_H

#include "core.h"

#define MOST_KEPT 4096

/* Moves a descriptor out of the program's way, and returns its new number. Passes -1 on. */
int descriptor_keep(int descriptor);
bool descriptor_is_kept(int descriptor);
void descriptor_close(int descriptor);
/* A kept file in the settings' folder that has no name, or -1. Call with the lock. */
int descriptor_of_temporary_file(void);
/* Returns an errno or 0. */
int descriptor_write(int descriptor, const void *data, int64_t size, int64_t offset);

#endif
