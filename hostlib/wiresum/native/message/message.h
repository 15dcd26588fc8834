/* A reliable message from one rank to another, or to all others. */
#pragma once

#include "reduce/collective.h"

#define WS_FLOW_SPAN 256 /* The segments that one acknowledgement can describe. */
#define WS_BLOCKS_PER_ACK 8

/* The caller owns it, zeroes it and fills in its first part. It and its data must stay in place
 * while `outcome` is WS_PENDING. */
typedef struct ws_message {
    bool is_receive;
    unsigned peer; /* A send may go to WS_ALL_PEERS, by multicast. */
    ws_key key;    /* Never used twice from one rank to another. */
    void *data;
    uint64_t length;
    /* If set, the message waits for this collective, and ends as that does unless it is WS_DONE.
     * It is left out if a plan does the collective's work. */
    const ws_collective *after;
    /* If set, a receive's key is a tag, and it takes the next message with that tag from `peer`, or
     * with WS_ALL_PEERS from anyone. This counts those taken from each rank, and must be the same
     * array for all receives with the tag. `peer` becomes the sender. */
    uint64_t *ordinals;
    ws_deadline deadline; /* Without `after`, it runs only during ws_engine_await. */
    uint64_t order;       /* If set, a send overtakes those with a higher one. */

    ws_outcome outcome;
    uint64_t length_sent; /* After a receive's WS_MISMATCH, the sender's length. */

    struct ws_message *next, *same_bucket, *last_with_tag, *earlier, *later;
    struct ws_list *list;
    unsigned waiters, unacknowledged;
    ws_ranks ungranted;
    bool is_grant, started;
    bool is_broadcast; /* A multicast whose sender expects nothing, unlike in an allgather. */
    uint64_t offset, bytes_done;
    ws_time started_at;
} ws_message;
