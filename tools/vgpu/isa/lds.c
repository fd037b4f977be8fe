/*
 * DS instructions: a workgroup's shared memory, and the lane shuffles that borrow its wiring.
 *
 * Used by the one thread that runs the dispatch.
 */
#include "transfer.h"

static unsigned element_count(const struct inst *inst)
{
    return inst->op->flags & TWO ? 2 : 1;
}

static void begin(struct wave *wave, const struct inst *inst, struct transfer *transfer,
                  unsigned direction, unsigned element)
{
    const struct op *op = inst->op;
    const uint32_t *vaddr = wave_vgpr(wave, inst->src[0].code);
    uint32_t offset = inst->immediate;

    if (op->flags & TWO)
        offset = field(offset, 8 * element, 8) * op->size * (op->flags & STRIDE_64 ? 64 : 1);
    transfer_init(transfer, inst, direction);
    transfer->lds = wave_exec(wave);
    for (unsigned lane = 0; lane < WAVE_LANES; lane++)
        transfer->address[lane] = (uint32_t)(vaddr[lane] + offset);
}

/* The first element may land in the address register, so both are read before either is given. */
static void load(struct wave *wave, const struct inst *inst)
{
    struct transfer transfers[2];
    unsigned count = element_count(inst);

    for (unsigned i = 0; i < count; i++) {
        begin(wave, inst, &transfers[i], SHADER_READ, i);
        transfer_run(&transfers[i], wave);
    }
    for (unsigned i = 0; i < count; i++)
        transfer_give(&transfers[i], wave, inst->dst + i * inst->op->size / 4);
}

static void store(struct wave *wave, const struct inst *inst)
{
    struct transfer transfer;

    for (unsigned i = 0; i < element_count(inst); i++) {
        begin(wave, inst, &transfer, SHADER_WRITE, i);
        transfer_take(&transfer, wave, inst->src[1 + i].code, 0);
        transfer_run(&transfer, wave);
    }
}

static void atomic(struct wave *wave, const struct inst *inst)
{
    struct transfer transfer;
    /* Unlike the other encodings, DS has the value to compare first. */
    bool reversed = inst->op->variant == ATOMIC_COMPARE_SWAP;

    begin(wave, inst, &transfer, SHADER_READ | SHADER_WRITE | SHADER_ATOMIC, 0);
    transfer_take(&transfer, wave, inst->src[1].code, reversed);
    transfer_take(&transfer, wave, inst->src[2].code, !reversed);
    transfer_run(&transfer, wave);
    if (inst->op->flags & RETURNS)
        transfer_give(&transfer, wave, inst->dst);
}

static void give_shuffled(struct wave *wave, const struct inst *inst, const uint32_t *values)
{
    uint32_t *to = wave_vgpr(wave, inst->dst);

    for (uint64_t left = wave_exec(wave); left;) {
        unsigned lane = take_lane(&left);

        to[lane] = values[lane];
    }
}

static unsigned addressed_lane(const struct wave *wave, const struct inst *inst, unsigned lane)
{
    return (wave_vgpr(wave, inst->src[0].code)[lane] + inst->immediate) / 4 % WAVE_LANES;
}

/* A lane that is switched off gives 0. */
static uint32_t value_in(const struct wave *wave, unsigned vgpr, unsigned lane)
{
    return wave_exec(wave) & lane_bit(lane) ? wave_vgpr(wave, vgpr)[lane] : 0;
}

static void pull(struct wave *wave, const struct inst *inst)
{
    uint32_t values[WAVE_LANES];

    for (unsigned lane = 0; lane < WAVE_LANES; lane++)
        values[lane] = value_in(wave, inst->src[1].code, addressed_lane(wave, inst, lane));
    give_shuffled(wave, inst, values);
}

static void push(struct wave *wave, const struct inst *inst)
{
    uint32_t values[WAVE_LANES] = {0};

    for (uint64_t left = wave_exec(wave); left;) {
        unsigned lane = take_lane(&left);

        values[addressed_lane(wave, inst, lane)] = value_in(wave, inst->src[1].code, lane);
    }
    give_shuffled(wave, inst, values);
}

/* Either any order within four lanes, or AND, OR and XOR masks on the lane's number within 32. */
static unsigned swizzled_lane(unsigned pattern, unsigned lane)
{
    if (field(pattern, 15, 1))
        return (lane & ~3U) + field(pattern, 2 * (lane & 3), 2);
    return (lane & 32) +
           (((lane & field(pattern, 0, 5)) | field(pattern, 5, 5)) ^ field(pattern, 10, 5));
}

static void swizzle(struct wave *wave, const struct inst *inst)
{
    uint32_t values[WAVE_LANES];

    if (inst->immediate >= 0xc000) {
        wave_fault(wave, SHADER_FAULT_INSTRUCTION, "unimplemented rotating or FFT swizzle");
        return;
    }
    for (unsigned lane = 0; lane < WAVE_LANES; lane++)
        values[lane] = value_in(wave, inst->src[0].code, swizzled_lane(inst->immediate, lane));
    give_shuffled(wave, inst, values);
}

#define DS(opcode, mnemonic, function, bytes, op_flags, op)                                        \
    OP_CASE(opcode, "ds_" mnemonic, function, op_flags, .size = (bytes), .variant = (op))
#define MOVE(opcode, mnemonic, function, bytes, op_flags)                                          \
    DS(opcode, mnemonic, function, bytes, op_flags, 0)

/* An atomic's returning form comes 32 opcodes later, and its 64-bit forms 64 later. */
#define ATOMIC(opcode, verb, type, bytes, op)                                                      \
    DS(opcode, verb "_" type, atomic, bytes, 0, op)                                                \
    DS((opcode) + 32, verb "_rtn_" type, atomic, bytes, RETURNS, op)
#define ATOMICS(opcode, verb, letter, op)                                                          \
    ATOMIC(opcode, verb, letter "32", 4, op) ATOMIC((opcode) + 64, verb, letter "64", 8, op)

const struct op *lds_op(unsigned opcode)
{
    switch (opcode) {
        ATOMICS(0, "add", "u", ATOMIC_ADD)
        ATOMICS(1, "sub", "u", ATOMIC_SUB)
        ATOMICS(2, "rsub", "u", ATOMIC_REVERSE_SUB)
        ATOMICS(3, "inc", "u", ATOMIC_INCREMENT)
        ATOMICS(4, "dec", "u", ATOMIC_DECREMENT)
        ATOMICS(5, "min", "i", ATOMIC_SIGNED_MIN)
        ATOMICS(6, "max", "i", ATOMIC_SIGNED_MAX)
        ATOMICS(7, "min", "u", ATOMIC_MIN)
        ATOMICS(8, "max", "u", ATOMIC_MAX)
        ATOMICS(9, "and", "b", ATOMIC_AND)
        ATOMICS(10, "or", "b", ATOMIC_OR)
        ATOMICS(11, "xor", "b", ATOMIC_XOR)
        ATOMICS(12, "mskor", "b", ATOMIC_MASK_OR)
        ATOMICS(16, "cmpst", "b", ATOMIC_COMPARE_SWAP)
        ATOMICS(18, "min", "f", ATOMIC_FLOAT_MIN)
        ATOMICS(19, "max", "f", ATOMIC_FLOAT_MAX)
        ATOMIC(21, "add", "f32", 4, ATOMIC_FLOAT_ADD)
        ATOMIC(92, "add", "f64", 8, ATOMIC_FLOAT_ADD)
        DS(45, "wrxchg_rtn_b32", atomic, 4, RETURNS, ATOMIC_SWAP)
        DS(109, "wrxchg_rtn_b64", atomic, 8, RETURNS, ATOMIC_SWAP)

        MOVE(30, "write_b8", store, 1, 0)
        MOVE(84, "write_b8_d16_hi", store, 1, HIGH_HALF)
        MOVE(31, "write_b16", store, 2, 0)
        MOVE(85, "write_b16_d16_hi", store, 2, HIGH_HALF)
        MOVE(13, "write_b32", store, 4, 0)
        MOVE(14, "write2_b32", store, 4, TWO)
        MOVE(15, "write2st64_b32", store, 4, TWO | STRIDE_64)
        MOVE(77, "write_b64", store, 8, 0)
        MOVE(78, "write2_b64", store, 8, TWO)
        MOVE(79, "write2st64_b64", store, 8, TWO | STRIDE_64)
        MOVE(222, "write_b96", store, 12, 0)
        MOVE(223, "write_b128", store, 16, 0)

        MOVE(57, "read_i8", load, 1, SIGNED)
        MOVE(58, "read_u8", load, 1, 0)
        MOVE(86, "read_u8_d16", load, 1, KEEP_HALF)
        MOVE(87, "read_u8_d16_hi", load, 1, HIGH_HALF)
        MOVE(88, "read_i8_d16", load, 1, SIGNED | KEEP_HALF)
        MOVE(89, "read_i8_d16_hi", load, 1, SIGNED | HIGH_HALF)
        MOVE(59, "read_i16", load, 2, SIGNED)
        MOVE(60, "read_u16", load, 2, 0)
        MOVE(90, "read_u16_d16", load, 2, KEEP_HALF)
        MOVE(91, "read_u16_d16_hi", load, 2, HIGH_HALF)
        MOVE(54, "read_b32", load, 4, 0)
        MOVE(55, "read2_b32", load, 4, TWO)
        MOVE(56, "read2st64_b32", load, 4, TWO | STRIDE_64)
        MOVE(118, "read_b64", load, 8, 0)
        MOVE(119, "read2_b64", load, 8, TWO)
        MOVE(120, "read2st64_b64", load, 8, TWO | STRIDE_64)
        MOVE(254, "read_b96", load, 12, 0)
        MOVE(255, "read_b128", load, 16, 0)

        MOVE(61, "swizzle_b32", swizzle, 4, 0)
        MOVE(62, "permute_b32", push, 4, 0)
        MOVE(63, "bpermute_b32", pull, 4, 0)
        MOVE(153, "gws_init", NULL, 0, 0)
        MOVE(157, "gws_barrier", NULL, 0, 0)
        MOVE(189, "consume", NULL, 0, 0)
        MOVE(190, "append", NULL, 0, 0)
    default:
        return NULL;
    }
}
