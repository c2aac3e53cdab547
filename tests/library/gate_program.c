/* A stub of the gate passes every kind of argument on, at once or after waiting, unless it is turned away. */
#include "enforce/preload/gate.h"
#include "enforce/preload/gate_stubs.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>

#define EXPECT(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

enum { ANSWER = 77 };

static _Atomic int calls, result;

/* More than fit in registers. */
static int check(long a, long b, long c, long d, long e, long f, long g, long h, long i, float x, float y)
{
    EXPECT(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7 && h == 8 && i == 9);
    EXPECT(x == 0.5F && y == 0.25F);
    calls++;
    return ANSWER;
}

static void *call(void *stub)
{
    result = ((__typeof__(check) *)stub)(1, 2, 3, 4, 5, 6, 7, 8, 9, 0.5F, 0.25F);
    return NULL;
}

static void call_until(void *stub, void (*release)(void))
{
    pthread_t thread;
    int before = calls;
    EXPECT(gate_close(0) && pthread_create(&thread, NULL, call, stub) == 0);
    while (!gate_has_waiters() && calls == before)
        sched_yield();
    EXPECT(calls == before);
    release();
    EXPECT(pthread_join(thread, NULL) == 0);
}

int main(void)
{
    static char others[GATE_STUB_COUNT];
    EXPECT(gate_stub_for("cuCtxGetDevice", check) == check);
    /* The last stub is right only if all have their size. */
    for (int i = 1; i < GATE_STUB_COUNT; i++)
        EXPECT(gate_stub_for("cuOther", &others[i]) != &others[i]);
    void *stub = gate_stub_for("cuCheck", check);
    EXPECT(stub != check && gate_stub_for("cuCheck", check) == stub);
    EXPECT(gate_stub_for("cuOneTooMany", others) == others);
    call(stub);
    EXPECT(calls == 1 && result == ANSWER);
    call_until(stub, gate_open);
    EXPECT(calls == 2 && result == ANSWER);
    call_until(stub, gate_turn_away);
    EXPECT(calls == 2 && result == GATE_REFUSAL);
    call(stub);
    EXPECT(calls == 2 && result == GATE_REFUSAL);
    return 0;
}
