// The few names of `kernel_operator.h` that PTO kernels use.

#define GM_ADDR __gm__ uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(...)
#define ASCEND_IS_AIC constexpr(__ptoasm::on_cube)
#define ASCEND_IS_AIV constexpr(!__ptoasm::on_cube)

namespace AscendC {
inline int64_t GetBlockNum() { return get_block_num(); }
inline int64_t GetBlockIdx() { return get_block_idx() * get_subblockdim() + get_subblockid(); }
inline int64_t GetSubBlockIdx() { return get_subblockid(); }
inline int64_t GetSubBlockNum() { return get_subblockdim(); }
template <pipe_t Pipe> void PipeBarrier() { pipe_barrier(Pipe); }
}  // namespace AscendC
