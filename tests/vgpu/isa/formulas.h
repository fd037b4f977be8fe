/*
 * Computations that are compiled for the GPU and for the CPU, which must agree bit for bit.
 *
 * Each turns three arbitrary words into RESULTS words, and is free of undefined behaviour.
 */
#ifndef KEEL_TESTS_VGPU_FORMULAS_H
#define KEEL_TESTS_VGPU_FORMULAS_H

#define RESULTS 40

#define FORMULAS(X)                                                                                \
    X(integers_8)                                                                                  \
    X(integers_16)                                                                                 \
    X(integers_32)                                                                                 \
    X(integers_64)                                                                                 \
    X(bit_tricks) X(floats) X(doubles) X(conversions) X(vectors) X(control_flow) X(private_arrays)

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;

typedef u8 u8x4 __attribute__((vector_size(4)));
typedef u16 u16x4 __attribute__((vector_size(8)));
typedef i16 i16x4 __attribute__((vector_size(8)));
typedef float f32x2 __attribute__((vector_size(8)));

#define FORMULA(name)                                                                              \
    static inline __attribute__((always_inline)) void name(u64 x, u64 y, u64 z, u64 *out)
#define LEAST(a, b)    ((a) < (b) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) ? (a) : (b))

union word {
    u64 bits;
    double f64;
    float f32;
    u8x4 bytes;
    u16x4 shorts;
    i16x4 signed_shorts;
    f32x2 pair;
};

#define AS(member, value)      ((union word){.bits = (value)}.member)
#define BITS_OF(member, value) ((union word){.member = (value)}.bits)

/* Which NaN an operation gives is not part of the comparison. */
static inline u64 f32_result(float value)
{
    return __builtin_isnan(value) ? 1 : (u32)BITS_OF(f32, value);
}

static inline u64 f64_result(double value)
{
    return __builtin_isnan(value) ? 1 : BITS_OF(f64, value);
}

/* W is an unsigned type that is at least as wide as an int. */
#define INTEGERS(name, U, S, W)                                                                    \
    FORMULA(name)                                                                                  \
    {                                                                                              \
        const U a = x, b = y, c = z, top = (U)-1 / 2;                                              \
        const S p = (S)a, q = (S)b, r = (S)c, divisor = q == 0 || q == -1 ? 7 : q;                 \
        const u32 width = 8 * sizeof(U), n = c % width;                                            \
        S sum;                                                                                     \
        U product;                                                                                 \
                                                                                                   \
        *out++ = (U)(a + b + c);                                                                   \
        *out++ = (U)(a - b);                                                                       \
        *out++ = (U)((W)a * b + c);                                                                \
        *out++ = a / (b ? b : 3);                                                                  \
        *out++ = a % (b ? b : 3);                                                                  \
        *out++ = p / divisor;                                                                      \
        *out++ = p % divisor;                                                                      \
        *out++ = a / 7;                                                                            \
        *out++ = p / 10;                                                                           \
        *out++ = p % 16;                                                                           \
        *out++ = (U)((W)a << n);                                                                   \
        *out++ = a >> n;                                                                           \
        *out++ = p >> n;                                                                           \
        *out++ = (U)((W)a << n | a >> (width - n) % width);                                        \
        *out++ = (U)((a & b) | (~a & c));                                                          \
        *out++ = (U)(~(a ^ b) + c);                                                                \
        *out++ = LEAST(LEAST(a, b), c);                                                            \
        *out++ = GREATEST(GREATEST(p, q), r);                                                      \
        *out++ = LEAST(GREATEST(p, -20), 100);                                                     \
        *out++ = (U)(a + b) < a ? (U)-1 : (U)(a + b);                                              \
        *out++ = a > b ? a - b : 0;                                                                \
        *out++ = (U)(p < 0 ? -(W)a : a);                                                           \
        *out++ = (U)(a > b ? a - b : b - a);                                                       \
        *out++ = (a < b) | (p < q) << 1 | (a == c) << 2 | (p >= r) << 3 | (b > 100) << 4;          \
        *out++ = (U)(__builtin_add_overflow(p, q, &sum) ? top + (p < 0) : (U)sum);                 \
        *out++ = __builtin_mul_overflow(a, b, &product) ? 1 : product;                             \
        *out++ = (U)(a ^ (U)0xfedcba9876543210);                                                   \
        *out++ = (U)(a + (U)0xffffffff80000123) ^ (U)(b & 0x80000001);                             \
        *out = p < (S)-100000 ? 0xffffffffL : -2000;                                               \
    }

INTEGERS(integers_8, u8, i8, u32)
INTEGERS(integers_16, u16, i16, u32)
INTEGERS(integers_32, u32, i32, u32)
INTEGERS(integers_64, u64, i64, u64)

FORMULA(bit_tricks)
{
    const u32 a = x, b = y, c = z;

    *out++ = __builtin_popcount(a) + b;
    *out++ = __builtin_popcountl(x);
    *out++ = a ? __builtin_clz(a) : 32;
    *out++ = x ? __builtin_clzl(x) : 64;
    *out++ = a ? __builtin_ctz(a) : -1;
    *out++ = x ? __builtin_ctzl(x) : 64;
    *out++ = __builtin_bswap32(a);
    *out++ = __builtin_bswap64(x);
    *out++ = a >> 5 & 0x7ff;
    *out++ = (i32)(a << 7) >> 12;
    *out++ = (i64)(x << 20) >> 20;
    *out++ = a >> (b & 31) & ((1U << (c & 31)) - 1);
    *out++ = (a & 0xff00ff00) | (b >> 8 & 0xff) | (c << 16 & 0xff0000);
    *out++ = (a & 0xffffff) * (b & 0xffffff) + c;
    *out++ = (i64)((i32)(a << 8) >> 8) * ((i32)(b << 8) >> 8);
    *out++ = (u64)a * b + z;
    *out++ = (u64)((i64)(i32)a * (i32)b) + z;
    *out++ = (u64)a * b >> 32;
    *out++ = (a >> 16) + (u8)(b >> 8);
    *out++ = (i16)(a >> 16) * (i8)(b >> 16);
    *out++ = (a << 3) + b;
    *out++ = (a + b) << 2 | c;
    *out++ = x | 1UL << (c & 63);
    *out++ = a & ~(1U << (c & 31));
    *out = x >> (c & 63) & 1 ? y : z;
}

/* F is the suffix of the type's built-in functions. */
#define FLOATS(name, T, member, result, F)                                                         \
    FORMULA(name)                                                                                  \
    {                                                                                              \
        const T a = AS(member, x), b = AS(member, y), c = AS(member, z);                           \
                                                                                                   \
        *out++ = result(a + b);                                                                    \
        *out++ = result(-a - __builtin_fabs##F(b));                                                \
        *out++ = result(a * b + c);                                                                \
        *out++ = result(a * 4 - (T)0.5);                                                           \
        *out++ = result(a * (T)1.2345f + 1024);                                                    \
        *out++ = result(a / b);                                                                    \
        *out++ = result(1 / a);                                                                    \
        *out++ = result(__builtin_fma##F(a, -b, c));                                               \
        *out++ = result(__builtin_floor##F(a));                                                    \
        *out++ = result(__builtin_ceil##F(a));                                                     \
        *out++ = result(__builtin_trunc##F(a));                                                    \
        *out++ = result(__builtin_rint##F(a));                                                     \
        *out++ = result(__builtin_copysign##F(a, b));                                              \
        *out++ = result(__builtin_fmin##F(a + 0, b + 0));                                          \
        *out++ = result(__builtin_fmax##F(__builtin_fmax##F(a + 0, b + 0), c + 0));                \
        *out++ = result(__builtin_fmin##F(__builtin_fmax##F(a * b + 0, 0), 1));                    \
        *out++ = result(a < b ? c : -c);                                                           \
        *out++ = (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != c) << 3 | !(a > c) << 4;          \
        *out++ =                                                                                   \
            (__builtin_isnan(a) == 0) | !__builtin_isinf(b) << 1 | !__builtin_isnormal(c) << 2;    \
        /* Older compilers leave the roots of denormals to the hardware's approximation. */        \
        *out = __builtin_isnormal(a) ? result(__builtin_sqrt##F(a)) : 0;                           \
    }

FLOATS(floats, float, f32, f32_result, f)
FLOATS(doubles, double, f64, f64_result, )

FORMULA(conversions)
{
    const float f = AS(f32, x);
    const double d = AS(f64, y);

    *out++ = f64_result(f);
    *out++ = f32_result((float)d);
    *out++ = f32_result((float)(i32)z);
    *out++ = f32_result((float)(u32)z);
    *out++ = f32_result((float)(i64)z);
    *out++ = f32_result((float)z);
    *out++ = f32_result((u8)(z >> 16));
    *out++ = f32_result((i8)(z >> 8));
    *out++ = f32_result((i16)(z >> 16));
    *out++ = f64_result((i32)z);
    *out++ = f64_result((u32)z);
    *out++ = f64_result((double)(i64)z);
    *out++ = f64_result((double)z);
    *out++ = __builtin_fabsf(f) < 0x1p31f ? (i32)f : 0;
    *out++ = __builtin_fabsf(f) < 0x1p63f ? (i64)f : 0;
    *out++ = f >= 0 && f < 0x1p32f ? (u32)f : 0;
    *out++ = f >= 0 && f < 0x1p64f ? (u64)f : 0;
    *out++ = __builtin_fabs(d) < 0x1p31 ? (i32)d : 0;
    *out++ = __builtin_fabs(d) < 0x1p63 ? (i64)d : 0;
    *out++ = d >= 0 && d < 0x1p32 ? (u32)d : 0;
    *out = d >= 0 && d < 0x1p64 ? (u64)d : 0;
}

FORMULA(vectors)
{
    const u16x4 a = AS(shorts, x), b = AS(shorts, y), c = AS(shorts, z);
    const u8x4 p = AS(bytes, x), q = AS(bytes, y);
    const f32x2 f = AS(pair, x), g = AS(pair, y);
    const f32x2 sum = f * g + (f32x2){1.0f, 1.0f}, crossed = (f32x2){f[1], f[0]} - g * f[0];

    *out++ = BITS_OF(shorts, a + b);
    *out++ = BITS_OF(shorts, a * b + c);
    *out++ = BITS_OF(shorts, a - 3);
    *out++ = BITS_OF(shorts, a + ((u16x4){0xffff, 0, 1, 7}));
    *out++ = BITS_OF(shorts, a << (b & 15));
    *out++ = BITS_OF(shorts, a >> 3);
    *out++ = BITS_OF(signed_shorts, (i16x4)a >> (i16x4)(c & 15));
    *out++ = BITS_OF(signed_shorts, (i16x4)a < (i16x4)b);
    *out++ = BITS_OF(shorts, ((u16x4){a[1], a[0], b[3], c[2]}) + c);
    *out++ = (u32)BITS_OF(bytes, p + q);
    *out++ = (u32)BITS_OF(bytes, p * q);
    *out++ = p[0] * q[0] + p[1] * q[1] + p[2] * q[2] + p[3] * q[3];
    *out++ = a[z & 3];
    *out++ = f32_result(sum[0]) << 32 | f32_result(sum[1]);
    *out = f32_result(crossed[0]) << 32 | f32_result(crossed[1]);
}

static __attribute__((noinline)) u32 common_divisor(u32 a, u32 b)
{
    while (b) {
        u32 rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Keeps values alive across calls, so that registers are saved on the stack. */
static __attribute__((noinline)) u64 two_calls(u64 x, u64 y, u32 *stack_word)
{
    *stack_word += common_divisor(x & 0xfff, y & 0xfff);
    return common_divisor(*stack_word, x >> 56) * x + y;
}

FORMULA(control_flow)
{
    u32 steps = 0, word = z;

    for (u32 n = x & 63; n > 1 && steps < (y & 31); steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    *out++ = steps;
    *out++ = two_calls(x, y, &word);
    *out++ = word;
    switch (z % 5) {
    case 0:
        *out = x;
        break;
    case 1:
        *out = y + steps;
        break;
    case 3:
        *out = x & 1 ? y : two_calls(y, z, &word);
        break;
    default:
        break;
    }
}

FORMULA(private_arrays)
{
    u32 small[8], large[70];
    u8 bytes[23];
    i16 shorts[9];

    for (u32 i = 0; i < 70; i++) {
        large[i] = x * i + y;
        small[i % 8] = y >> i % 64;
        bytes[i % 23] = z >> i % 64;
        shorts[i % 9] = (i16)(x >> i % 64);
    }
    large[z % 70] = 1;
    small[y & 7] = 2;
    bytes[x % 23] = 3;
    *out++ = large[x % 70] + large[5];
    *out++ = small[z & 7];
    *out++ = bytes[y % 23];
    *out++ = shorts[y % 9];
    __builtin_memcpy(small, bytes + z % 16, 8);
    *out = (u64)small[0] << 32 | small[1];
}

#endif
