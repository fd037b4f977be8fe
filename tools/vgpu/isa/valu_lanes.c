/*
 * Vector operations that reach beyond their own lane: comparisons, which give a lane mask, moves
 * between a lane and an SGPR, and the lane patterns of DPP.
 *
 * Used by the one thread that runs the dispatch.
 */
#include <float.h>

#include "valu.h"

#define ROW 16

enum {
    NO_LANE = -1,
    ILLEGAL_CONTROL = -2
};

/* The low bits of a comparison's opcode say which outcomes make it true. */
enum {
    LESS = 1,
    EQUAL = 2,
    GREATER = 4,
    UNORDERED = 8
};

#define OUTCOME(a, b) ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)
#define HOLDS(a, b)   (lanes->opcode & OUTCOME(a, b))

/* The bit that stands for a number's class. No signalling NaN survives being read as a double. */
static unsigned class_of(double value, double least_normal)
{
    double size = fabs(value);
    unsigned rank = size == 0 ? 0 : size < least_normal ? 1 : isfinite(size) ? 2 : 3;

    if (isnan(value))
        return 1U << 1;
    return 1U << (signbit(value) ? 5 - rank : 6 + rank);
}

/* clang-format off */
#define COMPARISONS(X) \
    X(0x10, v_cmp_class_f32, BIT, F32, U32, NO, 0, b & class_of(a, FLT_MIN)) \
    X(0x12, v_cmp_class_f64, BIT, F64, U32, NO, 0, b & class_of(a, DBL_MIN)) \
    X(0x14, v_cmp_class_f16, BIT, F16, U32, NO, 0, b & class_of(a, 0x1p-14)) \
    X(0x20, v_cmp_f16,       BIT, F16, F16, NO, 0, HOLDS(a, b)) \
    X(0x40, v_cmp_f32,       BIT, F32, F32, NO, 0, HOLDS(a, b)) \
    X(0x60, v_cmp_f64,       BIT, F64, F64, NO, 0, HOLDS(a, b)) \
    X(0xa0, v_cmp_i16,       BIT, I16, I16, NO, 0, HOLDS(a, b)) \
    X(0xa8, v_cmp_u16,       BIT, U16, U16, NO, 0, HOLDS(a, b)) \
    X(0xc0, v_cmp_i32,       BIT, I32, I32, NO, 0, HOLDS(a, b)) \
    X(0xc8, v_cmp_u32,       BIT, U32, U32, NO, 0, HOLDS(a, b)) \
    X(0xe0, v_cmp_i64,       BIT, I64, I64, NO, 0, HOLDS(a, b)) \
    X(0xe8, v_cmp_u64,       BIT, U64, U64, NO, 0, HOLDS(a, b))
/* clang-format on */

COMPARISONS(VALU_DEFINE)

/* The bit of the opcode that turns v_cmp into v_cmpx, which writes EXEC too. */
static unsigned exec_bit(unsigned opcode)
{
    return opcode < 0x20 ? 0x01 : 0x10;
}

static void compare(struct wave *wave, const struct inst *inst)
{
    valu_run(wave, inst);
    if (inst->opcode & exec_bit(inst->opcode))
        wave_set_pair(wave, OPERAND_EXEC, wave_pair(wave, inst->mask_dst));
}

#define COMPARISON_ENTRY(opcode, mnemonic, D, A, B, C, op_flags, expression)                       \
    OP_CASE(opcode, #mnemonic, compare, op_flags, D, {A, B, C}, .vector = (mnemonic))

static const struct op *comparison_op(unsigned opcode)
{
    unsigned condition = opcode < 0x20 ? 0 : opcode < 0x80 ? 0x0f : 0x07;

    switch (opcode & ~(condition | exec_bit(opcode))) {
        COMPARISONS(COMPARISON_ENTRY)
    default:
        return NULL;
    }
}

static void read_lane_of(struct wave *wave, const struct inst *inst, unsigned lane)
{
    unsigned code = inst->src[0].code;

    wave->sgpr[inst->dst % OPERAND_ZERO] =
        code >= OPERAND_VGPR ? wave_vgpr(wave, code)[lane] : wave_scalar(wave, code, U32);
}

static unsigned named_lane(struct wave *wave, const struct inst *inst)
{
    return wave_scalar(wave, inst->src[1].code, U32) % WAVE_LANES;
}

static void read_first_lane(struct wave *wave, const struct inst *inst)
{
    read_lane_of(wave, inst, MAX(first_one(wave_exec(wave)), 0));
}

static void read_lane(struct wave *wave, const struct inst *inst)
{
    read_lane_of(wave, inst, named_lane(wave, inst));
}

static void write_lane(struct wave *wave, const struct inst *inst)
{
    wave_vgpr(wave, inst->dst)[named_lane(wave, inst)] = wave_scalar(wave, inst->src[0].code, U32);
}

static void swap(struct wave *wave, const struct inst *inst)
{
    uint32_t *a = wave_vgpr(wave, inst->dst), *b = wave_vgpr(wave, inst->src[0].code);

    for (uint64_t left = wave_exec(wave); left;) {
        unsigned lane = take_lane(&left);
        uint32_t old = a[lane];

        a[lane] = b[lane];
        b[lane] = old;
    }
}

static void nothing(struct wave *wave, const struct inst *inst)
{
    (void)wave, (void)inst;
}

const struct op *valu_lanes_op(unsigned opcode)
{
    switch (opcode) {
        OP_CASE(VOP1(0), .name = "v_nop", .run = nothing)
        OP_CASE(VOP1(2), .name = "v_readfirstlane_b32", .run = read_first_lane)
        OP_CASE(VOP1(81), .name = "v_swap_b32", .run = swap)
        OP_CASE(VOP3(649), .name = "v_readlane_b32", .run = read_lane)
        OP_CASE(VOP3(650), .name = "v_writelane_b32", .run = write_lane)
    default:
        return opcode < VOP2(0) ? comparison_op(opcode) : NULL;
    }
}

static int dpp_source_in_wave(unsigned control, int lane)
{
    switch (control) {
    case 0x130: /* wave_shl:1 */
        return lane < WAVE_LANES - 1 ? lane + 1 : NO_LANE;
    case 0x134: /* wave_rol:1 */
        return (lane + 1) % WAVE_LANES;
    case 0x138: /* wave_shr:1 */
        return lane > 0 ? lane - 1 : NO_LANE;
    case 0x13c: /* wave_ror:1 */
        return (lane + WAVE_LANES - 1) % WAVE_LANES;
    case 0x140: /* row_mirror */
        return lane ^ 15;
    case 0x141: /* row_half_mirror */
        return lane ^ 7;
    case 0x142: /* row_bcast:15 */
        return lane >= ROW ? lane / ROW * ROW - 1 : NO_LANE;
    case 0x143: /* row_bcast:31 */
        return lane >= 2 * ROW ? 2 * ROW - 1 : NO_LANE;
    default:
        return ILLEGAL_CONTROL;
    }
}

static int dpp_source(unsigned control, int lane)
{
    int column = lane % ROW, amount = (int)control % ROW;

    if (control < 0x100) /* quad_perm */
        return (lane & ~3) + (int)field(control, 2 * (lane & 3), 2);
    switch (control - amount) {
    case 0x100: /* row_shl */
        return column + amount < ROW ? lane + amount : NO_LANE;
    case 0x110: /* row_shr */
        return column >= amount ? lane - amount : NO_LANE;
    case 0x120: /* row_ror */
        return lane - column + (column + ROW - amount) % ROW;
    case 0x150: /* row_newbcast */
        return lane - column + amount;
    default:
        return dpp_source_in_wave(control, lane);
    }
}

uint64_t valu_dpp(struct wave *wave, const struct dpp *dpp, const uint32_t *from, uint32_t *to)
{
    uint64_t exec = wave_exec(wave), enabled = 0;

    for (int lane = 0; lane < WAVE_LANES; lane++) {
        int source = dpp_source(dpp->control, lane);
        bool valid = source >= 0 && field(exec, source, 1);

        if (source == ILLEGAL_CONTROL)
            wave_fault(wave, SHADER_FAULT_INSTRUCTION, "illegal DPP control 0x%x", dpp->control);
        to[lane] = valid ? from[source] : 0;
        to[WAVE_LANES + lane] = valid ? from[WAVE_LANES + source] : 0;
        if ((valid || dpp->zero_fill) && field(dpp->rows, lane / ROW, 1) &&
            field(dpp->banks, lane / 4 % 4, 1))
            enabled |= lane_bit(lane);
    }
    return enabled & exec;
}
