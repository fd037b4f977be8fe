/* One reliable connection on the first RDMA device. Plain libibverbs: nothing here is Keel's.
 * Functions that return bool give false, with errno set, on failure. */
#ifndef LINK_H
#define LINK_H

#include <infiniband/verbs.h>

#include <stdbool.h>

struct link_address {
    union ibv_gid gid;
    uint32_t queue_pair, lid;
};

struct link {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint8_t gid_index;
    struct link_address address;
};

/* A protection domain on the first device, or NULL. */
struct ibv_pd *domain_open(void);
void domain_close(struct ibv_pd *pd);

bool link_open(struct link *link, struct ibv_pd *pd);
bool link_connect(struct link *link, const struct link_address *remote);
void link_close(struct link *link);

/* One RDMA read or write, waited for. */
enum ibv_wc_status link_transfer(struct link *link, enum ibv_wr_opcode opcode, void *local,
                                 uint32_t lkey, uint64_t remote, uint32_t rkey, uint32_t size);

#endif
