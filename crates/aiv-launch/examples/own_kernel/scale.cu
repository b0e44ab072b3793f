// The same kernel for CUDA. Its parameters are laid out as the Rust struct is.

extern "C" __global__ void scale(float* values, unsigned count, float factor) {
    size_t threads = size_t(gridDim.x) * blockDim.x;
    for (size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += threads) {
        values[index] *= factor;
    }
}
