/* A region that is read in any order, but not written, needs no paging. Its bytes repeat, so each
 * chunk is a window on one long rendering of them, and can stay mapped. Call with the lock. */
#ifndef LT_ALIASES_H
#define LT_ALIASES_H

#include "region.h"

#define RENDERINGS 6
#define LONGEST_RENDERING GIB

/* The renderings lie at `memory`, which maps the file from `file_offset`. */
void aliases_open(uint8_t *memory, int file, int64_t file_offset);
/* Of a region with huge chunks. From now on, those that are read are aliased where they can be. */
void aliases_begin(Region *region);
/* Whether the chunk at `offset`, which has no frame, is now mapped. A new rendering of its
 * `content` may take up to `room` bytes. */
bool alias_map(Region *region, int64_t offset, View content, int64_t room);
bool is_aliased(const Region *region, int64_t offset);
/* Unmaps the chunks that these bytes lie in. */
void aliases_drop(Region *region, int64_t offset, int64_t size);
/* Unmaps all, unless the region itself is unmapped already, and frees its renderings. */
void aliases_end(Region *region, bool is_mapped);
/* The real memory of all renderings. */
int64_t aliases_rendered_bytes(void);

#endif
