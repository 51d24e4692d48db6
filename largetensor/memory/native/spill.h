/* Chunks that no codec shrinks go to an unlinked temporary file. */
#ifndef LT_SPILL_H
#define LT_SPILL_H

#include "form.h"

/* Null when the spill limit is reached, or the disk is full. */
Form *spill_write(const uint8_t *data, int64_t size);
/* The errno of the last write, or 0. */
int spill_error(void);
void spill_read(const Form *form, int64_t position, uint8_t *out, int64_t size);
void spill_release(const Form *form);
/* Two processes are about to share the open files, so neither may change them again. */
void spill_before_fork(void);

#endif
