#include "wire/routes.h"

static void set_sites(ws_routes *routes, const uint8_t *sites) {
    unsigned count = routes->domains->count, placed = 0;
    for (unsigned domain = 0; domain < count; domain++)
        routes->sites[domain] = sites ? sites[domain] : 0;
    routes->own_site = (ws_bitmap){0};
    for (routes->site_count = 0; placed < count; routes->starts[++routes->site_count] = placed) {
        for (unsigned domain = 0; domain < count; domain++) {
            if (routes->sites[domain] != routes->site_count) continue;
            routes->members[placed++] = domain;
            if (routes->site_count == ws_own_site(routes)) ws_bitmap_add(&routes->own_site, domain);
        }
    }
}

bool ws_routes_set(ws_routes *routes, const uint8_t *sites, const ws_server *servers,
                   size_t count) {
    for (size_t i = 0; i < count; i++)
        if (servers[i].number >= WS_MAX_SERVERS) return false;
    set_sites(routes, sites);
    uint64_t listed = routes->servers = routes->own_servers = 0;
    for (const ws_server *server = servers; count--; server++) {
        uint64_t bit = UINT64_C(1) << server->number;
        ws_tunnels_open(routes->tunnels, WS_FIRST_SERVER + server->number, &server->address,
                        server->key);
        listed |= bit;
        if (server->site != WS_NO_SITE) routes->servers |= bit;
        if (server->site == (int)ws_own_site(routes)) routes->own_servers |= bit;
    }
    for (unsigned number = 0; number < WS_MAX_SERVERS; number++)
        if (!(listed >> number & 1)) ws_tunnels_close(routes->tunnels, WS_FIRST_SERVER + number);
    return true;
}

unsigned ws_delegate(const ws_routes *routes, unsigned site, uint64_t turn, unsigned except) {
    const uint8_t *members = &routes->members[routes->starts[site]];
    unsigned size = routes->starts[site + 1] - routes->starts[site];
    if (routes->sites[except] != site) return size ? members[turn % size] : except;
    if (size == 1) return except;
    unsigned index = turn % (size - 1);
    return members[index + (members[index] >= except)];
}
