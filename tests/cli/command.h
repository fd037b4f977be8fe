/* Runs the keel command of this build, and collects what it prints. */
#ifndef KEEL_TESTS_CLI_COMMAND_H
#define KEEL_TESTS_CLI_COMMAND_H

#include "support.h"

#include <cjson/cJSON.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEL(...) run_keel((const char *[]){"keel", __VA_ARGS__, NULL})

struct run {
    int status;
    const char *out, *err;
    size_t peak_resident_bytes;
};

static inline struct run run_keel(const char **arguments)
{
    const char *out = temporary_path("out"), *err = temporary_path("err");
    posix_spawn_file_actions_t actions;
    struct rusage usage;
    int status = 0;
    size_t size;
    pid_t child;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, out, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, err, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(
        posix_spawn(&child, build_path("bin/keel"), &actions, NULL, (char **)arguments, environ),
        0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    assert_true(WIFEXITED(status));
    return (struct run){WEXITSTATUS(status), read_file(out, &size), read_file(err, &size),
                        usage.ru_maxrss * KIB};
}

static inline const cJSON *member(const cJSON *object, const char *name)
{
    const cJSON *found = cJSON_GetObjectItemCaseSensitive(object, name);
    if (!found)
        fail_msg("the JSON has no \"%s\"", name);
    return found;
}

static inline void delete_json(void *json)
{
    cJSON_Delete(json);
}

static inline cJSON *parse(const char *text)
{
    cJSON *json = cJSON_Parse(text);
    assert_non_null(json);
    test_defer(delete_json, json);
    return json;
}

#endif
