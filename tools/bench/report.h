/* Showing results: the table, the histograms, JSON and the plot. */
#ifndef KEEL_TOOLS_BENCH_REPORT_H
#define KEEL_TOOLS_BENCH_REPORT_H

#include "bench.h"

#define BUCKETS 32

/* Prints the latest result, under a heading if it starts a group. */
void report_row(const struct bench *bench);

/* Prints what follows the rows. */
void report_end(const struct bench *bench);

void report_json(const struct bench *bench);
bool report_plot(const struct bench *bench, const char *path);

/* Whether there is a target and what it needs was measured; and then whether it is met. */
bool result_is_judged(const struct result *result);
bool result_meets_target(const struct result *result);

/* Bucket n counts the round trips from 2^n ns up to twice that. */
void result_histogram(const struct result *result, size_t counts[BUCKETS]);

#endif
