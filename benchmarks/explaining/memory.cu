// Kernels that mostly move data: streams, gathers, transposes and stencils.

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Each thread copies 16 bytes. n counts floats, and is a multiple of 4.
__global__ void copy_float4(const float4* in, float4* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n / 4) out[i] = in[i];
}

// Reverses each block's values. It needs a float of shared memory for each thread, and may be given far more.
__global__ void reverse_tiles(const float* x, float* y) {
    extern __shared__ float reversed[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    reversed[blockDim.x - 1 - threadIdx.x] = x[i];
    __syncthreads();
    y[i] = reversed[threadIdx.x];
}

// Each thread passes values round a ring of 16. The ring is in registers only if its loop is wholly unrolled.
template <int UNROLL>
__global__ void diffuse_ring(const float* x, float* y, int n, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float ring[16];
    for (int k = 0; k < 16; ++k) ring[k] = x[k * n + i];
    for (int step = 0; step < steps; ++step) {
#pragma unroll UNROLL
        for (int k = 0; k < 16; ++k) ring[k] = 0.25f * ring[k] + ring[(k + 5) % 16];
    }
    float sum = ring[0];
    for (int k = 1; k < 16; ++k) sum += ring[k];
    y[i] = sum;
}

// ---- Layout: the kinetic energy of particles, each with x, y, z, vx, vy, vz, mass and charge ----

constexpr int FIELDS = 8, VX = 3, VY = 4, VZ = 5, MASS = 6;

// An array of structures: a warp's loads of one field are 32 bytes apart.
__global__ void energy_structs(const float* particles, float* energy, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float* p = particles + i * FIELDS;
    energy[i] = 0.5f * p[MASS] * (p[VX] * p[VX] + p[VY] * p[VY] + p[VZ] * p[VZ]);
}

// A structure of arrays: each field has a row of its own.
__global__ void energy_arrays(const float* fields, float* energy, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float vx = fields[VX * n + i], vy = fields[VY * n + i], vz = fields[VZ * n + i];
    energy[i] = 0.5f * fields[MASS * n + i] * (vx * vx + vy * vy + vz * vz);
}

// ---- Gathers ----

// Each thread adds up `count` entries of a table. The table's size decides which cache serves them.
__global__ void gather_sum(const float* table, const int* indices, float* sums, int n, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0.0f;
    for (int k = 0; k < count; k++) sum += table[indices[k * n + i]];
    sums[i] = sum;
}

// An embedding bag: each warp adds up `count` rows of a table. A row has 128 floats, four for each lane.
__global__ void embedding_bag(const float4* table, const int* indices, float4* sums, int bags, int count) {
    int bag = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (bag >= bags) return;
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    for (int k = 0; k < count; k++) {
        float4 row = table[indices[bag * count + k] * 32 + lane];
        sum.x += row.x;
        sum.y += row.y;
        sum.z += row.z;
        sum.w += row.w;
    }
    sums[bag * 32 + lane] = sum;
}

// Each thread follows a linked list. It cannot start a load until the one before has come back.
__global__ void walk_lists(const int* next, int* positions, int walkers, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= walkers) return;
    int node = positions[i];
    for (int step = 0; step < steps; step++) node = next[node];
    positions[i] = node;
}

// ---- Transposes of an n x n matrix. n is a multiple of 32, and blocks are 32 x 8 ----

constexpr int TILE = 32, ROWS_AT_ONCE = 8;

// The loads run along a row, but the stores run down a column.
__global__ void transpose_naive(const float* in, float* out, int n) {
    int col = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y;
    for (int r = 0; r < TILE; r += ROWS_AT_ONCE) out[col * n + row + r] = in[(row + r) * n + col];
}

// The tile is turned in shared memory. With no padding, each of its columns lies in a single bank.
template <int PADDING>
__global__ void transpose_tiled(const float* in, float* out, int n) {
    __shared__ float tile[TILE][TILE + PADDING];
    int tx = threadIdx.x, ty = threadIdx.y;
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int r = 0; r < TILE; r += ROWS_AT_ONCE) tile[ty + r][tx] = in[(top + ty + r) * n + left + tx];
    __syncthreads();
    for (int r = 0; r < TILE; r += ROWS_AT_ONCE) out[(left + ty + r) * n + top + tx] = tile[tx][ty + r];
}

// ---- Stencils. They leave the border of the output as it was ----

// One step of Jacobi's method: each point becomes the mean of its four neighbours.
__global__ void jacobi_2d(const float* in, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || x >= n - 1 || y < 1 || y >= n - 1) return;
    int i = y * n + x;
    out[i] = 0.25f * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}

// One step of the heat equation in a cube, in double precision.
__global__ void heat_3d(const double* in, double* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < 1 || x >= n - 1 || y < 1 || y >= n - 1 || z < 1 || z >= n - 1) return;
    int i = (z * n + y) * n + x;
    double neighbours = in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n];
    out[i] = 0.4 * in[i] + 0.1 * neighbours;
}

// A 7 x 7 filter that reads every pixel and every weight from global memory.
__global__ void convolve_2d(const float* in, const float* weights, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 3 || x >= n - 3 || y < 3 || y >= n - 3) return;
    float sum = 0.0f;
    for (int dy = -3; dy <= 3; dy++) {
        for (int dx = -3; dx <= 3; dx++) sum += weights[(dy + 3) * 7 + dx + 3] * in[(y + dy) * n + x + dx];
    }
    out[y * n + x] = sum;
}

// A filter with 64 taps, from shared memory. Blocks have 256 threads, and the input is 64 longer than the output.
__global__ void convolve_1d(const float* in, const float* weights, float* out) {
    constexpr int TAPS = 64;
    __shared__ float window[256 + TAPS], taps[TAPS];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    window[t] = in[i];
    if (t < TAPS) {
        window[256 + t] = in[i + 256];
        taps[t] = weights[t];
    }
    __syncthreads();
    float sum = 0.0f;
    for (int k = 0; k < TAPS; k++) sum += taps[k] * window[t + k];
    out[i] = sum;
}

// One generation of Conway's Game of Life, on a board whose edges wrap around.
__global__ void game_of_life(const unsigned char* in, unsigned char* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    int alive = in[y * n + x], neighbours = -alive;
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) neighbours += in[(y + dy + n) % n * n + (x + dx + n) % n];
    }
    out[y * n + x] = neighbours == 3 || (alive && neighbours == 2);
}

// Thomas's algorithm for the tridiagonal systems -x[k-1] + 4 x[k] - x[k+1] = rhs[k], one for each thread.
// A block of 32 threads needs 256 * length bytes of shared memory, so an SM holds only a few warps.
__global__ void tridiagonal(const float* rhs, float* x, int systems, int length) {
    extern __shared__ float scratch[];
    float* upper = scratch + threadIdx.x;
    float* right = upper + 32 * length;
    int system = blockIdx.x * 32 + threadIdx.x;
    float last_upper = 0.0f, last_right = 0.0f;
    for (int k = 0; k < length; k++) {
        float scale = 1.0f / (4.0f + last_upper);
        last_upper = -scale;
        last_right = (rhs[k * systems + system] + last_right) * scale;
        upper[32 * k] = last_upper;
        right[32 * k] = last_right;
    }
    float value = 0.0f;
    for (int k = length - 1; k >= 0; k--) {
        value = right[32 * k] - upper[32 * k] * value;
        x[k * systems + system] = value;
    }
}
