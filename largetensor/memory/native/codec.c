#include "codec.h"

#include <string.h>

#include "spill.h"
#include "tilings.h"

#define MOST_PIECES 4096
#define SHORTEST_PIECE 64
#define QUICK_SEARCH_WORDS 256
#define FULL_SEARCHES_PER_CHUNK 8
#define LONGEST_SKIP (4 * KIB)
#define CHEAP_CHUNK 128      /* bytes stored */
#define FINE_PIECE (8 * KIB) /* on average */
#define FIRST_SEARCH 4
#define FARTHEST_EARLIER_DATA (256 * MIB)
#define LINGERING_BYTES (64 * MIB) /* in frames, long after they were written */
#define EXCHANGED_BLOCK (32 * KIB)
#define WIPED_BLOCK (256 * KIB)
#define REFILLED_BLOCK (128 * KIB)

typedef struct {
    Region *region;
    int64_t offset, size;
    const uint8_t *data;
    View neighbours[2];
    int64_t count;
    Piece pieces[MOST_PIECES]; /* starts count from the chunk, views from the region */
} Encoder;

typedef struct {
    View view;
    int64_t length;
} Match;

static void remember(Hints *hints, View view) {
    int place = 0;
    while (place < RECENT_VIEWS - 1 && !view_equal(hints->recent[place], view)) place++;
    view_retain(view);
    form_release(hints->recent[place].form);
    memmove(hints->recent + 1, hints->recent, (size_t)place * sizeof(View));
    hints->recent[0] = view;
}

/* The view that carries on furthest from `at`, among those that nearby data has used. */
static Match longest_known(const Encoder *encoder, int64_t at) {
    const Region *region = encoder->region;
    int64_t position = encoder->offset + at, left = encoder->size - at, unused = left;
    View before = region_view(region, encoder->offset);
    while (before.form->one_off && before.form->kind == FORM_PIECES)
        before = view_piece(before, position, &unused);

    enum { OTHERS = 5 };
    View guesses[OTHERS + RECENT_VIEWS] = {encoder->neighbours[0], encoder->neighbours[1], before,
                                           region->initial, region->hints.long_period};
    memcpy(guesses + OTHERS, region->hints.recent, sizeof region->hints.recent);
    Match best = {{NULL, 0}, 0};
    for (int i = 0; i < OTHERS + RECENT_VIEWS && best.length < left; i++) {
        bool skip = !guesses[i].form || guesses[i].form->one_off;
        for (int j = 0; j < i; j++) skip |= view_equal(guesses[i], guesses[j]);
        if (skip) continue;
        int64_t length = view_match(guesses[i], position, encoder->data + at, left) / WORD * WORD;
        if (length > best.length) best = (Match){guesses[i], length};
    }
    return best;
}

static Form *form_of_repeat(const uint8_t *data, Repeat repeat) {
    int64_t period = repeat.period * WORD;
    if (memcmp(data, data + period, (size_t)period) != 0)
        return form_of_ramp((const Word *)data, repeat.period);
    /* Whole words may hold several periods of narrower elements. */
    while (period % 2 == 0 && memcmp(data, data + period / 2, (size_t)period / 2) == 0) period /= 2;
    return form_of_bytes(data, period);
}

static void add_piece(Encoder *encoder, int64_t start, View view) {
    encoder->pieces[encoder->count++] = (Piece){start, view};
}

static void add_literal(Encoder *encoder, int64_t start, int64_t end) {
    if (start == end) return;
    Form *form = form_of_bytes(encoder->data + start, end - start);
    form->one_off = true;
    add_piece(encoder, start, (View){form, -(encoder->offset + start)});
}

static void cut_into_pieces(Encoder *encoder) {
    int64_t at = 0, literal_start = 0, next_full_search = 0;
    while (at < encoder->size && encoder->count < MOST_PIECES - 3) {
        int64_t left = encoder->size - at;
        Match match = longest_known(encoder, at);
        Repeat repeat = {0, 0};
        bool full = at >= next_full_search && 2 * match.length < left;
        if (full) next_full_search = at + encoder->size / FULL_SEARCHES_PER_CHUNK;
        if (full || match.length < min64(left, SHORTEST_PIECE))
            repeat = find_repeat((const Word *)(encoder->data + at), left / WORD,
                                 full ? left : QUICK_SEARCH_WORDS);

        if (repeat.reach * WORD > max64(2 * match.length, SHORTEST_PIECE)) {
            Form *form = form_of_repeat(encoder->data + at, repeat);
            match = (Match){{form, -(encoder->offset + at)}, repeat.reach * WORD};
        } else if (match.length >= min64(left, SHORTEST_PIECE)) {
            view_retain(match.view);
        } else {
            /* Speeds up through data that nothing fits. */
            at += min64(left, min64(LONGEST_SKIP, round_up((at - literal_start) / 4 + 1, WORD)));
            continue;
        }
        add_literal(encoder, literal_start, at);
        add_piece(encoder, at, match.view);
        remember(&encoder->region->hints, match.view);
        literal_start = at += match.length;
    }
    add_literal(encoder, literal_start, encoder->size);
}

static View encode(Region *region, int64_t offset, const uint8_t *data, int64_t size) {
    static Encoder encoder;
    encoder.region = region;
    encoder.offset = offset;
    encoder.size = size;
    encoder.data = data;
    encoder.count = 0;
    encoder.neighbours[0] = view_main_piece(region_view(region, max64(0, offset - 1)));
    encoder.neighbours[1] =
        view_main_piece(region_view(region, min64(offset + size, region->length - 1)));
    cut_into_pieces(&encoder);
    if (encoder.count == 1) return encoder.pieces[0].view;

    for (int64_t i = 0; i < encoder.count; i++) encoder.pieces[i].view.shift += offset;
    Form *form = form_of_pieces(encoder.pieces, encoder.count, size);
    for (int64_t i = 0; i < encoder.count; i++) form_release(encoder.pieces[i].view.form);
    form->one_off = true;
    return (View){form, -offset};
}

/* As a large `memcpy` may. After a first pass, what lies above may be the old data. */
static bool goes_downwards(const Region *region, int64_t offset) {
    int64_t above = offset + region->chunk;
    return offset && view_equal(region_view(region, offset - 1), region->initial) &&
           above < region->length && region_view(region, above).form->one_off;
}

/* A period too long to show within a chunk shows as one costly chunk after another, and is no
 * longer than they are. The search is slow, so each failure defers the next. */
static View search_earlier_data(Region *region, int64_t offset, const uint8_t *data) {
    Hints *hints = &region->hints;
    if (hints->costly_chunks < max64(hints->next_search, FIRST_SEARCH)) return (View){NULL, 0};
    int64_t farthest = min64((hints->costly_chunks + 1) * region->chunk, FARTHEST_EARLIER_DATA);
    int64_t direction = goes_downwards(region, offset) ? 1 : -1;
    View view = find_earlier_data(region, offset, data, direction, farthest);
    if (!view.form && direction < 0) view = find_earlier_ramp(region, offset, data, farthest);
    hints->next_search = hints->costly_chunks * 3 / 2;
    return view;
}

/* A search finds the period within a large row, and never the far longer one of the rows. */
static View earlier_rows(const Region *region, int64_t offset, const uint8_t *data) {
    int64_t distance = status->rows ? region->size / status->rows * status->row_period : 0;
    View below = find_data_at(region, offset, data, -1, distance);
    return below.form ? below : find_data_at(region, offset, data, 1, distance);
}

/* One among costly ones may be cheap by chance. */
static void count_cheap_chunk(Hints *hints) { hints->costly_chunks -= hints->costly_chunks > 0; }

/* Thousands of short pieces take many times as long to render and to compare as their bytes. */
static bool is_better_as_bytes(const Form *chunk, const Form *period) {
    bool is_fine = chunk->kind == FORM_PIECES &&
                   chunk->period < FINE_PIECE * (chunk->data_size / (int64_t)sizeof(Piece));
    return is_fine && period->kind == FORM_PIECES && period->period <= settings.budget / 32 &&
           status->stored_bytes < settings.budget / 4;
}

/* Of a costly chunk. One that is a single period may be the first of many. */
static bool store_as_earlier_data(Region *region, int64_t offset, const uint8_t *data) {
    Hints *hints = &region->hints;
    const Form *chunk = region_view(region, offset).form;
    if (chunk->one_off) hints->costly_chunks++;
    else count_cheap_chunk(hints);
    View view = earlier_rows(region, offset, data);
    if (!view.form && chunk->one_off) view = search_earlier_data(region, offset, data);
    if (!view.form) return false;
    if (is_better_as_bytes(chunk, view.form)) view.form = as_bytes(view.form);
    hints->costly_chunks = hints->next_search = 0;
    region_set_view(region, offset, view);
    form_release(hints->long_period.form);
    hints->long_period = view_retain(view);
    return true;
}

static int64_t room_to_store(void) { return settings.budget / 4 * 3 - status->stored_bytes; }

/* Hints keep a spilled chunk's forms alive, and the next chunk would keep them for good. */
static bool is_too_much_to_keep(int64_t added) {
    return room_to_store() < settings.budget / 8 && added > room_to_store() / 64;
}

static void count_cost(Hints *hints, int64_t size, int64_t cost) {
    if (!hints->costly_chunks) hints->run_bytes = hints->run_cost = hints->overdue_bytes = 0;
    hints->run_bytes += size;
    hints->run_cost += cost;
    if (status->gives_up_storing) hints->overdue_bytes += size;
}

/* What its region would take if all were like the costly chunks, once the search for a long period
 * has been as far as it goes. The counts may be of smaller chunks than it has now. */
static double foreseen_cost(const Region *region) {
    const Hints *hints = &region->hints;
    if (hints->overdue_bytes <= LINGERING_BYTES) return 0; /* it may be filled only in part */
    if (min64(hints->costly_chunks * region->chunk, hints->run_bytes) <= FARTHEST_EARLIER_DATA ||
        hints->next_search * region->chunk <= FARTHEST_EARLIER_DATA / 2 * 3)
        return 0;
    return (double)region->length * (double)hints->run_cost / (double)hints->run_bytes;
}

static bool will_not_fit(void) {
    double cost = 0;
    for (const Region *each = regions; each; each = each->next) cost += foreseen_cost(each);
    return cost > (double)(settings.budget / 4 * 3 + settings.spill_limit);
}

void codec_store(Region *region, int64_t offset, const uint8_t *data) {
    Form *tiled = tiled_form_for(region, offset, data);
    if (tiled) {
        codec_store_guess(region, offset, (View){tiled, 0});
        return;
    }
    int64_t size = region_chunk_length(region, offset), stored_before = status->stored_bytes;
    View view = encode(region, offset, data, size);
    int64_t cost = status->stored_bytes - stored_before;
    bool costly = cost > CHEAP_CHUNK;
    region_set_view(region, offset, view);
    if (!costly) count_cheap_chunk(&region->hints);
    else if (store_as_earlier_data(region, offset, data)) costly = false;
    bool is_short = status->stored_bytes > settings.budget / 2;
    count_cost(&region->hints, size, costly && is_short ? size : cost);
    if (costly && status->gives_up_storing && will_not_fit()) core_stop(STOP_INCOMPRESSIBLE, 0);
    if (!is_short) return;

    Form *spilled = costly ? spill_write(data, size) : NULL;
    if (spilled) region_set_view(region, offset, (View){spilled, -offset});
    if (is_too_much_to_keep(status->stored_bytes - stored_before)) region_forget_views(region);
    if (room_to_store() < 0) core_stop(STOP_INCOMPRESSIBLE, spill_error());
}

static bool renders_by_blocks(View view) {
    return view.form->kind != FORM_PIECES || view.form->period >= HUGE_CHUNK;
}

/* The blocks go against the stream: those that it touched last are still in the nearest cache, and
 * those that it needs first then will be. */
static int64_t block_at(int64_t done, int64_t size, bool ascends) {
    return ascends ? HUGE_CHUNK - size - done : done;
}

void codec_refill(int64_t offset, View coming, int64_t next, uint8_t *data) {
    int64_t size = renders_by_blocks(coming) ? REFILLED_BLOCK : HUGE_CHUNK;
    for (int64_t done = 0; done < HUGE_CHUNK; done += size) {
        int64_t at = block_at(done, size, next > offset);
        view_render(coming, next + at, data + at, size);
    }
}

View codec_guess(const Region *region, int64_t offset, int64_t next) {
    int64_t behind = offset + (next > offset ? -1 : HUGE_CHUNK);
    View guess = view_main_piece(region_view(region, min64(max64(0, behind), region->length - 1)));
    return !guess.form->one_off && renders_by_blocks(guess) ? view_retain(guess) : (View){NULL, 0};
}

void codec_store_guess(Region *region, int64_t offset, View guess) {
    region_set_view(region, offset, guess);
    count_cheap_chunk(&region->hints);
}

/* Fresh memory is one byte, repeated, which can be written by the very loop that compares. */
static bool can_wipe(View guess, View coming) {
    bool repeats = guess.form->kind != FORM_AFFINE && guess.form->period <= WIPED_BLOCK / 2;
    return coming.form->kind == FORM_BYTES && coming.form->period == 1 &&
           (repeats || guess.form->kind == FORM_BYTES);
}

/* Each block is overwritten while it is still in cache. What was overwritten has matched the guess,
 * and so can be made again. */
bool codec_exchange(View guess, int64_t offset, View coming, int64_t next, uint8_t *data,
                    Scratch *scratch) {
    bool ascends = next > offset, wipes = can_wipe(guess, coming);
    int64_t size = wipes ? WIPED_BLOCK : EXCHANGED_BLOCK;
    for (int64_t done = 0; done < HUGE_CHUNK; done += size) {
        int64_t at = block_at(done, size, ascends), replaced = 0;
        if (wipes)
            replaced =
                view_wipe(scratch, guess, offset + at, data + at, size, coming.form->data[0]);
        else if (view_match_in(scratch, guess, offset + at, data + at, size) == size)
            view_render(coming, next + at, data + at, replaced = size);
        if (replaced == size) continue;
        int64_t first = ascends ? HUGE_CHUNK - done : 0;
        view_render(guess, offset + first, data + first, done);
        view_render(guess, offset + at, data + at, replaced);
        return false;
    }
    return true;
}
