/* What the pacer needs to know of a launch, and to ask of a GPU. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Markers can be compared only within a context. Zero it. */
struct pace_context {
    void *anchor; /* the last marker that was reached, by which the next is timed */
    uint64_t anchor_at;
};

struct pace_stream {
    struct pace_context *context;
    void *handle;
    const void *thread; /* set for a stream that only that thread can name */
};

/* CUDA's default stream waits for the blocking ones, and they for it. */
enum stream_order { STREAM_BLOCKING, STREAM_DEFAULT, STREAM_INDEPENDENT };

enum launch_kind {
    LAUNCH_WORK,
    LAUNCH_COLLECTIVE, /* waits for other GPUs, so its duration says nothing */
    LAUNCH_NOTHING,    /* only a place to pause */
};

struct pace_launch {
    struct pace_stream stream;
    enum launch_kind kind;
    const void *function; /* a kernel, a graph or a kind of copy */
    uint64_t size;        /* blocks or bytes */
    uint64_t synced_at;   /* when the thread last came back from waiting for the GPU */
    bool mark_in_call;    /* no other thread may mark the stream later */
    bool being_timed;     /* the program is timing it, so a pause would mislead it */
};

/* A marker stands for a point in a stream. */
struct pace_device {
    /* NULL on failure. `recorded_at` is no later than the moment at which the GPU could first see it. */
    void *(*mark)(const struct pace_stream *stream, uint64_t *recorded_at);
    bool (*reached)(struct pace_context *context, void *marker);
    /* Between two markers that have been reached, by the GPU's clock. */
    bool (*elapsed)(struct pace_context *context, void *from, void *to, int64_t *nanoseconds);
    void (*recycle)(struct pace_context *context, void *marker);
    enum stream_order (*order)(const struct pace_stream *stream);
    uint64_t marker_ns; /* what a marker adds to the time of the launch before it */
};
