#include "form.h"

#include <string.h>

#include "spill.h"
#include "store.h"
#include "wipe.h"

/* Copies and comparisons work in blocks that stay in the first-level cache. */
#define BLOCK (8 * KIB)
#define SHORTEST_LONG_PERIOD (4 * KIB)
#define SHORTEST_RAMP_WORDS 256

static const Piece *pieces_of(const Form *form) { return (const Piece *)form->data; }
static int64_t piece_count(const Form *form) { return form->data_size / (int64_t)sizeof(Piece); }

static int64_t piece_end(const Form *form, int64_t index) {
    return index + 1 < piece_count(form) ? pieces_of(form)[index + 1].start : form->period;
}

/* How much of `size` bytes is no copy of what comes before it. */
static int64_t unrepeated(const Form *form, int64_t size) {
    return form->kind == FORM_AFFINE ? size : min64(size, form->period);
}

Form *form_new(FormKind kind, int64_t period, int64_t data_size) {
    Form *form = store_allocate((int64_t)sizeof(Form) + data_size);
    form->references = 1;
    form->period = period;
    form->data_size = data_size;
    form->kind = (uint8_t)kind;
    return form;
}

Form *form_of_bytes(const uint8_t *bytes, int64_t period) {
    Form *form = form_new(FORM_BYTES, period, period);
    memcpy(form->data, bytes, (size_t)period);
    return form;
}

Form *form_to_learn(int64_t period) {
    Form *form = form_new(FORM_BYTES, period, 2 * period);
    form->unlearnt = (int32_t)period;
    return form;
}

Form *form_of_pieces(const Piece *pieces, int64_t count, int64_t period) {
    Form *form = form_new(FORM_PIECES, period, count * (int64_t)sizeof(Piece));
    memcpy(form->data, pieces, (size_t)form->data_size);
    for (int64_t i = 0; i < count; i++) {
        int64_t depth = view_retain(pieces[i].view).form->depth + 1;
        form->depth = (uint8_t)min64(max64(form->depth, depth), UINT8_MAX);
    }
    return form;
}

Form *form_of_ramp(const Word *words, int64_t period_words) {
    /* Several short periods are kept as one, so that the loops over it vectorise. */
    int64_t length = round_up(SHORTEST_RAMP_WORDS, period_words);
    Form *form = form_new(FORM_AFFINE, length * WORD, 2 * length * WORD);
    Word *start = (Word *)form->data, *step = start + length;
    for (int64_t i = 0; i < length; i++) {
        uint64_t first = words[i % period_words];
        uint64_t gain = words[i % period_words + period_words] - first;
        start[i] = first + gain * (uint64_t)(i / period_words);
        step[i] = gain * (uint64_t)(length / period_words);
    }
    return form;
}

View view_retain(View view) {
    view.form->references++;
    return view;
}

void form_release(Form *form) {
    if (!form || --form->references > 0) return;
    if (form->kind == FORM_SPILLED) spill_release(form);
    if (form->kind == FORM_PIECES)
        for (int64_t i = 0; i < piece_count(form); i++) form_release(pieces_of(form)[i].view.form);
    store_free(form, (int64_t)sizeof(Form) + form->data_size);
}

View view_piece(View view, int64_t position, int64_t *size) {
    const Form *form = view.form;
    int64_t at = floor_mod(position + view.shift, form->period);
    int64_t low = 0, high = piece_count(form);
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (pieces_of(form)[middle].start <= at) low = middle;
        else high = middle;
    }
    *size = min64(*size, piece_end(form, low) - at);
    return view_moved(pieces_of(form)[low].view, at - position);
}

View view_main_piece(View view) {
    const Form *form = view.form;
    if (!form->one_off || form->kind != FORM_PIECES) return view;
    int64_t best = 0, longest = 0;
    for (int64_t i = 0; i < piece_count(form); i++) {
        int64_t length = piece_end(form, i) - pieces_of(form)[i].start;
        if (length > longest && !pieces_of(form)[i].view.form->one_off) best = i, longest = length;
    }
    return view_moved(pieces_of(form)[best].view, view.shift);
}

static int64_t common_prefix(const uint8_t *a, const uint8_t *b, int64_t size) {
    int64_t same = 0;
    for (int64_t block = BLOCK; block >= 1; block /= 16)
        while (same < size) {
            int64_t length = min64(block, size - same);
            if (memcmp(a + same, b + same, (size_t)length) != 0) break;
            same += length;
        }
    while (same < size && a[same] == b[same]) same++;
    return same;
}

static void add_words(Word *restrict out, const Word *restrict earlier, const Word *restrict step,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = earlier[i] + step[i];
}

static bool words_gain(const Word *data, const Word *earlier, const Word *step, int64_t count) {
    uint64_t difference = 0;
    for (int64_t i = 0; i < count; i++) difference |= (data[i] - earlier[i]) ^ step[i];
    return difference == 0;
}

/* Renders up to the end of the word or, from the start of one, of the period. */
static int64_t render_ramp_part(const Form *form, int64_t position, uint8_t *out, int64_t size,
                                int64_t rendered) {
    int64_t at = floor_mod(position, form->period), words = form->period / WORD;
    uint64_t turn = (uint64_t)((position - at) / form->period);
    const Word *start = (const Word *)form->data + at / WORD, *step = start + words;
    if (at % WORD || size < WORD) {
        uint64_t word = *start + turn * *step;
        size = min64(size, WORD - at % WORD);
        memcpy(out, (uint8_t *)&word + at % WORD, (size_t)size);
        return size;
    }
    int64_t count = min64(size, form->period - at) / WORD;
    if (rendered >= form->period) add_words((Word *)out, (Word *)(out - form->period), step, count);
    else
        for (int64_t i = 0; i < count; i++) ((Word *)out)[i] = start[i] + turn * step[i];
    return count * WORD;
}

void view_render(View view, int64_t position, uint8_t *out, int64_t size) {
    const Form *form = view.form;
    if (form->kind == FORM_BYTES && form->period == 1) {
        memset(out, form->data[0], (size_t)size);
        return;
    }
    int64_t done = 0, unique = unrepeated(form, size);
    while (done < unique) {
        int64_t at = floor_mod(position + view.shift + done, form->period);
        int64_t part = min64(unique - done, form->period - at);
        switch (form->kind) {
        case FORM_BYTES: memcpy(out + done, form->data + at, (size_t)part); break;
        case FORM_SPILLED: spill_read(form, at, out + done, part); break;
        case FORM_AFFINE:
            part = render_ramp_part(form, position + view.shift + done, out + done, part, done);
            break;
        case FORM_PIECES: {
            View piece = view_piece(view, position + done, &part);
            view_render(piece, position + done, out + done, part);
        }
        }
        done += part;
    }
    for (int64_t block = done; done < size;) {
        int64_t part = min64(block, size - done);
        memcpy(out + done, out, (size_t)part);
        done += part;
        if (block < BLOCK) block = done;
    }
}

/* A byte never changes once it is known, since stored chunks rely on it. */
static bool matches_unlearnt(Form *form, int64_t at, const uint8_t *restrict data, int64_t size,
                             Learning learning) {
    if (learning == UNLEARNT_DIFFERS) return false;
    uint8_t *restrict bytes = form->data + at, *restrict known = bytes + form->period, differs = 0;
    for (int64_t i = 0; i < size; i++) differs |= (bytes[i] ^ data[i]) & known[i];
    if (differs || learning == UNLEARNT_MATCHES) return !differs;
    int32_t unlearnt = form->unlearnt;
    for (const uint8_t *from = known, *end = known + size;
         (from = memchr(from, 0, (size_t)(end - from)));) {
        const uint8_t *stop = memchr(from, UINT8_MAX, (size_t)(end - from));
        int64_t start = from - known, count = (stop ? stop : end) - from;
        memcpy(bytes + start, data + start, (size_t)count);
        memset(known + start, UINT8_MAX, (size_t)count);
        unlearnt -= (int32_t)count;
    }
    __atomic_store_n(&form->unlearnt, unlearnt, __ATOMIC_RELEASE);
    return true;
}

/* Matches up to the end of one period; lowers `*size` to the length that it tried. */
static int64_t match_part(Scratch *scratch, View view, int64_t position, const uint8_t *data,
                          int64_t *size, int64_t matched) {
    const Form *form = view.form;
    int64_t at = floor_mod(position + view.shift, form->period);
    *size = min64(*size, form->period - at);
    if (form->kind == FORM_BYTES && !form_is_settled(form))
        return matches_unlearnt(view.form, at, data, *size, scratch->learning) ? *size : 0;
    if (form->kind == FORM_BYTES) return common_prefix(data, form->data + at, *size);
    if (form->kind == FORM_PIECES) {
        View piece = view_piece(view, position, size);
        return view_match_in(scratch, piece, position, data, *size);
    }
    if (form->kind == FORM_AFFINE && matched >= form->period && (at | *size) % WORD == 0 &&
        words_gain((const Word *)data, (const Word *)(data - form->period),
                   (const Word *)(form->data + form->period + at), *size / WORD))
        return *size;
    *size = min64(*size, matched ? (int64_t)sizeof scratch->bytes : WORD); /* most fail at once */
    view_render(view, position, scratch->bytes, *size);
    return common_prefix(data, scratch->bytes, *size);
}

int64_t view_match_in(Scratch *scratch, View view, int64_t position, const uint8_t *data,
                      int64_t size) {
    int64_t done = 0, unique = unrepeated(view.form, size);
    while (done < unique) {
        int64_t tried = unique - done;
        int64_t same = match_part(scratch, view, position + done, data + done, &tried, done);
        done += same;
        if (same < tried) return done;
    }
    return done + common_prefix(data + done, data, size - done);
}

int64_t view_match(View view, int64_t position, const uint8_t *data, int64_t size) {
    static Scratch scratch;
    return view_match_in(&scratch, view, position, data, size);
}

bool view_learn(View view, int64_t position, const uint8_t *data, int64_t size) {
    static Scratch scratch;
    /* First only looks, so that data of another kind teaches it nothing. */
    for (scratch.learning = UNLEARNT_MATCHES; scratch.learning <= UNLEARNT_IS_LEARNT;
         scratch.learning++)
        if (view_match_in(&scratch, view, position, data, size) < size) return false;
    return true;
}

static int64_t wipe_long_bytes(View view, int64_t position, uint8_t *data, int64_t size,
                               uint8_t filler) {
    for (int64_t done = 0, part; done < size; done += part) {
        int64_t at = floor_mod(position + view.shift + done, view.form->period);
        part = min64(size - done, view.form->period - at);
        int64_t wiped = wipe_equal(data + done, view.form->data + at, part, filler);
        if (wiped < part) return done + wiped;
    }
    return size;
}

int64_t view_wipe(Scratch *scratch, View view, int64_t position, uint8_t *data, int64_t size,
                  uint8_t filler) {
    if (view.form->kind == FORM_BYTES && view.form->period >= SHORTEST_LONG_PERIOD)
        return wipe_long_bytes(view, position, data, size, filler);
    int64_t unique = unrepeated(view.form, size), rest = size - unique;
    if (view_match_in(scratch, view, position, data, unique) < unique) return 0;
    int64_t done = wipe_equal(data, data + unique, rest, filler);
    if (done < rest) return done;
    memset(data + rest, filler, (size_t)unique);
    return size;
}
