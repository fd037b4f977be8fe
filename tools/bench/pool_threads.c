/* Two threads on one pool: wall time over the pairs of both.
 *
 * Threads that take turns on one core hardly contend, which would hide what is being measured. So
 * each has a core of its own, and a short run counts only if neither had to wait for it. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "pool.h"

#define LIVE     1000
#define RUN_NS   2e6
#define BATCH    64 /* pairs between looks at the clock */
#define TRIES    25
#define MAX_LOSS 0.05 /* of a run, spent waiting for a core */

struct runner {
    _Alignas(128) struct churn churn;
    struct team *team;
    int cpu;
    double start, end, delay, pairs;
};

struct team {
    struct runner runners[2];
    atomic_int ready;
    int tries;
    unsigned runs, disturbed_runs;
};

/* How long this thread has been ready to run but had no core; 0 if the kernel does not say. */
static double delay_ns(void)
{
    char line[128], *rest = NULL;
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (!file)
        return 0;
    if (fgets(line, sizeof(line), file))
        (void)strtod(line, &rest);
    fclose(file);
    return rest ? strtod(rest, NULL) : 0;
}

static void *run(void *ctx)
{
    struct runner *runner = ctx;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(runner->cpu, &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    runner->team->ready++;
    while (runner->team->ready < 2)
        ;
    double delay = delay_ns();
    runner->start = wall_ns();
    runner->pairs = 0;
    do {
        churn_run(&runner->churn, BATCH);
        runner->pairs += BATCH;
        runner->end = wall_ns();
    } while (runner->end - runner->start < RUN_NS);
    runner->delay = delay_ns() - delay;
    return NULL;
}

/* Gives the time per pair, and the share of the run in which a thread was missing. */
static double run_both(struct team *team, double *loss)
{
    pthread_t threads[2];
    team->ready = 0;
    for (int i = 0; i < 2; i++)
        if (pthread_create(&threads[i], NULL, run, &team->runners[i]) != 0)
            exit(cli_fail("cannot start a thread"));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    const struct runner *a = &team->runners[0], *b = &team->runners[1];
    double elapsed = fmax(a->end, b->end) - fmin(a->start, b->start);
    *loss = (fabs(a->start - b->start) + a->delay + b->delay) / elapsed;
    return elapsed / (a->pairs + b->pairs);
}

static double measure(void *ctx)
{
    struct team *team = ctx;
    double result = 0, loss = 1;
    for (int try = 0; try < team->tries && loss > MAX_LOSS; try++)
        result = run_both(team, &loss);
    team->runs++;
    team->disturbed_runs += loss > MAX_LOSS;
    return result;
}

static bool find_two_cpus(int cpus[2])
{
    cpu_set_t allowed;
    int count = 0;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        for (int cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
            if (CPU_ISSET(cpu, &allowed))
                cpus[count++] = cpu;
    return count == 2;
}

void bench_pool_threads(struct bench *bench)
{
    int cpus[2];
    if (!bench_wants(bench, "pool/two-threads", "the same, 1,000 live, two threads on one pool"))
        return;
    if (!find_two_cpus(cpus)) {
        bench_skip(bench, "it needs two cores");
        return;
    }
    struct team teams[CONTENDERS] = {0};
    struct side sides[CONTENDERS];
    for (size_t i = 0; i < CONTENDERS; i++) {
        struct instance instance = instance_create(i);
        teams[i].tries = bench->quick ? 1 : TRIES;
        for (int j = 0; j < 2; j++) {
            teams[i].runners[j] = (struct runner){.team = &teams[i], .cpu = cpus[j]};
            churn_start(&teams[i].runners[j].churn, instance, LIVE / 2, j + 1);
        }
        sides[i] = (struct side){instance.allocator ? measure : NULL, &teams[i], 0};
    }
    bench_interleave(bench, sides, CONTENDERS, 21);

    bool disturbed = false;
    for (size_t i = 0; i < CONTENDERS; i++) {
        disturbed |= teams[i].disturbed_runs > teams[i].runs / 3;
        churn_end(&teams[i].runners[0].churn);
        churn_end(&teams[i].runners[1].churn);
        instance_destroy(teams[i].runners[0].churn.instance);
    }
    if (disturbed && !bench->quick)
        bench_skip(bench, "other programs kept the two threads from running together");
    else
        pool_report(bench, sides, 2);
}
