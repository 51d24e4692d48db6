/* Turns the bytes of a chunk into a form. Every guess is compared with the data before use. */
#ifndef LT_CODEC_H
#define LT_CODEC_H

#include "region.h"

/* Makes `data` the stored form of the chunk at `offset`. */
void codec_store(Region *region, int64_t offset, const uint8_t *data);
/* For a stream that moves from the huge chunk at `offset` to the one at `next`: what the first
 * holds if it goes on as the one before it. The caller owns the reference. The form may be null. */
View codec_guess(const Region *region, int64_t offset, int64_t next);
/* Takes over that reference. */
void codec_store_guess(Region *region, int64_t offset, View guess);
/* These two need no books. The first puts the coming chunk's bytes in `data`. So does the second if
 * `data` is as guessed, and otherwise it leaves it as it was. */
void codec_refill(int64_t offset, View coming, int64_t next, uint8_t *data);
bool codec_exchange(View guess, int64_t offset, View coming, int64_t next, uint8_t *data,
                    Scratch *scratch);

/* Takes over `form`, and gives one that holds its period as plain bytes. */
Form *as_bytes(Form *form);

typedef struct {
    int64_t period; /* in words; 0 when nothing repeats */
    int64_t reach;
} Repeat;

/* The period, up to `longest`, with which the leading words repeat or ramp furthest. */
Repeat find_repeat(const Word *words, int64_t count, int64_t longest);
/* A view of the chunk whose period is the data below it (direction -1) or above it (1). Both are
 * stored already. The caller owns the reference. The form is null if none fits. */
View find_earlier_data(const Region *region, int64_t offset, const uint8_t *data, int64_t direction,
                       int64_t farthest);
/* The same, if the period is `distance`. */
View find_data_at(const Region *region, int64_t offset, const uint8_t *data, int64_t direction,
                  int64_t distance);
/* The same for words below it that gain a step each period. */
View find_earlier_ramp(const Region *region, int64_t offset, const uint8_t *data, int64_t farthest);

#endif
