/* The contended half of the pool's lock.
 *
 * Handing the lock over drags the pool's bookkeeping to another core, which costs more than many
 * calls. So a waiter that met a single call takes over as soon as that ends, but one that finds
 * the holder making call after call leaves it alone for a slice first. */
#include "latch.h"

#define GLANCE_NS 150       /* longer than the gap between two calls in a loop */
#define SLICE_NS  (20 * US) /* how long a busy holder is left alone */
#define SPIN_NS   (20 * US) /* a holder that takes longer has lost its core, or is searching */
#define NAP_NS    (50 * US)

static void spin_for(uint64_t ns)
{
    for (uint64_t start = now_ns(); now_ns() - start < ns;)
        cpu_relax();
}

static void await_release(struct latch *latch, uint32_t turns)
{
    uint64_t start = now_ns();
    while (load_relaxed(&latch->held) && load_relaxed(&latch->turns) == turns) {
        if (now_ns() - start < SPIN_NS)
            cpu_relax();
        else
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

void latch_contended(struct latch *latch)
{
    uint32_t turns = load_relaxed(&latch->turns);
    spin_for(GLANCE_NS);
    if (load_relaxed(&latch->turns) - turns > 1)
        spin_for(SLICE_NS);
    while (!latch_try(latch))
        await_release(latch, load_relaxed(&latch->turns));
}
