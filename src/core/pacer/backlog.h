/* The launches of one process that one GPU has not finished: batches in each stream, with a marker behind
 * each batch. charge.h says what they cost. */
#pragma once

#include "core/pacer/forecast.h"
#include "core/pacer/prices.h"

#define BACKLOG_LANES 64
#define BACKLOG_BATCHES 512

struct batch {
    struct batch *next;
    void *marker;
    uint64_t opened_at;
    uint64_t closed_at;  /* from here on, all of it was with the GPU */
    uint64_t pending_at; /* when it was last seen unfinished */
    unsigned count;      /* 0 for a marker that only shows where the next batch begins */
    uint64_t priced_ns;  /* without what should run at once with other streams' work */
    uint64_t guess_ns;   /* all its prices, with a guess for the kernels that have none yet */
    unsigned delays;     /* its lane's, when it was closed */
    uint64_t charged_ns;
    uint64_t launching_ns; /* the CPU's time between its launches, while the GPU had work */
    struct price *sample;  /* set if it is one launch that is being timed */
    bool collective, graph;
    unsigned rivals;      /* the most that were seen while it was the lane's oldest */
    unsigned late_rivals; /* the same since the last poll, when the next batch may have been running */
    uint64_t watched_from, own_time_then; /* see `own_time` */
};

struct lane {
    struct pace_stream stream;
    struct stream_forecast forecast;
    struct batch open; /* launches with no marker behind them yet */
    struct batch *first, *last;
    uint64_t guess_ns;    /* of all its batches */
    uint64_t finished_at; /* when its last marker was reached */
    unsigned calls;       /* launches under way that will close the open batch themselves */
    unsigned delays;      /* transfers and the like, so far */
    bool mark_in_call;
    bool interrupted; /* something that is not ours to charge has been queued since the last marker */
};

/* What has been used since the caller last zeroed this. */
struct usage {
    uint64_t work;     /* GPU time */
    uint64_t progress; /* how long that would have taken with the GPU to itself, without the gaps */
    uint64_t gaps;     /* for which the program left the GPU with nothing to do, short of a rest */
    uint64_t longest;  /* of the launches that were timed */
    bool longest_is_graph;
};

/* Zero it and set `device`. */
struct backlog {
    const struct pace_device *device;
    bool strict; /* a share depends on it, so every launch gets a marker behind it, whatever that costs */
    struct company company;
    uint64_t own_time, own_time_at; /* a clock that runs at `company.part` of real time */
    struct usage usage;

    uint64_t busy_lanes;    /* a bit for each that has a batch */
    uint64_t delayed_lanes; /* and for each whose last delay is not known to be over */
    struct lane *current;
    uint64_t launched_at, finished_at;
    uint64_t worked_until; /* the work charged so far would fill the GPU up to here */
    bool awaits_ranks;     /* a collective is taking long */

    unsigned lanes_used, batches_used, closed_count;
    struct batch *spare;
    struct lane lanes[BACKLOG_LANES];
    struct batch batches[BACKLOG_BATCHES];
    struct prices prices;
    struct forecast forecast;
};

#define FOR_EACH_BUSY_LANE(lane, backlog)                                                                    \
    for (struct lane * (lane) = backlog_next_lane(backlog, NULL); (lane);                                    \
         (lane) = backlog_next_lane(backlog, lane))

struct lane *backlog_next_lane(struct backlog *backlog, const struct lane *after);

/* NULL while every lane is busy with another stream. */
struct lane *backlog_lane(struct backlog *backlog, const struct pace_launch *launch, uint64_t now);

/* Before a launch. A batch is closed after `spacing` of work. If this returns true, call backlog_launched. */
bool backlog_add(struct backlog *backlog, struct lane *lane, const struct pace_launch *launch,
                 uint64_t spacing, uint64_t now);
void backlog_launched(struct backlog *backlog, struct lane *lane, bool taken, uint64_t now);

/* Before a transfer enters the stream, so that its time is not taken for work. */
void backlog_delay(struct backlog *backlog, const struct pace_stream *stream);

/* Before one of the program's own events is recorded in the stream, or awaited by it. */
void backlog_record(struct backlog *backlog, const struct pace_stream *stream, const void *event);
void backlog_await(struct backlog *backlog, const struct pace_stream *stream, const void *event,
                   bool may_follow_transfer);

/* Closes the batches that were opened by then. */
void backlog_close(struct backlog *backlog, uint64_t opened_by);

/* Charges the batches that have finished, and those that are taking long. */
void backlog_poll(struct backlog *backlog, uint64_t now);

void backlog_set_company(struct backlog *backlog, struct company company, uint64_t now);

/* Charges what is left by guess, without calling the driver, for a process that is exiting. */
void backlog_write_off(struct backlog *backlog, uint64_t now);
void backlog_forget_context(struct backlog *backlog, struct pace_context *context, uint64_t now);

/* Guesses at when the GPU will be done with one stream, and with all. */
uint64_t lane_time_left(const struct lane *lane, uint64_t now);
uint64_t backlog_time_left(struct backlog *backlog, uint64_t now);

static inline bool backlog_is_empty(const struct backlog *backlog)
{
    return backlog->busy_lanes == 0;
}

static inline bool backlog_has_several_lanes(const struct backlog *backlog)
{
    return backlog->busy_lanes & (backlog->busy_lanes - 1);
}

/* Whether there is still a marker for every stream. */
static inline bool backlog_has_room(const struct backlog *backlog)
{
    return backlog->closed_count < BACKLOG_BATCHES - 2 * BACKLOG_LANES;
}
