#include "wire/path_mtu.h"

#define TRIES 3
#define TRY_INTERVAL (150 * WS_MILLISECOND)
#define CLIMB_INTERVAL (10 * WS_SECOND)
#define TRUSTED_AFTER_LOSS WS_SECOND
/* A server resends nothing, so even without that sign a size is confirmed now and then. */
#define TRUSTED (10 * WS_SECOND)

/* Those of tunnels, overlays, clouds, PPPoE, Ethernet, InfiniBand and jumbo frames. */
static unsigned next_size(unsigned mtu) {
    static const unsigned sizes[] = {1400, 1420, 1450, 1460, 1492,
                                     1500, 2044, 4092, 8896, WS_MOST_MTU};
    for (unsigned i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (sizes[i] > mtu) return sizes[i];
    return 0;
}

static void give_up(ws_path_mtu *path, ws_time now) {
    bool has_shrunk = path->trying == path->mtu;
    if (has_shrunk) path->mtu = WS_LEAST_MTU;
    path->climbs_at = has_shrunk ? now : now + CLIMB_INTERVAL;
    path->trying = 0;
}

unsigned ws_path_mtu_sending(ws_path_mtu *path, bool is_resent, ws_time now) {
    if (path->trying && now < path->tried_at + TRY_INTERVAL) return 0;
    if (path->trying && path->tries == TRIES) give_up(path, now);
    if (!path->trying) {
        ws_time trusted_until = path->confirmed_at + (is_resent ? TRUSTED_AFTER_LOSS : TRUSTED);
        if (path->mtu > WS_LEAST_MTU && now >= trusted_until)
            path->trying = path->mtu;
        else if (now >= path->climbs_at)
            path->trying = next_size(path->mtu);
        path->tries = 0;
    }
    path->tries++;
    path->tried_at = now;
    return path->trying;
}

void ws_path_mtu_answered(ws_path_mtu *path, unsigned mtu, ws_time now) {
    if (mtu < path->mtu) return;
    if (mtu > path->mtu) path->climbs_at = now;
    if (mtu >= path->trying) path->trying = 0;
    path->mtu = mtu;
    path->confirmed_at = now;
}
