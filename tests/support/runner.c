/* Hands the registered cases to CMocka, and cleans up after each. Main thread only. */
#include "support.h"

#include <fnmatch.h>
#include <unistd.h>

#define MAX_CASES    256
#define CASE_SECONDS (SANITIZED ? 240 : 90)

struct deferred {
    void (*undo)(void *ctx);
    void *ctx;
    struct deferred *next;
};

static struct test_case cases[MAX_CASES];
static size_t case_count, skip_count;
static struct deferred *deferred;
static bool alone; /* this process was started for one case */

void test_register(const struct test_case *test)
{
    if (case_count == MAX_CASES)
        abort();
    cases[case_count++] = *test;
}

void test_defer(void (*undo)(void *ctx), void *ctx)
{
    struct deferred *entry = malloc(sizeof *entry);
    if (!entry)
        abort();
    *entry = (struct deferred){undo, ctx, deferred};
    deferred = entry;
}

static _Noreturn void skip_case(void)
{
    skip_count++;
    skip();
    abort();
}

void skip_because(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("skipped: ", stdout);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    if (!case_count)
        exit(EXIT_SKIP);
    skip_case();
}

static void run_case(void **state)
{
    const struct test_case *test = *state;
    if (!test->environment || alone) {
        alarm(CASE_SECONDS); /* a hang then ends the output with this case's name */
        test->run();
        return;
    }
    int status = run_case_alone(test->name, test->environment);
    if (status == EXIT_SKIP)
        skip_case();
    if (status)
        fail_msg("the case's own process ended with status %d", status);
}

static int end_case(void **state)
{
    (void)state;
    while (deferred) {
        struct deferred entry = *deferred;
        free(deferred);
        deferred = entry.next;
        entry.undo(entry.ctx);
    }
    if (!alone) /* there, exit is part of the case */
        alarm(0);
    return 0;
}

int test_main(int argc, char **argv)
{
    alone = argc == 3 && !strcmp(argv[1], "--alone");
    const char *pattern = argc > 1 ? argv[argc - 1] : "*";
    setvbuf(stdout, NULL, _IOLBF, 0);

    static struct CMUnitTest chosen[MAX_CASES];
    size_t count = 0;
    for (size_t i = 0; i < case_count; i++) {
        /* A name with a leading underscore is a part of another case, which starts it. */
        if (!fnmatch(pattern, cases[i].name, 0) && (alone || cases[i].name[0] != '_'))
            chosen[count++] =
                (struct CMUnitTest){cases[i].name, run_case, NULL, end_case, &cases[i]};
    }
    if (!count) {
        fprintf(stderr, "%s: no case matches %s\n", argv[0], pattern);
        return 2;
    }
    if (_cmocka_run_group_tests(argv[0], chosen, count, NULL, NULL))
        return EXIT_FAILURE;
    return skip_count == count ? EXIT_SKIP : EXIT_SUCCESS;
}
