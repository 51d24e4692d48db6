#include "tilings.h"

#include <string.h>

#include "store.h"

#define TILINGS 8
#define WIDEST_ELEMENT 16
#define MOST_PADDING (4 * KIB) /* that an allocator adds to a tensor */

typedef struct {
    Form *table;
    int32_t number;
} Entry;

static Entry entries[TILINGS]; /* the latest first */
static int32_t last_number;

static const Tiling *tiling_of(Entry entry) { return (const Tiling *)entry.table->data; }

static bool is_same(const Form *a, const Form *b) {
    return a && a->period == b->period && memcmp(a->data, b->data, (size_t)a->period) == 0;
}

int32_t tilings_add(Form *table) {
    int place = 0;
    while (place < TILINGS - 1 && !is_same(entries[place].table, table)) place++;
    Entry added = {table, is_same(entries[place].table, table) ? entries[place].number : 0};
    if (!added.number) added.number = last_number = last_number % INT32_MAX + 1;
    form_release(entries[place].table);
    memmove(entries + 1, entries, (size_t)place * sizeof *entries);
    entries[0] = added;
    return added.number;
}

void tilings_forget(void) {
    for (int i = 0; i < TILINGS; i++) form_release(entries[i].table);
    memset(entries, 0, sizeof entries);
}

static Form *form_of_node(const int64_t *rows, int64_t count, int64_t period, int64_t itemsize,
                          Form **earlier) {
    Piece *pieces = store_allocate(count * (int64_t)sizeof *pieces);
    for (int64_t i = 0; i < count; i++, rows += 3)
        pieces[i] = (Piece){rows[0] * itemsize, {earlier[rows[1]], rows[2] * itemsize}};
    Form *form = form_of_pieces(pieces, count, period);
    store_free(pieces, count * (int64_t)sizeof *pieces);
    return form;
}

static Form *built(Entry entry, int64_t itemsize, const uint8_t *tiles) {
    const Tiling *tiling = tiling_of(entry);
    int64_t count = tiling->node_count;
    const int64_t *rows = &tiling->nodes[count].period;
    Form **forms = store_allocate(count * (int64_t)sizeof *forms);
    for (int64_t i = 0; i < count; i++) {
        int64_t period = tiling->nodes[i].period * itemsize, pieces = tiling->nodes[i].piece_count;
        if (pieces) {
            forms[i] = form_of_node(rows, pieces, period, itemsize, forms);
            forms[i]->is_learnt = !tiles;
            rows += 3 * pieces;
        } else if (tiles) {
            forms[i] = form_of_bytes(tiles, period);
            tiles += period;
        } else {
            forms[i] = form_to_learn(period);
        }
    }
    Form *whole = forms[count - 1];
    whole->tiling = entry.number;
    for (int64_t i = 0; i < count - 1; i++) form_release(forms[i]);
    store_free(forms, count * (int64_t)sizeof *forms);
    return whole;
}

Form *tiled_form(int32_t number, int64_t itemsize, const uint8_t *tiles) {
    for (int i = 0; i < TILINGS; i++)
        if (entries[i].number == number) return built(entries[i], itemsize, tiles);
    return NULL;
}

/* Zero unless the region has the tiling's elements, and there is room to learn them. */
static int64_t itemsize_in(const Region *region, Entry entry) {
    if (!entry.table) return 0;
    const Tiling *tiling = tiling_of(entry);
    int64_t itemsize = region->size / tiling->elements;
    if (itemsize > WIDEST_ELEMENT || region->size % tiling->elements > MOST_PADDING) return 0;
    int64_t cost = 2 * itemsize * tiling->nodes[tiling->node_count - 2].period;
    return status->stored_bytes + cost < settings.budget / 2 ? itemsize : 0;
}

/* One chunk may fit by chance, so each tiling takes its turn at being first. But one that has held
 * as far as the other side of the region stays first, since the kernel has begun a new pass. */
static int64_t first_to_try(Region *region, int64_t offset, const Entry *fitting, int64_t count) {
    const Form *far = region_view(region, (offset + region->size / 2) % region->size).form;
    int64_t turn = region->hints.tiling_tries++;
    for (int64_t i = 0; i < count && far == region->hints.tiled[0]; i++)
        if (fitting[i].number == far->tiling) return i;
    return turn;
}

/* Each new form takes room, so a region that has needed many is offered one less and less often. */
static Form *newly_learnt(Region *region, int64_t offset, const uint8_t *data, int64_t size) {
    Hints *hints = &region->hints;
    if (hints->untiled_chunks++ < hints->tiling_tries * hints->tiling_tries / 8) return NULL;
    Entry fitting[TILINGS];
    int64_t count = 0;
    for (int i = 0; i < TILINGS; i++)
        if (itemsize_in(region, entries[i])) fitting[count++] = entries[i];
    if (!count) return NULL;
    hints->untiled_chunks = 0;
    int64_t first = first_to_try(region, offset, fitting, count);
    for (int64_t i = first; i < first + count; i++) {
        Form *form = built(fitting[i % count], itemsize_in(region, fitting[i % count]), NULL);
        if (view_learn((View){form, 0}, offset, data, size)) return form;
        form_release(form);
    }
    return NULL;
}

static Form *used(Form **kept, int place) {
    Form *form = kept[place];
    memmove(kept + 1, kept, (size_t)place * sizeof *kept);
    return view_retain((View){kept[0] = form, 0}).form;
}

Form *tiled_form_for(Region *region, int64_t offset, const uint8_t *data) {
    Form **kept = region->hints.tiled;
    int64_t size = region_chunk_length(region, offset);
    if (!kept[0] && !entries[0].table) return NULL;
    for (int i = 0; i < TILED_FORMS && kept[i]; i++)
        if (view_match((View){kept[i], 0}, offset, data, size) == size) return used(kept, i);
    /* A constant fits any tiling, and would teach it nothing of use. */
    if (memcmp(data, data + WIDEST_ELEMENT, (size_t)(size - WIDEST_ELEMENT)) == 0) return NULL;
    for (int i = 0; i < TILED_FORMS && kept[i]; i++)
        if (view_learn((View){kept[i], 0}, offset, data, size)) return used(kept, i);

    Form *form = newly_learnt(region, offset, data, size);
    if (!form) return NULL;
    /* It comes last, or one that a half-written chunk fits by chance would learn all the rest. */
    Form **place = &kept[kept[0] ? TILED_FORMS - 1 : 0];
    form_release(*place);
    return *place = view_retain((View){form, 0}).form;
}

void tiled_form_read(Form *form, uint8_t *tiles, uint8_t *known) {
    View list = {view_piece((View){form, 0}, form->period - 1, &(int64_t){1}).form, 0};
    for (int64_t done = 0, part; done < list.form->period; done += part) {
        part = list.form->period - done;
        const Form *tile = view_piece(list, done, &part).form;
        memcpy(tiles + done, tile->data, (size_t)part);
        if (tile->unlearnt) memcpy(known + done, tile->data + part, (size_t)part);
        else memset(known + done, UINT8_MAX, (size_t)part);
    }
}
