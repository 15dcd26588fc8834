#include "reduce/balancer.h"

#include <math.h>

#define ROUND_RESULTS 256
/* Enough for a few results in each round. */
#define LEAST_SHARE (1.0 / 128)
#define FIRST_STEP 1.0
#define LEAST_STEP 0.02
#define STEP_GROWTH 1.4
#define REPAIRS_THAT_REST 8
#define FIRST_REST WS_SECOND
#define LONGEST_REST (64 * WS_SECOND)

static unsigned option_count(const ws_balancer *balancer) {
    return balancer->servers ? 65 - __builtin_clzll(balancer->servers) : 1;
}

static void begin_round(ws_balancer *balancer) {
    unsigned count = option_count(balancer);
    double total = 0;
    for (unsigned i = 0; i < count; i++) total += balancer->options[i].share;
    for (ws_option *option = balancer->options; count--; option++) {
        if (option->share) option->share = fmax(option->share / total, LEAST_SHARE);
        option->results = option->total_delay = 0;
    }
    balancer->first = balancer->chosen;
    balancer->results = 0;
}

/* A server starts with little, in case its link is slow, and doubles that while it keeps up. */
static void follow_routes(ws_balancer *balancer) {
    const ws_endpoint *endpoint = balancer->endpoint;
    uint64_t offered = endpoint->routes.servers, before = balancer->servers;
    if (offered == before) return;
    for (unsigned number = 0; number < WS_MAX_SERVERS; number++) {
        ws_option *option = &balancer->options[1 + number];
        uint64_t bit = UINT64_C(1) << number;
        if (!(offered & bit)) {
            *option = (ws_option){0};
            balancer->servers &= ~bit;
        } else if (!option->share && endpoint->now >= option->rests_until) {
            double parts = 3 * (endpoint->domains.count + __builtin_popcountll(offered));
            option->share = option->last_rest ? LEAST_SHARE : 1 / parts;
            option->step = FIRST_STEP;
            balancer->servers |= bit;
        }
    }
    if (balancer->servers == before) return;
    ws_option *workers = &balancer->options[WS_ON_WORKERS];
    if (!before) *workers = (ws_option){.share = 1};
    if (before & ~offered) workers->step = FIRST_STEP;
    begin_round(balancer);
}

/* Steps of the golden ratio spread each share evenly over time, and over the chunks' owners. */
static double point_of(uint64_t sequence, unsigned domains) {
    uint64_t point = sequence / domains * UINT64_C(0x9e3779b97f4a7c15) +
                     sequence % domains * (UINT64_MAX / domains);
    return ldexp(point >> 11, -53);
}

uint8_t ws_balancer_choose(ws_balancer *balancer, uint64_t sequence) {
    if (balancer->endpoint->config.rank) return WS_ON_WORKERS;
    follow_routes(balancer);
    balancer->chosen = sequence + 1;
    unsigned count = option_count(balancer);
    double total = 0;
    for (unsigned i = 0; i < count; i++) total += balancer->options[i].share;
    double point = total * point_of(sequence, balancer->endpoint->domains.count);
    for (unsigned i = 1; i < count; i++)
        if ((point -= balancer->options[i].share) < 0) return i;
    return WS_ON_WORKERS;
}

/* For a server that has died, or that even the least share is too much for. */
static void rest(ws_balancer *balancer, unsigned choice) {
    ws_option *option = &balancer->options[choice];
    ws_time length = ws_earlier(ws_later(2 * option->last_rest, FIRST_REST), LONGEST_REST);
    *option = (ws_option){.rests_until = balancer->endpoint->now + length, .last_rest = length};
    balancer->servers &= ~(UINT64_C(1) << (choice - 1));
    balancer->options[WS_ON_WORKERS].step = FIRST_STEP;
}

/* Only the sign of a difference counts, since its size depends on the window. Steps shrink when
 * they overshoot, and grow while they do not. */
static void move_share(ws_option *option, bool grows) {
    bool turns = grows != (option->step > 0);
    double size = fabs(option->step) * (turns ? 0.5 : STEP_GROWTH);
    size = fmin(fmax(size, LEAST_STEP), FIRST_STEP);
    option->step = grows ? size : -size;
    option->share *= grows ? 1 + size : 1 / (1 + size);
}

static void end_round(ws_balancer *balancer) {
    unsigned count = option_count(balancer);
    double mean = 0;
    for (unsigned i = 0; i < count; i++)
        mean += (double)balancer->options[i].total_delay / balancer->results;
    for (unsigned i = 0; i < count; i++) {
        ws_option *option = &balancer->options[i];
        if (!option->results) continue;
        double delay = (double)option->total_delay / option->results;
        if (i != WS_ON_WORKERS && option->share <= LEAST_SHARE && delay > 2 * mean) {
            rest(balancer, i);
            continue;
        }
        if (delay < mean) option->last_rest /= 2;
        move_share(option, delay < mean);
    }
    begin_round(balancer);
}

void ws_balancer_take_result(ws_balancer *balancer, uint64_t sequence, uint8_t choice,
                             ws_time delay, bool is_repair) {
    if (!balancer->servers || choice > WS_MAX_SERVERS) return;
    ws_option *option = &balancer->options[choice];
    if (!option->share) return;
    option->repairs_in_a_row = is_repair ? option->repairs_in_a_row + 1 : 0;
    if (choice != WS_ON_WORKERS && option->repairs_in_a_row >= REPAIRS_THAT_REST) {
        rest(balancer, choice);
        begin_round(balancer);
    } else if (sequence >= balancer->first) {
        option->results++;
        option->total_delay += delay;
        if (++balancer->results >= ROUND_RESULTS) end_round(balancer);
    }
}
