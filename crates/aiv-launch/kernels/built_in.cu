// The built-in kernels for CUDA. After a change, `cargo xtask kernels` rewrites built_in.ptx.

using u64 = unsigned long long;

extern "C" __global__ void noop() {}

static __device__ u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void busy(u64 microseconds) {
    for (u64 start = nanoseconds(); (nanoseconds() - start) / 1000 < microseconds;) {}
}
