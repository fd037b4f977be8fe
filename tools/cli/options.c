/* Reading the command line. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

int cli_next_option(int argc, char **argv, const struct option *options, const char *help,
                    bool stop_at_operand)
{
    opterr = 0;
    int option = getopt_long(argc, argv, stop_at_operand ? "+:hV" : ":hV", options, NULL);
    switch (option) {
    case 'h':
        fputs(help, stdout);
        exit(CLI_OK);
    case 'V':
        cli_print_version();
        exit(CLI_OK);
    case ':':
        exit(cli_usage_error("%s needs a value", argv[optind - 1]));
    case '?':
        if (strncmp(argv[optind - 1], "--", 2) != 0)
            exit(cli_usage_error("unknown option '-%c'", optopt));
        exit(cli_usage_error("unknown option '%s'", argv[optind - 1]));
    default:
        return option;
    }
}

uint64_t cli_parse_number(const char *option, const char *text, uint64_t least, uint64_t most)
{
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < least || value > most)
        exit(cli_usage_error("%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option,
                             least, most, text));
    return value;
}

uint64_t cli_parse_size(const char *option, const char *text)
{
    static const char units[] = "KMGT";
    char *end;
    long double value = strtold(text, &end);
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value *= (long double)(UINT64_C(1) << 10 * (unit - units + 1));
        end += 1 + (strcasecmp(end + 1, "iB") == 0);
    }
    if (!isdigit((unsigned char)*text) || (*end && strcasecmp(end, "B") != 0) || value >= 0x1p63L)
        exit(cli_usage_error("%s takes a size such as 4096, 64K, 2MiB or 1.5G, not '%s'", option,
                             text));
    return (uint64_t)value;
}

keel_backend cli_parse_backend(const char *option, const char *text)
{
    for (keel_backend backend = KEEL_BACKEND_ANY; backend <= KEEL_BACKEND_CUDA; backend++)
        if (strcasecmp(text, cli_backend_name(backend)) == 0)
            return backend;
    exit(cli_usage_error("%s takes hsa, cuda or any, not '%s'", option, text));
}

keel_mem_kind cli_parse_kind(const char *option, const char *text)
{
    for (keel_mem_kind kind = KEEL_MEM_COARSE; kind <= KEEL_MEM_KERNARG; kind++)
        if (strcasecmp(text, cli_kind_name(kind)) == 0)
            return kind;
    if (strcasecmp(text, "host_visible") == 0)
        return KEEL_MEM_HOST_VISIBLE;
    exit(cli_usage_error("%s takes coarse, fine, host-visible, coherent, host or kernarg, not '%s'",
                         option, text));
}
