// What the chip's compiler and its run time provide without a header.

#define __global__ __attribute__((annotate("kernel")))
#define __aicore__ __attribute__((annotate("device")))
#define AICORE __aicore__
#define __host__
#define __gm__
#define __in__
#define __out__
#define __tf__ __aicore__
#define __VEC_SCOPE__
#define __cce_get_tile_ptr(pointer) (pointer)

// A pointer into a buffer on the chip is a number, and its type names the buffer.
#define __ubuf__ __attribute__((address_space(1)))
#define __cbuf__ __attribute__((address_space(2)))
#define __ca__ __attribute__((address_space(3)))
#define __cb__ __attribute__((address_space(4)))
#define __cc__ __attribute__((address_space(5)))
#define __biasbuf__ __attribute__((address_space(6)))
#define __fbuf__ __attribute__((address_space(7)))
#define __ssbuf__ __attribute__((address_space(8)))

#define __fp16 _Float16
using half = _Float16;
using float16_t = _Float16;
using bfloat16_t = __bf16;
using float32_t = float;
struct float8_e4m3_t { uint8_t bits; };
struct float8_e5m2_t { uint8_t bits; };
struct float8_e8m0_t { uint8_t bits; };
struct hifloat8_t { uint8_t bits; };
struct float4_e2m1x2_t { uint8_t bits; };
struct float4_e1m2x2_t { uint8_t bits; };

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX = 10 };
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };
enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, REQ8, VREQ8, QF322B8_PRE, VQF322B8_PRE, QF322F16_PRE, QF322BF16_PRE,
    QS322BF16_PRE, VQS322BF16_PRE, QF322HIF8_PRE, QF322FP8_PRE, QF322F32_PRE,
};

void set_flag(int source, int target, int64_t id);
void wait_flag(int source, int target, int64_t id);
void pipe_barrier(int pipe);
void get_buf(int pipe, int64_t id, bool mode);
void rls_buf(int pipe, int64_t id, bool mode);
void ffts_cross_core_sync(int pipe, uint64_t message);
void wait_flag_dev(int64_t id);
void wait_flag_dev(int pipe, int64_t id);
void set_intra_block(int pipe, int64_t id);
void wait_intra_block(int pipe, int64_t id);
void set_ffts_base_addr(uint64_t address);
void dcci(const volatile void* address, int lines, int level = CACHELINE_OUT);
void dsb(int memory);
void trap();

int64_t get_block_idx();
int64_t get_block_num();
int64_t get_subblockid();
int64_t get_subblockdim();
extern const int64_t block_idx, block_num;

void set_vector_mask(uint64_t high, uint64_t low);
void set_mask_norm();
// Every tile instruction leaves it so.
inline void set_atomic_none() {}

// There is no clock and no instruction cache here.
inline int64_t get_sys_cnt() { return 0; }
inline int64_t get_icache_prl_st() { return 0; }
inline void preload(const void*, int64_t) {}

inline uint64_t sbitset0(uint64_t value, int bit) { return value & ~(1UL << bit); }
inline uint64_t sbitset1(uint64_t value, int bit) { return value | 1UL << bit; }
// Without template arguments, so that `std::min` wins where both are in sight.
template <class A, class B> constexpr std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }

namespace cce { using ::printf; }

namespace __ptoasm {
// `kernel<<<blocks, ...>>>(arguments)` is rewritten to `kernel(arguments), launched(blocks, ...)`.
void launched(int64_t blocks, ...);

#ifdef __DAV_CUBE__
constexpr bool on_cube = true;
#else
constexpr bool on_cube = false;
#endif
}  // namespace __ptoasm

// An explicit instantiation is rewritten to this, since libclang does not list it.
#define __PTOASM_JOIN(a, b) a##b
#define __PTOASM_NAME(n) __PTOASM_JOIN(__ptoasm_instance, n)
#define __PTOASM_INSTANCE static const auto __PTOASM_NAME(__COUNTER__)

using aclFloat16 = uint16_t;
using aclrtStream = void*;
using aclError = int;
constexpr int ACL_SUCCESS = 0, RT_ERROR_NONE = 0;
aclError aclrtSynchronizeStream(aclrtStream stream);
int rtGetC2cCtrlAddr(uint64_t* address, uint32_t* length);
