// Fills arrays, runs the originals on one copy and the merge on another, and compares them.
namespace kfuse {
enum Element { f16, bf16, f32, f64, boolean, u8, i8, u16, i16, i32, u32, i64, u64 };
enum Comparison { None, Bits, Close };
struct Array {
    const char* name;
    Element element;
    size_t bytes;
    Comparison comparison;
};
struct Address {
    char* at;
    template <class T> operator T*() const { return (T*)at; }
};
typedef void (*Chain)(char**);

static char where[300] = "the host";
static long long most_elements;
static bool has_sums;
static float times_us[2];

#ifdef __CUDACC__
inline void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    printf("fails\tthe GPU reported \"%s\" on generated inputs\n", cudaGetErrorString(status));
    exit(0);
}
template <class... P, class... A> void launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared, bool, A... all) {
    kernel<<<grid, block, shared>>>(P(all)...);
}
inline char* allocate(size_t bytes) {
    char* at;
    check(cudaMalloc(&at, bytes));
    return at;
}
inline void release(char* at) { check(cudaFree(at)); }
inline void copy(void* to, const void* from, size_t bytes) {
    check(cudaGetLastError());
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}
// The least of five samples, each of about 5 ms of launches back to back.
inline float time_us(Chain chain, char** arrays) {
    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    float best = INFINITY, ms;
    for (int sample = 0, turns = 1; sample < 6; sample++, turns = 3 + int(5000 / best)) {
        cudaEventRecord(start);
        for (int turn = 0; turn < turns; turn++) chain(arrays);
        cudaEventRecord(end);
        check(cudaEventSynchronize(end));
        cudaEventElapsedTime(&ms, start, end);
        best = fminf(best, ms * 1000 / turns);
    }
    return best;
}
#else
template <class... P, class... A> void launch(void (*kernel)(P...), dim3 grid, dim3 block, size_t, bool cooperates, A... all) {
    run_grid(grid, block, cooperates, [=] { kernel(P(all)...); });
}
inline char* allocate(size_t bytes) { return (char*)malloc(bytes); }
inline void release(char* at) { free(at); }
inline void copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
inline float time_us(Chain, char**) { return 0; }
#endif

inline size_t size_of(Element it) { return "\2\2\4\10\1\1\1\2\2\4\4\10\10"[it]; }

// Floats lie between 1/16 and 2, and a quarter are negative. Wide integers are small, so that they can serve as indices.
inline void fill(char* to, Element element, size_t bytes, uint64_t state) {
    size_t size = size_of(element);
    for (size_t at = 0; at < bytes; at += size) {
        state = state * 6364136223846793005ull + 1442695040888963407ull;
        uint64_t bits = state >> 32, is_negative = state >> 62 == 0;
        int fraction = element == f16 ? 10 : element == bf16 ? 7 : element == f32 ? 23 : 52;
        uint64_t one = element == f16 ? 15 : element == f64 ? 1023 : 127;
        if (element <= f64) bits = is_negative << (8 * size - 1) | (one - bits % 5) << fraction | state << 8 >> (64 - fraction);
        else bits %= element == boolean ? 2 : size <= 2 ? 256 : 8;
        memcpy(to + at, &bits, size);
    }
}

template <class T> void fill_symbol(T& symbol) {
    char values[sizeof symbol];
    fill(values, f32, sizeof values, 7);
#ifdef __CUDACC__
    check(cudaMemcpyToSymbol(symbol, values, sizeof values));
#else
    memcpy(&symbol, values, sizeof values);
#endif
}

inline double value(const char* at, Element element) {
    union { uint64_t bits; float single; double wide; } it = {0};
    memcpy(&it, at, size_of(element));
    if (element == f16) {
        int exponent = it.bits >> 10 & 31, fraction = it.bits & 1023;
        double size = exponent == 31 ? (fraction ? NAN : INFINITY) : ldexp(fraction + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
        return it.bits >> 15 ? -size : size;
    }
    if (element == bf16) it.bits <<= 16;
    return element == f64 ? it.wide : element < f64 ? it.single : double(it.bits);
}

inline void compare(long long elements, std::vector<Array> arrays, Chain originals, Chain merged) {
    std::vector<char*> sides[2];
    std::vector<char> got[2];
    for (const Array& it : arrays) {
        got[0].resize(it.bytes);
        fill(got[0].data(), it.element, it.bytes, sides[0].size() + 1);
        for (auto& side : sides) side.push_back(allocate(it.bytes)), copy(side.back(), got[0].data(), it.bytes);
    }
    originals(sides[0].data());
    merged(sides[1].data());
    for (size_t index = 0; index < arrays.size(); index++) {
        const Array& it = arrays[index];
        for (int side : {0, 1}) got[side].resize(it.bytes), copy(got[side].data(), sides[side][index], it.bytes);
        has_sums |= it.comparison == Close;
        if (it.comparison == None || got[0] == got[1]) continue;
        for (size_t at = 0, size = size_of(it.element); at < it.bytes; at += size) {
            if (!memcmp(&got[0][at], &got[1][at], size)) continue;
            double a = value(&got[0][at], it.element), b = value(&got[1][at], it.element);
            if (a != a && b != b) continue;
            if (it.comparison == Close && fabs(a - b) <= (size == 2 ? 0.1 : 1e-3) * (fabs(a) + 1)) continue;
            printf("differs\t%s\tthe originals left %.9g in `%s`, where the merge left %.9g\n", where, a, it.name, b);
            exit(0);
        }
    }
    most_elements = elements;
    times_us[0] = time_us(originals, sides[0].data());
    times_us[1] = time_us(merged, sides[1].data());
    for (auto& side : sides)
        for (char* it : side) release(it);
}

inline int run(void (*trial)()) {
    // Generated inputs may keep a loop from ending.
    alarm(120);
#ifdef __CUDACC__
    cudaDeviceProp card;
    check(cudaGetDeviceProperties(&card, 0));
    snprintf(where, sizeof where, "the %s", card.name);
#endif
    trial();
    printf("agrees\t%s\tthe same bits over %lld elements%s", where, most_elements, has_sums ? ", and the same atomic sums but for rounding" : "");
    if (times_us[0] > 0) printf("\t%g\t%g", times_us[0], times_us[1]);
    return 0;
}
}  // namespace kfuse
