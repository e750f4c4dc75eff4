// Queues between a cube and its vector cores. A kernel may steer a queue's signals and reach into its ring, so each
// operation is spelled out here in signals and transfers.

namespace pto {
enum TileSplitAxis : uint8_t { TILE_NO_SPLIT, TILE_UP_DOWN, TILE_LEFT_RIGHT, TILE_UP_DOWN_ODD, TILE_LEFT_RIGHT_ODD };
enum Direction : uint8_t { UNDEFINED, DIR_C2V, DIR_V2C, DIR_BOTH, DIR_V2C_CTRL, DIR_C2V_GM, DIR_V2C_GM, DIR_BOTH_GM };

template <int Size, int Count, int LocalCount> struct RingFIFO {
    static constexpr uint32_t SLOT_SIZE = Size, SLOT_NUM = Count, SLOT_SYNCT = Count, LOCAL_SLOT_NUM = LocalCount;
    void* GM_SLOT_BUFFER;
    uint32_t C2V_CONSUMER_BUF, V2C_CONSUMER_BUF;
};

template <uint8_t FirstSignal, uint8_t Way, uint32_t SlotSize, uint32_t Slots, uint32_t LocalSlots = 2,
          bool IsNoSplit = false, bool UnitFlag = false>
struct TPipe {
    static_assert(Way != UNDEFINED && Way != DIR_V2C_CTRL, "ptoasm runs queues of tiles only");
    using RingFiFo = RingFIFO<SlotSize, Slots, LocalSlots>;
    static constexpr bool is_c2v = Way % 4 == DIR_C2V, is_v2c = Way % 4 == DIR_V2C, is_both = Way % 4 == DIR_BOTH;
    static constexpr uint32_t SyncPeriod = Slots <= 2 ? Slots : Slots / 2;
#ifdef PTO_NPU_ARCH_A5
    static constexpr bool through_global = Way > DIR_BOTH;
#else
    static constexpr bool through_global = true;
#endif
    static constexpr bool cube = __ptoasm::on_cube, unit_flag = UnitFlag;
    static constexpr bool produces = is_both || is_c2v == cube, consumes = is_both || is_c2v != cube;
    // Each way has a signal for a filled slot, and after it one for a free slot.
    static constexpr int outward = FirstSignal + (is_both && !cube) * 2, inward = FirstSignal + (is_both && cube) * 2;
    static constexpr pipe_t filler = cube ? PIPE_FIX : PIPE_MTE3;
    static constexpr pipe_t drainer = through_global ? PIPE_MTE2 : cube ? PIPE_MTE1 : PIPE_V;

    static constexpr bool shouldWaitFree(uint32_t count) { return count >= Slots && count % SyncPeriod == 0; }
    static constexpr bool shouldNotifyFree(uint32_t count) { return count % SyncPeriod == SyncPeriod - 1; }

#define __PTOASM_SETTING(Name, member) \
    auto get##Name() const { return member; } \
    void set##Name(decltype(member) value) { member = value; }
#define __PTOASM_END(offset) \
    uint32_t tileIndex = 0, subTileIndex = 0; \
    int entryOffset = offset; \
    __PTOASM_SETTING(EntryOffset, entryOffset) \
    int getTileId() const { return tileIndex; } \
    int getSubTileId() const { return subTileIndex; } \
    void setTileId(int tile, int part) { tileIndex = tile, subTileIndex = part; }

    // In global memory, the ring towards the cube lies after the other.
    static constexpr int second_ring = is_both && Way == DIR_BOTH && through_global ? Slots * SlotSize : 0;
    struct Producer {
        __PTOASM_END(cube ? 0 : second_ring)
        bool isAllocate = true, isRecord = true;
        __PTOASM_SETTING(AllocateStatus, isAllocate) __PTOASM_SETTING(RecordStatus, isRecord)
        template <TileSplitAxis Split = TILE_UP_DOWN> void allocate() const {
            if constexpr (produces) __ptoasm::wait_for_peers(filler, outward + 1, Split != TILE_NO_SPLIT);
        }
        template <TileSplitAxis Split = TILE_UP_DOWN> void record() const {
            if constexpr (produces) __ptoasm::signal_peers(filler, outward, Split != TILE_NO_SPLIT);
        }
    };
    struct Consumer {
        __PTOASM_END(cube ? second_ring : 0)
        bool isWait = true, isFree = true;
        __PTOASM_SETTING(WaitStatus, isWait) __PTOASM_SETTING(FreeStatus, isFree)
        template <TileSplitAxis Split = TILE_UP_DOWN> void wait() const {
            __ptoasm::wait_for_peers(drainer, inward, Split != TILE_NO_SPLIT);
        }
        template <TileSplitAxis Split = TILE_UP_DOWN> void free() const {
            if constexpr (consumes) __ptoasm::signal_peers(drainer, inward + 1, Split != TILE_NO_SPLIT);
        }
    };

    explicit TPipe(void* ring, uint32_t in_vector, uint32_t in_cube) : fifo{ring, in_vector, in_cube} {}

    // The signals for free slots that none of so many pushes waits for.
    static constexpr uint32_t countPendingFreeCredits(uint32_t pushes) {
        const uint32_t unwaited = (Slots + SyncPeriod - 1) / SyncPeriod, begun = (pushes + SyncPeriod - 1) / SyncPeriod;
        return pushes / SyncPeriod - (max(begun, unwaited) - unwaited);
    }
    static void finish(TPipe& queue) {
        if constexpr (produces) {
            for (uint32_t n = 0, pending = countPendingFreeCredits(queue.prod.tileIndex); n < pending; ++n)
                queue.prod.template allocate<IsNoSplit ? TILE_NO_SPLIT : TILE_UP_DOWN>();
        }
    }

    RingFiFo fifo;
    Producer prod{};
    Consumer cons{};
    // The reader calls this where the queue's life ends.
    void (*finish_)(TPipe&) = finish;
};

enum class LayoutMode_t : uint8_t { NZ2NZ, NZ2ND, NZ2DN };
enum ClipReluMode_t { NOCLIP_RELU, CLIP_RELU };
template <LayoutMode_t Order = LayoutMode_t::NZ2ND, QuantMode_t Quant = NoQuant, ReluPreMode Relu = ReluPreMode::NoRelu,
          STPhase When = STPhase::Unspecified, uint8_t Core = 0, AtomicType Atomic = AtomicType::AtomicNone,
          ClipReluMode_t Clip = NOCLIP_RELU, bool SplitsChannels = false>
struct FixpipeParams {
    static constexpr LayoutMode_t LayoutMode = Order;
    static constexpr QuantMode_t QuantPre = Quant;
    static constexpr ReluPreMode ReluMode = Relu;
    static constexpr STPhase Phase = When;
    static constexpr uint8_t SubBlockId = Core;
    static constexpr AtomicType AtomicT = Atomic;
};

template <QuantMode_t Quant, class T> struct FixpipeConsDType {
    template <QuantMode_t... Modes> static constexpr bool among = ((Quant == Modes) || ...);
    using type = std::conditional_t<among<F322F16, QF322F16_PRE, DEQF16, VDEQF16>, half,
                 std::conditional_t<among<F322BF16, QF322BF16_PRE, QS322BF16_PRE, VQS322BF16_PRE>, bfloat16_t,
                 std::conditional_t<among<QF322B8_PRE, VQF322B8_PRE, REQ8, VREQ8>, int8_t,
                 std::conditional_t<among<QF322HIF8_PRE>, hifloat8_t,
                 std::conditional_t<among<QF322FP8_PRE>, float8_e4m3_t, T>>>>>;
};
template <QuantMode_t Quant, class T> using FixpipeConsDType_t = typename FixpipeConsDType<Quant, T>::type;
}  // namespace pto

namespace __ptoasm {
using namespace pto;

// The scale that the next converting push applies.
struct Quantising {
    static inline uint64_t scale = 0, scales_address = 0;
};

template <class Pipe, class End> uint64_t slot_offset(const End& end) {
    return uint64_t(end.tileIndex % Pipe::RingFiFo::SLOT_NUM) * Pipe::RingFiFo::SLOT_SIZE;
}

// The part of a slot in global memory that holds this core's `rows` x `cols` elements.
template <class T, TileSplitAxis Split, class Pipe, class End>
auto slot_part(Pipe& queue, const End& end, int64_t rows, int64_t cols, int64_t core) {
    T* start = (T*)((uint8_t*)queue.fifo.GM_SLOT_BUFFER + (slot_offset<Pipe>(end) + end.entryOffset));
    // Where a side is odd, the first vector core takes one more than the second.
    constexpr bool odd = Split >= TILE_UP_DOWN_ODD, across = Split == TILE_LEFT_RIGHT || Split == TILE_LEFT_RIGHT_ODD;
    using Part = GlobalTensor<T, Shape<1, 1, 1, DYNAMIC, DYNAMIC>, Stride<1, 1, 1, DYNAMIC, 1>>;
    if constexpr (on_cube || Split == TILE_NO_SPLIT) return Part(start, {rows, cols}, {cols});
    else if constexpr (across) return Part(start + core * (cols + odd), {rows, cols}, {2 * cols + odd * (2 * core - 1)});
    else return Part(start + core * (rows + odd) * cols, {rows, cols}, {cols});
}

template <TileSplitAxis Split, class Pipe, class End, class Tensor> void point_at_slot(Pipe& queue, End& end, Tensor& view) {
    constexpr int64_t half_way = Split == TILE_UP_DOWN ? Tensor::staticShape[3] * Tensor::staticShape[4] : Tensor::staticShape[4];
    view.data_ = (typename Tensor::DType*)((uint8_t*)queue.fifo.GM_SLOT_BUFFER + slot_offset<Pipe>(end));
    if constexpr (!on_cube && Split != TILE_NO_SPLIT) view.data_ += get_subblockid() * half_way;
    ++end.tileIndex;
}

template <TileSplitAxis Split, class Pipe> void wait_for_room(Pipe& queue) {
    if (queue.prod.isAllocate && Pipe::shouldWaitFree(queue.prod.tileIndex)) queue.prod.template allocate<Split>();
}

template <TileSplitAxis Split, class Pipe> void hand_over(Pipe& queue) {
    ++queue.prod.tileIndex;
    if (queue.prod.isRecord) queue.prod.template record<Split>();
}

template <TileSplitAxis Split, class Pipe> void give_back(Pipe& queue) {
    if (queue.cons.isFree && Pipe::shouldNotifyFree(queue.cons.tileIndex - 1)) queue.cons.template free<Split>();
}

template <TileSplitAxis Split, class Pipe, class T> void push(Pipe& queue, T& tile, int64_t core) {
    using E = typename T::DType;
    constexpr int down = Split == TILE_UP_DOWN ? 2 : 1, across = Split == TILE_LEFT_RIGHT ? 2 : 1;
    const int64_t rows = tile.GetValidRow(), cols = tile.GetValidCol();
    wait_for_room<Split>(queue);
    if constexpr (Pipe::through_global) {
        auto slot = slot_part<E, Split>(queue, queue.prod, rows, cols, core);
        // Unless it is split, both vector cores store the same tile to the same place.
        if (Split != TILE_NO_SPLIT || on_cube || get_subblockid() == 0)
            TSTORE<Pipe::unit_flag && on_cube ? STPhase::Final : STPhase::Unspecified>(slot, tile);
    } else if constexpr (on_cube) {
        Tile<TileType::Vec, E, T::Rows / down, T::Cols / across, BLayout::RowMajor, DYNAMIC, DYNAMIC> slot(rows / down, cols / across);
        TASSIGN(slot, queue.fifo.C2V_CONSUMER_BUF + slot_offset<Pipe>(queue.prod) + queue.prod.entryOffset);
        TMOV<down == 2 ? AccToVecMode::DualModeSplitM : across == 2 ? AccToVecMode::DualModeSplitN : AccToVecMode::SingleModeVec0>(slot, tile);
    } else {
        Tile<TileType::Mat, E, T::Rows * down, T::Cols * across, BLayout::ColMajor, DYNAMIC, DYNAMIC, SLayout::RowMajor>
            slot(rows * down, cols * across);
        TASSIGN(slot, queue.fifo.V2C_CONSUMER_BUF + slot_offset<Pipe>(queue.prod) + queue.prod.entryOffset);
        TINSERT(slot, tile, (down - 1) * core * rows, (across - 1) * core * cols);
    }
    hand_over<Split>(queue);
}

template <class Config, class Pipe, class T> void push_converted(Pipe& queue, T& tile) {
    using E = FixpipeConsDType_t<Config::QuantPre, typename T::DType>;
    using Modes = FixpipeConsDType<Config::QuantPre, E>;
    auto send = [&](auto&... scale) {
        if constexpr (Pipe::through_global) {
            auto slot = slot_part<E, TILE_NO_SPLIT>(queue, queue.prod, tile.GetValidRow(), tile.GetValidCol(), 0);
            TSTORE<Config::Phase, Config::AtomicT, Config::ReluMode>(slot, tile, scale...);
        } else {
            Tile<TileType::Vec, E, T::Rows, T::Cols, Config::LayoutMode == LayoutMode_t::NZ2ND ? BLayout::RowMajor : BLayout::ColMajor,
                 T::Rows, T::Cols, Config::LayoutMode == LayoutMode_t::NZ2NZ ? SLayout::RowMajor : SLayout::NoneBox> slot;
            TASSIGN(slot, queue.fifo.C2V_CONSUMER_BUF + slot_offset<Pipe>(queue.prod) + queue.prod.entryOffset);
            TMOV<Config::Phase, AccToVecMode(Config::SubBlockId), Config::ReluMode>(slot, tile, scale...);
        }
    };
    wait_for_room<TILE_NO_SPLIT>(queue);
    if constexpr (Modes::template among<NoQuant, F322F16, F322BF16>) {
        send();
    } else if constexpr (Modes::template among<VDEQF16, VREQ8, VQF322B8_PRE, VQS322BF16_PRE>) {
        Tile<TileType::Scaling, uint64_t, 1, T::Cols> scales;
        TASSIGN(scales, Quantising::scales_address);
        send(scales);
    } else {
        send(Quantising::scale);
    }
    hand_over<TILE_NO_SPLIT>(queue);
}

template <TileSplitAxis Split, class Pipe, class T> void pop(Pipe& queue, T& tile, int64_t core) {
    using Ring = typename Pipe::RingFiFo;
    const uint64_t local = on_cube ? queue.fifo.V2C_CONSUMER_BUF : queue.fifo.C2V_CONSUMER_BUF;
    if (queue.cons.isWait) queue.cons.template wait<Split>();
    if constexpr (Pipe::through_global) {
#ifdef PTO_NPU_ARCH_A5
        constexpr uint64_t pitch = T::Numel * sizeof(typename T::DType);
#else
        constexpr uint64_t pitch = Ring::SLOT_SIZE;
#endif
        auto slot = slot_part<typename T::DType, Split>(queue, queue.cons, tile.GetValidRow(), tile.GetValidCol(), core);
        TASSIGN(tile, local + queue.cons.tileIndex % Ring::LOCAL_SLOT_NUM * pitch);
        TLOAD(tile, slot);
    } else {
        TASSIGN(tile, local + slot_offset<Pipe>(queue.cons) + queue.cons.entryOffset);
    }
    ++queue.cons.tileIndex;
    if constexpr (Pipe::through_global) give_back<Split>(queue);
}

template <class... T> concept events = (requires(T& event) { event.wait_; } && ...);
}  // namespace __ptoasm

namespace pto {
template <class Pipe, class T, TileSplitAxis Split, __ptoasm::events... Events>
RecordEvent TPUSH(Pipe& queue, T& entry, Events&... events) {
    __ptoasm::await(events...);
    if constexpr (is_global_data_v<T>) queue.prod.template record<Split>();
    else __ptoasm::push<Split>(queue, entry, get_subblockid());
    return {};
}

template <class Pipe, class T, TileSplitAxis Split, class... Events>
RecordEvent TPUSH(Pipe& queue, T& tile, int32_t core, Events&... events) {
    __ptoasm::await(events...);
    __ptoasm::push<Split>(queue, tile, core);
    return {};
}

template <class Pipe, class T, class Config, class... Events> RecordEvent TPUSH(Pipe& queue, T& tile, Events&... events) {
    __ptoasm::await(events...);
    __ptoasm::push_converted<Config>(queue, tile);
    return {};
}

template <class Pipe, class T, TileSplitAxis Split, __ptoasm::events... Events>
RecordEvent TPOP(Pipe& queue, T& entry, Events&... events) {
    __ptoasm::await(events...);
    if constexpr (is_global_data_v<T>) {
        queue.cons.template wait<Split>();
        __ptoasm::point_at_slot<Split>(queue, queue.cons, entry);
    } else {
        __ptoasm::pop<Split>(queue, entry, get_subblockid());
    }
    return {};
}

template <class Pipe, class T, TileSplitAxis Split, class... Events>
RecordEvent TPOP(Pipe& queue, T& tile, int32_t core, Events&... events) {
    __ptoasm::await(events...);
    __ptoasm::pop<Split>(queue, tile, core);
    return {};
}

template <class Pipe, class Tensor, TileSplitAxis Split, class... Events>
RecordEvent TALLOC(Pipe& queue, Tensor& view, Events&... events) {
    __ptoasm::await(events...);
    __ptoasm::wait_for_room<Split>(queue);
    __ptoasm::point_at_slot<Split>(queue, queue.prod, view);
    return {};
}

template <class Pipe, TileSplitAxis Split = TILE_UP_DOWN, class... Events> RecordEvent TFREE(Pipe& queue, Events&... events) {
    __ptoasm::await(events...);
#ifdef PTO_NPU_ARCH_A5
    __ptoasm::give_back<Split>(queue);
#endif
    return {};
}

template <class Pipe, class Tensor, TileSplitAxis Split, class... Events>
RecordEvent TFREE(Pipe& queue, Tensor&, Events&... events) {
    __ptoasm::await(events...);
    __ptoasm::give_back<Split>(queue);
    return {};
}

template <class T> RecordEvent SET_QUANT_SCALAR(float scale) {
    __ptoasm::Quantising::scale = __builtin_bit_cast(uint32_t, scale) | uint64_t(std::is_same_v<T, int8_t>) << 46;
    return {};
}

template <class T> RecordEvent SET_QUANT_VECTOR(T& scales) {
    __ptoasm::Quantising::scales_address = (uint64_t)scales.data();
    return {};
}
}  // namespace pto
