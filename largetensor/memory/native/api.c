/* What core.py calls. Arguments may themselves lie in mocked memory, so they are read unlocked. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "aliases.h"
#include "allocation.h"
#include "os.h"
#include "pager.h"
#include "preload.h"
#include "signals.h"
#include "small_blocks.h"
#include "start.h"
#include "tilings.h"

/* Records where a crash happened, and mocks nothing. */
EXPORT int lt_watch_crashes(void) {
    int error = install_fault_handler();
    if (!error) error = install_crash_reports();
    /* A library may set a handler of its own when it is imported, as MXNet does. */
    return error ? error : os_install_signal_hooks();
}

EXPORT int lt_share_status(int descriptor) {
    sigset_t saved;
    core_lock(&saved);
    preload_resign();
    int error = core_share_status(descriptor);
    core_unlock(&saved);
    return error;
}

EXPORT void lt_set_spill(const char *folder, int64_t limit) {
    snprintf(settings.folder, sizeof settings.folder, "%s", folder);
    settings.spill_limit = limit;
}

EXPORT void lt_configure(int64_t budget, int64_t threshold, int64_t poison) {
    if (threshold) small_blocks_restart();
    sigset_t saved;
    core_lock(&saved);
    settings.budget = budget;
    settings.threshold = threshold;
    settings.poison = poison;
    progress_restart();
    preload_amend_settings();
    reclaim_fault_signals();
    core_unlock(&saved);
}

EXPORT void lt_trim(void) {
    sigset_t saved;
    core_lock(&saved);
    for (Region *region = regions; region; region = region->next) aliases_end(region, true);
    pager_trim();
    tilings_forget();
    core_unlock(&saved);
}

EXPORT Form *lt_form_of_bytes(const uint8_t *bytes, int64_t period) {
    sigset_t saved;
    core_lock(&saved);
    Form *form = form_new(FORM_BYTES, period, period);
    core_unlock(&saved);
    memcpy(form->data, bytes, (size_t)period);
    return form;
}

EXPORT Form *lt_form_of_pieces(const Piece *pieces, int64_t count, int64_t period) {
    size_t size = (size_t)count * sizeof *pieces;
    Piece *copy = malloc(size);
    if (!copy) core_stop(STOP_SYSTEM, ENOMEM);
    memcpy(copy, pieces, size);
    sigset_t saved;
    core_lock(&saved);
    Form *form = form_of_pieces(copy, count, period);
    core_unlock(&saved);
    free(copy);
    return form;
}

EXPORT void lt_form_release(Form *form) {
    sigset_t saved;
    core_lock(&saved);
    form_release(form);
    core_unlock(&saved);
}

EXPORT int32_t lt_add_tiling(const uint8_t *table, int64_t size) {
    Form *copy = lt_form_of_bytes(table, size);
    sigset_t saved;
    core_lock(&saved);
    int32_t number = tilings_add(copy);
    core_unlock(&saved);
    return number;
}

EXPORT Form *lt_form_of_tiles(int32_t tiling, int64_t itemsize, const uint8_t *tiles,
                              int64_t size) {
    Form *copy = lt_form_of_bytes(tiles, size);
    sigset_t saved;
    core_lock(&saved);
    Form *form = tiled_form(tiling, itemsize, copy->data);
    form_release(copy);
    core_unlock(&saved);
    return form;
}

/* Nothing may be writing a region that holds the form. */
EXPORT void lt_read_tiles(Form *form, uint8_t *tiles, uint8_t *known) {
    tiled_form_read(form, tiles, known);
}

/* Returns an errno or 0. */
EXPORT int lt_start(void) {
    int error = install_fault_handler();
    if (!error) error = os_install_signal_hooks(); /* this thread may block faults */
    if (!error) error = start_pager();
    return error ? error : start_hooks();
}

/* A region that holds `form`, and that physical memory would have had to fill. */
EXPORT void *lt_allocate(int64_t size, Form *form) {
    sigset_t saved;
    core_lock(&saved);
    Region *region = region_create(size, (View){form, 0}, WIDEST_GUARD, 1);
    if (region) region_touch(region, 0, region->length);
    core_note_peak();
    reclaim_fault_signals();
    core_unlock(&saved);
    return region ? region->base : NULL;
}

EXPORT void lt_free(void *base) { free_region(region_at(base)); }

typedef struct {
    int64_t base, size;
    int64_t written;
    int64_t filler;  /* the byte that it started full of, or -1 */
    int64_t overrun; /* the first changed byte past the end, from 1; 0 for none */
} RegionInfo;

EXPORT bool lt_describe(const void *address, RegionInfo *info) {
    Region *region = region_at(address);
    if (!region) return false;
    static uint8_t slack[SMALL_CHUNK];
    sigset_t saved;
    core_lock(&saved);
    pager_flush(region);
    int64_t size = region->length - region->size;
    if (spans_include(region, region->size, size, SPAN_PINNED))
        memcpy(slack, region->base + region->size, (size_t)size);
    else view_render(region_view(region, region->length - 1), region->size, slack, size);
    int64_t same = view_match(region->initial, region->size, slack, size);
    const Form *initial = region->initial.form;
    RegionInfo found = {(int64_t)(uintptr_t)region->base, region->size, region->written,
                        initial->kind == FORM_BYTES && initial->period == 1 ? initial->data[0] : -1,
                        same < size ? same + 1 : 0};
    core_unlock(&saved);
    *info = found;
    return true;
}

/* What the program has reached of a region, in bytes from its start, to the nearest chunk. */
typedef struct {
    int64_t unvisited_start, unvisited_stop; /* the longest stretch that it never came to */
    int64_t written_reach;
} Footprint;

EXPORT bool lt_footprint(const void *address, Footprint *footprint) {
    Region *region = region_at(address);
    if (!region) return false;
    sigset_t saved;
    core_lock(&saved);
    Footprint found = {.written_reach = min64(region->written_reach, region->size)};
    region_unvisited(region, &found.unvisited_start, &found.unvisited_stop);
    core_unlock(&saved);
    *footprint = found;
    return true;
}

static Region *region_around(const uint8_t *address, int64_t size) {
    Region *region = region_at(address);
    bool inside =
        region && address >= region->base && size <= region->base + region->length - address;
    return inside ? region : NULL;
}

static Region *region_holding(const uint8_t *address, int64_t size) {
    Region *region = region_around(address, size);
    if (!region) return NULL;
    sigset_t saved;
    core_lock(&saved);
    bool stored = !spans_include(region, address - region->base, size, SPAN_REAL) &&
                  !spans_include(region, address - region->base, size, SPAN_PINNED);
    core_unlock(&saved);
    return stored ? region : NULL;
}

/* Reads `count` stored items without paging in their chunks. False unless only they are mocked. */
EXPORT bool lt_read(const uint8_t *address, int64_t item, int64_t stride, int64_t count,
                    uint8_t *out) {
    Region *region = region_holding(address, (count - 1) * stride + item);
    if (!region || region_at(out)) return false;
    sigset_t saved;
    core_lock(&saved);
    pager_flush(region);
    for (int64_t i = 0; i < count; i++)
        region_render(region, address - region->base + i * stride, out + i * item, item);
    core_unlock(&saved);
    return true;
}

/* The same for items at these offsets, which lie within `size` bytes of `address`. */
EXPORT bool lt_gather(const uint8_t *address, int64_t size, const int64_t *offsets, int64_t count,
                      int64_t item, uint8_t *out) {
    Region *region = region_holding(address, size);
    if (!region || region_at(offsets) || region_at(out)) return false;
    sigset_t saved;
    core_lock(&saved);
    pager_flush(region);
    for (int64_t i = 0; i < count; i++)
        region_render(region, address - region->base + offsets[i], out + i * item, item);
    core_unlock(&saved);
    return true;
}

static bool is_tiled(const Form *form) { return form->kind == FORM_PIECES && form->tiling; }

/* The form of that tiling by which the memory from `address` is stored, or else null. The caller
 * owns the reference. Lowers `*size` to how far the answer holds. */
EXPORT Form *lt_tiled_form(const uint8_t *address, int64_t *size, int32_t tiling) {
    int64_t reach = *size;
    Region *region = region_holding(address, reach);
    if (!region) return NULL;
    sigset_t saved;
    core_lock(&saved);
    pager_flush(region);
    View view = region_extent(region, address - region->base, &reach);
    bool is_it = is_tiled(view.form) && view.form->tiling == tiling && view.shift == 0;
    if (is_it) view_retain(view);
    core_unlock(&saved);
    *size = reach;
    return is_it ? view.form : NULL;
}

/* False if `out` is mocked. */
EXPORT bool lt_render(Form *form, int64_t position, uint8_t *out, int64_t size) {
    if (region_at(out)) return false;
    sigset_t saved;
    core_lock(&saved);
    view_render((View){form, 0}, position, out, size);
    core_unlock(&saved);
    return true;
}

typedef struct {
    int64_t size, period;
    int64_t ramps; /* 64-bit words gain a constant each period, instead of repeating */
} Stretch;

/* How the memory from `address` is known to repeat, for at most `size` bytes. */
EXPORT bool lt_stretch(const uint8_t *address, int64_t size, Stretch *stretch) {
    Region *region = region_around(address, size);
    if (!region) return false;
    int64_t offset = address - region->base;
    sigset_t saved;
    core_lock(&saved);
    SpanState state = span_at(region, offset, &size);
    if (state == SPAN_REAL || state == SPAN_PINNED) {
        core_unlock(&saved);
        *stretch = (Stretch){size, size, false};
        return state == SPAN_PINNED;
    }
    pager_flush(region);
    View view = region_extent_over_gaps(region, offset, &size);
    /* A tiling's stretches are too short to be worth a caller's while. */
    while (view.form->kind == FORM_PIECES && !is_tiled(view.form) && size < 2 * view.form->period)
        view = view_piece(view, offset, &size);
    bool ramps = view.form->kind == FORM_AFFINE;
    /* A ramp whose words straddle the region's words is of no use to a caller. */
    Stretch found = {size, ramps && view.shift % WORD ? size : view.form->period, ramps};
    core_unlock(&saved);
    *stretch = found;
    return true;
}
