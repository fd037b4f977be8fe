/* Messages, names, units and JSON. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

const char *cli_name = "keel";

static __attribute__((format(printf, 1, 0))) void complain(const char *format, va_list args)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", cli_name);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
}

int cli_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    return CLI_FAILED;
}

int cli_usage_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    fprintf(stderr, "Try '%s --help'.\n", cli_name);
    return CLI_USAGE;
}

int cli_fail_keel(const char *doing, keel_status status)
{
    if (status == KEEL_NOT_READY)
        return cli_fail("%s: timed out", doing);
    cli_fail("%s: %s (%s)", doing, keel_last_error(), keel_status_name(status));
    if (status == KEEL_ERR_NO_DEVICE)
        fprintf(stderr, "With no GPU, try the virtual one: keel vgpu -- %s\n", cli_name);
    return CLI_FAILED;
}

void cli_print_version(void)
{
    printf("keel %s\n", keel_version());
}

void *cli_allocate(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        exit(cli_fail("out of memory for %zu bytes", size));
    return memory;
}

const char *cli_backend_name(keel_backend backend)
{
    return backend == KEEL_BACKEND_HSA ? "hsa" : backend == KEEL_BACKEND_CUDA ? "cuda" : "any";
}

const char *cli_kind_name(keel_mem_kind kind)
{
    static const char *const names[] = {"coarse",   "fine", "host-visible",
                                        "coherent", "host", "kernarg"};
    return (unsigned)kind <= KEEL_MEM_KERNARG ? names[kind] : "unknown";
}

/* Three digits, in the largest unit that leaves a whole part. */
static struct cli_text scaled(double value, double step, const char *const *units)
{
    struct cli_text result;
    for (; value >= step && units[1]; units++)
        value /= step;
    snprintf(result.text, sizeof(result.text), "%.*f %s", (value < 100) + (value < 10), value,
             *units);
    return result;
}

struct cli_text cli_bytes(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", NULL};
    struct cli_text result;
    if (bytes >= 1024)
        return scaled((double)bytes / 1024, 1024, units);
    snprintf(result.text, sizeof(result.text), "%" PRIu64 " B", bytes);
    return result;
}

struct cli_text cli_time(double ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    return scaled(ns, 1000, units);
}

bool cli_is_stand_in(const keel_device_info *info)
{
    return strncmp(info->name, "Keel ", strlen("Keel ")) == 0;
}

cJSON *cli_json_document(int format_version)
{
    cJSON *document = cJSON_CreateObject();
    cJSON_AddNumberToObject(document, "format_version", format_version);
    cJSON_AddStringToObject(document, "keel_version", keel_version());
    return document;
}

cJSON *cli_json_append(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *cli_json_device(const keel_device_info *info)
{
    char uuid[2 * sizeof(info->uuid) + 1];
    for (size_t i = 0; i < sizeof(info->uuid); i++)
        snprintf(&uuid[2 * i], 3, "%02x", info->uuid[i]);
    cJSON *device = cJSON_CreateObject();
    cJSON_AddStringToObject(device, "name", info->name);
    cJSON_AddStringToObject(device, "backend", cli_backend_name(info->backend));
    cJSON_AddStringToObject(device, "arch", info->arch);
    cJSON_AddBoolToObject(device, "stand_in", cli_is_stand_in(info));
    cJSON_AddStringToObject(device, "pci_address", info->pci_address);
    cJSON_AddStringToObject(device, "uuid", uuid);
    cJSON_AddNumberToObject(device, "numa_node", info->numa_node);
    cJSON_AddNumberToObject(device, "memory_size", (double)info->memory_size);
    cJSON_AddNumberToObject(device, "compute_units", info->compute_units);
    cJSON_AddNumberToObject(device, "wave_size", info->wave_size);
    cJSON_AddNumberToObject(device, "max_block_size", info->max_block_size);
    cJSON_AddNumberToObject(device, "max_shared_bytes", info->max_shared_bytes);
    return device;
}

void cli_json_print(cJSON *document)
{
    char *text = cJSON_Print(document);
    puts(text);
    cJSON_free(text);
    cJSON_Delete(document);
}
