#include "congestion/congestion.h"

#include <limits.h>

bool ws_congestion_manager_init(ws_congestion_manager *manager, ws_congestion_rule rule) {
    static const ws_algorithm *const algorithms[] = {WS_ALGORITHMS(&)};
    if (rule.algorithm >= sizeof algorithms / sizeof *algorithms) return false;
    manager->algorithm = algorithms[rule.algorithm];
    manager->mlcc.gain_at_start = rule.gain_at_start;
    manager->mlcc.gain_at_end = rule.gain_at_end;
    return true;
}

unsigned ws_capacity_share(const ws_congestion_manager *manager, unsigned flows) {
    if (!manager->capacity) return UINT_MAX;
    unsigned share = manager->capacity / (flows ? flows : 1);
    return share > WS_SMALLEST_WINDOW ? share : WS_SMALLEST_WINDOW;
}

void ws_congestion_init(ws_congestion *control, ws_congestion_manager *manager, ws_cwnd limits) {
    limits.size = fmin(fmax(limits.size, limits.loss_floor), limits.most);
    limits.in_slow_start = true;
    *control = (ws_congestion){.manager = manager, .algorithm = manager->algorithm, .cwnd = limits};
    ws_congestion_path_changed(control);
}

void ws_congestion_do_without_marks(ws_congestion *control) {
    if (control->algorithm == &ws_dctcp_algorithm) control->algorithm = &ws_fair_share_algorithm;
}

bool ws_congestion_allows(ws_congestion *control, unsigned in_flight) {
    const ws_congestion_manager *manager = control->manager;
    unsigned in_other_flows = manager->in_flight - control->cwnd.in_flight;
    if (manager->capacity && in_flight >= WS_SMALLEST_WINDOW &&
        in_flight + in_other_flows >= manager->capacity)
        return false;
    if (in_flight + 1 <= control->cwnd.size) return true;
    control->cwnd.was_full = true;
    return false;
}

void ws_congestion_sent(ws_congestion *control, ws_time now) {
    ws_congestion_manager *manager = control->manager;
    control->cwnd.in_flight++;
    manager->in_flight++;
    if (!ws_mlcc_sent(&manager->mlcc, now) || control->gave_way_at == manager->mlcc.step_start)
        return;
    control->gave_way_at = manager->mlcc.step_start;
    if (control->algorithm->give_way) control->algorithm->give_way(&control->cwnd, &control->state);
}

void ws_congestion_delivered(ws_congestion *control, ws_time now, ws_time rtt, bool marked) {
    ws_congestion_manager *manager = control->manager;
    ws_cwnd *cwnd = &control->cwnd;
    cwnd->in_flight--;
    manager->in_flight--;
    if (rtt) {
        cwnd->base_rtt = ws_earlier(cwnd->base_rtt, rtt);
        cwnd->last_rtt = rtt;
    }
    ws_delivery delivery = {rtt, marked, ws_mlcc_delivered(&manager->mlcc, now, marked), now};
    control->algorithm->delivered(cwnd, &control->state, delivery);
    cwnd->size = fmin(fmax(cwnd->size, WS_SMALLEST_WINDOW), cwnd->most);
}

void ws_congestion_lost(ws_congestion *control) {
    control->cwnd.in_slow_start = false;
    control->algorithm->lost(&control->cwnd, &control->state);
}

void ws_congestion_path_changed(ws_congestion *control) {
    control->cwnd.base_rtt = WS_NEVER;
    control->cwnd.last_rtt = 0;
}
