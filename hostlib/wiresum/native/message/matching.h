/* Matches tagged receives to messages, in the order of posting, as MPI does.
 *
 * A receive from any sender cannot be posted to one inflow, so it waits here for an early message.
 * Later receives with its tag wait behind it. */
#pragma once

#include "message/index.h"
#include "message/inflow.h"

/* Zero it, and fill in the first two members. */
typedef struct {
    ws_inflows *in;
    ws_ranks senders;   /* The other ranks, less those that are closing. */
    ws_index unmatched; /* The first receive in each tag's queue. */
} ws_matcher;

void ws_matcher_post(ws_matcher *matcher, ws_message *receive);
/* Says that a segment of an early message has come. */
void ws_matcher_arrived(ws_matcher *matcher, unsigned sender, uint64_t tag);
/* Whether it is a tagged receive that has not begun, and that no rank can still send to. */
bool ws_matcher_has_no_sender(const ws_matcher *matcher, const ws_message *receive);
/* For a tagged receive that has not begun. Those behind it with its tag must go too. */
void ws_matcher_withdraw(ws_matcher *matcher, ws_message *receive, ws_outcome outcome);
void ws_matcher_fail(ws_matcher *matcher);
