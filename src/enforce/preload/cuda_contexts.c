#include "enforce/preload/cuda_contexts.h"

#include "base/clock.h"
#include "enforce/preload/cuda_driver.h"
#include "enforce/preload/gate.h"
#include "enforce/preload/mover.h"

#include <pthread.h>

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct context *_Atomic contexts;

/* What the calling thread had before it made event calls in a context. */
struct visit {
    bool pushed;
    int capture_mode, cancellation;
};

/* While any thread captures, the driver forbids event calls to threads that are not in the relaxed mode. */
static bool enter(void *handle, struct visit *visit)
{
    const struct cuda_driver *driver = cuda_driver();
    void *current = NULL;
    driver->current_context(&current);
    *visit = (struct visit){.pushed = current != handle, .capture_mode = CUDA_CAPTURE_RELAXED};
    if (!handle || (visit->pushed && GATED(driver->push_context(handle)) != CUDA_OK))
        return false;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &visit->cancellation);
    driver->swap_capture_mode(&visit->capture_mode);
    return true;
}

static void leave(struct visit *visit)
{
    void *popped;
    cuda_driver()->swap_capture_mode(&visit->capture_mode);
    if (visit->pushed)
        cuda_driver()->pop_context(&popped);
    pthread_setcancelstate(visit->cancellation, NULL);
}

bool cuda_is_capturing(void *stream)
{
    const struct cuda_driver *driver = cuda_driver();
    int status = CUDA_NOT_CAPTURING;
    return driver && GATED(driver->is_capturing(stream, &status)) == CUDA_OK && status != CUDA_NOT_CAPTURING;
}

static void recycle_event(struct pace_context *of, void *event)
{
    struct context *context = (struct context *)of;
    if (context->spare_count < COUNT_OF(context->spare_events))
        context->spare_events[context->spare_count++] = event;
}

static void *record_event(const struct pace_stream *stream, uint64_t *recorded_at)
{
    const struct cuda_driver *driver = cuda_driver();
    struct context *context = (struct context *)stream->context;
    void *event = NULL;
    int status;
    /* The legacy stream answers with an error while a marker there would spoil a capture. */
    if (GATED(driver->is_capturing(stream->handle, &status)) != CUDA_OK || status != CUDA_NOT_CAPTURING)
        return NULL;
    if (context->spare_count > 0)
        event = context->spare_events[--context->spare_count];
    else if (GATED(driver->create_event(&event, CUDA_EVENT_TIMED)) != CUDA_OK)
        return NULL;
    *recorded_at = clock_now();
    int result = GATED(driver->record_event(event, stream->handle));
    /* The call may have waited for a suspension to end, which is not the GPU's time. */
    *recorded_at = MAX(*recorded_at, mover_unlocked_at);
    if (result == CUDA_OK)
        return event;
    recycle_event(stream->context, event);
    return NULL;
}

static void *mark_stream(const struct pace_stream *stream, uint64_t *recorded_at)
{
    struct visit visit;
    if (!enter(((struct context *)stream->context)->handle, &visit))
        return NULL;
    void *event = record_event(stream, recorded_at);
    leave(&visit);
    return event;
}

/* After an error in the context nothing more will run, so that counts as reached. */
static bool event_reached(struct pace_context *context, void *event)
{
    struct visit visit;
    if (!enter(((struct context *)context)->handle, &visit))
        return true;
    int result = GATED(cuda_driver()->query_event(event));
    leave(&visit);
    return result != CUDA_NOT_READY;
}

static bool time_between(struct pace_context *context, void *from, void *to, int64_t *nanoseconds)
{
    struct visit visit;
    float milliseconds = 0;
    if (!enter(((struct context *)context)->handle, &visit))
        return false;
    int result = GATED(cuda_driver()->elapsed_time(&milliseconds, from, to));
    leave(&visit);
    *nanoseconds = (int64_t)((double)milliseconds * MILLISECOND);
    return result == CUDA_OK;
}

static enum stream_order order_of(const struct pace_stream *stream)
{
    struct visit visit;
    unsigned flags = 0;
    if (stream->handle == CUDA_LEGACY_STREAM)
        return STREAM_DEFAULT;
    if (stream->handle != CUDA_THREAD_STREAM && enter(((struct context *)stream->context)->handle, &visit)) {
        (void)GATED(cuda_driver()->stream_flags(stream->handle, &flags));
        leave(&visit);
    }
    return flags & CUDA_STREAM_NON_BLOCKING ? STREAM_INDEPENDENT : STREAM_BLOCKING;
}

/* With an event's time taken off, the charges of small kernels that fill an H200 add up to its time. */
static const struct pace_device cuda_device = {mark_stream,   event_reached, time_between,
                                               recycle_event, order_of,      .marker_ns = 2 * MICROSECOND};

static struct context *find_context(const void *handle)
{
    struct context *context = contexts;
    while (context && context->handle != handle)
        context = context->next;
    return context;
}

static void forget_in_child(void)
{
    contexts = NULL;
    pthread_mutex_init(&contexts_lock, NULL);
}

/* An entry never changes its pacer, since a launch on another thread may still point at it. */
static struct context *free_entry(struct pacer *pacer)
{
    static bool handler_set;
    struct context *context = contexts;
    while (context && (context->handle || context->pacer != pacer))
        context = context->next;
    if (context || !(context = calloc(1, sizeof *context)))
        return context;
    context->pacer = pacer;
    if (!handler_set)
        handler_set = pthread_atfork(NULL, NULL, forget_in_child) == 0;
    context->next = contexts;
    contexts = context;
    return context;
}

static int add_context(struct account *account, void *handle, struct context **added)
{
    const struct cuda_driver *driver = cuda_driver();
    struct gpu_uuid uuid;
    int device = 0;
    void *popped;
    int result = GATED(driver->push_context(handle));
    if (result != CUDA_OK)
        return result;
    result = driver->context_device(&device);
    driver->pop_context(&popped);
    if (result != CUDA_OK || (result = driver->device_uuid(&uuid, device)) != CUDA_OK)
        return result;
    struct pacer *pacer = pacer_for(account, &uuid, &cuda_device);

    pthread_mutex_lock(&contexts_lock);
    *added = find_context(handle);
    if (!*added && pacer && (*added = free_entry(pacer))) {
        (*added)->device = device;
        (*added)->handle = handle;
    }
    pthread_mutex_unlock(&contexts_lock);
    return *added ? CUDA_OK : CUDA_OUT_OF_MEMORY;
}

int cuda_context_of(struct account *account, void *stream, struct context **found)
{
    const struct cuda_driver *driver = cuda_driver();
    void *handle = NULL;
    bool implicit = stream == CUDA_LEGACY_STREAM || stream == CUDA_THREAD_STREAM;
    if (implicit || !driver->stream_context || GATED(driver->stream_context(stream, &handle)) != CUDA_OK)
        driver->current_context(&handle);
    *found = handle ? find_context(handle) : NULL;
    return *found || !handle ? CUDA_OK : add_context(account, handle, found);
}

/* Other threads may still be launching, if the context has further references. Clearing the handle first
 * keeps them away from the spares. */
static void forget(struct context *context)
{
    pacer_poll(context->pacer);
    void *handle = atomic_exchange(&context->handle, NULL);
    pacer_forget_context(context->pacer, &context->pace);
    struct visit visit;
    if (enter(handle, &visit)) {
        for (unsigned i = 0; i < context->spare_count; i++)
            (void)GATED(cuda_driver()->destroy_event(context->spare_events[i]));
        leave(&visit);
    }
    context->spare_count = 0;
}

enum { ANY_DEVICE = -1 };

static void forget_matching(const void *handle, int device)
{
    int saved_errno = errno;
    pthread_mutex_lock(&contexts_lock);
    for (struct context *context = contexts; context; context = context->next) {
        if (context->handle && (!handle || context->handle == handle) &&
            (device == ANY_DEVICE || context->device == device))
            forget(context);
    }
    pthread_mutex_unlock(&contexts_lock);
    errno = saved_errno;
}

void cuda_forget_context(const void *handle)
{
    if (handle)
        forget_matching(handle, ANY_DEVICE);
}

void cuda_forget_device(int device)
{
    forget_matching(NULL, device);
}

void cuda_forget_all_contexts(void)
{
    forget_matching(NULL, ANY_DEVICE);
}
