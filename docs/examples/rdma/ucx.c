/* Moves pool memory between two processes with UCX, through a registrar that calls ucp_mem_map.
 * The client puts a buffer that its GPU has filled into the server's, whose GPU checks it.
 *
 *     cc ucx.c peer.c -o ucx $(pkg-config --cflags --libs keel ucx)
 *     ./ucx server [ADDRESS [PORT]]      the default address is 127.0.0.1
 *     ./ucx client [ADDRESS [PORT]]
 *
 * UCX opens ports of its own, on the devices that UCX_NET_DEVICES names. On one machine, with the
 * default address, this program sets that to the loopback interface.
 *
 * The pool is of pinned host memory, which every build of UCX takes. With one that was built for
 * ROCm or CUDA, use KEEL_MEM_COARSE.
 */
#include "peer.h"

#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>

#define SIZE     (256 * 1024)
#define VALUE    0x5c
#define MAX_BLOB 65536

#define CHECK_UCX(call) CHECK_THAT((call) == UCS_OK)

/* UCX finds the route to device memory by itself, and needs only the address. */
static keel_status map_memory(void *context, const keel_pin_info *pin, uint32_t access,
                              void **handle)
{
    (void)access; /* UCX's keys allow everything */
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = pin->address,
        .length = pin->size,
    };
    ucp_mem_h memory;
    ucs_status_t status = ucp_mem_map(context, &params, &memory);
    if (status != UCS_OK)
        return status == UCS_ERR_NO_MEMORY ? KEEL_ERR_LIMIT : KEEL_ERR_SYSTEM;
    *handle = memory;
    return KEEL_OK;
}

static void unmap_memory(void *context, void *handle)
{
    ucp_mem_unmap(context, handle);
}

static void send_blob(const struct peer *peer, const void *blob, uint64_t size)
{
    peer_send(peer, &size, sizeof(size));
    peer_send(peer, blob, size);
}

static void receive_blob(const struct peer *peer, char blob[MAX_BLOB])
{
    uint64_t size;
    peer_receive(peer, &size, sizeof(size));
    CHECK_THAT(size <= MAX_BLOB);
    peer_receive(peer, blob, size);
}

static void finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    CHECK_THAT(!UCS_PTR_IS_ERR(request));
    if (!request)
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    CHECK_UCX(ucp_request_check_status(request));
    ucp_request_free(request);
}

static void serve(const struct peer *peer, ucp_context_h context, ucp_worker_h worker, void *buffer,
                  ucp_mem_h memory)
{
    ucp_address_t *address;
    void *key;
    size_t address_size, key_size;
    CHECK_UCX(ucp_worker_get_address(worker, &address, &address_size));
    CHECK_UCX(ucp_rkey_pack(context, memory, &key, &key_size));
    send_blob(peer, address, address_size);
    send_blob(peer, key, key_size);
    peer_send(peer, &(uint64_t){(uintptr_t)buffer}, sizeof(uint64_t));
    ucp_rkey_buffer_release(key);
    ucp_worker_release_address(worker, address);

    /* Without an RDMA NIC, it is this worker that carries out the put. */
    while (!peer_has_spoken(peer))
        ucp_worker_progress(worker);
}

static void put(const struct peer *peer, ucp_worker_h worker, void *buffer, ucp_mem_h memory)
{
    static char address[MAX_BLOB], key[MAX_BLOB];
    uint64_t remote;
    receive_blob(peer, address);
    receive_blob(peer, key);
    peer_receive(peer, &remote, sizeof(remote));

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)address};
    ucp_ep_h endpoint;
    ucp_rkey_h rkey;
    CHECK_UCX(ucp_ep_create(worker, &params, &endpoint));
    CHECK_UCX(ucp_ep_rkey_unpack(endpoint, key, &rkey));

    ucp_request_param_t registered = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = memory};
    ucp_request_param_t plain = {0};
    finish(worker, ucp_put_nbx(endpoint, buffer, SIZE, remote, rkey, &registered));
    finish(worker, ucp_ep_flush_nbx(endpoint, &plain));
    ucp_rkey_destroy(rkey);
    finish(worker, ucp_ep_close_nbx(endpoint, &plain));
}

int main(int argc, char **argv)
{
    struct peer peer = peer_connect(argc, argv);
    if (argc < 3)
        setenv("UCX_NET_DEVICES", "lo", 0);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    ucp_context_h context;
    ucp_worker_h worker;
    CHECK_UCX(ucp_init(&params, NULL, &context));
    CHECK_UCX(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));

    keel_pool_opts pool_opts = {.struct_size = sizeof(pool_opts),
                                .kind = KEEL_MEM_HOST,
                                .flags = KEEL_POOL_SHAREABLE,
                                .growth_size = 2 << 20};
    keel_regcache_opts cache_opts = {.struct_size = sizeof(cache_opts),
                                     .reg = map_memory,
                                     .dereg = unmap_memory,
                                     .ctx = context};
    keel_device *device;
    keel_pool *pool;
    keel_regcache *cache;
    keel_reg *reg;
    void *buffer;
    CHECK(keel_device_open(NULL, &device));
    CHECK(keel_pool_create(device, &pool_opts, &pool));
    CHECK(keel_pool_alloc(pool, SIZE, &buffer));
    CHECK(keel_regcache_create(&cache_opts, &cache));
    CHECK(keel_regcache_get(cache, device, buffer, SIZE,
                            KEEL_ACCESS_LOCAL_WRITE | KEEL_ACCESS_REMOTE_WRITE, &reg));

    gpu_fill(device, buffer, SIZE, peer.is_server ? 0 : VALUE);
    if (peer.is_server)
        serve(&peer, context, worker, buffer, keel_reg_handle(reg));
    else
        put(&peer, worker, buffer, keel_reg_handle(reg));
    peer_meet(&peer);
    gpu_expect(device, buffer, SIZE, VALUE);
    printf("%s: %d bytes were moved\n", argv[1], SIZE);

    CHECK(keel_regcache_put(cache, reg));
    CHECK(keel_regcache_destroy(cache));
    CHECK(keel_device_close(device));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return 0;
}
