/* The counters that other tests trust to stay at zero do count. */
#include "support.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

TEST(nothing_costs_nothing)
{
    costs_begin();
    assert_no_costs(costs_end());
}

TEST(allocations_inside_libraries_are_counted)
{
    costs_begin();
    FILE *file = fopen("/dev/null", "re");
    struct costs costs = costs_end();
    fclose(file);
    assert_true(costs.allocations >= 1);
}

TEST(page_faults_are_counted)
{
    if (SANITIZED)
        skip_because("a sanitizer takes page faults of its own");
    volatile char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    costs_begin();
    *page = 1;
    assert_int_equal(costs_end().page_faults, 1);
    munmap((void *)page, 1);
}

TEST(system_calls_are_counted_and_still_work)
{
    pid_t parent = getppid();
    costs_begin();
    pid_t first = getppid(), second = getppid();
    struct costs costs = costs_end();
    assert_int_equal(first, parent);
    assert_int_equal(second, parent);
    if (!costs.system_calls)
        skip_because("system calls cannot be trapped with this kernel, CPU or sanitizer");
    assert_int_equal(costs.system_calls, 2);
    assert_int_equal(costs.last_system_call, SYS_getppid);
}

TEST_ALONE_WITH(a_fresh_process_gets_its_environment, "KEEL_TEST_WORD=here", "HOME")
{
    assert_string_equal(getenv("KEEL_TEST_WORD"), "here");
    assert_null(getenv("HOME"));
}

TEST(_exits_with_3)
{
    _exit(3);
}

TEST(a_fresh_process_gives_its_status)
{
    assert_int_equal(run_case_alone("_exits_with_3", (const char *[]){NULL}), 3);
}
