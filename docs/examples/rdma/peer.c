/* The examples' command line and TCP connection. */
#include "peer.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void check_status(keel_status status, const char *call)
{
    if (status == KEEL_OK)
        return;
    fprintf(stderr, "%s: %s\n", call, keel_last_error());
    exit(EXIT_FAILURE);
}

void give_up(const char *what)
{
    fprintf(stderr, "not so: %s (the last system error: %s)\n", what, strerror(errno));
    exit(EXIT_FAILURE);
}

static int accept_one(int listener, const struct addrinfo *address)
{
    CHECK_THAT(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK_THAT(!bind(listener, address->ai_addr, address->ai_addrlen));
    CHECK_THAT(!listen(listener, 1));

    struct sockaddr_storage bound;
    socklen_t length = sizeof(bound);
    char host[128], port[16];
    CHECK_THAT(!getsockname(listener, (struct sockaddr *)&bound, &length));
    CHECK_THAT(!getnameinfo((struct sockaddr *)&bound, length, host, sizeof(host), port,
                            sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV));
    printf("listening on %s port %s\n", host, port);
    fflush(stdout);

    int connection = accept(listener, NULL, NULL);
    CHECK_THAT(connection >= 0);
    close(listener);
    return connection;
}

struct peer peer_connect(int argc, char **argv)
{
    struct peer peer = {.is_server = argc > 1 && strcmp(argv[1], "server") == 0};
    if (argc < 2 || argc > 4 || (!peer.is_server && strcmp(argv[1], "client") != 0)) {
        fprintf(stderr, "usage: %s server|client [ADDRESS [PORT]]\n", argv[0]);
        exit(2);
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *address;
    CHECK_THAT(!getaddrinfo(argc > 2 ? argv[2] : "127.0.0.1", argc > 3 ? argv[3] : "18515", &hints,
                            &address));
    peer.socket = socket(address->ai_family, SOCK_STREAM, 0);
    CHECK_THAT(peer.socket >= 0);
    if (peer.is_server)
        peer.socket = accept_one(peer.socket, address);
    else
        CHECK_THAT(!connect(peer.socket, address->ai_addr, address->ai_addrlen));
    freeaddrinfo(address);
    return peer;
}

void peer_send(const struct peer *peer, const void *data, size_t size)
{
    CHECK_THAT(send(peer->socket, data, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void peer_receive(const struct peer *peer, void *data, size_t size)
{
    CHECK_THAT(recv(peer->socket, data, size, MSG_WAITALL) == (ssize_t)size);
}

bool peer_has_spoken(const struct peer *peer)
{
    return poll(&(struct pollfd){.fd = peer->socket, .events = POLLIN}, 1, 0) > 0;
}

void peer_meet(const struct peer *peer)
{
    char byte = 0;
    peer_send(peer, &byte, 1);
    peer_receive(peer, &byte, 1);
}

void gpu_fill(keel_device *device, void *buffer, size_t size, uint8_t value)
{
    keel_stream *stream;
    CHECK(keel_stream_default(device, &stream));
    CHECK(keel_stream_fill(stream, buffer, size, &value, 1));
    /* A NIC sees the GPU's results only after this. */
    CHECK(keel_stream_sync(stream, KEEL_FOREVER));
}

void gpu_expect(keel_device *device, const void *buffer, size_t size, uint8_t value)
{
    keel_stream *stream;
    void *copy;
    CHECK(keel_stream_default(device, &stream));
    CHECK(keel_alloc(device, KEEL_MEM_HOST, size, &copy));
    CHECK(keel_stream_copy(stream, copy, buffer, size));
    CHECK(keel_stream_sync(stream, KEEL_FOREVER));
    for (size_t i = 0; i < size; i++)
        CHECK_THAT(((const uint8_t *)copy)[i] == value);
    CHECK(keel_free(device, copy));
}
