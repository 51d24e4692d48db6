/* A stream keeps one frame, which thus stays in cache. Threads move theirs side by side. */
#include <stdlib.h>

#include "codec.h"
#include "frames.h"
#include "pager.h"
#include "store.h"

/* A fault this near an end of a chunk, whose neighbour there is resident, is a stream moving on. */
#define STREAM_EDGE (4 * KIB)
/* Each move earns one credit. Needing an evicted chunk again costs this many. */
#define MOST_CREDIT 128
#define MOST_DOUBLINGS 8
/* Rendering a slide costs about what this many moves save by it. */
#define MOVES_BEFORE_SLIDING 16

/* Until it ends, both chunks are its thread's: a fault on either waits for the whole lock. */
typedef struct Move {
    const Region *region;
    int64_t from, to;
    struct Move *next;
} Move;

static Move *moves;

static bool is_moving(const Region *region, int64_t offset) {
    for (const Move *move = moves; move; move = move->next)
        if (move->region == region && (move->from == offset || move->to == offset)) return true;
    return false;
}

static void end_move(const Move *move) {
    Move **link = &moves;
    while (*link != move) link = &(*link)->next;
    *link = move->next;
}

static bool is_whole(const Region *region, int64_t offset) {
    return region_chunk_length(region, offset) == HUGE_CHUNK;
}

/* The nearest frame that a stream seems to be done with. Accesses that straddle two chunks, and
 * rows that are read twice, need the one just left a little longer. */
static Frame *left_behind(Region *region, int64_t offset, int64_t fault) {
    if (region->shares_frames || !is_whole(region, offset)) return NULL;
    bool ascends = fault - offset < STREAM_EDGE;
    if (!ascends && offset + HUGE_CHUNK - fault > STREAM_EDGE) return NULL;
    for (int64_t lag = 1; lag <= STREAM_LAGS; lag++) {
        Frame *frame = frame_at(region, offset + (ascends ? -lag : lag) * HUGE_CHUNK);
        if (!frame || frame->content.form || !is_whole(region, frame->offset)) break;
        int64_t *credit = &region->stream_credits[lag - 1];
        if ((*credit = min64(*credit + 1, MOST_CREDIT)) > 0 && frame->spared <= 0) return frame;
    }
    return NULL;
}

void streams_note_miss(Region *region, int64_t lag) {
    for (int64_t i = 0; i < (lag ? lag : STREAM_LAGS); i++)
        if (region->stream_credits[i] > -MOST_CREDIT)
            region->stream_credits[i] =
                max64(region->stream_credits[i] - MOST_CREDIT, -MOST_CREDIT);
    /* A kernel that looks back at every edge is asked less and less often. */
    if (lag && region->stream_credits[lag - 1] == 1 - MOST_CREDIT)
        region->stream_credits[lag - 1] *= 1 << min64(region->failed_tries++, MOST_DOUBLINGS);
}

/* Whether a slide is to show a chunk that will only be read. */
static bool will_slide(Frame *frame, View content) {
    if (!content.form || frame->region->spans) return false;
    if (!frame->slide && ++frame->clean_moves % MOVES_BEFORE_SLIDING == 0)
        frame_seek_slide(frame, content);
    return slide_has(frame->slide, content);
}

/* Stores the frame's bytes, and gives it those of the chunk at `to`. The books are put down for
 * all that takes time, but for encoding a chunk that is unlike the one before it. */
static void move_frame(Frame *frame, int64_t to, bool writable) {
    Region *region = frame->region;
    int64_t from = frame->offset;
    uint8_t *data = frame_data(frame);
    View coming = region_view(region, to), content = chunk_content(region, to);
    View guess = frame->dirty ? codec_guess(region, from, to) : (View){NULL, 0};
    Scratch *scratch = guess.form ? store_allocate(sizeof *scratch) : NULL;
    bool is_ready = !frame->dirty && !slide_is_showing(frame->slide) && content.form &&
                    view_equal(content, chunk_content(region, from));
    bool slides = !frame->dirty && !writable && !is_ready && will_slide(frame, content);
    core_put_books_down();

    slide_withdraw(frame->slide);
    /* Unmapped first, so that no other thread writes while it is compared. */
    frame_set_mapping(frame, UNMAP);
    bool as_guessed = guess.form && codec_exchange(guess, from, coming, to, data, scratch);
    if (frame->dirty && !as_guessed) {
        core_take_books();
        codec_store(region, from, data);
        core_put_books_down();
    }
    if (!as_guessed && !is_ready && !slides) codec_refill(from, coming, to, data);
    frame->offset = to;
    if (slides) slide_show(frame->slide, content, region->base + to);
    else frame_set_mapping(frame, writable ? MAP_WRITABLE : MAP_READ_ONLY);

    core_take_books();
    /* A chunk with a mark in it has no known content, and the slide may serve the next. */
    if (writable || (frame->slide && content.form && !slides)) frame_drop_slide(frame);
    store_free(scratch, sizeof *scratch);
    if (as_guessed) codec_store_guess(region, from, guess);
    else form_release(guess.form);
    region->window_renderings++;
}

bool streams_serve(Region *region, int64_t fault, Access access) {
    int64_t offset = fault - fault % region->chunk;
    if (is_moving(region, offset) || !frame_may_pass_to(region, fault, access)) return false;
    Frame *frame = left_behind(region, offset, fault);
    if (!frame) return false;

    Move move = {region, frame->offset, offset, moves};
    moves = &move;
    frame_vacate(frame, llabs(move.to - move.from) / HUGE_CHUNK);
    move_frame(frame, offset, access == ACCESS_WRITE);
    frame_settle(frame, access == ACCESS_WRITE);
    end_move(&move);
    if (access == ACCESS_UNKNOWN) take_first_fault(region->base + fault, false);
    return true;
}
