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

extern "C" __global__ void add_u32(unsigned* words, u64 count, u64 addend) {
    u64 threads = u64(gridDim.x) * blockDim.x;
    for (u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += threads) {
        words[index] += unsigned(addend);
    }
}

// Reductions. They do what the host's do: elements are combined in the members' order, so every
// rank gets the same bits. Integers wrap. Half types are combined as float, and rounded once.

enum Op : unsigned { Sum, Product, Min, Max, Average, And, Or, Xor };

struct Reduction {
    char* dst;  // It may be one of the sources.
    u64 count;
    Op op;
    unsigned members;
    const char* sources[64];
};

// Divides high * 2^32 + low. It works on the magnitude, and so rounds towards zero.
static __device__ __noinline__ u64 quotient(long long high, u64 low, unsigned divisor) {
    high += low >> 32;
    low = unsigned(low);
    bool is_negative = high < 0;
    if (is_negative) {
        high = -high - (low != 0);
        low = unsigned(-low);
    }
    u64 rest = (u64(high) % divisor) << 32 | low;
    u64 magnitude = (u64(high) / divisor << 32) + rest / divisor;
    return is_negative ? -magnitude : magnitude;
}

// `Integer` and `Float` hold one element's total, over the members so far.

template <class T>
struct Integer {
    using Element = T;
    static constexpr bool is_signed = T(-1) < T(0);

    T value;
    // For an average, the exact sum is high * 2^32 + low.
    long long high;
    u64 low;

    __device__ void start(T first) {
        value = first;
        high = low = 0;
        count(first);
    }

    __device__ void count(T next) {
        high += is_signed ? (long long)next >> 32 : (long long)(u64(next) >> 32);
        low += unsigned(next);
    }

    __device__ void add(Op op, T next) {
        switch (op) {
            case Sum: value = T(u64(value) + u64(next)); break;
            case Product: value = T(u64(value) * u64(next)); break;
            case Min: value = next < value ? next : value; break;
            case Max: value = next > value ? next : value; break;
            case Average: count(next); break;
            case And: value &= next; break;
            case Or: value |= next; break;
            case Xor: value ^= next; break;
        }
    }

    __device__ T finish(Op op, unsigned members) const {
        return op == Average ? T(quotient(high, low, members)) : value;
    }
};

struct Half {
    unsigned short bits;

    Half() = default;
    __device__ explicit Half(float wide) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(wide)); }
    __device__ explicit operator float() const {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
        return wide;
    }
};

// GPUs before Ampere have no instruction for these conversions.
struct BrainHalf {
    unsigned short bits;

    BrainHalf() = default;
    __device__ explicit BrainHalf(float wide) {
        unsigned all = __float_as_uint(wide);
        unsigned to_nearest_even = all + 0x7fff + (all >> 16 & 1);
        bits = wide != wide ? all >> 16 | 0x40 : to_nearest_even >> 16;
    }
    __device__ explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T, class Wide>
struct Float {
    using Element = T;

    Wide value;

    __device__ void start(T first) { value = Wide(first); }

    __device__ void add(Op op, T element) {
        Wide next = Wide(element);
        switch (op) {
            case Product: value *= next; break;
            case Min: value = next < value || next != next ? next : value; break;
            case Max: value = next > value || next != next ? next : value; break;
            default: value += next; break;
        }
    }

    __device__ T finish(Op op, unsigned members) const {
        return T(op == Average ? value / Wide(members) : value);
    }
};

// Neighbouring elements that one instruction loads.
template <class T, int N>
struct alignas(N * sizeof(T)) Pack {
    T lanes[N];
};

// Reduces the N elements from `index` on. A single one may have any alignment.
template <class Total, int N>
static __device__ void reduce_at(const Reduction& call, u64 index) {
    using Elements = Pack<typename Total::Element, N>;
    u64 at = index * sizeof(typename Total::Element);
    auto load = [&](unsigned member) {
        const char* from = call.sources[member] + at;
        Elements elements;
        if constexpr (N > 1) {
            elements = *reinterpret_cast<const Elements*>(from);
        } else {
            memcpy(&elements, from, sizeof elements);
        }
        return elements;
    };

    Total totals[N];
    Elements elements = load(0);
    for (int lane = 0; lane < N; lane++) totals[lane].start(elements.lanes[lane]);
#pragma unroll 1
    for (unsigned member = 1; member < call.members; member++) {
        elements = load(member);
        for (int lane = 0; lane < N; lane++) totals[lane].add(call.op, elements.lanes[lane]);
    }
    for (int lane = 0; lane < N; lane++) elements.lanes[lane] = totals[lane].finish(call.op, call.members);

    if constexpr (N > 1) {
        *reinterpret_cast<Elements*>(call.dst + at) = elements;
    } else {
        memcpy(call.dst + at, &elements, sizeof elements);
    }
}

template <class Total>
static __device__ void reduce(const Reduction& call) {
    constexpr int size = sizeof(typename Total::Element), lanes = size == 8 ? 2 : 4;
    u64 addresses = u64(call.dst);
#pragma unroll 1
    for (unsigned member = 0; member < call.members; member++) addresses |= u64(call.sources[member]);
    u64 packed = addresses % (lanes * size) ? 0 : call.count / lanes * lanes;

    u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, threads = u64(gridDim.x) * blockDim.x;
    for (u64 index = thread * lanes; index < packed; index += threads * lanes) {
        reduce_at<Total, lanes>(call, index);
    }
    for (u64 index = packed + thread; index < call.count; index += threads) {
        reduce_at<Total, 1>(call, index);
    }
}

#define REDUCE(name, ...)                                                              \
    extern "C" __global__ void reduce_##name(const __grid_constant__ Reduction call) { \
        reduce<__VA_ARGS__>(call);                                                     \
    }

REDUCE(u8, Integer<unsigned char>)
REDUCE(i8, Integer<signed char>)
REDUCE(u16, Integer<unsigned short>)
REDUCE(i16, Integer<short>)
REDUCE(u32, Integer<unsigned>)
REDUCE(i32, Integer<int>)
REDUCE(u64, Integer<u64>)
REDUCE(i64, Integer<long long>)
REDUCE(f16, Float<Half, float>)
REDUCE(bf16, Float<BrainHalf, float>)
REDUCE(f32, Float<float, float>)
REDUCE(f64, Float<double, double>)
