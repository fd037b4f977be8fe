/* The `keel` command: finds the subcommand and runs it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"keel info", cli_info, "list the GPUs, their regions and their capabilities"},
    {"keel demo", cli_demo, "move data through each kind of memory and run kernels"},
    {"keel bench", cli_bench, "measure submission cost, latency, bandwidth and pools"},
    {"keel replay", cli_replay, "run a recorded allocation log through a pool"},
    {"keel doctor", cli_doctor, "find out whether RDMA works here, and by which route"},
    {"keel vgpu", cli_vgpu, "run a command on a virtual AMD GPU"},
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static const char *word_of(const struct command *command)
{
    return strchr(command->name, ' ') + 1;
}

static void print_help(FILE *file)
{
    fputs("Usage: keel COMMAND [OPTION]...\n\nCommands:\n", file);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(file, "  %-8s %s\n", word_of(&commands[i]), commands[i].summary);
    fputs("\nOptions, for every command too:\n"
          "  -h, --help     show help\n"
          "  -V, --version  show the version\n"
          "\nExit status: 0 for success, 1 for failure, 2 for wrong usage.\n",
          file);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_USAGE;
    }
    const char *word = argv[1];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
        return CLI_OK;
    }
    if (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0) {
        cli_print_version();
        return CLI_OK;
    }
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (strcmp(word, word_of(&commands[i])) == 0) {
            cli_name = commands[i].name;
            return commands[i].run(argc - 1, argv + 1);
        }
    }
    return cli_usage_error("unknown %s '%s'", *word == '-' ? "option" : "command", word);
}

int main(int argc, char **argv)
{
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = cli_allocate});
    int code = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail("cannot write the output: %s", strerror(errno));
    return code;
}
