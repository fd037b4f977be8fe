/* The keel command's conventions, `keel info` and `keel demo`. */
#include "command.h"

static const char *const commands[] = {"info", "demo", "bench", "replay", "doctor", "vgpu"};

TEST(host_every_command_has_help_and_a_version)
{
    struct run overview = KEEL("--help");
    assert_int_equal(overview.status, 0);
    assert_contains(KEEL("--version").out, "keel %s\n", keel_version());
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_contains(overview.out, "\n  %s ", commands[i]);
        struct run run = KEEL(commands[i], "--help");
        assert_int_equal(run.status, 0);
        assert_contains(run.out, "Usage: keel %s", commands[i]);
        assert_contains(KEEL(commands[i], "--version").out, "keel %s\n", keel_version());
    }
}

static void check_usage_error(struct run run, const char *culprit)
{
    assert_int_equal(run.status, 2);
    assert_string_equal(run.out, "");
    assert_contains(run.err, "%s", culprit);
    assert_contains(run.err, "--help");
}

TEST(host_wrong_usage_gives_status_2_and_names_the_mistake)
{
    check_usage_error(run_keel((const char *[]){"keel", NULL}), "Usage");
    check_usage_error(KEEL("frobnicate"), "frobnicate");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        check_usage_error(KEEL(commands[i], "--frobnicate"), "--frobnicate");
    check_usage_error(KEEL("info", "-x"), "-x");
    check_usage_error(KEEL("info", "extra"), "extra");
    check_usage_error(KEEL("info", "--backend"), "--backend needs a value");
    check_usage_error(KEEL("info", "--backend", "metal"), "metal");
    check_usage_error(KEEL("demo", "--device", "-1"), "-1");
    check_usage_error(KEEL("replay", "--cap", "12X", "log.csv"), "12X");
}

TEST(host_the_manual_page_has_every_option)
{
    size_t size;
    char *page = read_file(build_path("tests/cli/keel.1"), &size), *end = page;
    assert_non_null(page);
    for (const char *c = page; *c; c++) /* roff writes a hyphen as \- */
        if (*c != '\\')
            *end++ = *c;
    *end = '\0';

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_contains(page, ".SS keel %s", commands[i]);
        const char *help = KEEL(commands[i], "--help").out;
        for (const char *option = help; (option = strstr(option, " --")); option += 3)
            assert_contains(page, "%.*s", (int)strspn(option + 1, "-abcdefghijklmnopqrstuvwxyz"),
                            option + 1);
    }
}

TEST_ALONE_WITH(gpu_with_none_visible_info_says_why_and_what_to_do,
                "ROCR_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=")
{
    struct run run = KEEL("info");
    assert_int_equal(run.status, 1);
    assert_contains(run.err, "_VISIBLE_DEVICES");
    assert_contains(run.err, "keel vgpu");

    run = KEEL("info", "--json");
    const cJSON *json = parse(run.out);
    assert_int_equal(run.status, 1);
    assert_int_equal(cJSON_GetArraySize(member(json, "devices")), 0);
    assert_contains(member(json, "error")->valuestring, "_VISIBLE_DEVICES");
    assert_int_equal(KEEL("demo").status, 1);
}

TEST(gpu_info_agrees_with_the_library)
{
    keel_device_info info = test_info();
    uint32_t device_count, region_count;
    assert_ok(keel_device_count(KEEL_BACKEND_ANY, &device_count));
    assert_ok(keel_region_count(test_device(), &region_count));

    struct run run = KEEL("info", "--json");
    assert_int_equal(run.status, 0);
    const cJSON *devices = member(parse(run.out), "devices"), *device = devices->child;
    assert_int_equal(cJSON_GetArraySize(devices), device_count);
    assert_string_equal(member(device, "arch")->valuestring, info.arch);
    assert_int_equal((uint64_t)member(device, "memory_size")->valuedouble, info.memory_size);
    assert_int_equal(cJSON_IsTrue(member(device, "stand_in")), on_stand_in());
    assert_int_equal(cJSON_GetArraySize(member(device, "regions")), region_count);
    assert_int_equal(cJSON_GetArraySize(member(device, "capabilities")),
                     __builtin_popcountll(info.caps));
    assert_int_equal(cJSON_HasObjectItem(member(device, "missing_kinds"), "coherent"),
                     !test_has_kind(KEEL_MEM_COHERENT));

    run = KEEL("info");
    assert_contains(run.out, "Device 0: %s", info.name);
    assert_contains(run.out, "\n  coarse ");
}

TEST(gpu_the_demo_checks_every_kind_and_both_ways_to_launch)
{
    test_kernel("nothing"); /* skips in a build with no kernels */
    int expected = 1 + test_has_caps(KEEL_CAP_RAW_QUEUE), correct = 0;
    for (keel_mem_kind kind = KEEL_MEM_COARSE; kind <= KEEL_MEM_KERNARG; kind++)
        expected += test_has_kind(kind);

    struct run run = KEEL("demo");
    assert_string_equal(run.err, "");
    assert_int_equal(run.status, 0);
    assert_contains(run.out, "%s", on_stand_in() ? "a stand-in" : "real hardware");
    for (const char *at = run.out; (at = strstr(at, "  correct")); at++)
        correct++;
    assert_int_equal(correct, expected);
}
