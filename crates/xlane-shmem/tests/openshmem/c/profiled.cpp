// C++, the old names, the profiling interface, and an exit without shmem_finalize.
#include <mpp/shmem.h>
#include <pshmem.h>
#include <shmemx.h>

#include <cassert>
#include <cstdio>
#include <string>

static int intercepted;

void shmem_long_p(long *dest, long value, int pe) {
    intercepted++;
    pshmem_long_p(dest, value, pe);
}

// Its destructor runs at exit, and must still find the library running.
static struct Block {
    long *word = nullptr;
    ~Block() { shfree(word); }
} block;

int main() {
    start_pes(0);
    start_pes(0);
    int major, minor;
    char name[_SHMEM_MAX_NAME_LEN];
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    assert(major == 1 && minor == 5 && std::string(name) == SHMEM_VENDOR_STRING);

    block.word = static_cast<long *>(shmalloc(sizeof(long)));
    *block.word = 0;
    shmem_barrier_all();
    shmem_pcontrol(3, "any", "arguments");
    shmem_long_p(block.word, 6, (_my_pe() + 1) % _num_pes());
    shmem_udcflush();
    shmem_wait(block.word, 0);
    assert(*block.word == 6 && intercepted == 1);
    std::puts("passed");
}
