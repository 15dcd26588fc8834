#include "plan/plan.h"

#include "codec/lanes.h"

/* Arithmetic done in one go, before the engine looks at its packets again. */
#define BYTES_PER_TURN (1 << 20)

/* A step need not start or end where a block does. */
static void convert(ws_endpoint *endpoint, const ws_plan *plan, const ws_step *step) {
    const ws_collective *sum = plan->sum;
    ws_format format = {sum->type, sum->op, endpoint->config.size, 32};
    size_t width = ws_type_bytes(sum->type);
    uint8_t *lanes = step->message.data;
    uint64_t end = step->first + step->message.length / 4;
    for (uint64_t first = step->first, count; first < end; first += count, lanes += 4 * count) {
        uint8_t block[WS_BLOCK_BYTES], exponent = sum->exponents[first / WS_BLOCK_VALUES];
        count = ws_smaller(end - first, WS_BLOCK_VALUES - first % WS_BLOCK_VALUES);
        if (step->kind == WS_DECODE) {
            uint8_t *values = (uint8_t *)sum->output + (first - sum->first_kept) * width;
            ws_block_decode(&format, values, lanes, count, exponent);
        } else {
            endpoint->statistics.values_zeroed += ws_block_encode(
                &format, block, (const uint8_t *)sum->input + first * width, count, exponent);
            memcpy(lanes, block, 4 * count);
        }
    }
}

static void make_ready(ws_plan *plan, ws_step *step) {
    step->next = NULL;
    *(plan->ready ? &plan->last_ready->next : &plan->ready) = step;
    plan->last_ready = step;
}

static void end_step(ws_plan *plan, const ws_step *step) {
    plan->steps_done++;
    for (size_t i = 0; i < step->follower_count; i++) {
        ws_step *follower = &plan->steps[step->followers[i]];
        if (!--follower->waits_for) make_ready(plan, follower);
    }
}

/* Returns the bytes that it computed. */
static uint64_t start_step(ws_plans *plans, ws_plan *plan, ws_step *step) {
    ws_message *message = &step->message;
    if (step->kind == WS_SEND || step->kind == WS_RECEIVE) {
        message->key.words[1] = plan->after->number;
        message->order = (plan->after->number + 1) << 32 | (step - plan->steps);
        step->next = plan->travelling;
        plan->travelling = step;
        ws_messages_start(plans->messages, message);
        return 0;
    }
    if (step->kind == WS_ADD)
        ws_lanes_add(message->data, step->addend, message->length);
    else
        convert(plans->endpoint, plan, step);
    plans->endpoint->progress_at = plans->endpoint->now;
    end_step(plan, step);
    return message->length;
}

/* False if a message has failed. */
static bool collect_messages(const ws_plans *plans, ws_plan *plan) {
    if (plan->completions == plans->endpoint->completions) return true;
    plan->completions = plans->endpoint->completions;
    for (ws_step **link = &plan->travelling, *step; (step = *link);) {
        if (step->message.outcome == WS_PENDING) {
            link = &step->next;
            continue;
        }
        if (step->message.outcome != WS_DONE) return false;
        *link = step->next;
        end_step(plan, step);
    }
    return true;
}

static ws_outcome run(ws_plans *plans, ws_plan *plan) {
    if (!plan->started) {
        ws_outcome outcome = ws_outcome_for_followers(plan->after);
        if (outcome != WS_DONE || !plan->after->planned) return outcome;
        plan->started = true;
        for (size_t i = 0; i < plan->step_count; i++)
            if (!plan->steps[i].waits_for) make_ready(plan, &plan->steps[i]);
    }
    for (uint64_t bytes = 0;;) {
        if (!collect_messages(plans, plan)) return WS_FAILED;
        if (!plan->ready || bytes >= BYTES_PER_TURN) break;
        while (plan->ready && bytes < BYTES_PER_TURN) {
            ws_step *step = plan->ready;
            plan->ready = step->next;
            bytes += start_step(plans, plan, step);
        }
    }
    return plan->steps_done == plan->step_count ? WS_DONE : WS_PENDING;
}

void ws_plans_post(ws_plans *plans, ws_plan *plan) {
    if (!plans->first) plans->timed_at = plans->endpoint->now;
    *(plans->first ? &plans->last->next : &plans->first) = plan;
    plans->last = plan;
}

ws_time ws_plans_advance(ws_plans *plans, bool is_reducing) {
    if (!plans->first) return WS_NEVER;
    ws_time next = WS_NEVER;
    if (!is_reducing)
        plans->endpoint->statistics.collective_nanoseconds +=
            plans->endpoint->now - plans->timed_at;
    plans->timed_at = plans->endpoint->now;
    for (ws_plan **link = &plans->first, *plan, *previous = NULL; (plan = *link);) {
        if (plan->after->outcome == WS_PENDING) break; /* So are those of all later plans. */
        ws_outcome outcome = run(plans, plan);
        plans->has_failed = outcome == WS_FAILED;
        if (plans->has_failed) return WS_NEVER;
        if (outcome != WS_PENDING) {
            *link = plan->next;
            if (!*link) plans->last = previous;
            ws_complete(plans->endpoint, &plan->outcome, outcome);
            continue;
        }
        if (plan->ready) next = plans->endpoint->now;
        previous = plan;
        link = &plan->next;
    }
    return next;
}

void ws_plans_fail(ws_plans *plans) {
    for (; plans->first; plans->first = plans->first->next)
        ws_complete(plans->endpoint, &plans->first->outcome, WS_FAILED);
}
