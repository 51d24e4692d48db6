/* A tiling says where a tensor of many axes equals itself. What a kernel computes from it mostly
 * does so in the same places, though with other values, and no search would find them. So a region
 * of as many elements is tried against the tiling, and its tiles are learnt as they first appear.
 * Call with the lock, or with the books. */
#ifndef LT_TILINGS_H
#define LT_TILINGS_H

#include "region.h"

/* All lengths are in elements. The nodes are followed by the pieces of one after another, each of
 * which is its start, an earlier node and that one's shift. A node with no pieces is a tile. The
 * last node is the tensor, then some slack, and then, as its last piece, a list of all tiles. */
typedef struct {
    int64_t elements, node_count;
    struct {
        int64_t period, piece_count;
    } nodes[];
} Tiling;

/* Takes over `table`, whose bytes are a Tiling. Gives it a number, the same for equal ones. */
int32_t tilings_add(Form *table);
void tilings_forget(void);
/* Null if that tiling is forgotten. With null `tiles`, their values are yet to be learnt. */
Form *tiled_form(int32_t number, int64_t itemsize, const uint8_t *tiles);
/* The caller owns the reference. Null unless the chunk's `data` fits a tiling. */
Form *tiled_form_for(Region *region, int64_t offset, const uint8_t *data);
/* Copies out the tiles of such a form, and sets a byte of `known` for each that is learnt. */
void tiled_form_read(Form *form, uint8_t *tiles, uint8_t *known);

#endif
