/* What this rank knows of the others. Ranks exchange statuses, which say how far each is and
 * whether it is closing or has failed. A probe is a status that asks for one in return. */
#pragma once

#include "engine/work.h"

/* How long a rank that is suspected of having died may stay silent. */
#define WS_SUSPECT_TIMEOUT WS_SECOND
/* How long a closing rank waits for a silent one. */
#define WS_CLOSE_TIMEOUT (3 * WS_SECOND)

typedef enum { WS_RUNNING, WS_CLOSING, WS_STOPPED } ws_phase;

/* What a rank last said of itself. */
typedef struct {
    ws_phase phase;
    uint64_t status; /* Its number, by which older ones are ignored. */
    uint64_t posted, finished;
    uint64_t answered; /* The number of our latest probe that it has answered. */
    bool is_waiting, is_receiving, awaits_any_rank, awaits_our_ack;
    ws_failure *failure; /* Once it has stopped. */
    ws_time heard_at, suspected_at;
    uint64_t statuses_when_suspected; /* An answer to a later probe shows that it lives. */
} ws_peer;

typedef struct {
    ws_endpoint *endpoint;
    ws_work *work;
    ws_peer *by_rank;
    bool any_has_left; /* Closed, failed or suspected. */
    ws_ranks suspects; /* As last given. */
    ws_time probe_at;
    ws_time plan_moved_at; /* When a peer's part of a plan last did. */
    uint64_t statuses;     /* How many this rank has sent. */
} ws_peers;

bool ws_peers_init(ws_peers *peers, ws_work *work);
void ws_peers_free(ws_peers *peers);
void ws_peers_send_status(ws_peers *peers, ws_kind kind, unsigned target);
void ws_peers_take_status(ws_peers *peers, const ws_packet *status);
/* Once this rank has failed, takes any other packet. */
void ws_peers_remind(ws_peers *peers, const ws_header *header);
void ws_peers_suspect(ws_peers *peers, const ws_ranks *suspects);
/* Probes the ranks, if the last probe is `interval` old. Returns when to call again. */
ws_time ws_peers_probe(ws_peers *peers, const ws_ranks *ranks, ws_time interval);
