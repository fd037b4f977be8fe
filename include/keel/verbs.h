/* libkeel-verbs: a registration cache over libibverbs. */
#ifndef KEEL_VERBS_H
#define KEEL_VERBS_H

#include <infiniband/verbs.h>
#include <keel/keel.h>

KEEL_BEGIN_DECLS

/* Supplies reg, dereg and ctx; the other options apply as given. */
KEEL_API keel_status keel_verbs_regcache_create(struct ibv_pd *pd, const keel_regcache_opts *opts,
                                                keel_regcache **out);
/* Its I/O address is the pointer itself, on every route. */
KEEL_API struct ibv_mr *keel_verbs_mr(const keel_reg *reg);

KEEL_END_DECLS

#endif
