/*
 * The scalar ALU and control flow: SOP1, SOP2, SOPK, SOPC and SOPP.
 *
 * Used by the one thread that runs the dispatch.
 */
#include <stdlib.h>

#include "wave.h"

#define HW_REG_MODE      1
#define HW_REG_MEM_BASES 15
#define TRAP_DEBUG       3

static int64_t set_scc(struct wave *wave, bool scc, int64_t result)
{
    wave->scc = scc;
    return result;
}

static int64_t carry(struct wave *wave, int64_t sum)
{
    return set_scc(wave, sum != (uint32_t)sum, sum);
}

static int64_t overflow(struct wave *wave, int64_t sum)
{
    return set_scc(wave, sum != sign_extend(sum, 32), sum);
}

static int64_t choose(struct wave *wave, bool first, int64_t a, int64_t b)
{
    return set_scc(wave, first, first ? a : b);
}

static uint64_t set_exec(struct wave *wave, uint64_t exec)
{
    wave_set_pair(wave, OPERAND_EXEC, exec);
    wave->scc = exec != 0;
    return exec;
}

static uint64_t save_exec(struct wave *wave, uint64_t exec)
{
    uint64_t old = wave_exec(wave);

    set_exec(wave, exec);
    return old;
}

/* Gives the return address. */
static uint64_t call(struct wave *wave, uint64_t target)
{
    uint64_t next = wave->pc;

    wave_jump(wave, target);
    return next;
}

static uint64_t branch_if(struct wave *wave, bool taken, int64_t words)
{
    return taken ? call(wave, wave->pc + 4 * words) : 0;
}

static int enter(struct wave *wave, enum wave_state state)
{
    wave->state = state;
    return 0;
}

/* With no debugger attached, the trap handler returns at once from a debug trap. */
static int trap(struct wave *wave, unsigned id)
{
    if (id != TRAP_DEBUG)
        wave_fault(wave, SHADER_FAULT_TRAP, "the kernel raised trap %u", id);
    return 0;
}

/* Registers that describe where the wave runs, or its exceptions, read as 0. */
static uint64_t get_register(const struct wave *wave, uint64_t selector)
{
    const struct kernel *kernel = wave->kernel;
    uint64_t value = 0;

    if (field(selector, 0, 6) == HW_REG_MODE)
        value = wave->mode;
    else if (field(selector, 0, 6) == HW_REG_MEM_BASES)
        value = kernel->lds_aperture >> 48 << 16 | kernel->scratch_aperture >> 48;
    return field(value, field(selector, 6, 5), field(selector, 11, 5) + 1);
}

static int set_register(struct wave *wave, uint64_t selector, uint64_t value)
{
    unsigned first = field(selector, 6, 5);
    uint64_t mask = low_mask(field(selector, 11, 5) + 1) << first;

    if (field(selector, 0, 6) == HW_REG_MODE)
        wave->mode = (wave->mode & ~mask) | (value << first & mask);
    else
        wave_fault(wave, SHADER_FAULT_INSTRUCTION, "unimplemented hardware register");
    return 0;
}

static int set_m0_field(struct wave *wave, unsigned first, unsigned width, uint64_t value)
{
    uint32_t *m0 = &wave->sgpr[OPERAND_M0];

    *m0 = (*m0 & ~(low_mask(width) << first)) | field(value, 0, width) << first;
    return 0;
}

static int start_indexing(struct wave *wave, uint64_t index, unsigned operands)
{
    wave->indexing = true;
    set_m0_field(wave, 0, 8, index);
    return set_m0_field(wave, 12, 4, operands);
}

static unsigned relative(const struct wave *wave, unsigned sgpr)
{
    return MIN((uint64_t)sgpr + wave->sgpr[OPERAND_M0], OPERAND_ZERO);
}

static int store_relative(struct wave *wave, unsigned sgpr, uint64_t value, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        wave->sgpr[relative(wave, sgpr) + i] = value >> 32 * i;
    return 0;
}

/* Turns each group of `in` bits into `out` bits, all set if any was. */
static uint64_t regroup(uint64_t value, unsigned in, unsigned out)
{
    uint64_t result = 0;

    for (unsigned i = 0; i < 64 / MAX(in, out); i++) {
        if (field(value, i * in, in))
            result |= low_mask(out) << i * out;
    }
    return result;
}

#define EXEC wave_exec(wave)
#define VCC  wave_pair(wave, OPERAND_VCC)
#define K    ((int64_t)inst->immediate)
#define UK   ((uint16_t)inst->immediate)

/* Opcode, name, types of the result and of the sources a and b, flags, result. */
/* clang-format off */
#define OPS(X) \
    X(SOP2(0),  s_add_u32,         U32, U32, U32, 0,       carry(wave, a + b)) \
    X(SOP2(1),  s_sub_u32,         U32, U32, U32, 0,       carry(wave, a - b)) \
    X(SOP2(2),  s_add_i32,         I32, I32, I32, 0,       overflow(wave, a + b)) \
    X(SOP2(3),  s_sub_i32,         I32, I32, I32, 0,       overflow(wave, a - b)) \
    X(SOP2(4),  s_addc_u32,        U32, U32, U32, 0,       carry(wave, a + b + wave->scc)) \
    X(SOP2(5),  s_subb_u32,        U32, U32, U32, 0,       carry(wave, a - b - wave->scc)) \
    X(SOP2(6),  s_min_i32,         I32, I32, I32, 0,       choose(wave, a < b, a, b)) \
    X(SOP2(7),  s_min_u32,         U32, U32, U32, 0,       choose(wave, a < b, a, b)) \
    X(SOP2(8),  s_max_i32,         I32, I32, I32, 0,       choose(wave, a > b, a, b)) \
    X(SOP2(9),  s_max_u32,         U32, U32, U32, 0,       choose(wave, a > b, a, b)) \
    X(SOP2(10), s_cselect_b32,     U32, U32, U32, 0,       wave->scc ? a : b) \
    X(SOP2(11), s_cselect_b64,     U64, U64, U64, 0,       wave->scc ? a : b) \
    X(SOP2(12), s_and_b32,         U32, U32, U32, NONZERO, a & b) \
    X(SOP2(13), s_and_b64,         U64, U64, U64, NONZERO, a & b) \
    X(SOP2(14), s_or_b32,          U32, U32, U32, NONZERO, a | b) \
    X(SOP2(15), s_or_b64,          U64, U64, U64, NONZERO, a | b) \
    X(SOP2(16), s_xor_b32,         U32, U32, U32, NONZERO, a ^ b) \
    X(SOP2(17), s_xor_b64,         U64, U64, U64, NONZERO, a ^ b) \
    X(SOP2(18), s_andn2_b32,       U32, U32, U32, NONZERO, a & ~b) \
    X(SOP2(19), s_andn2_b64,       U64, U64, U64, NONZERO, a & ~b) \
    X(SOP2(20), s_orn2_b32,        U32, U32, U32, NONZERO, a | ~b) \
    X(SOP2(21), s_orn2_b64,        U64, U64, U64, NONZERO, a | ~b) \
    X(SOP2(22), s_nand_b32,        U32, U32, U32, NONZERO, ~(a & b)) \
    X(SOP2(23), s_nand_b64,        U64, U64, U64, NONZERO, ~(a & b)) \
    X(SOP2(24), s_nor_b32,         U32, U32, U32, NONZERO, ~(a | b)) \
    X(SOP2(25), s_nor_b64,         U64, U64, U64, NONZERO, ~(a | b)) \
    X(SOP2(26), s_xnor_b32,        U32, U32, U32, NONZERO, ~(a ^ b)) \
    X(SOP2(27), s_xnor_b64,        U64, U64, U64, NONZERO, ~(a ^ b)) \
    X(SOP2(28), s_lshl_b32,        U32, U32, U32, NONZERO, a << (b & 31)) \
    X(SOP2(29), s_lshl_b64,        U64, U64, U32, NONZERO, a << (b & 63)) \
    X(SOP2(30), s_lshr_b32,        U32, U32, U32, NONZERO, a >> (b & 31)) \
    X(SOP2(31), s_lshr_b64,        U64, U64, U32, NONZERO, a >> (b & 63)) \
    X(SOP2(32), s_ashr_i32,        I32, I32, U32, NONZERO, a >> (b & 31)) \
    X(SOP2(33), s_ashr_i64,        I64, I64, U32, NONZERO, a >> (b & 63)) \
    X(SOP2(34), s_bfm_b32,         U32, U32, U32, 0,       low_mask(a & 31) << (b & 31)) \
    X(SOP2(35), s_bfm_b64,         U64, U32, U32, 0,       low_mask(a & 63) << (b & 63)) \
    X(SOP2(36), s_mul_i32,         I32, I32, I32, 0,       a * b) \
    X(SOP2(37), s_bfe_u32,         U32, U32, U32, NONZERO, field(a, b & 31, b >> 16 & 127)) \
    X(SOP2(38), s_bfe_i32,         I32, I32, U32, NONZERO, signed_field(a, b & 31, b >> 16 & 127)) \
    X(SOP2(39), s_bfe_u64,         U64, U64, U32, NONZERO, field(a, b & 63, b >> 16 & 127)) \
    X(SOP2(40), s_bfe_i64,         I64, I64, U32, NONZERO, signed_field(a, b & 63, b >> 16 & 127)) \
    X(SOP2(42), s_absdiff_i32,     I32, I32, I32, NONZERO, llabs(sign_extend(a - b, 32))) \
    X(SOP2(44), s_mul_hi_u32,      U32, U32, U32, 0,       (uint64_t)a * b >> 32) \
    X(SOP2(45), s_mul_hi_i32,      I32, I32, I32, 0,       a * b >> 32) \
    X(SOP2(46), s_lshl1_add_u32,   U32, U32, U32, 0,       carry(wave, (a << 1) + b)) \
    X(SOP2(47), s_lshl2_add_u32,   U32, U32, U32, 0,       carry(wave, (a << 2) + b)) \
    X(SOP2(48), s_lshl3_add_u32,   U32, U32, U32, 0,       carry(wave, (a << 3) + b)) \
    X(SOP2(49), s_lshl4_add_u32,   U32, U32, U32, 0,       carry(wave, (a << 4) + b)) \
    X(SOP2(50), s_pack_ll_b32_b16, U32, U32, U32, 0,       (a & 0xffff) | b << 16) \
    X(SOP2(51), s_pack_lh_b32_b16, U32, U32, U32, 0,       (a & 0xffff) | (b & 0xffff0000)) \
    X(SOP2(52), s_pack_hh_b32_b16, U32, U32, U32, 0,       a >> 16 | (b & 0xffff0000)) \
    \
    X(SOPK(0),  s_movk_i32,         I32, NO,  NO, 0, K) \
    X(SOPK(1),  s_cmovk_i32,        I32, I32, NO, 0, wave->scc ? K : a) \
    X(SOPK(2),  s_cmpk_eq_i32,      NO,  I32, NO, NONZERO, a == K) \
    X(SOPK(3),  s_cmpk_lg_i32,      NO,  I32, NO, NONZERO, a != K) \
    X(SOPK(4),  s_cmpk_gt_i32,      NO,  I32, NO, NONZERO, a > K) \
    X(SOPK(5),  s_cmpk_ge_i32,      NO,  I32, NO, NONZERO, a >= K) \
    X(SOPK(6),  s_cmpk_lt_i32,      NO,  I32, NO, NONZERO, a < K) \
    X(SOPK(7),  s_cmpk_le_i32,      NO,  I32, NO, NONZERO, a <= K) \
    X(SOPK(8),  s_cmpk_eq_u32,      NO,  U32, NO, NONZERO, a == UK) \
    X(SOPK(9),  s_cmpk_lg_u32,      NO,  U32, NO, NONZERO, a != UK) \
    X(SOPK(10), s_cmpk_gt_u32,      NO,  U32, NO, NONZERO, a > UK) \
    X(SOPK(11), s_cmpk_ge_u32,      NO,  U32, NO, NONZERO, a >= UK) \
    X(SOPK(12), s_cmpk_lt_u32,      NO,  U32, NO, NONZERO, a < UK) \
    X(SOPK(13), s_cmpk_le_u32,      NO,  U32, NO, NONZERO, a <= UK) \
    X(SOPK(14), s_addk_i32,         I32, I32, NO, 0, overflow(wave, a + K)) \
    X(SOPK(15), s_mulk_i32,         I32, I32, NO, 0, a * K) \
    X(SOPK(17), s_getreg_b32,       U32, NO,  NO, 0, get_register(wave, UK)) \
    X(SOPK(18), s_setreg_b32,       NO,  U32, NO, 0, set_register(wave, UK, a)) \
    X(SOPK(20), s_setreg_imm32_b32, NO,  U32, NO, 0, set_register(wave, UK, a)) \
    X(SOPK(21), s_call_b64,         U64, NO,  NO, 0, branch_if(wave, true, K)) \
    \
    X(SOP1(0),  s_mov_b32,       U32, U32, NO,  0,       a) \
    X(SOP1(1),  s_mov_b64,       U64, U64, NO,  0,       a) \
    X(SOP1(2),  s_cmov_b32,      U32, U32, U32, 0,       wave->scc ? a : b) \
    X(SOP1(3),  s_cmov_b64,      U64, U64, U64, 0,       wave->scc ? a : b) \
    X(SOP1(4),  s_not_b32,       U32, U32, NO,  NONZERO, ~a) \
    X(SOP1(5),  s_not_b64,       U64, U64, NO,  NONZERO, ~a) \
    X(SOP1(6),  s_wqm_b32,       U32, U32, NO,  NONZERO, regroup(a, 4, 4)) \
    X(SOP1(7),  s_wqm_b64,       U64, U64, NO,  NONZERO, regroup(a, 4, 4)) \
    X(SOP1(8),  s_brev_b32,      U32, U32, NO,  0,       reverse_bits(a, 32)) \
    X(SOP1(9),  s_brev_b64,      U64, U64, NO,  0,       reverse_bits(a, 64)) \
    X(SOP1(10), s_bcnt0_i32_b32, I32, U32, NO,  NONZERO, 32 - __builtin_popcountll(a)) \
    X(SOP1(11), s_bcnt0_i32_b64, I32, U64, NO,  NONZERO, 64 - __builtin_popcountll(a)) \
    X(SOP1(12), s_bcnt1_i32_b32, I32, U32, NO,  NONZERO, __builtin_popcountll(a)) \
    X(SOP1(13), s_bcnt1_i32_b64, I32, U64, NO,  NONZERO, __builtin_popcountll(a)) \
    X(SOP1(14), s_ff0_i32_b32,   I32, U32, NO,  0,       first_one(a ^ UINT32_MAX)) \
    X(SOP1(15), s_ff0_i32_b64,   I32, U64, NO,  0,       first_one(~a)) \
    X(SOP1(16), s_ff1_i32_b32,   I32, U32, NO,  0,       first_one(a)) \
    X(SOP1(17), s_ff1_i32_b64,   I32, U64, NO,  0,       first_one(a)) \
    X(SOP1(18), s_flbit_i32_b32, I32, U32, NO,  0,       leading_zeros(a, 32)) \
    X(SOP1(19), s_flbit_i32_b64, I32, U64, NO,  0,       leading_zeros(a, 64)) \
    X(SOP1(20), s_flbit_i32,     I32, I32, NO,  0,       leading_sign_bits(a, 32)) \
    X(SOP1(21), s_flbit_i32_i64, I32, I64, NO,  0,       leading_sign_bits(a, 64)) \
    X(SOP1(22), s_sext_i32_i8,   I32, U32, NO,  0,       sign_extend(a, 8)) \
    X(SOP1(23), s_sext_i32_i16,  I32, U32, NO,  0,       sign_extend(a, 16)) \
    X(SOP1(24), s_bitset0_b32,   U32, U32, U32, 0,       b & ~lane_bit(a & 31)) \
    X(SOP1(25), s_bitset0_b64,   U64, U32, U64, 0,       b & ~lane_bit(a & 63)) \
    X(SOP1(26), s_bitset1_b32,   U32, U32, U32, 0,       b | lane_bit(a & 31)) \
    X(SOP1(27), s_bitset1_b64,   U64, U32, U64, 0,       b | lane_bit(a & 63)) \
    X(SOP1(28), s_getpc_b64,     U64, NO,  NO,  0,       wave->pc) \
    X(SOP1(29), s_setpc_b64,     NO,  U64, NO,  0,       call(wave, a)) \
    X(SOP1(30), s_swappc_b64,    U64, U64, NO,  0,       call(wave, a)) \
    X(SOP1(40), s_quadmask_b32,  U32, U32, NO,  NONZERO, regroup(a, 4, 1)) \
    X(SOP1(41), s_quadmask_b64,  U64, U64, NO,  NONZERO, regroup(a, 4, 1)) \
    X(SOP1(48), s_abs_i32,       I32, I32, NO,  NONZERO, llabs(a)) \
    \
    X(SOP1(42), s_movrels_b32, U32, NO,  NO, 0, wave->sgpr[relative(wave, inst->src[0].code)]) \
    X(SOP1(43), s_movrels_b64, U64, NO,  NO, 0, wave_pair(wave, relative(wave, inst->src[0].code))) \
    X(SOP1(44), s_movreld_b32, NO,  U32, NO, 0, store_relative(wave, inst->dst, a, 1)) \
    X(SOP1(45), s_movreld_b64, NO,  U64, NO, 0, store_relative(wave, inst->dst, a, 2)) \
    \
    X(SOP1(32), s_and_saveexec_b64,     U64, U64, NO, 0, save_exec(wave, a & EXEC)) \
    X(SOP1(33), s_or_saveexec_b64,      U64, U64, NO, 0, save_exec(wave, a | EXEC)) \
    X(SOP1(34), s_xor_saveexec_b64,     U64, U64, NO, 0, save_exec(wave, a ^ EXEC)) \
    X(SOP1(35), s_andn2_saveexec_b64,   U64, U64, NO, 0, save_exec(wave, a & ~EXEC)) \
    X(SOP1(36), s_orn2_saveexec_b64,    U64, U64, NO, 0, save_exec(wave, a | ~EXEC)) \
    X(SOP1(37), s_nand_saveexec_b64,    U64, U64, NO, 0, save_exec(wave, ~(a & EXEC))) \
    X(SOP1(38), s_nor_saveexec_b64,     U64, U64, NO, 0, save_exec(wave, ~(a | EXEC))) \
    X(SOP1(39), s_xnor_saveexec_b64,    U64, U64, NO, 0, save_exec(wave, ~(a ^ EXEC))) \
    X(SOP1(51), s_andn1_saveexec_b64,   U64, U64, NO, 0, save_exec(wave, ~a & EXEC)) \
    X(SOP1(52), s_orn1_saveexec_b64,    U64, U64, NO, 0, save_exec(wave, ~a | EXEC)) \
    X(SOP1(53), s_andn1_wrexec_b64,     U64, U64, NO, 0, set_exec(wave, ~a & EXEC)) \
    X(SOP1(54), s_andn2_wrexec_b64,     U64, U64, NO, 0, set_exec(wave, a & ~EXEC)) \
    X(SOP1(55), s_bitreplicate_b64_b32, U64, U32, NO, 0, regroup(a, 1, 2)) \
    \
    X(SOPC(0),  s_cmp_eq_i32,  NO, I32, I32, NONZERO, a == b) \
    X(SOPC(1),  s_cmp_lg_i32,  NO, I32, I32, NONZERO, a != b) \
    X(SOPC(2),  s_cmp_gt_i32,  NO, I32, I32, NONZERO, a > b) \
    X(SOPC(3),  s_cmp_ge_i32,  NO, I32, I32, NONZERO, a >= b) \
    X(SOPC(4),  s_cmp_lt_i32,  NO, I32, I32, NONZERO, a < b) \
    X(SOPC(5),  s_cmp_le_i32,  NO, I32, I32, NONZERO, a <= b) \
    X(SOPC(6),  s_cmp_eq_u32,  NO, U32, U32, NONZERO, a == b) \
    X(SOPC(7),  s_cmp_lg_u32,  NO, U32, U32, NONZERO, a != b) \
    X(SOPC(8),  s_cmp_gt_u32,  NO, U32, U32, NONZERO, a > b) \
    X(SOPC(9),  s_cmp_ge_u32,  NO, U32, U32, NONZERO, a >= b) \
    X(SOPC(10), s_cmp_lt_u32,  NO, U32, U32, NONZERO, a < b) \
    X(SOPC(11), s_cmp_le_u32,  NO, U32, U32, NONZERO, a <= b) \
    X(SOPC(12), s_bitcmp0_b32, NO, U32, U32, NONZERO, !field(a, b & 31, 1)) \
    X(SOPC(13), s_bitcmp1_b32, NO, U32, U32, NONZERO, field(a, b & 31, 1)) \
    X(SOPC(14), s_bitcmp0_b64, NO, U64, U32, NONZERO, !field(a, b & 63, 1)) \
    X(SOPC(15), s_bitcmp1_b64, NO, U64, U32, NONZERO, field(a, b & 63, 1)) \
    X(SOPC(18), s_cmp_eq_u64,  NO, U64, U64, NONZERO, a == b) \
    X(SOPC(19), s_cmp_lg_u64,  NO, U64, U64, NONZERO, a != b) \
    \
    X(SOPC(17), s_set_gpr_idx_on,   NO, U32, NO, 0, start_indexing(wave, a, inst->src[1].code)) \
    X(SOP1(50), s_set_gpr_idx_idx,  NO, U32, NO, 0, set_m0_field(wave, 0, 8, a)) \
    X(SOPP(29), s_set_gpr_idx_mode, NO, NO,  NO, 0, set_m0_field(wave, 12, 4, UK)) \
    X(SOPP(28), s_set_gpr_idx_off,  NO, NO,  NO, 0, wave->indexing = false) \
    \
    X(SOPP(0),  s_nop,            NO, NO, NO, 0, 0) \
    X(SOPP(1),  s_endpgm,         NO, NO, NO, 0, enter(wave, WAVE_ENDED)) \
    X(SOPP(2),  s_branch,         NO, NO, NO, 0, branch_if(wave, true, K)) \
    X(SOPP(3),  s_wakeup,         NO, NO, NO, 0, 0) \
    X(SOPP(4),  s_cbranch_scc0,   NO, NO, NO, 0, branch_if(wave, !wave->scc, K)) \
    X(SOPP(5),  s_cbranch_scc1,   NO, NO, NO, 0, branch_if(wave, wave->scc, K)) \
    X(SOPP(6),  s_cbranch_vccz,   NO, NO, NO, 0, branch_if(wave, VCC == 0, K)) \
    X(SOPP(7),  s_cbranch_vccnz,  NO, NO, NO, 0, branch_if(wave, VCC != 0, K)) \
    X(SOPP(8),  s_cbranch_execz,  NO, NO, NO, 0, branch_if(wave, EXEC == 0, K)) \
    X(SOPP(9),  s_cbranch_execnz, NO, NO, NO, 0, branch_if(wave, EXEC != 0, K)) \
    X(SOPP(10), s_barrier,        NO, NO, NO, 0, enter(wave, WAVE_AT_BARRIER)) \
    X(SOPP(12), s_waitcnt,        NO, NO, NO, 0, 0) \
    X(SOPP(14), s_sleep,          NO, NO, NO, 0, enter(wave, WAVE_YIELDED)) \
    X(SOPP(15), s_setprio,        NO, NO, NO, 0, 0) \
    X(SOPP(18), s_trap,           NO, NO, NO, 0, trap(wave, UK & 0xff)) \
    X(SOPP(19), s_icache_inv,     NO, NO, NO, 0, 0) \
    X(SOPP(20), s_incperflevel,   NO, NO, NO, 0, 0) \
    X(SOPP(21), s_decperflevel,   NO, NO, NO, 0, 0) \
    X(SOPP(22), s_ttracedata,     NO, NO, NO, 0, 0)
/* clang-format on */

static uint64_t narrow(uint64_t value, enum type type)
{
    if (type == U32)
        return (uint32_t)value;
    return type == I32 ? (uint64_t)sign_extend(value, 32) : value;
}

static uint64_t operand(struct wave *wave, const struct inst *inst, unsigned index)
{
    enum type type = inst->op->source[index];

    return type == NO ? 0 : narrow(wave_scalar(wave, inst->src[index].code, type), type);
}

static void run(struct wave *wave, const struct inst *inst)
{
    const struct op *op = inst->op;
    uint64_t result = op->scalar(wave, inst, operand(wave, inst, 0), operand(wave, inst, 1));

    if (op->flags & NONZERO)
        wave->scc = narrow(result, op->result) != 0;
    if (type_bits(op->result) == 64)
        wave_set_pair(wave, inst->dst, result);
    else if (op->result != NO)
        wave->sgpr[inst->dst] = (uint32_t)result;
}

#define DEFINE(opcode, mnemonic, D, A, B, op_flags, expression)                                    \
    static uint64_t mnemonic(struct wave *wave, const struct inst *inst, uint64_t x, uint64_t y)   \
    {                                                                                              \
        A##_value a = x;                                                                           \
        B##_value b = y;                                                                           \
                                                                                                   \
        (void)wave, (void)inst, (void)a, (void)b;                                                  \
        return (expression);                                                                       \
    }
OPS(DEFINE)

#define ENTRY(opcode, mnemonic, D, A, B, op_flags, expression)                                     \
    OP_CASE(opcode, #mnemonic, run, op_flags, D, {A, B}, .scalar = (mnemonic))

const struct op *salu_op(unsigned opcode)
{
    switch (opcode) {
        OPS(ENTRY)
        OP_CASE(SOPP(13), .name = "s_sethalt")
        OP_CASE(SOPP(16), .name = "s_sendmsg")
        OP_CASE(SOPP(17), .name = "s_sendmsghalt")
    default:
        return NULL;
    }
}
