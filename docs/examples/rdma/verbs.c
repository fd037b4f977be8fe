/* Moves device memory between two processes with plain verbs. The client writes its buffer into
 * the server's; the server's GPU checks it and answers; the client reads the answer back.
 *
 *     cc verbs.c link.c peer.c -o verbs $(pkg-config --cflags --libs keel-verbs)
 *     ./verbs server [ADDRESS [PORT]]      the default address is 127.0.0.1
 *     ./verbs client [ADDRESS [PORT]]
 */
#include "link.h"
#include "peer.h"

#include <keel/verbs.h>

#include <stdio.h>

#define SIZE     (256 * 1024)
#define QUESTION 0x51
#define ANSWER   0xa7

/* Both machines are taken to have the same byte order. */
struct greeting {
    struct link_address address;
    uint64_t buffer, rkey;
};

static void serve(const struct peer *peer, keel_device *device, void *buffer)
{
    peer_meet(peer); /* the write has completed; work queued from now on sees it */
    gpu_expect(device, buffer, SIZE, QUESTION);
    gpu_fill(device, buffer, SIZE, ANSWER);
    peer_meet(peer);
}

static void ask(const struct peer *peer, keel_device *device, void *buffer, uint32_t lkey,
                struct link *link, const struct greeting *server)
{
    gpu_fill(device, buffer, SIZE, QUESTION);
    CHECK_THAT(link_transfer(link, IBV_WR_RDMA_WRITE, buffer, lkey, server->buffer, server->rkey,
                             SIZE) == IBV_WC_SUCCESS);
    peer_meet(peer);
    peer_meet(peer); /* the answer is ready */
    CHECK_THAT(link_transfer(link, IBV_WR_RDMA_READ, buffer, lkey, server->buffer, server->rkey,
                             SIZE) == IBV_WC_SUCCESS);
    gpu_expect(device, buffer, SIZE, ANSWER);
}

int main(int argc, char **argv)
{
    struct peer peer = peer_connect(argc, argv);
    struct ibv_pd *pd = domain_open();
    struct link link;
    CHECK_THAT(pd && link_open(&link, pd));

    /* The pool is registered a chunk at a time, and a key opens the whole chunk to the peer. */
    keel_pool_opts opts = {.struct_size = sizeof(opts),
                           .kind = KEEL_MEM_COARSE,
                           .flags = KEEL_POOL_SHAREABLE,
                           .growth_size = 2 << 20};
    keel_device *device;
    keel_pool *pool;
    void *buffer;
    CHECK(keel_device_open(NULL, &device));
    CHECK(keel_pool_create(device, &opts, &pool));
    CHECK(keel_pool_alloc(pool, SIZE, &buffer));

    uint32_t access = KEEL_ACCESS_LOCAL_WRITE;
    if (peer.is_server)
        access |= KEEL_ACCESS_REMOTE_WRITE | KEEL_ACCESS_REMOTE_READ;
    keel_regcache *cache;
    keel_reg *reg;
    CHECK(keel_verbs_regcache_create(pd, NULL, &cache));
    CHECK(keel_regcache_get(cache, device, buffer, SIZE, access, &reg));
    struct ibv_mr *mr = keel_verbs_mr(reg);

    struct greeting mine = {link.address, (uintptr_t)buffer, mr->rkey}, theirs;
    peer_send(&peer, &mine, sizeof(mine));
    peer_receive(&peer, &theirs, sizeof(theirs));
    CHECK_THAT(link_connect(&link, &theirs.address));
    peer_meet(&peer);
    if (peer.is_server)
        serve(&peer, device, buffer);
    else
        ask(&peer, device, buffer, mr->lkey, &link, &theirs);
    peer_meet(&peer);
    printf("%s: %d bytes went each way, by %s\n", argv[1], SIZE,
           keel_reg_route(reg) == KEEL_ROUTE_DMABUF ? "dma-buf" : "peer memory");

    CHECK(keel_regcache_put(cache, reg));
    CHECK(keel_regcache_destroy(cache));
    CHECK(keel_device_close(device));
    link_close(&link);
    domain_close(pd);
    return 0;
}
