#include "wire/domains.h"

#include <stdlib.h>

bool ws_domains_init(ws_domains *domains, const uint8_t *numbers, unsigned size, unsigned rank,
                     unsigned blocks) {
    uint8_t sizes[WS_BITMAP_BITS] = {0};
    *domains = (ws_domains){.turn_bits = blocks > 1 ? 2 : 5,
                            .addresses = calloc(size, sizeof *domains->addresses),
                            .members = calloc(size, sizeof *domains->members)};
    if (!domains->addresses || !domains->members) return false;
    for (unsigned each = 0; each < size; each++) {
        unsigned domain = numbers ? numbers[each] : each;
        if (domain > domains->count || domain >= WS_BITMAP_BITS ||
            sizes[domain] == WS_MAX_LOCAL_RANKS)
            return false;
        domains->count += domain == domains->count;
        domains->addresses[each] = (ws_address){domain, sizes[domain]++};
    }
    for (unsigned domain = 0; domain < domains->count; domain++) {
        domains->starts[domain + 1] = domains->starts[domain] + sizes[domain];
        if (sizes[domain] > domains->turns) domains->turns = sizes[domain];
        ws_bitmap_add(&domains->all, domain);
    }
    domains->are_in_order = true;
    for (unsigned each = 0; each < size; each++) {
        ws_address address = domains->addresses[each];
        unsigned position = domains->starts[address.domain] + address.local;
        domains->members[position] = each;
        domains->are_in_order &= position == each;
    }
    domains->own = domains->addresses[rank];
    domains->own_size = sizes[domains->own.domain];
    return true;
}

void ws_domains_free(ws_domains *domains) {
    free(domains->addresses);
    free(domains->members);
}
