/* A simulated clock, GPU and set of programs that drive the real pacing policy. */
#pragma once

#include "core/pacer/policy.h"

#define MODEL_PROCESSES 6
#define MODEL_STREAMS 4
#define MODEL_QUEUE 1024 /* the driver blocks a launch that finds this many in its stream */
#define MODEL_WINDOW (100 * MILLISECOND)
#define MODEL_WINDOWS 400
#define MODEL_STEPS 4096

struct model_kernel {
    uint64_t cpu_ns; /* before the launch */
    uint64_t gpu_ns;
    unsigned function;
    unsigned stream;
    unsigned awaits; /* a bit for each other stream whose work so far it waits for */
};

/* A program repeats one step for ever. */
struct load {
    const char *name;
    unsigned launches;
    struct model_kernel (*kernel)(const struct load *load, unsigned index);
    uint64_t cpu_ns, gpu_ns; /* for a load of equal kernels */
    unsigned streams;        /* whose kernels run at once; equal kernels go round them */
    bool streams_block;      /* the waits are those of CUDA's default stream, the first, and need no events */
    uint64_t transfer_ns;    /* a step begins with a transfer from the host */
    unsigned transfer_stream; /* for which the first kernel waits */
    bool never_waits;         /* it does not synchronise after a step */
    bool waits_for_each;      /* it synchronises after every launch */
    bool launches_block;      /* a launch returns when its kernel has run */
    bool is_timed;            /* every launch but a step's first lies between the program's timing events */
    uint64_t period;          /* steps begin this far apart; 0 for back to back */
    bool arrives_at_random;   /* or that far on average */
    bool first_awaits_last;   /* the first kernel spins until the last has been launched */
    bool ends_in_collective;  /* the last kernel spins until every such program has reached its own */
};

struct load equal_kernels(const char *name, unsigned launches, uint64_t gpu_ns);
struct load training_load(void);
/* The CPU is always far ahead. */
struct load large_training_load(void);
/* Eager token generation, which works the GPU 14% of the time. */
struct load launch_bound_load(void);
/* An LSTM as cuDNN runs it: a stream of small kernels for each layer, a time step behind the last. */
struct load recurrent_load(void);

struct model_slice {
    struct pace_state state;
    double percent;
    bool burst, is_cap;
    enum priority priority;
    struct model_slice *parent;
};

struct model_stream {
    struct model_entry {
        uint64_t left_ns, visible_at;
        uint64_t *marker;                   /* set to the time at which it is reached */
        const struct model_stream *awaited; /* until its head has come to `awaited_place` */
        uint64_t awaited_place;
        bool is_free; /* it takes time, but is not the job's work */
        bool spins;
    } entries[MODEL_QUEUE + 2 * BACKLOG_BATCHES];
    uint64_t head, tail;
};

struct model_process {
    struct pace_context context;
    struct load load;
    struct model_slice *slice; /* NULL for a process without the library */
    unsigned gpu;
    bool stopped;
    bool old;        /* it and its peers see as much of each other's notices as 0.1.0 has */
    enum rank lying; /* always claims to have the turn at this rank, and does nothing */

    uint64_t steps, markers, naps;
    uint64_t reviews, watcher_wakes; /* launches that had to ask, and runs of the watching thread */
    uint64_t step_ns[MODEL_STEPS];
    uint64_t longest_block, longest_timed_block;
    uint64_t window_ns[MODEL_WINDOWS];

    unsigned next_launch;
    bool synchronising;
    uint64_t wake_at, watch_at, step_began_at, blocked_since, synced_at, dice;
    struct lane *in_call;
    struct model_stream streams[MODEL_STREAMS];
    uint64_t marker_times[BACKLOG_BATCHES + 2], *spare_markers[BACKLOG_BATCHES + 2];
    unsigned markers_made, spare_count;
    struct policy policy;
};

struct model {
    uint64_t now, measured_from;
    struct pace_device device; /* its markers take no time, unless a test says so */
    unsigned count;
    struct model_process processes[MODEL_PROCESSES];
    struct model_gpu {
        unsigned owner;
        uint64_t switching_until, slice_ends_at;
    } gpus[2];
};

/* There is one model; this empties it. */
struct model *model_reset(void);
struct model_process *model_add(struct load load, struct model_slice *slice);
void model_run(uint64_t duration);

/* Clears the figures, then runs. */
void model_measure(uint64_t duration);

/* Lets the programs settle first. */
void model_settle_and_measure(void);

/* Work done during the last measurement, as a percentage of the same load alone and unpaced. */
double model_percent(const struct model_process *process, double bare_rate);

/* The time of a step that 99 in 100 of the last measurement did not exceed. */
uint64_t model_slow_step(struct model_process *process);

/* GPU time per unit of wall time, alone and unpaced. Resets the model. */
double model_bare_rate(struct load load);
