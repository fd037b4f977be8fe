/* Compares the interpreter with the CPU on formulas.h, as clang compiles it in several ways. */
#include "formulas.h"
#include "harness.h"

#define LANE_CASES  1000 /* the last wave is not full */
#define GROUP_CASES 200

typedef void formula(u64 x, u64 y, u64 z, u64 *out);

/* Numbers at which arithmetic tends to go wrong, and ordinary ones of every magnitude. */
static u64 draw(uint64_t *state)
{
    static const u64 edges[] = {
        0,
        1,
        0x80,
        0x8000,
        0x80000000,
        0x100000000,
        0x7f800000,
        0x00800000,
        0x4f000000,
        0x8000000000000000,
        0x7ff0000000000000,
        0x0010000000000000,
    };
    u64 kind = next_random(state), bits = next_random(state);

    switch (kind % 6) {
    case 0:
        return edges[bits % COUNT_OF(edges)] - (kind >> 8 & 1);
    case 1:
        return bits >> (kind >> 8) % 64;
    case 2:
        return (i64)bits >> (kind >> 8) % 64;
    case 3:
        return BITS_OF(f64, (double)((i64)bits >> (kind >> 8) % 64) / 8);
    case 4:
        return BITS_OF(pair, ((f32x2){(float)(i16)bits / 256, (float)(i8)(bits >> 16) / 2}));
    default:
        return bits;
    }
}

static void compare(struct job *job, formula *on_cpu, unsigned cases)
{
    static u64 in[LANE_CASES][3], out[LANE_CASES][RESULTS];
    uint64_t state = 0x5eed + cases;

    for (unsigned i = 0; i < 3 * cases; i++)
        in[i / 3][i % 3] = draw(&state);
    job->in = in;
    job->out = memset(out, 0, sizeof(out));
    job->grid[0] = cases;
    job_run(job);

    for (unsigned i = 0; i < cases; i++) {
        u64 expected[RESULTS] = {0};

        on_cpu(in[i][0], in[i][1], in[i][2], expected);
        for (unsigned j = 0; j < RESULTS; j++) {
            if (out[i][j] != expected[j])
                fail_msg("result %u of %s(%#lx, %#lx, %#lx) in %s.co is %#lx, not %#lx", j,
                         job->kernel, in[i][0], in[i][1], in[i][2], job->build, out[i][j],
                         expected[j]);
        }
    }
}

static void compare_builds(const char *by_lane, const char *by_group, formula *on_cpu)
{
    for (unsigned i = 0; i < BUILD_COUNT; i++) {
        compare(&(struct job){.build = builds[i], .kernel = by_lane, .group = {64}}, on_cpu,
                LANE_CASES);
        compare(&(struct job){.build = builds[i], .kernel = by_group}, on_cpu, GROUP_CASES);
    }
}

#define COMPARE(name)                                                                              \
    TEST(name##_match_the_cpu)                                                                     \
    {                                                                                              \
        compare_builds(#name "_by_lane", #name "_by_group", name);                                 \
    }
FORMULAS(COMPARE)
