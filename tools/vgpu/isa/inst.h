/*
 * Decoded gfx90a instructions, and the tables that say what each opcode does.
 *
 * Tables are constant, and an instruction does not change once decoded, but for its links.
 */
#ifndef KEEL_VGPU_INST_H
#define KEEL_VGPU_INST_H

#include <stdbool.h>
#include <stdint.h>

struct inst;
struct lanes;
struct wave;

/* Operand codes, as instructions hold them. Those below 128 are scalar registers. */
enum operand {
    OPERAND_FLAT_SCRATCH = 102,
    OPERAND_VCC = 106,
    OPERAND_M0 = 124,
    OPERAND_EXEC = 126,
    OPERAND_OFF = 127, /* as a scalar address: there is none */
    OPERAND_ZERO = 128,
    OPERAND_PLUS_64 = 192,
    OPERAND_MINUS_16 = 208,
    OPERAND_LDS_BASE = 235,
    OPERAND_LDS_LIMIT = 236,
    OPERAND_SCRATCH_BASE = 237,
    OPERAND_SCRATCH_LIMIT = 238,
    OPERAND_HALF = 240,
    OPERAND_INVERSE_TWO_PI = 248,
    OPERAND_SDWA = 249,
    OPERAND_DPP = 250,
    OPERAND_VCCZ = 251,
    OPERAND_EXECZ = 252,
    OPERAND_SCC = 253,
    OPERAND_LITERAL = 255,
    OPERAND_VGPR = 256,
};

/* NO is an absent operand. BIT is a result with one bit per lane, in a pair of SGPRs. */
enum type {
    NO,
    BIT,
    U16,
    I16,
    F16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64
};

/*
 * The C type in which a table's expression sees an operand. The narrow ones are wide enough for
 * exact sums, so that carries and saturation can be taken from the result.
 */
typedef int64_t NO_value, BIT_value, U16_value, I16_value, U32_value, I32_value, I64_value;
typedef uint64_t U64_value;
typedef float F32_value;
typedef double F16_value, F64_value;

static inline unsigned type_bits(enum type type)
{
    return type >= U64 ? 64 : type >= U32 ? 32 : 16;
}

static inline bool type_is_float(enum type type)
{
    return type == F16 || type == F32 || type == F64;
}

enum op_flag {
    /* Scalar ALU */
    NONZERO = 1 << 0, /* SCC says whether the result is non-zero */

    /* Vector ALU */
    MASK_IN = 1 << 0,    /* the third source is a lane mask: VCC, unless the encoding names one */
    CARRY_OUT = 1 << 1,  /* there is a lane mask as a second result */
    ACCUMULATE = 1 << 2, /* the third source is the destination */
    LITERAL_B = 1 << 3,  /* a literal follows, as the second source */
    LITERAL_C = 1 << 4,  /* or as the third */
    KEEP_HALF = 1 << 5,  /* a 16-bit result leaves the register's other half alone */
    HIGH_HALF = 1 << 6,  /* and goes to the upper half */
    PACKED = 1 << 7,     /* runs once for each half of its operands */
    MIXED = 1 << 8,      /* each source is either F32 or F16 */
    FROM_AGPR = 1 << 9,
    TO_AGPR = 1 << 10,

    /* Memory. KEEP_HALF and HIGH_HALF apply to loads and stores too. */
    SIGNED = 1 << 0,
    RETURNS = 1 << 1,
    TWO = 1 << 2,       /* LDS: two elements, each with its own offset */
    STRIDE_64 = 1 << 3, /* and those count in 64 elements */
};

struct op {
    const char *name;
    void (*run)(struct wave *wave, const struct inst *inst); /* NULL: not implemented */
    unsigned flags;

    /* ALU */
    enum type result, source[3];
    uint64_t (*scalar)(struct wave *wave, const struct inst *inst, uint64_t a, uint64_t b);
    void (*vector)(struct lanes *lanes);

    /* Memory */
    unsigned size;    /* bytes per lane */
    unsigned variant; /* an enum atomic_op or an enum shader_cache_op */
};

/* The ALU encodings share two opcode spaces. The vector one is that of VOP3. */
#define SOP2(n)  (n)
#define SOPK(n)  (0x100 + (n))
#define SOP1(n)  (0x200 + (n))
#define SOPC(n)  (0x300 + (n))
#define SOPP(n)  (0x400 + (n))
#define VOPC(n)  (n)
#define VOP2(n)  (0x100 + (n))
#define VOP1(n)  (0x140 + (n))
#define VOP3(n)  (n)
#define VOP3P(n) (0x380 + (n))

/* One case of a table's switch, where the compiler finds any opcode that is listed twice. */
#define OP_CASE(opcode, ...)                                                                       \
    case (opcode): {                                                                               \
        static const struct op entry = {__VA_ARGS__};                                              \
        return &entry;                                                                             \
    }

/* Each gives NULL for an opcode that it does not know. */
const struct op *salu_op(unsigned opcode);
const struct op *valu_integer_op(unsigned opcode);
const struct op *valu_float_op(unsigned opcode);
const struct op *valu_lanes_op(unsigned opcode);
const struct op *smem_op(unsigned opcode);
const struct op *vmem_op(unsigned opcode);
const struct op *lds_op(unsigned opcode);

/* A part of a vector operand, numbered as SDWA does. */
enum part {
    BYTE_0,
    BYTE_1,
    BYTE_2,
    BYTE_3,
    WORD_0,
    WORD_1,
    DWORD_0,
    DWORD_1
};

/* What becomes of the rest of the register when a result goes to a part of it. */
enum rest {
    REST_ZERO,
    REST_SIGN,
    REST_KEEP
};

struct source {
    uint16_t code;
    uint8_t part[2]; /* the second is for the upper half of a packed operation */
    bool negate[2];
    bool absolute;
    bool sign_extend;
};

struct dpp {
    bool on;
    bool zero_fill; /* a lane without a source reads 0, instead of being switched off */
    uint16_t control;
    uint8_t rows, banks;
};

enum address_form {
    FORM_FLAT,
    FORM_SCRATCH,
    FORM_GLOBAL,
    FORM_BUFFER
};

struct inst {
    const struct op *op;
    uint64_t pc;
    uint32_t words[2];
    unsigned size;
    const char *encoding;
    unsigned raw_opcode; /* within the encoding */
    unsigned opcode;     /* within the table */

    uint16_t dst;
    uint16_t mask_dst;
    struct source src[3];
    uint32_t literal;
    int32_t immediate; /* a 16-bit constant, or an address offset */

    /* Vector ALU */
    enum part dst_part;
    enum rest dst_rest;
    bool clamp;
    uint8_t scale; /* 1, 2, 3: times 2, 4, 0.5 */
    struct dpp dpp;

    /* Memory. The sources are the vector address and the data. */
    enum address_form form;
    uint16_t base;   /* scalar address, or buffer descriptor */
    uint16_t offset; /* scalar offset */
    bool has_index, has_offset;
    unsigned policy; /* SHADER_GLC and so on */

    /* The code cache's links */
    struct inst *chain, *successor[2];
};

/* How many bytes the instruction that begins with this word takes: 4 or 8. */
unsigned inst_size(uint32_t word);

/*
 * Decodes `inst->words`, given the VGPR at which the AGPRs begin. Returns false if the instruction
 * cannot be run; the encoding, the opcode and, if it is known, `op` are still filled in.
 */
bool inst_decode(struct inst *inst, unsigned first_agpr);

#endif
