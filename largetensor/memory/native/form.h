/* A form is an endless byte string in little space. Inputs and evicted chunks are both forms. */
#ifndef LT_FORM_H
#define LT_FORM_H

#include "core.h"

typedef enum {
    FORM_BYTES,   /* `period` bytes, repeated */
    FORM_AFFINE,  /* 64-bit words, each of which gains its own step every period */
    FORM_PIECES,  /* stretches of other forms, repeated */
    FORM_SPILLED, /* `period` bytes in a spill file */
} FormKind;

typedef uint64_t Word __attribute__((aligned(1), may_alias));
#define WORD ((int64_t)sizeof(Word))

typedef struct Form {
    int64_t references;
    int64_t period;
    int64_t data_size;
    union {
        int32_t
            unlearnt;   /* of bytes: how many are not known yet. A mask of the rest follows them. */
        int32_t tiling; /* of pieces: the number of the tiling that it is the whole of, or 0 */
    };
    uint8_t kind; /* a FormKind */
    uint8_t depth;
    bool is_learnt; /* of pieces: only the parts of it that chunks hold are sure to be known */
    bool one_off;   /* describes one chunk, so it is no guide to that chunk's neighbours */
    _Alignas(8) uint8_t data[];
} Form;

/* The byte at position p is the form's byte at p + shift. */
typedef struct {
    Form *form;
    int64_t shift;
} View;

/* Lasts until the next piece starts. */
typedef struct {
    int64_t start;
    View view;
} Piece;

typedef enum { UNLEARNT_DIFFERS, UNLEARNT_MATCHES, UNLEARNT_IS_LEARNT } Learning;

/* Where forms that are not bytes are rendered, to be compared. Too large for a handler's stack. */
typedef struct {
    Learning learning;
    uint8_t bytes[8 * KIB];
} Scratch;

/* The caller fills `data`, and owns the one reference. */
Form *form_new(FormKind kind, int64_t period, int64_t data_size);
Form *form_of_bytes(const uint8_t *bytes, int64_t period);
/* Its bytes match nothing until `view_learn` has seen them. */
Form *form_to_learn(int64_t period);
Form *form_of_pieces(const Piece *pieces, int64_t count, int64_t period);
/* `words` holds at least two periods. */
Form *form_of_ramp(const Word *words, int64_t period_words);
View view_retain(View view);
void form_release(Form *form);

/* Whether all of its period is known, and not just the parts that chunks hold. */
static inline bool form_is_settled(const Form *form) {
    return form->kind == FORM_BYTES ? !__atomic_load_n(&form->unlearnt, __ATOMIC_ACQUIRE)
                                    : !form->is_learnt;
}

static inline bool view_equal(View a, View b) { return a.form == b.form && a.shift == b.shift; }
static inline View view_moved(View view, int64_t by) { return (View){view.form, view.shift + by}; }

void view_render(View view, int64_t position, uint8_t *out, int64_t size);
/* How many leading bytes of `data` the view has at `position`. */
int64_t view_match(View view, int64_t position, const uint8_t *data, int64_t size);
/* Whether the view has all of `data`, once the bytes that it did not know are taken from there. */
bool view_learn(View view, int64_t position, const uint8_t *data, int64_t size);
/* As `view_match`, without the books. */
int64_t view_match_in(Scratch *scratch, View view, int64_t position, const uint8_t *data,
                      int64_t size);
/* Matches, and fills `data` as it goes. Says how far it filled: all of `size` only on a match. */
int64_t view_wipe(Scratch *scratch, View view, int64_t position, uint8_t *data, int64_t size,
                  uint8_t filler);
/* The piece of a FORM_PIECES view at `position`; lowers `*size` to what is left of it. */
View view_piece(View view, int64_t position, int64_t *size);
/* The longest piece of a one-off view, or else the view itself. */
View view_main_piece(View view);

#endif
