/* A stream that only reads a periodic form needs no new bytes. Each of its chunks is a window on
 * one rendering, a slide, and starts a few pages further along it. */
#ifndef LT_SLIDES_H
#define LT_SLIDES_H

#include "form.h"

/* Few, since a process moves the pages of one window at a time. Other streams refill a frame. */
#define SLIDES 4
#define LONGEST_SLIDE (HUGE_CHUNK + MIB)

typedef struct Slide Slide;

/* They lie at `memory`, which maps the file from `file_offset`. */
void slides_open(uint8_t *memory, int file, int64_t file_offset);
/* Null unless one is free, fits in `room` bytes, and has a window for each such chunk. */
Slide *slide_take(View content, int64_t room);
/* No window on it may be read afterwards. Null is allowed. */
void slide_release(Slide *slide);

/* These need no books. */
bool slide_has(const Slide *slide, View content);
/* Maps the window with that content, read-only. */
void slide_show(Slide *slide, View content, uint8_t *address);
bool slide_is_showing(const Slide *slide);
/* Takes back the window's pages, if it shows one. The caller then unmaps the chunk. */
void slide_withdraw(Slide *slide);

#endif
