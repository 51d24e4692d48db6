// Lets a CUDA source with no barriers or shared memory compile for the CPU, a thread at a time.
// `STANDIN_KERNEL(name)` makes one of its kernels known to the stand-in driver.

#define __global__
#define __device__
#define __noinline__
#define hypot __builtin_hypot
#define sqrt __builtin_sqrt
#define exp __builtin_exp
#define log __builtin_log
#define sin __builtin_sin
#define cos __builtin_cos
#define tanh __builtin_tanh
#define pow __builtin_pow
#define fabs __builtin_fabs
#define floor __builtin_floor
#define isfinite __builtin_isfinite
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)

static struct {
    unsigned x, y, z;
} gridDim, blockDim, blockIdx, threadIdx;

template <class T> void atomicAdd(T *at, T value) { *at += value; }
template <class T> void atomicMax(T *at, T value) { *at = value > *at ? value : *at; }

namespace standin {

template <class T> struct Parameter {
    static T of(unsigned long long bits) {
        T value;
        __builtin_memcpy(&value, &bits, sizeof value);
        return value;
    }
};
template <class T> struct Parameter<T *> {
    static T *of(unsigned long long address) { return (T *)(address ^ 1ULL << 55); }
};

template <int... I> struct Places {};

template <auto kernel, class... T, int... I>
void run(void (*)(T...), Places<I...>, const unsigned long long *values, const unsigned *shape) {
    gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], shape[4], shape[5]};
#define EACH(index, size, axis) for (index.axis = 0; index.axis < size.axis; index.axis++)
#define ALL(index, size) EACH(index, size, z) EACH(index, size, y) EACH(index, size, x)
    ALL(blockIdx, gridDim) ALL(threadIdx, blockDim) kernel(Parameter<T>::of(values[I])...);
}

struct Function {
    void (*run)(const unsigned long long *values, const unsigned *shape);
    int arity;
};

template <auto kernel, class... T> constexpr Function function(void (*)(T...)) {
    return {[](const unsigned long long *values, const unsigned *shape) {
                run<kernel>(kernel, Places<__integer_pack(sizeof...(T))...>(), values, shape);
            },
            sizeof...(T)};
}

} // namespace standin

#define STANDIN_KERNEL(name) standin::Function standin_##name = standin::function<name>(name);
