/* Preloaded into the PBS test daemons, which pass over every address in 127/8. They are shown 127.x.y.z as
 * 240.x.y.z, a block that is reserved and routed nowhere, while all their traffic stays on loopback.
 * The name nodeN stands for 127.0.1.N, so a cluster can have several machines. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
enum { LOOPBACK = 127, SHOWN = 240 };

__attribute__((constructor)) static void hide_from_jobs(void) { unsetenv("LD_PRELOAD"); }

static unsigned char *octets(const void *address) {
    const struct sockaddr_in *ipv4 = address;
    return ipv4 && ipv4->sin_family == AF_INET ? (unsigned char *)&ipv4->sin_addr : NULL;
}

static void move(const void *address, int from, int to) {
    unsigned char *octet = octets(address);
    if (octet && octet[0] == from) octet[0] = to;
}

/* A copy of an address, as the kernel must get it. */
static struct sockaddr_storage real(const struct sockaddr *address, socklen_t length) {
    struct sockaddr_storage copy = {0};
    memcpy(&copy, address, length < sizeof copy ? length : sizeof copy);
    move(&copy, SHOWN, LOOPBACK);
    return copy;
}

/* The address of nodeN, as text; any other name as it is. */
static const char *resolvable(const char *name, char number[32]) {
    unsigned node;
    if (!name || sscanf(name, "node%u", &node) != 1) return name;
    snprintf(number, 32, "127.0.1.%u", node);
    return number;
}

struct hostent *gethostbyname(const char *name) {
    char number[32];
    struct hostent *host = REAL(gethostbyname)(resolvable(name, number));
    for (char **address = host ? host->h_addr_list : NULL; address && *address; address++)
        if (**address == LOOPBACK) **address = SHOWN;
    return host;
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    char number[32];
    int is_node = resolvable(name, number) != name;
    int status = REAL(getaddrinfo)(is_node ? number : name, service, hints, found);
    for (struct addrinfo *entry = status ? NULL : *found; entry; entry = entry->ai_next) {
        move(entry->ai_addr, LOOPBACK, SHOWN);
        if (is_node && entry->ai_canonname) {
            free(entry->ai_canonname);
            entry->ai_canonname = strdup(name);
        }
    }
    return status;
}

int getnameinfo(const struct sockaddr *address, socklen_t length, char *name, socklen_t name_size,
                char *service, socklen_t service_size, int flags) {
    struct sockaddr_storage copy = real(address, length);
    unsigned char *octet = octets(&copy);
    if (name && octet && octet[0] == LOOPBACK && octet[2] == 1) {
        snprintf(name, name_size, "node%u", octet[3]);
        return 0;
    }
    return REAL(getnameinfo)((struct sockaddr *)&copy, length, name, name_size, service, service_size, flags);
}

struct hostent *gethostbyaddr(const void *address, socklen_t length, int family) {
    unsigned char copy[16];
    memcpy(copy, address, length < sizeof copy ? length : sizeof copy);
    if (family == AF_INET && copy[0] == SHOWN) copy[0] = LOOPBACK;
    return REAL(gethostbyaddr)(copy, length, family);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_storage copy = real(address.__sockaddr__, length);
    unsigned char *octet = octets(&copy);
    if (octet && octet[0] == LOOPBACK) ((struct sockaddr_in *)&copy)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return REAL(connect)(fd, (struct sockaddr *)&copy, length);
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_storage copy = real(address.__sockaddr__, length);
    if (octets(&copy)) ((struct sockaddr_in *)&copy)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return REAL(bind)(fd, (struct sockaddr *)&copy, length);
}

int accept(int fd, __SOCKADDR_ARG address, socklen_t *length) {
    int connection = REAL(accept)(fd, address, length);
    if (connection >= 0) move(address.__sockaddr__, LOOPBACK, SHOWN);
    return connection;
}

int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *length) {
    int status = REAL(getpeername)(fd, address, length);
    if (!status) move(address.__sockaddr__, LOOPBACK, SHOWN);
    return status;
}
