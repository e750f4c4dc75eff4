// The helpers under `pto/npu/*/custom/` and `pto/npu/kernels/`, for the files that include one.

#ifdef PTO_NPU_ARCH_A5
#define VEC_CORE_ID_OFFSET 16
#endif

namespace pto {
enum CVCommFftsEvent : uint16_t { CV_COMM_CTRL = 12 };
enum CVSyncMode : uint16_t { C_ALL_CORE_SYNC, V_ALL_CORE_SYNC = 0, V_SUBCORES_SYNC, CV_CORE_SYNC };
constexpr int kCvCommSlotBytes = 512, kCvMaxCores = 25;
constexpr uint16_t _getFFTSMsg(CVSyncMode mode, uint16_t id, uint16_t count = 1) { return getFFTSMsg(mode, id, count); }

// The number of the physical core that runs a block. Here each block has a core of its own.
template <int = kCvCommSlotBytes, int = kCvMaxCores> int TSYNC_CVID(int block, uint8_t*) { return block; }

enum class SyncOpType : uint8_t { TSTORE_C2GM, TSTORE_V2GM, TMOV_C2UB, TINSERT_V2L1, TLOAD };
template <SyncOpType Producer, SyncOpType> struct TSync_Custom {
    static constexpr bool is_c2v = Producer == SyncOpType::TSTORE_C2GM || Producer == SyncOpType::TMOV_C2UB;
    static constexpr bool is_v2c = !is_c2v, through_global = Producer <= SyncOpType::TSTORE_V2GM;
    static constexpr pipe_t filler = is_c2v ? PIPE_FIX : PIPE_MTE3;
    static constexpr pipe_t drainer = through_global ? PIPE_MTE2 : is_c2v ? PIPE_V : PIPE_MTE1;
    uint16_t flag_id;
    void record() const { __ptoasm::signal_peers(filler, flag_id); }
    void wait() const { __ptoasm::wait_for_peers(drainer, flag_id); }
    void allocate() const { __ptoasm::wait_for_peers(filler, flag_id + 1); }
#ifdef PTO_NPU_ARCH_A5
    void free() const { __ptoasm::signal_peers(is_c2v ? drainer : PIPE_MTE1, flag_id + 1); }
#else
    void free() const { __ptoasm::signal_peers(drainer, flag_id + 1); }
#endif
};

template <bool = true, int = -1> void PTO_PREFETCH(void* tensor, uint64_t bytes, aclrtStream stream);
}  // namespace pto
