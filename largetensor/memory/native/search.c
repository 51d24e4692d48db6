/* Searches for periods.
 *
 * Tensors repeat at several scales, so a row's own period looks right until the row ends. The
 * searches therefore test each longer period first at the place where the last one broke. */
#include <string.h>

#include "codec.h"
#include "store.h"

#define SHORTEST_REPEAT_WORDS 8
#define MOST_FALSE_LEADS 48
#define MOST_LOOKS (1 << 18)
#define MOST_HITS 512 /* of one probe in a row */
#define DEEPEST_FORM 8
#define ROOM_SHARE 16 /* of the budget, that one period may take */
#define PROBE 32
#define JOINTS 4
#define PIECE_WORDS 8 /* that describe one */
#define MOST_WASTE 8
/* In tuples of up to four coordinates, words this far apart gain the same step. */
#define LAG 12
#define RAMP_PROBE_WORDS (2 * LAG)
#define LONGEST_RAMP (16 * MIB)

static bool in_line(const Word *words, int64_t period) {
    return words[2 * period] - words[period] == words[period] - words[0];
}

/* A long period that soon ends, as of a few equal rows, takes more room than each row's own. */
static bool is_better(Repeat found, Repeat best, int64_t count) {
    bool may_go_on = found.reach == count && count * WORD > HUGE_CHUNK / 2;
    bool is_small =
        found.period * best.reach <= MOST_WASTE * (best.period + PIECE_WORDS) * found.reach;
    return found.reach > 2 * best.reach && (may_go_on || is_small);
}

Repeat find_repeat(const Word *words, int64_t count, int64_t longest) {
    Repeat best = {0, 0};
    int64_t probe = 0, effort = 4 * count;
    for (int64_t period = 1; period <= longest && 3 * period <= count && effort > 0; period++) {
        if (probe + 2 * period >= count) break;
        if (!in_line(words + probe, period)) continue;
        /* Within the next row, every multiple of the row's own period looks right too. */
        if (probe >= period && !in_line(words + probe - period, period)) continue;
        int64_t run = 0;
        while (run + 2 * period < count && in_line(words + run, period)) run++;
        effort -= run;
        if (run < max64(period, SHORTEST_REPEAT_WORDS) && run <= probe) continue;
        Repeat found = {period, run + 2 * period};
        if (run >= max64(period, SHORTEST_REPEAT_WORDS) && is_better(found, best, count))
            best = found;
        probe = max64(probe, found.reach);
    }
    return best;
}

/* Places in a chunk at which earlier data has differed from it. The last is searched for. */
typedef struct {
    const Region *region;
    int64_t offset;
    const uint8_t *data;
    int64_t direction; /* in which that data lies */
    int64_t places[MOST_FALSE_LEADS + 1], count, looks;
} Probes;

/* The number of another probe that did not stand at that distance; or -1. */
static int64_t dissenter(Probes *probes, int64_t distance) {
    uint8_t earlier[PROBE];
    for (int64_t i = probes->count - 2; i >= 0; i--) {
        int64_t place = probes->places[i];
        probes->looks++;
        region_render(probes->region, probes->offset + place + probes->direction * distance,
                      earlier, PROBE);
        if (memcmp(earlier, probes->data + place, PROBE) != 0) return i;
    }
    return -1;
}

/* The least distance, from `least` on, at which all the probes stood before; or 0. A probe that
 * stands almost anywhere, as one of padding does, hands the search to one that tells more. */
static int64_t distance_to_copy(Probes *probes, int64_t least, int64_t most) {
    static uint8_t window[SMALL_CHUNK + PROBE];
    int64_t *sought = &probes->places[probes->count - 1], hits = 0;
    while (least <= most && probes->looks < MOST_LOOKS) {
        int64_t place = *sought, count = min64(SMALL_CHUNK, most - least + 1);
        const uint8_t *probe = probes->data + place;
        uint64_t ending = *(const Word *)(probe + PROBE - WORD);
        int64_t step = probes->direction, at = step < 0 ? count - 1 : 0, end = least + count;
        region_render(probes->region, probes->offset + place + step * least - at, window,
                      count - 1 + PROBE);
        for (; least < end; at += step, least++) {
            if (*(const Word *)(window + at + PROBE - WORD) != ending ||
                memcmp(window + at, probe, PROBE) != 0)
                continue;
            int64_t other = dissenter(probes, least);
            if (other < 0) return least;
            if (++hits % MOST_HITS) continue;
            *sought = probes->places[other];
            probes->places[other] = place;
            break;
        }
    }
    return 0;
}

/* Within a row, every multiple of the row's own period looks right. Where the chunk's pieces meet,
 * few distances do. */
static void probe_joints(Probes *probes, int64_t size) {
    View view = region_view(probes->region, probes->offset);
    for (int64_t at = 0; view.form->kind == FORM_PIECES && probes->count <= JOINTS;) {
        int64_t length = size - at;
        view_piece(view, probes->offset + at, &length);
        if ((at += length) + PROBE > size) return;
        probes->places[probes->count++] = max64(0, at - PROBE / 2);
    }
}

Form *as_bytes(Form *form) {
    int64_t size = form->period;
    uint8_t *bytes = store_allocate(size);
    view_render((View){form, 0}, 0, bytes, size);
    form_release(form);
    form = form_of_bytes(bytes, size);
    store_free(bytes, size);
    return form;
}

/* Its period is so many bytes on one side of the chunk. */
static View slice_beside(const Region *region, int64_t offset, int64_t direction, int64_t size) {
    int64_t start = direction < 0 ? offset - size : offset + region_chunk_length(region, offset);
    return (View){region_slice(region, start, size), -start};
}

static int64_t bytes_beside(const Region *region, int64_t offset, int64_t direction) {
    return direction < 0 ? offset : region->length - offset - region_chunk_length(region, offset);
}

View find_earlier_data(const Region *region, int64_t offset, const uint8_t *data, int64_t direction,
                       int64_t farthest) {
    Probes probes = {
        .region = region, .offset = offset, .data = data, .direction = direction, .count = 1};
    int64_t size = region_chunk_length(region, offset), distance = 0;
    farthest = min64(farthest, bytes_beside(region, offset, direction));
    probe_joints(&probes, size);
    while (probes.count <= MOST_FALSE_LEADS &&
           (distance = distance_to_copy(&probes, distance + 1, farthest))) {
        View view = slice_beside(region, offset, direction, distance);
        int64_t same = view_match(view, offset, data, size);
        if (same == size && view.form->depth <= DEEPEST_FORM) return view;
        /* Each pass of a kernel nests its period in that of the pass before. */
        if (same == size && distance <= settings.budget / ROOM_SHARE)
            return (View){as_bytes(view.form), view.shift};
        form_release(view.form);
        probes.places[probes.count++] = max64(0, min64(same + 1, size) - PROBE);
    }
    return (View){NULL, 0};
}

View find_data_at(const Region *region, int64_t offset, const uint8_t *data, int64_t direction,
                  int64_t distance) {
    int64_t size = region_chunk_length(region, offset), earlier = offset + direction * distance;
    View none = {NULL, 0};
    if (distance < size || distance > bytes_beside(region, offset, direction)) return none;
    for (int64_t done = 0, part; done < size; done += part) {
        part = size - done;
        View view = region_extent(region, earlier + done, &part);
        if (view_match(view, earlier + done, data + done, part) < part) return none;
    }
    View view = slice_beside(region, offset, direction, distance);
    if (view.form->depth <= 2 * DEEPEST_FORM) return view; /* it holds what searches have found */
    form_release(view.form);
    return none;
}

static bool differ_alike(const Word *a, const Word *b) {
    for (int i = 0; i < RAMP_PROBE_WORDS - LAG; i++)
        if (a[i + LAG] - a[i] != b[i + LAG] - b[i]) return false;
    return true;
}

/* The chunk's words are at `data`, right after those of at least two such periods. */
static int64_t ramp_period(const Word *data, int64_t count, int64_t longest) {
    int64_t probe = 0, leads = 0;
    for (int64_t period = 1; period <= longest && leads < MOST_FALSE_LEADS; period++) {
        if (!differ_alike(data + probe, data + probe - period)) continue;
        int64_t same = 0;
        while (same < count && in_line(data + same - 2 * period, period)) same++;
        if (same == count) return period;
        if (same < RAMP_PROBE_WORDS) continue;
        leads++;
        probe = min64(same - LAG, count - RAMP_PROBE_WORDS);
    }
    return 0;
}

View find_earlier_ramp(const Region *region, int64_t offset, const uint8_t *data,
                       int64_t farthest) {
    int64_t size = region_chunk_length(region, offset), room = settings.budget / ROOM_SHARE;
    int64_t longest = min64(min64(farthest, offset / 2), min64(LONGEST_RAMP, room)) / WORD;
    if (size < HUGE_CHUNK) return (View){NULL, 0};
    int64_t before = 2 * longest * WORD;
    uint8_t *bytes = store_allocate(before + size);
    region_render(region, offset - before, bytes, before);
    const Word *words = memcpy(bytes + before, data, (size_t)size);
    int64_t period = ramp_period(words, size / WORD, longest);
    Form *form = period ? form_of_ramp(words - 2 * period, period) : NULL;
    store_free(bytes, before + size);
    return (View){form, 2 * period * WORD - offset};
}
