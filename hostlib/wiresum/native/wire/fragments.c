#include "wire/fragments.h"

#include <stdlib.h>

#include "wire/record.h"

struct ws_fragment {
    ws_fragment *next;
    ws_extent extent;
    uint8_t bytes[];
};

static bool continues(const ws_extent *earlier, const ws_extent *later) {
    return !earlier->has_end && !later->has_start && earlier->last + 1 == later->first;
}

/* False if no record is that long. */
static bool join(ws_extent *whole, uint8_t *record, const ws_extent *part, const uint8_t *bytes) {
    if (whole->length + part->length > WS_MOST_RECORD_BYTES) return false;
    memcpy(record + whole->length, bytes, part->length);
    whole->length += part->length;
    whole->last = part->last;
    whole->has_end = part->has_end;
    return true;
}

size_t ws_fragments_add(ws_fragment **list, ws_extent extent, const uint8_t *bytes,
                        uint8_t *record) {
    ws_fragment *before = NULL, *after = NULL;
    for (ws_fragment **link = list, *each; (each = *link);) {
        ws_fragment **neighbour = !before && continues(&each->extent, &extent)  ? &before
                                  : !after && continues(&extent, &each->extent) ? &after
                                                                                : NULL;
        if (neighbour) {
            *neighbour = each;
            *link = each->next;
        } else {
            link = &each->next;
        }
    }
    ws_extent whole = before ? before->extent : extent;
    whole.length = 0;
    bool fits = (!before || join(&whole, record, &before->extent, before->bytes)) &&
                join(&whole, record, &extent, bytes) &&
                (!after || join(&whole, record, &after->extent, after->bytes));
    free(before);
    free(after);
    if (!fits) return 0;
    if (whole.has_start && whole.has_end) return whole.length;
    ws_fragment *kept = malloc(sizeof *kept + whole.length);
    if (!kept) return 0;
    *kept = (ws_fragment){*list, whole};
    memcpy(kept->bytes, record, whole.length);
    *list = kept;
    return 0;
}

void ws_fragments_expire(ws_fragment **list, uint64_t counter) {
    for (ws_fragment *each; (each = *list);) {
        if (each->extent.last < counter) {
            *list = each->next;
            free(each);
        } else {
            list = &each->next;
        }
    }
}
