/* What pager.c shares with streams.c. Call with the lock, or with the books. */
#ifndef LT_FRAMES_H
#define LT_FRAMES_H

#include "region.h"
#include "slides.h"

typedef struct Frame {
    struct Frame *previous, *next;
    struct Frame *same_bucket;
    Region *region;
    int64_t offset;
    int64_t file_offset;
    int64_t settled_at; /* by the count of faults */
    int spared;
    bool dirty;
    bool is_left; /* by a stream, so it is among the first to be evicted */
    View content; /* what it holds from position 0, if another chunk may take it over as it is */
    int64_t clean_moves; /* in a row, of a stream that only reads */
    Slide *slide;        /* while that shows the chunk, the frame's own bytes are stale */
} Frame;

typedef enum { UNMAP, MAP_READ_ONLY, MAP_WRITABLE } Mapping;

Frame *frame_at(const Region *region, int64_t offset);
/* Equal for chunks with the same bytes. Its form is null where that is not known. */
View chunk_content(const Region *region, int64_t offset);
/* Whether the fault is the pager's, and needs nothing but a frame that is in use already. */
bool frame_may_pass_to(const Region *region, int64_t fault, Access access);
/* Gives it a slide for such content, if one can be spared. */
void frame_seek_slide(Frame *frame, View content);
void frame_drop_slide(Frame *frame);
/* Makes it idle, though still mapped and not stored. `lag` is in chunks, behind its stream. */
void frame_vacate(Frame *frame, int64_t lag);
/* Makes it resident, as the chunk that it names. */
void frame_settle(Frame *frame, bool writable);

/* These need no books. */
uint8_t *frame_data(const Frame *frame);
void frame_set_mapping(const Frame *frame, Mapping mapping);
void take_first_fault(uint8_t *byte, bool writable);

#endif
