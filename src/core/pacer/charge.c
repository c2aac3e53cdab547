#include "core/pacer/charge.h"

#include "base/scope.h"
#include "core/pacer/tuning.h"

/* More than the two clocks can drift apart. */
#define CLOCK_DRIFT 4096

/* The GPU's clock gives only differences. It is run a little slow, and pushed forward whenever a marker would
 * otherwise be reached before it was recorded. So the quickest marker takes no time, and the latency of
 * submission is in nobody's bill. */
uint64_t time_marker(const struct pace_device *device, struct pace_context *context,
                     const struct batch *batch, uint64_t now)
{
    uint64_t at = MAX(batch->closed_at, time_since(CALL_TIME, batch->pending_at));
    int64_t elapsed;
    if (context->anchor && device->elapsed(context, context->anchor, batch->marker, &elapsed)) {
        uint64_t by_gpu = context->anchor_at + (uint64_t)(elapsed - elapsed / CLOCK_DRIFT);
        at = MAX(at, MIN(by_gpu, now + CALL_TIME));
    }
    if (context->anchor)
        device->recycle(context, context->anchor);
    *context = (struct pace_context){batch->marker, at};
    return at;
}

static struct company company_of(const struct backlog *backlog, const struct batch *batch)
{
    uint64_t watched = time_since(batch->watched_from, backlog->own_time_at);
    double part = backlog->company.part;
    if (watched > 0)
        part = (double)(backlog->own_time - batch->own_time_then) / (double)watched;
    return (struct company){batch->rivals, batch->rivals > 0 ? MIN(part, 1) : 1};
}

static uint64_t began_at(const struct lane *lane, const struct batch *batch)
{
    return MAX(lane->finished_at, batch->opened_at);
}

/* Streams run at once, so their work can add up to more than the time that has passed. */
static uint64_t fit_between_streams(struct backlog *backlog, uint64_t work, double part, uint64_t until)
{
    uint64_t earliest = until;
    FOR_EACH_BUSY_LANE (lane, backlog) {
        earliest = MIN(earliest, began_at(lane, lane->first ?: &lane->open));
    }
    double rate = backlog_has_several_lanes(backlog) ? part : 1;
    backlog->worked_until = MAX(backlog->worked_until, earliest);
    work = MIN(work, (uint64_t)(rate * (double)time_since(backlog->worked_until, until)));
    backlog->worked_until += (uint64_t)((double)work / rate);
    return work;
}

static uint64_t charge_up_to(struct backlog *backlog, struct batch *batch, uint64_t work, uint64_t until)
{
    if (batch->collective)
        work = MIN(work, COLLECTIVE_CHARGE);
    if (work <= batch->charged_ns)
        return 0;
    uint64_t added =
        fit_between_streams(backlog, work - batch->charged_ns, company_of(backlog, batch).part, until);
    batch->charged_ns = work;
    batch->launching_ns -= MIN(batch->launching_ns, added);
    backlog->usage.work += added;
    backlog->usage.progress += added;
    return added;
}

static uint64_t queued_for(const struct lane *lane, const struct batch *batch, uint64_t until)
{
    return time_since(MAX(lane->finished_at, batch->closed_at), until);
}

void charge_unfinished(struct backlog *backlog, const struct lane *lane, struct batch *batch, uint64_t now)
{
    uint64_t queued = queued_for(lane, batch, now);
    if (batch->count == 0 || queued <= 2 * BATCH_TIME)
        return;
    charge_up_to(backlog, batch, least_work_in(queued, company_of(backlog, batch)), now);
    backlog->awaits_ranks |= batch->collective;
}

/* On an idle GPU the marker's own time is part of the latency that time_marker leaves out. Behind other work,
 * as it mostly is beside neighbours, it would be priced into every launch. */
static uint64_t learn(struct backlog *backlog, const struct lane *lane, const struct batch *batch,
                      uint64_t at, struct company company)
{
    uint64_t began = MAX(lane->finished_at + backlog->device->marker_ns, batch->closed_at);
    uint64_t work = price_learn(batch->sample, time_since(began, at), company);
    if (work > backlog->usage.longest) {
        backlog->usage.longest = work;
        backlog->usage.longest_is_graph = batch->graph;
    }
    return work;
}

void charge_finished(struct backlog *backlog, const struct lane *lane, struct batch *batch, uint64_t at)
{
    if (batch->count == 0)
        return;
    struct company company = company_of(backlog, batch);
    uint64_t queued = queued_for(lane, batch, at);
    uint64_t work = MAX(batch->priced_ns, least_work_in(queued, company));
    if (batch->collective)
        work = least_work_in(queued, company);
    else if (batch->sample && batch->count == 1)
        work = learn(backlog, lane, batch, at, company);
    charge_up_to(backlog, batch, MIN(work, time_since(began_at(lane, batch), at)), at);
    backlog->usage.progress += batch->launching_ns;
}

void charge_unmarked(struct backlog *backlog, const struct batch *batch)
{
    backlog->usage.work += batch->priced_ns;
    backlog->usage.progress += MAX(batch->priced_ns, batch->launching_ns);
}

void charge_abandoned(struct backlog *backlog, const struct lane *lane, uint64_t now)
{
    const struct batch *oldest = lane->first ?: &lane->open;
    uint64_t most = MIN(lane->guess_ns, time_since(began_at(lane, oldest), now));
    backlog->usage.work += time_since(oldest->charged_ns, most);
}

/* A long gap with work still queued is a wait for the GPU by a way that is not hooked, such as polling. */
void charge_gap(struct backlog *backlog, struct batch *batch, uint64_t synced_at, uint64_t now)
{
    uint64_t gap = time_since(backlog->launched_at, now);
    if (synced_at > backlog->launched_at) {
        gap = time_since(synced_at, now);
    } else if (gap < TIME_SLICE / 2) {
        batch->launching_ns += gap;
        return;
    } else {
        gap = backlog_is_empty(backlog) ? MIN(gap, time_since(backlog->finished_at, now)) : 0;
    }
    backlog->usage.gaps += gap < RESTED ? gap : 0;
}
