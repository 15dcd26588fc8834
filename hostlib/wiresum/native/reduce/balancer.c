#include "reduce/balancer.h"

#include <math.h>

/* The shares are revised after each round, of so many results. */
#define LEAST_ROUND 256
#define ROUND_FOR_EACH_DOMAIN 16
#define NEGLIGIBLE_SHARES 4 /* Times the least share. */
#define LEAST_TIMED 3       /* Fewer results say nothing of an option's delay. */
#define LEAST_TRIAL 0.015
#define MOST_TRIAL 1.0
/* What is believed of a capacity after a round that fell short of it. */
#define KEPT 0.99
#define KEPT_BY_BOTTLENECK 0.85
/* A chunk costs the workers less on a server, so one that is only as quick should get more. */
#define WORKERS_HANDICAP 1.25
#define REPAIRS_THAT_REST 8
#define SILENCE_THAT_RESTS (250 * WS_MILLISECOND) /* It may only be waiting for a processor. */
#define FIRST_REST WS_SECOND
#define LONGEST_REST (64 * WS_SECOND)

/* Visits the workers and the servers that are in use. */
#define EACH_OPTION(balancer, option)                                                              \
    for (ws_option *option = balancer->options, *end_ = option + option_count(balancer);           \
         option < end_; option++)                                                                  \
        if (option->share)

static unsigned option_count(const ws_balancer *balancer) {
    return balancer->servers ? 65 - __builtin_clzll(balancer->servers) : 1;
}

/* A chunk costs a server as many packets as there are domains, so a large job has finer shares. */
static unsigned round_length(const ws_balancer *balancer) {
    return fmax(LEAST_ROUND, ROUND_FOR_EACH_DOMAIN * balancer->endpoint->domains.count);
}

/* Enough for a result or two in each round. */
static double least_share(const ws_balancer *balancer) { return 2.0 / round_length(balancer); }

static double total_share(ws_balancer *balancer) {
    double total = 0;
    EACH_OPTION(balancer, option) total += option->share;
    return total;
}

static void begin_round(ws_balancer *balancer) {
    double total = total_share(balancer);
    EACH_OPTION(balancer, option) {
        option->share = fmax(option->share / total, least_share(balancer));
        option->results = option->timed = option->total_delay = 0;
    }
    balancer->round = (typeof(balancer->round)){.first = balancer->chosen};
}

/* The workers take over its share, since the other servers have all that they can carry. */
static void retire(ws_balancer *balancer, unsigned number) {
    ws_option *server = &balancer->options[1 + number];
    balancer->options[WS_ON_WORKERS].share += server->share;
    *server = (ws_option){0};
    balancer->servers &= ~(UINT64_C(1) << number);
}

/* A server starts with little, in case its link is slow. */
static void follow_routes(ws_balancer *balancer) {
    const ws_endpoint *endpoint = balancer->endpoint;
    uint64_t offered = endpoint->routes.servers, before = balancer->servers;
    if (offered == before) return;
    if (!before) balancer->options[WS_ON_WORKERS] = (ws_option){.share = 1};
    for (unsigned number = 0; number < WS_MAX_SERVERS; number++) {
        ws_option *server = &balancer->options[1 + number];
        if (!(offered >> number & 1)) {
            retire(balancer, number);
        } else if (!server->share && endpoint->now >= server->rests_until) {
            double parts = 2 * (endpoint->domains.count + __builtin_popcountll(offered));
            server->share = server->last_rest ? least_share(balancer) : 1 / parts;
            server->trial = MOST_TRIAL;
            balancer->servers |= UINT64_C(1) << number;
        }
    }
    if (balancer->servers != before) begin_round(balancer);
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
    double point = total_share(balancer) * point_of(sequence, balancer->endpoint->domains.count);
    EACH_OPTION(balancer, option) {
        if ((point -= option->share) < 0) return option - balancer->options;
    }
    return WS_ON_WORKERS;
}

/* For a server that has died, or that is slow even with a share that gains nothing. */
static void rest(ws_balancer *balancer, ws_option *server) {
    ws_time length = ws_earlier(ws_later(2 * server->last_rest, FIRST_REST), LONGEST_REST);
    retire(balancer, server - balancer->options - 1);
    server->rests_until = balancer->endpoint->now + length;
    server->last_rest = length;
}

static double mean_delay(const ws_option *option) {
    return option->timed ? (double)option->total_delay / option->timed : 0;
}

/* A trial doubles while the link carries all of it, and grows more slowly while it has no queue. */
static void learn_capacity(ws_option *option, double carried, bool is_quick, bool is_slowest) {
    bool has_carried = carried > option->capacity * (1 + 0.6 * option->trial);
    double growth = !is_quick ? 0.3 : has_carried ? 2 : 1.4;
    option->trial = fmin(fmax(option->trial * growth, LEAST_TRIAL), MOST_TRIAL);
    bool falls_short = !is_quick && carried < KEPT_BY_BOTTLENECK * option->capacity;
    option->short_rounds = falls_short ? option->short_rounds + 1 : 0;
    double kept = option->short_rounds > 1 ? KEPT_BY_BOTTLENECK : KEPT;
    option->capacity = fmax(fmax(carried, kept * option->capacity), 1);
    if (is_slowest && (!has_carried || option->trial <= LEAST_TRIAL)) option->trial = 0;
}

/* Each worker's link carries a server's chunk once, and one of their own 2(n - 1)/n times. Servers
 * get all that they can carry, and the workers what their links then have room for. */
static void end_round(ws_balancer *balancer) {
    ws_option *workers = &balancer->options[WS_ON_WORKERS], *slowest = NULL;
    double own_cost = 2 - 2.0 / balancer->endpoint->domains.count, total = total_share(balancer);
    double rate = (double)balancer->round.results * WS_SECOND / ws_later(balancer->round.busy, 1);
    double usual_delay = 0, on_servers = 0;
    EACH_OPTION(balancer, option) {
        bool is_known = option->timed >= LEAST_TIMED;
        if (is_known && (!slowest || mean_delay(option) > mean_delay(slowest))) slowest = option;
        usual_delay += mean_delay(option) * option->share / total;
    }
    EACH_OPTION(balancer, option) {
        double load = (double)option->results / balancer->round.results;
        if (option == workers) load = 1 + load * (own_cost - 1);
        learn_capacity(option, load * rate, mean_delay(option) < usual_delay, option == slowest);
        if (option == workers) continue;
        if (option->share <= NEGLIGIBLE_SHARES * least_share(balancer) &&
            mean_delay(option) > 2 * usual_delay) {
            rest(balancer, option);
            continue;
        }
        if (option != slowest) option->last_rest /= 2;
        on_servers += option->share = option->capacity * (1 + option->trial);
    }
    workers->share = fmax((workers->capacity * (1 + workers->trial) - on_servers) / own_cost,
                          least_share(balancer) * on_servers);
    begin_round(balancer);
}

static bool has_died(ws_option *server, bool is_repair, ws_time now) {
    server->repairs = is_repair ? server->repairs + 1 : 0;
    if (server->repairs == 1) server->failing_since = now;
    return server->repairs >= REPAIRS_THAT_REST &&
           now - server->failing_since >= SILENCE_THAT_RESTS;
}

void ws_balancer_take_result(ws_balancer *balancer, uint64_t sequence, uint8_t choice,
                             ws_time delay, bool is_repair) {
    const ws_endpoint *endpoint = balancer->endpoint;
    if (!balancer->servers || choice > WS_MAX_SERVERS) return;
    ws_option *option = &balancer->options[choice];
    ws_time busy = ws_earlier(endpoint->now - balancer->result_at, delay);
    balancer->result_at = endpoint->now;
    if (choice != WS_ON_WORKERS && option->share && has_died(option, is_repair, endpoint->now)) {
        rest(balancer, option);
        begin_round(balancer);
    }
    if (sequence < balancer->round.first && !balancer->round.results) return;
    option->results += !is_repair || choice == WS_ON_WORKERS;
    /* This rank does not see how long the contributions to its own chunks have waited. */
    if (choice != WS_ON_WORKERS ||
        sequence % endpoint->domains.count != endpoint->domains.own.domain) {
        option->timed++;
        option->total_delay += choice == WS_ON_WORKERS ? WORKERS_HANDICAP * delay : delay;
    }
    balancer->round.busy += busy;
    if (++balancer->round.results >= round_length(balancer)) end_round(balancer);
}
