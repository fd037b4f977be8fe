/* Setting up and using a reliable connection. */
#include "link.h"

#include <errno.h>
#include <netinet/in.h>

#define PORT 1

struct ibv_pd *domain_open(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices)
        return NULL;
    errno = ENODEV;
    struct ibv_context *context = devices[0] ? ibv_open_device(devices[0]) : NULL;
    ibv_free_device_list(devices);
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    if (context && !pd)
        ibv_close_device(context);
    return pd;
}

void domain_close(struct ibv_pd *pd)
{
    struct ibv_context *context = pd->context;
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
}

/* On Ethernet, the RoCE v2 entry of an IPv4 address; otherwise the first. */
static uint8_t choose_gid(struct ibv_context *context, const struct ibv_port_attr *port)
{
    for (int i = 0; i < port->gid_tbl_len && i <= UINT8_MAX; i++) {
        struct ibv_gid_entry entry;
        if (!ibv_query_gid_ex(context, PORT, i, &entry, 0) &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
            IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&entry.gid))
            return (uint8_t)i;
    }
    return 0;
}

static bool modify(struct link *link, struct ibv_qp_attr attributes, int mask)
{
    errno = ibv_modify_qp(link->qp, &attributes, IBV_QP_STATE | mask);
    return !errno;
}

bool link_open(struct link *link, struct ibv_pd *pd)
{
    *link = (struct link){.pd = pd, .cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0)};
    struct ibv_qp_init_attr init = {.send_cq = link->cq,
                                    .recv_cq = link->cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
    struct ibv_port_attr port;
    if (!link->cq || ibv_query_port(pd->context, PORT, &port))
        return false;
    link->gid_index = choose_gid(pd->context, &port);
    link->qp = ibv_create_qp(pd, &init);
    if (!link->qp || ibv_query_gid(pd->context, PORT, link->gid_index, &link->address.gid))
        return false;
    link->address.queue_pair = link->qp->qp_num;
    link->address.lid = port.lid;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    };
    return modify(link, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

bool link_connect(struct link *link, const struct link_address *remote)
{
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = remote->queue_pair,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.grh = {.dgid = remote->gid, .sgid_index = link->gid_index, .hop_limit = 64},
                    .dlid = (uint16_t)remote->lid,
                    .is_global = 1,
                    .port_num = PORT},
    };
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1};
    return modify(link, receiving,
                  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
           modify(link, sending,
                  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                      IBV_QP_MAX_QP_RD_ATOMIC);
}

void link_close(struct link *link)
{
    if (link->qp)
        ibv_destroy_qp(link->qp);
    if (link->cq)
        ibv_destroy_cq(link->cq);
}

enum ibv_wc_status link_transfer(struct link *link, enum ibv_wr_opcode opcode, void *local,
                                 uint32_t lkey, uint64_t remote, uint32_t rkey, uint32_t size)
{
    struct ibv_sge piece = {.addr = (uintptr_t)local, .length = size, .lkey = lkey};
    struct ibv_send_wr request = {.sg_list = &piece,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .wr.rdma = {.remote_addr = remote, .rkey = rkey}};
    struct ibv_send_wr *refused;
    if (ibv_post_send(link->qp, &request, &refused))
        return IBV_WC_GENERAL_ERR;
    struct ibv_wc completion;
    int count;
    while ((count = ibv_poll_cq(link->cq, 1, &completion)) == 0)
        continue;
    return count < 0 ? IBV_WC_GENERAL_ERR : completion.status;
}
