#include "core/pacer/policy.h"

#include "base/scope.h"

#define MOST_RESCUES 20

/* Whether others are waiting to see this process finish, so that it must be watched closely. */
static bool is_awaited(const struct policy *policy)
{
    const struct notice *notice = &policy->turn.notice;
    return policy->crowd.present > 0 &&
           (notice->phase == TURN_RUNNING || (notice->busy && notice->rank > policy->crowd.lowest));
}

static uint64_t find_look_ahead(const struct policy *policy)
{
    const struct crowd *crowd = &policy->crowd;
    enum priority priority = policy->entitlement.priority;
    if (crowd->expects_high && priority != PRIORITY_HIGH && policy->entitlement.rank != RANK_STARVED)
        return LOOK_AHEAD_BESIDE_HIGH;
    if (crowd->has_urgent || crowd->has_high ||
        ((priority == PRIORITY_LOW || policy->entitlement.cap.burst) && crowd->present > 0))
        return LOOK_AHEAD_TO_GIVE_WAY;
    return entitlement_is_limited(&policy->entitlement) || crowd->has_share ? LOOK_AHEAD : UINT64_MAX;
}

static uint64_t marker_spacing(const struct policy *policy)
{
    return MIN(policy->look_ahead / 4, BATCH_TIME);
}

static void look_around(struct policy *policy, uint64_t now)
{
    policy->crowd = peers_survey(&policy->peers, policy->turn.notice.slice, now);
    entitlement_refresh(&policy->entitlement, &policy->crowd);
    backlog_set_company(&policy->backlog, policy->crowd.company, now);
    policy->backlog.strict = entitlement_is_limited(&policy->entitlement);
    policy->look_ahead = find_look_ahead(policy);
}

static bool is_poll_due(const struct policy *policy, uint64_t now)
{
    return now - policy->polled_at >= SLOW_POLL / 2;
}

static void poll_gpu(struct policy *policy, uint64_t now)
{
    backlog_close(&policy->backlog, time_since(RESTED, now));
    backlog_poll(&policy->backlog, now);
    policy->polled_at = now;
}

/* Moves what has been used into the slice's balances, and says where that leaves the process. */
static void settle(struct policy *policy, uint64_t now)
{
    struct entitlement *entitlement = &policy->entitlement;
    struct notice *notice = &policy->turn.notice;
    /* Peers go on without a process that has been stopped. */
    uint64_t passed = MIN(time_since(policy->settled_at, now), HEARTBEAT_LASTS);
    bool has_turn = notice->phase == TURN_RUNNING;
    bool sole =
        (has_turn || (notice->busy && notice->rank > RANK_NORMAL)) && policy->crowd.company.rivals == 0;
    if (has_turn && policy->crowd.present > 0)
        entitlement_charge_turn(entitlement, (uint64_t)(policy->crowd.company.part * (double)passed));
    entitlement_settle(entitlement, policy->backlog.usage, sole ? passed : 0, &policy->crowd, now);
    policy->backlog.usage = (struct usage){0};
    policy->settled_at = now;

    notice->heartbeat = now;
    notice->rank = (uint8_t)entitlement->rank;
    notice->bursting = entitlement->lag < 0;
    notice->density = (uint8_t)(100 * MIN(entitlement_density(entitlement), 1));
    notice->has_share = entitlement->has_share;
    notice->high_priority = entitlement->priority == PRIORITY_HIGH;
    /* The other ranks may be held behind this very process, or behind one that it holds. */
    if (policy->backlog.awaits_ranks) {
        notice->rank = MIN(notice->rank, RANK_NORMAL);
        if (has_turn)
            turn_end(&policy->turn, now);
    }
}

static void leave_gpu(struct policy *policy, uint64_t now)
{
    if (policy->turn.notice.phase == TURN_RUNNING)
        turn_end(&policy->turn, now);
    policy->turn.notice.busy = false;
    policy->review_at = 0;
    policy->stalled_since = 0;
    policy->rescues = 0;
    policy->free_launches = 0;
}

static bool is_full(const struct policy *policy, const struct lane *lane, uint64_t now)
{
    const struct backlog *backlog = &policy->backlog;
    if (policy->look_ahead == UINT64_MAX)
        return false;
    if (!lane || !backlog_has_room(backlog))
        return true;
    /* Streams may run at once, so each has the whole allowance. */
    return lane->guess_ns >= policy->look_ahead && lane_time_left(lane, now) >= policy->look_ahead;
}

bool policy_is_clear(struct policy *policy, const struct pace_launch *launch, uint64_t now)
{
    struct backlog *backlog = &policy->backlog;
    /* Streams pay as if they ran one after another until a transfer is seen to be over. */
    if (backlog->delayed_lanes && backlog_has_several_lanes(backlog) && is_poll_due(policy, now))
        return false;
    return now < policy->review_at && !is_full(policy, backlog_lane(backlog, launch, now), now);
}

/* A kernel may be waiting for a launch that is being held back. When nothing finishes, let some through:
 * twice as many each time, after twice as long, so that a merely long kernel gains little. */
static bool rescue(struct policy *policy, uint64_t now)
{
    struct backlog *backlog = &policy->backlog;
    if (policy->stalled_since == 0 || backlog->finished_at > policy->stalled_since)
        policy->stalled_since = now;
    if (now - policy->stalled_since <
        (PATIENCE << policy->rescues) + backlog_time_left(backlog, policy->stalled_since))
        return false;
    policy->free_launches = (UINT64_C(1) << policy->rescues) - 1;
    policy->rescues = MIN(policy->rescues + 1, MOST_RESCUES);
    return true;
}

/* A review runs with cold caches, and costs a launch-bound program as much as a hundred launches do. */
static uint64_t longest_between_reviews(const struct policy *policy)
{
    return policy->peers.count > 0 ? SLOW_POLL : LONE_POLL;
}

/* After this, the watcher stands in for a program that has not come back. */
static uint64_t longest_unsettled(const struct policy *policy)
{
    return longest_between_reviews(policy) + SLOW_POLL;
}

static uint64_t admit(struct policy *policy, uint64_t now)
{
    const struct crowd *crowd = &policy->crowd;
    /* Reading a peer's notice takes a system call. */
    uint64_t review =
        crowd->present > 0 ? 2 * POLL * MAX(crowd->present, 2) : longest_between_reviews(policy);
    policy->review_at = policy->free_launches > 0 ? 0 : now + (crowd->expects_high ? POLL : review);
    policy->turn.notice.busy = true;
    if (policy->asked_at != 0)
        policy->backlog.launched_at = now; /* or the wait would pass for the program's own gap */
    policy->asked_at = 0;
    policy->stalled_since = 0;
    return POLICY_ADMITTED;
}

static uint64_t wait_for(uint64_t expected)
{
    return MIN(MAX(expected / 2, POLL), SLOW_POLL);
}

/* The card stands idle until the next in line sees that its turn has come. One that has given way can look
 * less often the longer it has waited. */
static uint64_t wait_for_peers(const struct policy *policy, uint64_t now)
{
    return policy->turn.outranked ? wait_for((now - policy->first_asked_at) / 32) : POLL;
}

static void count_wait(struct policy *policy, bool paused, bool held, uint64_t now)
{
    uint64_t waited = policy->asked_at ? MIN(time_since(policy->asked_at, now), HEARTBEAT_LASTS) : 0;
    for (unsigned i = 0; i < policy->entitlement.level_count && (paused || held); i++) {
        struct pace_state *state = policy->entitlement.levels[i].state;
        atomic_fetch_add(paused ? &state->throttled_ns : &state->held_ns, waited);
    }
    if (policy->crowd.working == 0 && backlog_is_empty(&policy->backlog))
        policy->unclaimed_ns += waited;
    policy->first_asked_at = policy->asked_at ? policy->first_asked_at : now;
    policy->asked_at = now;
    policy->review_at = 0;
    policy->backlog.launched_at = now;
}

uint64_t policy_admit(struct policy *policy, const struct pace_launch *launch, uint64_t now)
{
    struct backlog *backlog = &policy->backlog;
    bool rested =
        policy->asked_at == 0 && time_since(MAX(backlog->launched_at, backlog->finished_at), now) >= RESTED;
    look_around(policy, now);
    struct lane *lane = backlog_lane(backlog, launch, now);
    if (policy->asked_at != 0 || is_poll_due(policy, now) || is_full(policy, lane, now))
        poll_gpu(policy, now);
    settle(policy, now);
    if (policy->free_launches > 0) {
        policy->free_launches--;
        return admit(policy, now);
    }

    uint64_t queued = backlog_time_left(backlog, now);
    uint64_t ahead = lane ? lane_time_left(lane, now) : 0;
    struct turn_request request = {&policy->entitlement, &policy->peers, &policy->crowd, queued,
                                   rested && backlog_is_empty(backlog)};
    uint64_t idle_for = backlog_is_empty(backlog) ? time_since(backlog->finished_at, now) : 0;
    uint64_t pause = launch->being_timed ? 0 : entitlement_pause(&policy->entitlement, ahead, idle_for, now);
    bool spared = launch->being_timed && !policy->crowd.expects_high;
    bool held = pause == 0 && !spared && !turn_allows(&policy->turn, &request, now);
    bool blocked = pause > 0 || held;
    if (excuse_applies(&policy->excuse, &policy->entitlement, blocked, now))
        return admit(policy, now);
    if (!blocked && !is_full(policy, lane, now))
        return admit(policy, now);

    count_wait(policy, pause > 0, held, now);
    if (pause > 0 && policy->turn.notice.phase == TURN_WAITING)
        turn_end(&policy->turn, now);
    /* A full queue needs a marker to wait for, and no more: one behind every launch would slow the GPU. */
    if (blocked || !lane || !lane->first)
        backlog_close(backlog, now);
    if (backlog_is_empty(backlog)) {
        bool had_turn = policy->turn.notice.phase == TURN_RUNNING;
        leave_gpu(policy, now);
        return pause > 0 ? MIN(pause, 2 * SLOW_POLL) : had_turn ? 0 : wait_for_peers(policy, now);
    }
    if (rescue(policy, now))
        return admit(policy, now);
    if (pause > 0)
        return MIN(pause, is_awaited(policy) ? wait_for(queued) : SLOW_POLL);
    return held ? POLL : wait_for(time_since(policy->look_ahead, ahead));
}

void policy_interrupted(struct policy *policy)
{
    policy->free_launches += excuse_frees_launch(&policy->excuse);
}

struct lane *policy_launch(struct policy *policy, const struct pace_launch *launch, uint64_t now)
{
    struct backlog *backlog = &policy->backlog;
    struct lane *lane = launch->kind == LAUNCH_NOTHING ? NULL : backlog_lane(backlog, launch, now);
    if (!lane)
        return NULL;
    bool closes = backlog_add(backlog, lane, launch, marker_spacing(policy), now);
    /* A request that would not fit in one time slice would take twice as long beside a dense job. */
    if (lane->open.priced_ns >= TIME_SLICE / 2 && policy->turn.notice.phase == TURN_IDLE &&
        policy->entitlement.has_share && policy->entitlement.lag >= 0)
        turn_take_unasked(&policy->turn, now);
    return closes ? lane : NULL;
}

void policy_exit(struct policy *policy, uint64_t now)
{
    backlog_write_off(&policy->backlog, now);
    settle(policy, now);
}

static uint64_t linger_of(const struct notice *notice)
{
    return notice->phase == TURN_RUNNING && notice->turn_floor != 0 ? TURN_LINGERS : CLAIM_LINGERS;
}

bool policy_needs_watcher(const struct policy *policy, uint64_t due_at, uint64_t now)
{
    uint64_t needed_within = is_awaited(policy) ? TURN_LINGERS : longest_unsettled(policy);
    return policy->turn.notice.busy && time_since(now, due_at) > needed_within;
}

uint64_t policy_leaves_alone(const struct policy *policy, uint64_t now)
{
    uint64_t settled_for = time_since(policy->settled_at, now);
    /* Staying awake a while spares the next launch a system call. */
    if (!policy->turn.notice.busy)
        return settled_for < 2 * RESTED ? SLOW_POLL : POLICY_ASLEEP;
    /* A program that is launching polls for itself: two threads in the driver put each other to sleep. */
    bool awaited = is_awaited(policy);
    uint64_t silence = awaited ? linger_of(&policy->turn.notice) / 2 : TURN_LINGERS;
    if (time_since(policy->backlog.launched_at, now) >= silence || settled_for >= longest_unsettled(policy))
        return 0;
    if (policy->peers.count == 0)
        return longest_unsettled(policy) - settled_for;
    return awaited ? silence : policy->crowd.present > 0 ? SLOW_POLL : 2 * SLOW_POLL;
}

uint64_t policy_watch(struct policy *policy, uint64_t now)
{
    struct backlog *backlog = &policy->backlog;
    bool awaited = is_awaited(policy);
    uint64_t linger = linger_of(&policy->turn.notice);
    uint64_t quiet_for = time_since(backlog->launched_at, now);
    look_around(policy, now);
    if (quiet_for >= linger / 2)
        backlog_close(backlog, now);
    poll_gpu(policy, now);
    settle(policy, now);
    if (!backlog_is_empty(backlog))
        return awaited ? wait_for(backlog_time_left(backlog, now)) : SLOW_POLL;
    uint64_t dry_for = time_since(MAX(backlog->launched_at, backlog->finished_at), now);
    if (dry_for < linger)
        return linger - dry_for;
    leave_gpu(policy, now);
    return SLOW_POLL;
}
