/* Preloaded into LSF's daemons, which have no option to stay in the foreground for root: the first fork, by
 * which they would leave their parent, returns as if in the child. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

pid_t fork(void) {
    static int calls;
    return calls++ ? ((pid_t(*)(void))dlsym(RTLD_NEXT, "fork"))() : 0;
}
