/* The vector ALU's integer and bit operations: a table of pure functions. */
#include <stdlib.h>

#include "valu.h"

static int64_t carry(struct lanes *lanes, unsigned lane, int64_t sum)
{
    lanes->mask_out |= (uint64_t)(sum != (uint32_t)sum) << lane;
    return sum;
}

static uint64_t mad_u64(struct lanes *lanes, unsigned lane, uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t sum = a * b + c;

    lanes->mask_out |= (uint64_t)(sum < c) << lane;
    return sum;
}

/* The carry is bit 64 of the exact sum, which is its sign. */
static int64_t mad_i64(struct lanes *lanes, unsigned lane, int64_t a, int64_t b, int64_t c)
{
    int64_t sum;
    bool wrapped = __builtin_add_overflow(a * b, c, &sum);

    lanes->mask_out |= (uint64_t)((sum < 0) != wrapped) << lane;
    return sum;
}

static int64_t least(int64_t a, int64_t b, int64_t c)
{
    return MIN(MIN(a, b), c);
}

static int64_t greatest(int64_t a, int64_t b, int64_t c)
{
    return MAX(MAX(a, b), c);
}

static int64_t median(int64_t a, int64_t b, int64_t c)
{
    return saturate(c, MIN(a, b), MAX(a, b));
}

static uint64_t join(uint64_t high, uint64_t low)
{
    return high << 32 | low;
}

/* Each selector byte picks a byte, spreads the sign of a 16-bit word, or is a constant. */
static uint32_t permute(uint64_t bytes, uint32_t selectors)
{
    uint32_t result = 0;

    for (unsigned i = 0; i < 32; i += 8) {
        unsigned selector = field(selectors, i, 8);
        uint32_t byte;

        if (selector < 8)
            byte = field(bytes, 8 * selector, 8);
        else if (selector < 12)
            byte = 0xff * field(bytes, 16 * (selector - 8) + 15, 1);
        else
            byte = selector == 12 ? 0 : 0xff;
        result |= byte << i;
    }
    return result;
}

static int64_t distance(uint32_t a, uint32_t b, unsigned width)
{
    int64_t sum = 0;

    for (unsigned i = 0; i < 32; i += width)
        sum += llabs((int64_t)field(a, i, width) - (int64_t)field(b, i, width));
    return sum;
}

static uint32_t average_bytes(uint32_t a, uint32_t b, uint32_t round_up)
{
    uint32_t result = 0;

    for (unsigned i = 0; i < 32; i += 8)
        result |= (field(a, i, 8) + field(b, i, 8) + field(round_up, i, 1)) / 2 << i;
    return result;
}

static int64_t dot(uint32_t a, uint32_t b, unsigned width, bool is_signed)
{
    int64_t sum = 0;

    for (unsigned i = 0; i < 32; i += width) {
        sum += is_signed ? signed_field(a, i, width) * signed_field(b, i, width)
                         : (int64_t)(field(a, i, width) * field(b, i, width));
    }
    return sum;
}

static int64_t pack_saturated(int64_t a, int64_t b, int64_t low, int64_t high)
{
    return (int64_t)(field(saturate(a, low, high), 0, 16) | field(saturate(b, low, high), 0, 16)
                                                                << 16);
}

static int64_t to_byte(uint16_t half)
{
    return saturate((int16_t)half, 0, UINT8_MAX);
}

static int lanes_below(uint64_t mask, unsigned lane)
{
    return __builtin_popcountll(mask & low_mask(lane));
}

#define CARRY(sum) carry(lanes, lane, sum)
#define MASK       ((int64_t)field(lanes->mask_in, lane, 1))
#define CHAIN      (MASK_IN | CARRY_OUT)
#define I24(x)     sign_extend(x, 24)
#define U24(x)     ((x)&0xffffff)

/* clang-format off */
#define OPS(X) \
    X(VOP1(1),   v_mov_b32,           U32, U32, NO,  NO,  0, a) \
    X(VOP1(82),  v_accvgpr_mov_b32,   U32, U32, NO,  NO,  FROM_AGPR | TO_AGPR, a) \
    X(VOP3P(88), v_accvgpr_read_b32,  U32, U32, NO,  NO,  FROM_AGPR, a) \
    X(VOP3P(89), v_accvgpr_write_b32, U32, U32, NO,  NO,  TO_AGPR, a) \
    X(VOP2(0),   v_cndmask_b32,       U32, U32, U32, NO,  MASK_IN, MASK ? b : a) \
    \
    X(VOP2(25),  v_add_co_u32,     U32, U32, U32, NO,  CARRY_OUT, CARRY(a + b)) \
    X(VOP2(26),  v_sub_co_u32,     U32, U32, U32, NO,  CARRY_OUT, CARRY(a - b)) \
    X(VOP2(27),  v_subrev_co_u32,  U32, U32, U32, NO,  CARRY_OUT, CARRY(b - a)) \
    X(VOP2(28),  v_addc_co_u32,    U32, U32, U32, NO,  CHAIN,     CARRY(a + b + MASK)) \
    X(VOP2(29),  v_subb_co_u32,    U32, U32, U32, NO,  CHAIN,     CARRY(a - b - MASK)) \
    X(VOP2(30),  v_subbrev_co_u32, U32, U32, U32, NO,  CHAIN,     CARRY(b - a - MASK)) \
    X(VOP3(488), v_mad_u64_u32,    U64, U32, U32, U64, CARRY_OUT, mad_u64(lanes, lane, a, b, c)) \
    X(VOP3(489), v_mad_i64_i32,    I64, I32, I32, I64, CARRY_OUT, mad_i64(lanes, lane, a, b, c)) \
    \
    X(VOP2(52),  v_add_u32,        U32, U32, U32, NO,  0, a + b) \
    X(VOP2(53),  v_sub_u32,        U32, U32, U32, NO,  0, a - b) \
    X(VOP2(54),  v_subrev_u32,     U32, U32, U32, NO,  0, b - a) \
    X(VOP3(668), v_add_i32,        I32, I32, I32, NO,  0, a + b) \
    X(VOP3(669), v_sub_i32,        I32, I32, I32, NO,  0, a - b) \
    X(VOP3(511), v_add3_u32,       U32, U32, U32, U32, 0, a + b + c) \
    X(VOP3(499), v_xad_u32,        U32, U32, U32, U32, 0, (a ^ b) + c) \
    X(VOP3(509), v_lshl_add_u32,   U32, U32, U32, U32, 0, (a << (b & 31)) + (uint64_t)c) \
    X(VOP3(510), v_add_lshl_u32,   U32, U32, U32, U32, 0, (uint64_t)(a + b) << (c & 31)) \
    X(VOP3(645), v_mul_lo_u32,     U32, U32, U32, NO,  0, (uint64_t)a * b) \
    X(VOP3(646), v_mul_hi_u32,     U32, U32, U32, NO,  0, (uint64_t)a * b >> 32) \
    X(VOP3(647), v_mul_hi_i32,     I32, I32, I32, NO,  0, a * b >> 32) \
    X(VOP2(6),   v_mul_i32_i24,    I32, I32, I32, NO,  0, I24(a) * I24(b)) \
    X(VOP2(7),   v_mul_hi_i32_i24, I32, I32, I32, NO,  0, I24(a) * I24(b) >> 32) \
    X(VOP2(8),   v_mul_u32_u24,    U32, U32, U32, NO,  0, U24(a) * U24(b)) \
    X(VOP2(9),   v_mul_hi_u32_u24, U32, U32, U32, NO,  0, U24(a) * U24(b) >> 32) \
    X(VOP3(450), v_mad_i32_i24,    I32, I32, I32, I32, 0, I24(a) * I24(b) + c) \
    X(VOP3(451), v_mad_u32_u24,    U32, U32, U32, U32, 0, U24(a) * U24(b) + c) \
    X(VOP3(497), v_mad_u32_u16,    U32, U16, U16, U32, 0, a * b + c) \
    X(VOP3(498), v_mad_i32_i16,    I32, I16, I16, I32, 0, a * b + c) \
    X(VOP2(12),  v_min_i32,        I32, I32, I32, NO,  0, MIN(a, b)) \
    X(VOP2(13),  v_max_i32,        I32, I32, I32, NO,  0, MAX(a, b)) \
    X(VOP2(14),  v_min_u32,        U32, U32, U32, NO,  0, MIN(a, b)) \
    X(VOP2(15),  v_max_u32,        U32, U32, U32, NO,  0, MAX(a, b)) \
    X(VOP3(465), v_min3_i32,       I32, I32, I32, I32, 0, least(a, b, c)) \
    X(VOP3(466), v_min3_u32,       U32, U32, U32, U32, 0, least(a, b, c)) \
    X(VOP3(468), v_max3_i32,       I32, I32, I32, I32, 0, greatest(a, b, c)) \
    X(VOP3(469), v_max3_u32,       U32, U32, U32, U32, 0, greatest(a, b, c)) \
    X(VOP3(471), v_med3_i32,       I32, I32, I32, I32, 0, median(a, b, c)) \
    X(VOP3(472), v_med3_u32,       U32, U32, U32, U32, 0, median(a, b, c)) \
    \
    X(VOP1(43),  v_not_b32,       U32, U32, NO,  NO,  0, ~a) \
    X(VOP2(19),  v_and_b32,       U32, U32, U32, NO,  0, a & b) \
    X(VOP2(20),  v_or_b32,        U32, U32, U32, NO,  0, a | b) \
    X(VOP2(21),  v_xor_b32,       U32, U32, U32, NO,  0, a ^ b) \
    X(VOP2(61),  v_xnor_b32,      U32, U32, U32, NO,  0, ~(a ^ b)) \
    X(VOP3(513), v_and_or_b32,    U32, U32, U32, U32, 0, (a & b) | c) \
    X(VOP3(514), v_or3_b32,       U32, U32, U32, U32, 0, a | b | c) \
    X(VOP3(512), v_lshl_or_b32,   U32, U32, U32, U32, 0, a << (b & 31) | c) \
    X(VOP2(16),  v_lshrrev_b32,   U32, U32, U32, NO,  0, b >> (a & 31)) \
    X(VOP2(17),  v_ashrrev_i32,   I32, U32, I32, NO,  0, b >> (a & 31)) \
    X(VOP2(18),  v_lshlrev_b32,   U32, U32, U32, NO,  0, b << (a & 31)) \
    X(VOP3(655), v_lshlrev_b64,   U64, U32, U64, NO,  0, b << (a & 63)) \
    X(VOP3(656), v_lshrrev_b64,   U64, U32, U64, NO,  0, b >> (a & 63)) \
    X(VOP3(657), v_ashrrev_i64,   I64, U32, I64, NO,  0, b >> (a & 63)) \
    X(VOP3(456), v_bfe_u32,       U32, U32, U32, U32, 0, field(a, b & 31, c & 31)) \
    X(VOP3(457), v_bfe_i32,       I32, I32, U32, U32, 0, signed_field(a, b & 31, c & 31)) \
    X(VOP3(458), v_bfi_b32,       U32, U32, U32, U32, 0, (a & b) | (~a & c)) \
    X(VOP3(659), v_bfm_b32,       U32, U32, U32, NO,  0, low_mask(a & 31) << (b & 31)) \
    X(VOP3(462), v_alignbit_b32,  U32, U32, U32, U32, 0, join(a, b) >> (c & 31)) \
    X(VOP3(463), v_alignbyte_b32, U32, U32, U32, U32, 0, join(a, b) >> 8 * (c & 3)) \
    X(VOP3(493), v_perm_b32,      U32, U32, U32, U32, 0, permute(join(a, b), c)) \
    X(VOP1(44),  v_bfrev_b32,     U32, U32, NO,  NO,  0, reverse_bits(a, 32)) \
    X(VOP1(45),  v_ffbh_u32,      I32, U32, NO,  NO,  0, leading_zeros(a, 32)) \
    X(VOP1(46),  v_ffbl_b32,      I32, U32, NO,  NO,  0, first_one(a)) \
    X(VOP1(47),  v_ffbh_i32,      I32, I32, NO,  NO,  0, leading_sign_bits(a, 32)) \
    X(VOP3(651), v_bcnt_u32_b32,  U32, U32, U32, NO,  0, __builtin_popcountll(a) + b) \
    \
    X(VOP3(652), v_mbcnt_lo_u32_b32, U32, U32, U32, NO, 0, lanes_below(a, lane) + b) \
    X(VOP3(653), v_mbcnt_hi_u32_b32, U32, U32, U32, NO, 0, lanes_below(join(a, 0), lane) + b) \
    X(VOP3(663), v_cvt_pk_u16_u32,   U32, U32, U32, NO, 0, pack_saturated(a, b, 0, 65535)) \
    X(VOP3(664), v_cvt_pk_i16_i32,   U32, I32, I32, NO, 0, pack_saturated(a, b, -32768, 32767)) \
    X(VOP1(79),  v_sat_pk_u8_i16,    U16, U32, NO,  NO, 0, to_byte(a) | to_byte(a >> 16) << 8) \
    \
    X(VOP3(461), v_lerp_u8,       U32, U32, U32, U32, 0, average_bytes(a, b, c)) \
    X(VOP3(473), v_sad_u8,        U32, U32, U32, U32, 0, distance(a, b, 8) + c) \
    X(VOP3(474), v_sad_hi_u8,     U32, U32, U32, U32, 0, (distance(a, b, 8) << 16) + c) \
    X(VOP3(475), v_sad_u16,       U32, U32, U32, U32, 0, distance(a, b, 16) + c) \
    X(VOP3(476), v_sad_u32,       U32, U32, U32, U32, 0, distance(a, b, 32) + c) \
    X(VOP3P(38), v_dot2_i32_i16,  I32, U32, U32, I32, 0, dot(a, b, 16, true) + c) \
    X(VOP3P(39), v_dot2_u32_u16,  U32, U32, U32, U32, 0, dot(a, b, 16, false) + c) \
    X(VOP3P(40), v_dot4_i32_i8,   I32, U32, U32, I32, 0, dot(a, b, 8, true) + c) \
    X(VOP3P(41), v_dot4_u32_u8,   U32, U32, U32, U32, 0, dot(a, b, 8, false) + c) \
    X(VOP3P(42), v_dot8_i32_i4,   I32, U32, U32, I32, 0, dot(a, b, 4, true) + c) \
    X(VOP3P(43), v_dot8_u32_u4,   U32, U32, U32, U32, 0, dot(a, b, 4, false) + c) \
    X(VOP2(56),  v_dot2c_i32_i16, I32, U32, U32, I32, ACCUMULATE, dot(a, b, 16, true) + c) \
    X(VOP2(57),  v_dot4c_i32_i8,  I32, U32, U32, I32, ACCUMULATE, dot(a, b, 8, true) + c) \
    X(VOP2(58),  v_dot8c_i32_i4,  I32, U32, U32, I32, ACCUMULATE, dot(a, b, 4, true) + c) \
    \
    X(VOP2(38),  v_add_u16,        U16, U16, U16, NO,  0,         a + b) \
    X(VOP2(39),  v_sub_u16,        U16, U16, U16, NO,  0,         a - b) \
    X(VOP2(40),  v_subrev_u16,     U16, U16, U16, NO,  0,         b - a) \
    X(VOP2(41),  v_mul_lo_u16,     U16, U16, U16, NO,  0,         a * b) \
    X(VOP2(42),  v_lshlrev_b16,    U16, U16, U16, NO,  0,         b << (a & 15)) \
    X(VOP2(43),  v_lshrrev_b16,    U16, U16, U16, NO,  0,         b >> (a & 15)) \
    X(VOP2(44),  v_ashrrev_i16,    I16, U16, I16, NO,  0,         b >> (a & 15)) \
    X(VOP2(47),  v_max_u16,        U16, U16, U16, NO,  0,         MAX(a, b)) \
    X(VOP2(48),  v_max_i16,        I16, I16, I16, NO,  0,         MAX(a, b)) \
    X(VOP2(49),  v_min_u16,        U16, U16, U16, NO,  0,         MIN(a, b)) \
    X(VOP2(50),  v_min_i16,        I16, I16, I16, NO,  0,         MIN(a, b)) \
    X(VOP3(491), v_mad_legacy_u16, U16, U16, U16, U16, 0,         a * b + c) \
    X(VOP3(492), v_mad_legacy_i16, I16, I16, I16, I16, 0,         a * b + c) \
    X(VOP3(516), v_mad_u16,        U16, U16, U16, U16, KEEP_HALF, a * b + c) \
    X(VOP3(517), v_mad_i16,        I16, I16, I16, I16, KEEP_HALF, a * b + c) \
    X(VOP3(670), v_add_i16,        I16, I16, I16, NO,  KEEP_HALF, a + b) \
    X(VOP3(671), v_sub_i16,        I16, I16, I16, NO,  KEEP_HALF, a - b) \
    X(VOP3(501), v_min3_i16,       I16, I16, I16, I16, KEEP_HALF, least(a, b, c)) \
    X(VOP3(502), v_min3_u16,       U16, U16, U16, U16, KEEP_HALF, least(a, b, c)) \
    X(VOP3(504), v_max3_i16,       I16, I16, I16, I16, KEEP_HALF, greatest(a, b, c)) \
    X(VOP3(505), v_max3_u16,       U16, U16, U16, U16, KEEP_HALF, greatest(a, b, c)) \
    X(VOP3(507), v_med3_i16,       I16, I16, I16, I16, KEEP_HALF, median(a, b, c)) \
    X(VOP3(508), v_med3_u16,       U16, U16, U16, U16, KEEP_HALF, median(a, b, c)) \
    \
    X(VOP3P(0),  v_pk_mad_i16,     I16, I16, I16, I16, PACKED, a * b + c) \
    X(VOP3P(1),  v_pk_mul_lo_u16,  U16, U16, U16, NO,  PACKED, a * b) \
    X(VOP3P(2),  v_pk_add_i16,     I16, I16, I16, NO,  PACKED, a + b) \
    X(VOP3P(3),  v_pk_sub_i16,     I16, I16, I16, NO,  PACKED, a - b) \
    X(VOP3P(4),  v_pk_lshlrev_b16, U16, U16, U16, NO,  PACKED, b << (a & 15)) \
    X(VOP3P(5),  v_pk_lshrrev_b16, U16, U16, U16, NO,  PACKED, b >> (a & 15)) \
    X(VOP3P(6),  v_pk_ashrrev_i16, I16, U16, I16, NO,  PACKED, b >> (a & 15)) \
    X(VOP3P(7),  v_pk_max_i16,     I16, I16, I16, NO,  PACKED, MAX(a, b)) \
    X(VOP3P(8),  v_pk_min_i16,     I16, I16, I16, NO,  PACKED, MIN(a, b)) \
    X(VOP3P(9),  v_pk_mad_u16,     U16, U16, U16, U16, PACKED, a * b + c) \
    X(VOP3P(10), v_pk_add_u16,     U16, U16, U16, NO,  PACKED, a + b) \
    X(VOP3P(11), v_pk_sub_u16,     U16, U16, U16, NO,  PACKED, a - b) \
    X(VOP3P(12), v_pk_max_u16,     U16, U16, U16, NO,  PACKED, MAX(a, b)) \
    X(VOP3P(13), v_pk_min_u16,     U16, U16, U16, NO,  PACKED, MIN(a, b)) \
    X(VOP3P(51), v_pk_mov_b32,     U32, U32, U32, NO,  PACKED, lanes->half ? b : a)
/* clang-format on */

OPS(VALU_DEFINE)

const struct op *valu_integer_op(unsigned opcode)
{
    switch (opcode) {
        OPS(VALU_ENTRY)
    default:
        return NULL;
    }
}
