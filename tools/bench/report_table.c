/* Results for a terminal. Rows are printed as they come, since a whole run takes a while. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "report.h"

#define NAME_WIDTH 33

bool result_is_judged(const struct result *result)
{
    return result->target.kind != NO_TARGET && (result->peer || result->target.kind == AT_MOST);
}

bool result_meets_target(const struct result *result)
{
    double figure = result->target.figure;
    switch (result->target.kind) {
    case TIMES_BETTER:
        return result->value * figure <= result->peer_value;
    case TIMES_AT_MOST:
        return result->value <= result->peer_value * figure;
    case ADDS_AT_MOST:
        return result->value <= result->peer_value + figure;
    default:
        return result->value <= figure;
    }
}

void result_histogram(const struct result *result, size_t counts[BUCKETS])
{
    memset(counts, 0, BUCKETS * sizeof(*counts));
    for (size_t i = 0; i < result->round_trips.count; i++)
        counts[(size_t)fmin(log2(fmax(result->round_trips.sorted[i], 1)), BUCKETS - 1)]++;
}

static struct cli_text in_unit(double value, enum unit unit)
{
    struct cli_text text;
    if (unit == UNIT_NS)
        return cli_time(value);
    if (unit == UNIT_BYTES)
        return cli_bytes((uint64_t)llround(value));
    if (unit == UNIT_BYTES_PER_SECOND)
        snprintf(text.text, sizeof(text.text), "%.2f GB/s", value / 1e9);
    else
        snprintf(text.text, sizeof(text.text), "%.*f", unit == UNIT_RATIO ? 3 : 0, value);
    return text;
}

static void print_comparison(const struct result *result)
{
    double value = result->value, peer = result->peer_value, figure = result->target.figure;
    printf(" %11s", in_unit(value, result->unit).text);
    if (result->peer)
        printf(" %11s %-16s", in_unit(peer, result->unit).text, result->peer);
    else if (result->target.kind != NO_TARGET)
        printf(" %11s %-16s", "-", "");

    const char *verdict = result_meets_target(result) ? "met" : "MISSED";
    if (result->target.kind != NO_TARGET && !result_is_judged(result))
        printf(" no peer to compare with");
    else if (result->target.kind == TIMES_BETTER)
        printf(" %.1f times better; target %g: %s", peer / value, figure, verdict);
    else if (result->target.kind == TIMES_AT_MOST)
        printf(" %.2f of it; target %g: %s", value / peer, figure, verdict);
    else if (result->target.kind == ADDS_AT_MOST)
        printf(" %s %s; target %s more: %s", in_unit(fabs(value - peer), result->unit).text,
               value < peer ? "less" : "more", in_unit(figure, result->unit).text, verdict);
    else if (result->target.kind == AT_MOST)
        printf(" target %s: %s", in_unit(figure, result->unit).text, verdict);
}

static void print_round_trips(const struct distribution *trips)
{
    static const double fractions[] = {0.5, 0.99, 0.999};
    printf(" %11s", cli_time(trips->call_ns).text);
    for (size_t i = 0; i < COUNT_OF(fractions); i++)
        printf(" %11s", cli_time(quantile(trips->sorted, trips->count, fractions[i])).text);
    printf(" %11.0f", trips->per_second);
}

static void print_heading(const struct result *result)
{
    if (strncmp(result->name, "path/", strlen("path/")) == 0)
        printf("\n%-*s %11s %11s %11s %11s %11s\n", NAME_WIDTH, "", "caller", "round trip", "99%",
               "99.9%", "per second");
    else if (strncmp(result->name, "copy/", strlen("copy/")) == 0)
        printf("\n%-*s %11s\n", NAME_WIDTH, "", "bandwidth");
    else
        printf("\n%-*s %11s %11s\n", NAME_WIDTH, "", "Keel", "peer");
}

void report_row(const struct bench *bench)
{
    const struct result *result = &bench->results[bench->result_count - 1];
    if (bench->result_count == 1 ||
        strncmp(result->name, result[-1].name, strcspn(result->name, "/") + 1) != 0)
        print_heading(result);
    printf("%-*s", NAME_WIDTH, result->name);
    if (result->skipped[0])
        printf("   skipped: %s", result->skipped);
    else if (result->round_trips.count)
        print_round_trips(&result->round_trips);
    else
        print_comparison(result);
    putchar('\n');
    fflush(stdout);
}

/* One line for each path, in percent, over the buckets that any of them uses. */
static void print_histograms(const struct bench *bench)
{
    const struct result *end = bench->results + bench->result_count;
    size_t counts[BUCKETS], first = BUCKETS, last = 0;
    for (const struct result *result = bench->results; result < end; result++) {
        result_histogram(result, counts);
        for (size_t n = 0; n < BUCKETS; n++) {
            first = counts[n] && n < first ? n : first;
            last = counts[n] && n > last ? n : last;
        }
    }
    if (first == BUCKETS)
        return;

    printf("\nHistogram of round trips: percent in each doubling ('.' is under 1)\n%-*s",
           NAME_WIDTH, "from");
    for (size_t n = first; n <= last; n += 2)
        printf(" %-7s", cli_time(ldexp(1, (int)n)).text);
    for (const struct result *result = bench->results; result < end; result++) {
        if (!result->round_trips.count)
            continue;
        result_histogram(result, counts);
        printf("\n%-*s", NAME_WIDTH, result->name);
        for (size_t n = first; n <= last; n++) {
            size_t percent = 100 * counts[n] / result->round_trips.count;
            if (percent)
                printf(" %3zu", percent);
            else
                fputs(counts[n] ? "   ." : "    ", stdout);
        }
    }
    putchar('\n');
}

void report_end(const struct bench *bench)
{
    size_t judged = 0, met = 0;
    for (size_t i = 0; i < bench->result_count; i++) {
        judged += result_is_judged(&bench->results[i]);
        met += result_is_judged(&bench->results[i]) && result_meets_target(&bench->results[i]);
    }
    print_histograms(bench);
    putchar('\n');
    if (bench->info.name[0])
        printf("Measured on %s (%s), %s\n", bench->info.name, bench->info.arch,
               cli_is_stand_in(&bench->info)
                   ? "a stand-in: only the caller's cost means anything.\nRound trips, rates and "
                     "bandwidth are the stand-in's own."
                   : "real hardware.");
    if (bench->quick)
        puts("With --quick the figures are not reliable.");
    if (judged)
        printf("%zu of %zu targets are met.\n", met, judged);
}
