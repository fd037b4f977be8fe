/* What the subcommands of `keel` share: exit codes, messages, option values and JSON. */
#ifndef KEEL_TOOLS_CLI_CLI_H
#define KEEL_TOOLS_CLI_CLI_H

#include <keel/keel.h>

#include <cjson/cJSON.h>
#include <getopt.h>
#include <stdbool.h>

enum {
    CLI_OK = 0,
    CLI_FAILED = 1, /* the command ran, and it or what it checks did not succeed */
    CLI_USAGE = 2
};

/* Each gets its own name as argv[0], and returns the exit code. */
int cli_bench(int argc, char **argv);
int cli_demo(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_replay(int argc, char **argv);
int cli_vgpu(int argc, char **argv);

/* "keel info", and so on. */
extern const char *cli_name;

/* Print "keel COMMAND: message" on stderr, and return CLI_FAILED or CLI_USAGE. */
int cli_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
int cli_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* cli_fail, with what was being done and keel_last_error(). */
int cli_fail_keel(const char *doing, keel_status status);

void cli_print_version(void);

/* Ends every table of long options. */
#define CLI_COMMON_OPTIONS                                                                         \
    {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'},                         \
    {                                                                                              \
        NULL, 0, NULL, 0                                                                           \
    }

/* The next option's value, with its argument in optarg, or -1 with optind at the operands. For
 * --help, --version and a wrong option it prints and exits. Options may follow operands, unless
 * `stop_at_operand`. */
int cli_next_option(int argc, char **argv, const struct option *options, const char *help,
                    bool stop_at_operand);

/* An option's value. For a bad one these print and exit with CLI_USAGE. */
uint64_t cli_parse_number(const char *option, const char *text, uint64_t least, uint64_t most);
uint64_t cli_parse_size(const char *option, const char *text); /* 4096, 64K, 2MiB, 1.5G */
keel_backend cli_parse_backend(const char *option, const char *text);
keel_mem_kind cli_parse_kind(const char *option, const char *text);

const char *cli_backend_name(keel_backend backend); /* "hsa", "cuda" */
const char *cli_kind_name(keel_mem_kind kind);      /* "coarse", "host-visible" */

/* For printf arguments: cli_bytes(n).text is "1.50 GiB", and cli_time(ns).text "12.3 us". */
struct cli_text {
    char text[24];
};
struct cli_text cli_bytes(uint64_t bytes);
struct cli_text cli_time(double ns);

/* Whether the device is Keel's virtual GPU or the CUDA double, and not hardware. */
bool cli_is_stand_in(const keel_device_info *info);

/* cJSON's allocations end the program if they fail, so its results need no checks. */

/* A new object with "format_version" and "keel_version". */
cJSON *cli_json_document(int format_version);
/* A new object at the end of an array. */
cJSON *cli_json_append(cJSON *array);
/* The hardware, as every command describes it. */
cJSON *cli_json_device(const keel_device_info *info);
/* Prints the document on stdout and deletes it. */
void cli_json_print(cJSON *document);

/* malloc, but ends the program instead of failing. */
void *cli_allocate(size_t size);

#endif
