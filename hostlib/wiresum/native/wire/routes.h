/* What a rank knows of a routed network: which domains are near each other, and which servers sum
 * for them. Ranks whose routes differ for a while get the same results, by repair. */
#pragma once

#include "wire/domains.h"
#include "wire/tunnels.h"

#define WS_NO_SITE (-1)

typedef struct {
    unsigned number;
    int site; /* Whose contributions it sums, or WS_NO_SITE while it may only be pinged. */
    ws_udp_address address;
    uint8_t key[WS_TUNNEL_KEY_BYTES];
} ws_server;

typedef struct {
    const ws_domains *domains;
    ws_tunnels *tunnels; /* NULL on a cabled fabric, where nothing here is used. */
    unsigned site_count;
    uint8_t sites[WS_BITMAP_BITS];       /* By domain. */
    uint8_t members[WS_BITMAP_BITS];     /* The domains, in order of their sites. */
    uint16_t starts[WS_BITMAP_BITS + 1]; /* Where each site begins in `members`. */
    ws_bitmap own_site;
    uint64_t servers, own_servers; /* By number: those that sum, and those that do so for us. */
} ws_routes;

/* `sites` has a number for each domain, or is NULL for one site. False, with nothing changed, if a
 * server's number is out of range. */
bool ws_routes_set(ws_routes *routes, const uint8_t *sites, const ws_server *servers, size_t count);

static inline unsigned ws_own_site(const ws_routes *routes) {
    return routes->sites[routes->domains->own.domain];
}

/* The domain that speaks for a site. They take turns, leaving out the domain `except`, which is the
 * answer only if there is no other. */
unsigned ws_delegate(const ws_routes *routes, unsigned site, uint64_t turn, unsigned except);
