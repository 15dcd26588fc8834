/* Runs one rank's part of a plan: each step starts when those that it follows have ended. */
#include "state.h"

/* Arithmetic done in one go, before the engine looks at its packets again. */
#define BYTES_PER_TURN (1 << 20)

static ws_format format_of(const ws_engine *engine, const ws_plan *plan) {
    return (ws_format){plan->type, plan->op, engine->config.size};
}

bool ws_plan_exponents(const ws_collective *collective) {
    ws_format format = {collective->type, collective->op, 0};
    const uint8_t *values = collective->input;
    for (uint64_t first = 0; first < collective->count; first += WS_BLOCK_VALUES) {
        uint8_t exponent =
            ws_block_exponent(&format, values + first * ws_type_bytes(format.type),
                              ws_smaller(collective->count - first, WS_BLOCK_VALUES));
        if (exponent == WS_NON_FINITE) return false;
        collective->exponents[first / WS_BLOCK_VALUES] = exponent;
    }
    return true;
}

void ws_plan_agreed(ws_engine *engine, ws_collective *collective) {
    collective->planned = true;
    engine->statistics.collectives_planned++;
    if (!collective->exponents) return;
    uint64_t blocks = (collective->count - 1) / WS_BLOCK_VALUES + 1;
    uint64_t chunks = (blocks - 1) / engine->payload_bytes + 1;
    /* The exponents' chunks count themselves, and stand for as many of the tensor's. */
    engine->statistics.chunks_on_host += collective->chunks - chunks;
    collective->input = collective->output = collective->exponents;
    collective->count = collective->kept = blocks;
    collective->first_kept = 0;
    collective->type = WS_UINT8;
    collective->op = WS_MAX;
    collective->in_lanes = collective->narrow = false;
    collective->chunk_values = engine->payload_bytes;
    collective->chunks = chunks;
}

/* A step need not start or end where a block does. */
static void convert(ws_engine *engine, const ws_plan *plan, const ws_step *step) {
    ws_format format = format_of(engine, plan);
    size_t width = ws_type_bytes(plan->type);
    uint8_t *lanes = step->message.data;
    uint64_t end = step->first + step->message.length / 4;
    for (uint64_t first = step->first, count; first < end; first += count, lanes += 4 * count) {
        uint8_t block[WS_BLOCK_BYTES], exponent = plan->after->exponents[first / WS_BLOCK_VALUES];
        count = ws_smaller(end - first, WS_BLOCK_VALUES - first % WS_BLOCK_VALUES);
        if (step->kind == WS_DECODE) {
            uint8_t *values = (uint8_t *)plan->output + (first - plan->first_kept) * width;
            ws_block_decode(&format, values, lanes, count, exponent);
        } else {
            engine->statistics.values_zeroed += ws_block_encode(
                &format, block, (const uint8_t *)plan->input + first * width, count, exponent);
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
static uint64_t start_step(ws_engine *engine, ws_plan *plan, ws_step *step) {
    ws_message *message = &step->message;
    if (step->kind == WS_SEND || step->kind == WS_RECEIVE) {
        message->key.words[1] = plan->after->number;
        message->turn = (plan->after->number + 1) << 32 | (step - plan->steps);
        step->next = plan->travelling;
        plan->travelling = step;
        (step->kind == WS_SEND ? ws_outflow_post : ws_inflow_post)(engine, message);
        return 0;
    }
    if (step->kind == WS_ADD)
        ws_lanes_add(message->data, step->addend, message->length);
    else
        convert(engine, plan, step);
    engine->liveness.progress_at = engine->now;
    end_step(plan, step);
    return message->length;
}

/* False if a message has failed. */
static bool collect_messages(const ws_engine *engine, ws_plan *plan) {
    if (plan->completions == engine->completions) return true;
    plan->completions = engine->completions;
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

static ws_outcome run(ws_engine *engine, ws_plan *plan) {
    if (!plan->started) {
        ws_outcome verdict = ws_deferred_verdict(plan->after);
        if (verdict != WS_DONE || !plan->after->planned) return verdict;
        plan->started = true;
        for (size_t i = 0; i < plan->step_count; i++)
            if (!plan->steps[i].waits_for) make_ready(plan, &plan->steps[i]);
    }
    for (uint64_t bytes = 0;;) {
        if (!collect_messages(engine, plan)) return WS_FAILED;
        if (!plan->ready || bytes >= BYTES_PER_TURN) break;
        while (plan->ready && bytes < BYTES_PER_TURN) {
            ws_step *step = plan->ready;
            plan->ready = step->next;
            bytes += start_step(engine, plan, step);
        }
    }
    return plan->steps_done == plan->step_count ? WS_DONE : WS_PENDING;
}

void ws_plans_post(ws_engine *engine, ws_plan *plan) {
    if (!engine->plans) engine->plans_timed_at = engine->now;
    *(engine->plans ? &engine->last_plan->next : &engine->plans) = plan;
    engine->last_plan = plan;
}

ws_time ws_plans_advance(ws_engine *engine) {
    if (!engine->plans) return WS_NEVER;
    ws_time next = WS_NEVER;
    if (!engine->stream.first)
        engine->statistics.collective_nanoseconds += engine->now - engine->plans_timed_at;
    engine->plans_timed_at = engine->now;
    for (ws_plan **link = &engine->plans, *plan, *previous = NULL; (plan = *link);) {
        if (plan->after->outcome == WS_PENDING) break; /* So are those of all later plans. */
        ws_outcome outcome = run(engine, plan);
        if (outcome == WS_FAILED) {
            /* Its other messages are still queued, and only a failure withdraws them. */
            ws_cause cause = engine->out_of_memory ? WS_OUT_OF_MEMORY : WS_ABORTED;
            ws_fail(engine, &(ws_failure){.cause = cause, .witness = engine->config.rank});
            return WS_NEVER;
        }
        if (outcome != WS_PENDING) {
            *link = plan->next;
            if (!*link) engine->last_plan = previous;
            ws_settle(engine, &plan->outcome, outcome);
            continue;
        }
        if (plan->ready) next = engine->now;
        previous = plan;
        link = &plan->next;
    }
    return next;
}

void ws_plans_clear(ws_engine *engine) {
    for (; engine->plans; engine->plans = engine->plans->next)
        ws_settle(engine, &engine->plans->outcome, WS_FAILED);
}
