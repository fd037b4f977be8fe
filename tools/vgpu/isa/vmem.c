/*
 * Instructions that use the bus: the addresses of flat, global, scratch and buffer instructions,
 * which share their opcodes, scalar loads and stores, and cache control.
 *
 * Used by the one thread that runs the dispatch.
 */
#include "transfer.h"

static void address_flat(struct wave *wave, const struct inst *inst, struct transfer *transfer)
{
    const uint32_t *vaddr = wave_vgpr(wave, inst->src[0].code);

    transfer->scratch_base = wave_pair(wave, OPERAND_FLAT_SCRATCH);
    for (uint64_t left = wave_exec(wave); left;) {
        unsigned lane = take_lane(&left);
        uint64_t base = lane_pair(vaddr, lane), window = base >> 32 << 32;
        uint64_t *space = &transfer->global;

        if (window == wave->kernel->lds_aperture)
            space = &transfer->lds;
        else if (window == wave->kernel->scratch_aperture)
            space = &transfer->scratch;
        *space |= lane_bit(lane);
        transfer->address[lane] =
            (space == &transfer->global ? base : base - window) + inst->immediate;
    }
}

static void address_global(struct wave *wave, const struct inst *inst, struct transfer *transfer)
{
    const uint32_t *vaddr = wave_vgpr(wave, inst->src[0].code);
    uint64_t base = wave_pair(wave, inst->base);

    transfer->global = wave_exec(wave);
    for (unsigned lane = 0; lane < WAVE_LANES; lane++) {
        transfer->address[lane] =
            (inst->base == OPERAND_OFF ? lane_pair(vaddr, lane) : base + vaddr[lane]) +
            inst->immediate;
    }
}

static void address_scratch(struct wave *wave, const struct inst *inst, struct transfer *transfer)
{
    const uint32_t *vaddr = wave_vgpr(wave, inst->src[0].code);

    transfer->scratch = wave_exec(wave);
    transfer->scratch_base = wave_pair(wave, OPERAND_FLAT_SCRATCH);
    for (unsigned lane = 0; lane < WAVE_LANES; lane++) {
        uint32_t base = inst->base == OPERAND_OFF ? vaddr[lane] : wave->sgpr[inst->base];

        transfer->address[lane] = (uint32_t)(base + inst->immediate);
    }
}

/* Lanes outside the buffer's records are left out: they load 0 and store nothing. */
static void address_buffer(struct wave *wave, const struct inst *inst, struct transfer *transfer)
{
    const uint32_t *descriptor = &wave->sgpr[inst->base];
    const uint32_t *vindex = wave_vgpr(wave, inst->src[0].code);
    const uint32_t *voffset = inst->has_index ? vindex + WAVE_LANES : vindex;
    uint64_t base =
        field(wave_pair(wave, inst->base), 0, 48) + (uint32_t)wave_scalar(wave, inst->offset, U32);
    uint64_t stride = field(descriptor[1], 16, 14), records = descriptor[2];
    bool swizzled = field(descriptor[1], 31, 1), per_lane = field(descriptor[3], 23, 1);

    if (swizzled != per_lane || (swizzled && inst->has_index)) {
        wave_fault(wave, SHADER_FAULT_INSTRUCTION, "only scratch buffers may be swizzled");
        return;
    }
    transfer->scratch_base = base;
    for (uint64_t left = wave_exec(wave); left;) {
        unsigned lane = take_lane(&left);
        uint64_t index = inst->has_index ? vindex[lane] : 0;
        uint64_t offset = (uint32_t)((inst->has_offset ? voffset[lane] : 0) + inst->immediate);

        transfer->address[lane] = swizzled ? offset : base + index * stride + offset;
        if (swizzled)
            transfer->scratch |= lane_bit(lane);
        else if (stride ? index < records : offset + transfer->size <= records)
            transfer->global |= lane_bit(lane);
    }
}

static void begin(struct wave *wave, const struct inst *inst, struct transfer *transfer,
                  unsigned direction)
{
    static void (*const address[])(struct wave *, const struct inst *, struct transfer *) = {
        [FORM_FLAT] = address_flat,
        [FORM_SCRATCH] = address_scratch,
        [FORM_GLOBAL] = address_global,
        [FORM_BUFFER] = address_buffer,
    };

    transfer_init(transfer, inst, direction);
    address[inst->form](wave, inst, transfer);
    if (direction & SHADER_WRITE)
        transfer_take(transfer, wave, inst->src[1].code, 0);
}

static void load(struct wave *wave, const struct inst *inst)
{
    struct transfer transfer;

    begin(wave, inst, &transfer, SHADER_READ);
    transfer_run(&transfer, wave);
    transfer_give(&transfer, wave, inst->dst);
}

static void store(struct wave *wave, const struct inst *inst)
{
    struct transfer transfer;

    begin(wave, inst, &transfer, SHADER_WRITE);
    transfer_run(&transfer, wave);
}

static void atomic(struct wave *wave, const struct inst *inst)
{
    struct transfer transfer;

    begin(wave, inst, &transfer, SHADER_READ | SHADER_WRITE | SHADER_ATOMIC);
    if (transfer.atomic == ATOMIC_COMPARE_SWAP)
        transfer_take(&transfer, wave, inst->src[1].code + transfer.size / 4, 1);
    transfer_run(&transfer, wave);
    if (inst->policy & SHADER_GLC)
        transfer_give(&transfer, wave, inst->dst);
}

static void cache(struct wave *wave, const struct inst *inst)
{
    const struct shader_bus *bus = &wave->kernel->bus;

    if (bus->cache)
        bus->cache(bus->context, inst->op->variant);
}

#define MOVE(opcode, mnemonic, function, bytes, op_flags)                                          \
    OP_CASE(opcode, mnemonic, function, op_flags, .size = (bytes))
#define ATOMIC(opcode, mnemonic, bytes, op)                                                        \
    OP_CASE(opcode, mnemonic, atomic, .size = (bytes), .variant = (op))
#define ATOMIC_PAIR(opcode, mnemonic, op)                                                          \
    ATOMIC(opcode, mnemonic, 4, op) ATOMIC((opcode) + 32, mnemonic "_x2", 8, op)
#define CACHE(opcode, mnemonic, op) OP_CASE(opcode, mnemonic, cache, .variant = (op))

/* The names lack the encoding's prefix, such as "global_". */
const struct op *vmem_op(unsigned opcode)
{
    static const struct op formatted = {.name = "load_format or store_format"};

    switch (opcode) {
        MOVE(16, "load_ubyte", load, 1, 0)
        MOVE(17, "load_sbyte", load, 1, SIGNED)
        MOVE(18, "load_ushort", load, 2, 0)
        MOVE(19, "load_sshort", load, 2, SIGNED)
        MOVE(20, "load_dword", load, 4, 0)
        MOVE(21, "load_dwordx2", load, 8, 0)
        MOVE(22, "load_dwordx3", load, 12, 0)
        MOVE(23, "load_dwordx4", load, 16, 0)
        MOVE(24, "store_byte", store, 1, 0)
        MOVE(25, "store_byte_d16_hi", store, 1, HIGH_HALF)
        MOVE(26, "store_short", store, 2, 0)
        MOVE(27, "store_short_d16_hi", store, 2, HIGH_HALF)
        MOVE(28, "store_dword", store, 4, 0)
        MOVE(29, "store_dwordx2", store, 8, 0)
        MOVE(30, "store_dwordx3", store, 12, 0)
        MOVE(31, "store_dwordx4", store, 16, 0)
        MOVE(32, "load_ubyte_d16", load, 1, KEEP_HALF)
        MOVE(33, "load_ubyte_d16_hi", load, 1, HIGH_HALF)
        MOVE(34, "load_sbyte_d16", load, 1, SIGNED | KEEP_HALF)
        MOVE(35, "load_sbyte_d16_hi", load, 1, SIGNED | HIGH_HALF)
        MOVE(36, "load_short_d16", load, 2, KEEP_HALF)
        MOVE(37, "load_short_d16_hi", load, 2, HIGH_HALF)
        CACHE(40, "wbl2", SHADER_L2_WRITE_BACK)
        CACHE(41, "invl2", SHADER_L2_INVALIDATE)
        CACHE(62, "wbinvl1", SHADER_L1_INVALIDATE)
        CACHE(63, "wbinvl1_vol", SHADER_L1_INVALIDATE)
        ATOMIC_PAIR(64, "atomic_swap", ATOMIC_SWAP)
        ATOMIC_PAIR(65, "atomic_cmpswap", ATOMIC_COMPARE_SWAP)
        ATOMIC_PAIR(66, "atomic_add", ATOMIC_ADD)
        ATOMIC_PAIR(67, "atomic_sub", ATOMIC_SUB)
        ATOMIC_PAIR(68, "atomic_smin", ATOMIC_SIGNED_MIN)
        ATOMIC_PAIR(69, "atomic_umin", ATOMIC_MIN)
        ATOMIC_PAIR(70, "atomic_smax", ATOMIC_SIGNED_MAX)
        ATOMIC_PAIR(71, "atomic_umax", ATOMIC_MAX)
        ATOMIC_PAIR(72, "atomic_and", ATOMIC_AND)
        ATOMIC_PAIR(73, "atomic_or", ATOMIC_OR)
        ATOMIC_PAIR(74, "atomic_xor", ATOMIC_XOR)
        ATOMIC_PAIR(75, "atomic_inc", ATOMIC_INCREMENT)
        ATOMIC_PAIR(76, "atomic_dec", ATOMIC_DECREMENT)
        ATOMIC(77, "atomic_add_f32", 4, ATOMIC_FLOAT_ADD)
        ATOMIC(78, "atomic_pk_add_f16", 4, ATOMIC_HALVES_ADD)
        ATOMIC(79, "atomic_add_f64", 8, ATOMIC_FLOAT_ADD)
        ATOMIC(80, "atomic_min_f64", 8, ATOMIC_FLOAT_MIN)
        ATOMIC(81, "atomic_max_f64", 8, ATOMIC_FLOAT_MAX)
    default:
        return opcode < 16 ? &formatted : NULL;
    }
}

/* The scalar cache ignores the two low bits. */
static uint64_t scalar_address(struct wave *wave, const struct inst *inst)
{
    uint32_t offset = wave_scalar(wave, inst->offset, U32);

    return (wave_pair(wave, inst->base) + offset + inst->immediate) & ~UINT64_C(3);
}

static void scalar_load(struct wave *wave, const struct inst *inst)
{
    uint64_t address = scalar_address(wave, inst);

    memory_move(wave, address, &wave->sgpr[inst->dst], inst->op->size,
                SHADER_SCALAR | SHADER_READ | inst->policy);
    if (inst->policy & SHADER_GLC)
        memory_note_poll(wave, address, wave->sgpr[inst->dst]);
}

static void scalar_store(struct wave *wave, const struct inst *inst)
{
    memory_move(wave, scalar_address(wave, inst), &wave->sgpr[inst->dst], inst->op->size,
                SHADER_SCALAR | SHADER_WRITE | inst->policy);
}

static void read_clock(struct wave *wave, const struct inst *inst)
{
    const struct shader_bus *bus = &wave->kernel->bus;

    wave_set_pair(wave, inst->dst, bus->clock(bus->context));
}

const struct op *smem_op(unsigned opcode)
{
    static const struct op atomics = {.name = "s_atomic or s_buffer_atomic"};

    switch (opcode) {
        MOVE(0, "s_load_dword", scalar_load, 4, 0)
        MOVE(1, "s_load_dwordx2", scalar_load, 8, 0)
        MOVE(2, "s_load_dwordx4", scalar_load, 16, 0)
        MOVE(3, "s_load_dwordx8", scalar_load, 32, 0)
        MOVE(4, "s_load_dwordx16", scalar_load, 64, 0)
        MOVE(16, "s_store_dword", scalar_store, 4, 0)
        MOVE(17, "s_store_dwordx2", scalar_store, 8, 0)
        MOVE(18, "s_store_dwordx4", scalar_store, 16, 0)
        CACHE(32, "s_dcache_inv", SHADER_SCALAR_INVALIDATE)
        CACHE(33, "s_dcache_wb", SHADER_SCALAR_WRITE_BACK)
        CACHE(34, "s_dcache_inv_vol", SHADER_SCALAR_INVALIDATE)
        CACHE(35, "s_dcache_wb_vol", SHADER_SCALAR_WRITE_BACK)
        MOVE(36, "s_memtime", read_clock, 8, 0)
        MOVE(37, "s_memrealtime", read_clock, 8, 0)
    default:
        return opcode >= 64 ? &atomics : NULL;
    }
}
