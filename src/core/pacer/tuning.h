/* Every figure that the pacer's policy depends on. docs/compute.md says what each means to a user. */
#pragma once

#include "base/clock.h"

/* The driver, as measured on H100 and H200 */
#define TIME_SLICE (2300 * MICROSECOND) /* what a busy context gets at a stretch, with the switch */
#define TIME_SLICED 0.9                 /* what is left of the GPU while it switches between contexts */
#define CALL_TIME (20 * MICROSECOND)    /* a launch that takes longer is waiting for the GPU */
#define SHORTEST_KERNEL (3 * MICROSECOND)

/* Timing launches */
#define BATCH_TIME (2 * MILLISECOND) /* of work between two markers */
#define PRICE_MEMORY 8               /* samples in a kernel's running mean */
#define UNTIMED_GUESS (6 * MILLISECOND)
#define COLLECTIVE_CHARGE (10 * MILLISECOND) /* beyond this, a collective is waiting for another rank */

/* Work queued ahead of the GPU in one stream */
#define LOOK_AHEAD (32 * MILLISECOND)
#define LOOK_AHEAD_TO_GIVE_WAY (4 * MILLISECOND)
#define LOOK_AHEAD_BESIDE_HIGH (200 * MICROSECOND)

/* Balances, in wall time */
#define SHORTEST_PAUSE (20 * MILLISECOND)
#define IDLE_CREDIT (50 * MILLISECOND)
#define BEHIND (100 * MILLISECOND) /* more than idling can earn, so only neighbours can cause it */
#define LARGEST_CREDIT (500 * MILLISECOND)
#define LARGEST_DEBT (60 * SECOND) /* of GPU time */

/* Turns */
#define DENSE 0.85 /* of its own pace, a job that works the GPU this much gains from turns */
#define TURN (32 * MILLISECOND)
#define TURN_LINGERS (600 * MICROSECOND)
#define CLAIM_LINGERS (200 * MICROSECOND)
#define RESTED (10 * MILLISECOND)
#define LARGEST_TURN_LAG (5 * SECOND)
#define UNSHARED_FLOOR 50000         /* ppm that a slice with no share keeps beside any shares */
#define UNSHARED_BESIDE_HIGH 240000  /* among them beside high ones: a fifth, and the cost of handing over */
#define PATIENCE (200 * MILLISECOND) /* with work that does not end, ours or a peer's */
#define HEARTBEAT_LASTS (16 * MILLISECOND)

/* Polling */
#define POLL (60 * MICROSECOND)
#define SLOW_POLL (2 * MILLISECOND)
#define LONE_POLL (7 * MILLISECOND) /* with no peer; one SLOW_POLL more must still be short of RESTED */
