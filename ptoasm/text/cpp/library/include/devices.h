// Transfers and signals between devices. A group's size may be known only at run time, so collectives are loops here.

namespace pto::comm {
enum class NotifyOp : uint8_t { AtomicAdd, Set };
enum class WaitCmp : uint8_t { EQ, NE, GT, GE, LT, LE };
enum class ReduceOp : uint8_t { Sum, Max, Min };
enum class DmaEngine : uint8_t { SDMA, URMA, RDMA };
enum class CollEngine : uint8_t { AIV, CCU };
enum class CcuInputSource : uint8_t { HostManaged, AivStored };
struct CcuTriggerContext {
    uint64_t ckeSlotVA = 0;
    uint32_t mask = 0, selfIdx = 0;
    CcuInputSource inputSource = CcuInputSource::HostManaged;
};

namespace sdma {
constexpr uint32_t UB_ALIGN_SIZE = 256, kAutoChannelGroupIdx = ~0u;
constexpr uint64_t kDefaultSdmaBlockBytes = 1 << 20;
struct SdmaBaseConfig { uint64_t block_bytes, comm_block_offset; uint32_t queue_num; };
struct SdmaWorkspaceManager {};
}  // namespace sdma

using Signal = GlobalTensor<int32_t, Shape<1, 1, 1, 1, 1>, Stride<1, 1, 1, 1, 1>>;
template <class T, class Sizes, class Steps, Layout Order = Layout::ND>
using GlobalSignal = GlobalTensor<T, Sizes, Steps, Order>;
template <int Rows, int Cols> struct Signal2D {
    Signal2D(int32_t* cells, int pitch = Cols) : cells_(cells, {}, {pitch}) {}
    int32_t* data() const { return cells_.data(); }
    GlobalTensor<int32_t, Shape<1, 1, 1, Rows, Cols>, Stride<1, 1, 1, DYNAMIC, 1>> cells_;
};

template <class Tensor> struct ParallelGroup {
    using value_type = Tensor;
    ParallelGroup() = default;
    ParallelGroup(Tensor* members, int count, int root) : tensors(members), nranks(count), rootIdx(root) {}
    static ParallelGroup Create(Tensor* members, int count, int root) { return ParallelGroup(members, count, root); }
    int GetRootIdx() const { return rootIdx; }
    int GetSize() const { return nranks; }
    bool empty() const { return nranks == 0; }
    Tensor& operator[](int member) const { return tensors[member]; }

    Tensor* tensors = nullptr;
    int nranks = 0, rootIdx = -1;
};
}  // namespace pto::comm

namespace __ptoasm {
template <class... Operands> void tput(bool adds, Operands&... operands);
template <class... Operands> void tget(Operands&... operands);
template <class Cells> void tnotify(Cells& cells, int32_t value, bool adds);
template <class Cells> void twait(Cells& cells, int32_t value, int comparison);
template <class Cells> bool ttest(Cells& cells, int32_t value, int comparison);

template <class Tensor> Tensor& cells(Tensor& signal) { return signal; }
template <int Rows, int Cols> auto& cells(pto::comm::Signal2D<Rows, Cols>& signal) { return signal.cells_; }

template <int Tried = 0, class Action> void with_constant(pto::comm::WaitCmp how, Action action) {
    if constexpr (Tried == static_cast<int>(pto::comm::WaitCmp::LE)) action(Tried);
    else if (static_cast<int>(how) == Tried) action(Tried);
    else with_constant<Tried + 1>(how, action);
}

// Calls `action` with the one or two staging tiles that lead a call's last arguments, once the events after them are over.
template <class Action, class Ping, class... Rest> void staged(Action action, Ping& ping, Rest&... events) {
    await(events...);
    action(ping);
}
template <class Action, class Ping, class... Rest> void staged(Action action, Ping& ping, Ping& pong, Rest&... events) {
    await(events...);
    action(ping, pong);
}

using Sizes = pto::Shape<>;
using Steps = pto::Stride<>;
template <class Tensor> using Piece = pto::GlobalTensor<typename Tensor::DType, Sizes, Steps, Tensor::layout>;

template <class Tensor> Piece<Tensor> piece(Tensor& whole, int64_t offset, const Sizes& sizes) {
    const int64_t* steps = whole.stride_.stride;
    return Piece<Tensor>(whole.data() + offset, sizes, Steps(steps[0], steps[1], steps[2], steps[3], steps[4]));
}

// The rows of the root's tensor that go with a member of the group.
template <class Tensor, class Member> Piece<Tensor> rows_for(Tensor& whole, Member& member, int position) {
    const int64_t* sizes = member.shape_.shape;
    return piece(whole, position * sizes[3] * whole.GetStride(3), Sizes(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]));
}

template <class Tensor> Piece<Tensor> window(Tensor& whole, const int64_t (&at)[5], int64_t rows, int64_t cols) {
    const int64_t* steps = whole.stride_.stride;
    const int64_t offset = at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2] + at[3] * steps[3] + at[4] * steps[4];
    return piece(whole, offset, Sizes(1, 1, 1, rows, cols));
}

template <class Group, class Tensor, class Tile>
void reduce_window(Group& group, Tensor& result, Tile total, Tile next, pto::comm::ReduceOp how, const int64_t (&at)[5]) {
    const int64_t rows = std::min<int64_t>(total.GetValidRow(), result.GetShape(3) - at[3]);
    const int64_t cols = std::min<int64_t>(total.GetValidCol(), result.GetShape(4) - at[4]);
    if constexpr (Tile::ValidRow == pto::DYNAMIC) total.SetValidRow(rows), next.SetValidRow(rows);
    if constexpr (Tile::ValidCol == pto::DYNAMIC) total.SetValidCol(cols), next.SetValidCol(cols);
    auto first = window(group[group.rootIdx], at, rows, cols), last = window(result, at, rows, cols);
    pto::TLOAD(total, first);
    pto::PtoSetWaitFlag<PIPE_MTE2, PIPE_V>();
    for (int member = 0; member < group.nranks; ++member) {
        if (member == group.rootIdx) continue;
        auto part = window(group[member], at, rows, cols);
        pto::TLOAD(next, part);
        pto::PtoSetWaitFlag<PIPE_MTE2, PIPE_V>(EVENT_ID1, EVENT_ID1);
        if (how == pto::comm::ReduceOp::Sum) pto::TADD(total, total, next);
        else if (how == pto::comm::ReduceOp::Max) pto::TMAX(total, total, next);
        else pto::TMIN(total, total, next);
        pto::PtoSetWaitFlag<PIPE_V, PIPE_MTE2>();
    }
    pto::PtoSetWaitFlag<PIPE_V, PIPE_MTE3>();
    pto::TSTORE(last, total);
    pto::PtoSetWaitFlag<PIPE_MTE3, PIPE_MTE2>();
}
}  // namespace __ptoasm

namespace pto::comm {
template <AtomicType Atomic = AtomicType::AtomicNone, class To, class From, class... Rest>
RecordEvent TPUT(To& to, From& from, Rest&... rest) {
    __ptoasm::staged([&](auto&... tiles) { __ptoasm::tput(Atomic == AtomicType::AtomicAdd, to, from, tiles...); }, rest...);
    return {};
}
template <class To, class From, class Tile, class... Events>
RecordEvent TPUT(To& to, From& from, Tile& tile, AtomicType atomic, Events&... events) {
    if (atomic == AtomicType::AtomicAdd) return TPUT<AtomicType::AtomicAdd>(to, from, tile, events...);
    return TPUT<AtomicType::AtomicNone>(to, from, tile, events...);
}
template <class To, class From, class... Rest> RecordEvent TGET(To& to, From& from, Rest&... rest) {
    __ptoasm::staged([&](auto&... tiles) { __ptoasm::tget(to, from, tiles...); }, rest...);
    return {};
}

template <class Cells, class... Events> void TNOTIFY(Cells& signal, int32_t value, NotifyOp how, Events&... events) {
    __ptoasm::await(events...);
    if (how == NotifyOp::AtomicAdd) __ptoasm::tnotify(__ptoasm::cells(signal), value, true);
    else __ptoasm::tnotify(__ptoasm::cells(signal), value, false);
}
template <class Cells, class... Events> void TWAIT(Cells& signal, int32_t value, WaitCmp how, Events&... events) {
    __ptoasm::await(events...);
    auto wait = [&](int comparison) { __ptoasm::twait(__ptoasm::cells(signal), value, comparison); };
    __ptoasm::with_constant(how, wait);
}
template <class Cells, class... Events> bool TTEST(Cells& signal, int32_t value, WaitCmp how, Events&... events) {
    __ptoasm::await(events...);
    bool holds = false;
    __ptoasm::with_constant(how, [&](int comparison) { holds = __ptoasm::ttest(__ptoasm::cells(signal), value, comparison); });
    return holds;
}

#define __PTOASM_COLLECTIVE(NAME, copy) \
    template <CollEngine Engine = CollEngine::AIV, class Group, class Tensor, class... Rest> \
    RecordEvent NAME(Group& group, Tensor& whole, Rest&... rest) { \
        if constexpr (Engine == CollEngine::CCU) __ptoasm::refuse("collectives on the CCU"); \
        else __ptoasm::staged([&](auto&... tiles) { \
            for (int position = 0; position < group.nranks; ++position) { \
                auto member = group[position]; \
                auto rows = __ptoasm::rows_for(whole, member, position); \
                copy; \
            } \
        }, rest...); \
        return {}; \
    }
__PTOASM_COLLECTIVE(TBROADCAST, __ptoasm::tput(false, member, whole, tiles...))
__PTOASM_COLLECTIVE(TSCATTER, __ptoasm::tput(false, member, rows, tiles...))
__PTOASM_COLLECTIVE(TGATHER, __ptoasm::tget(rows, member, tiles...))

template <CollEngine Engine = CollEngine::AIV, class Group, class Tensor, class Tile, class... Rest>
RecordEvent TREDUCE(Group& group, Tensor& result, Tile& total, Tile& next, ReduceOp how, Rest&... events) {
    if constexpr (Engine == CollEngine::CCU) __ptoasm::refuse("collectives on the CCU");
    else __ptoasm::await(events...);
    for (int64_t a = 0; a < result.GetShape(0); ++a)
        for (int64_t b = 0; b < result.GetShape(1); ++b)
            for (int64_t c = 0; c < result.GetShape(2); ++c)
                for (int64_t row = 0; row < result.GetShape(3); row += total.GetValidRow())
                    for (int64_t col = 0; col < result.GetShape(4); col += total.GetValidCol()) {
                        const int64_t at[5] = {a, b, c, row, col};
                        __ptoasm::reduce_window(group, result, total, next, how, at);
                    }
    return {};
}
template <CollEngine Engine = CollEngine::AIV, class Group, class Tensor, class Tile, class... Rest>
RecordEvent TREDUCE(Group& group, Tensor& result, Tile& total, Tile& ping, Tile&, ReduceOp how, Rest&... events) {
    return TREDUCE<Engine>(group, result, total, ping, how, events...);
}
}  // namespace pto::comm

// Asynchronous copies.

namespace pto::comm {
struct AsyncSession {
    DmaEngine engine = DmaEngine::SDMA;
    bool valid = false;
    uint64_t commBlockOffset = 0, handle_ = 0;
};
}  // namespace pto::comm

namespace __ptoasm {
template <class Tile> uint64_t open_async(Tile& scratch);
template <class To, class From> uint64_t tput_async(uint64_t session, To& to, From& from);
template <class To, class From> uint64_t tget_async(uint64_t session, To& to, From& from);
uint64_t open_prefetch_async();
template <class From> uint64_t tprefetch_async(uint64_t context, From& from);
bool wait_async(uint64_t event);
bool test_async(uint64_t event);

template <class Tensor> Tensor shifted(Tensor tensor, const pto::comm::AsyncSession& session) {
    tensor.data_ += session.commBlockOffset / sizeof(typename Tensor::DType);
    return tensor;
}
}  // namespace __ptoasm

namespace pto::comm {
struct AsyncEvent {
    AsyncEvent() = default;
    AsyncEvent(uint64_t copy, DmaEngine on) : handle(copy), engine(on), started_(true) {}
    bool valid() const { return started_; }
    bool Wait(const AsyncSession&) const { return !started_ || __ptoasm::wait_async(handle); }
    bool Test(const AsyncSession&) const { return !started_ || __ptoasm::test_async(handle); }

    uint64_t handle = 0;
    DmaEngine engine = DmaEngine::SDMA;
    bool started_ = false;
};

template <DmaEngine Engine = DmaEngine::SDMA, class Tile> requires(Engine == DmaEngine::SDMA)
bool BuildAsyncSession(Tile& scratch, uint8_t*, AsyncSession& session, uint32_t = 0,
                       sdma::SdmaBaseConfig config = {sdma::kDefaultSdmaBlockBytes, 0, 1}, uint32_t = 0) {
    session.commBlockOffset = config.comm_block_offset;
    session.handle_ = __ptoasm::open_async(scratch);
    return session.valid = true;
}
template <DmaEngine Engine, class... Settings> requires(Engine != DmaEngine::SDMA) bool BuildAsyncSession(Settings&&...) {
    __ptoasm::refuse("the URMA and RDMA engines");
    return false;
}

#define __PTOASM_ASYNC(NAME, start) \
    template <DmaEngine Engine = DmaEngine::SDMA, class To, class From, class... Rest> \
    AsyncEvent NAME(To& to, From& from, const AsyncSession& session, Rest&&... events) { \
        if constexpr (Engine != DmaEngine::SDMA) __ptoasm::refuse("the URMA and RDMA engines"); \
        else __ptoasm::await(events...); \
        auto target = __ptoasm::shifted(to, session); \
        auto source = __ptoasm::shifted(from, session); \
        return AsyncEvent(__ptoasm::start(session.handle_, target, source), Engine); \
    }
__PTOASM_ASYNC(TPUT_ASYNC, tput_async)
__PTOASM_ASYNC(TGET_ASYNC, tget_async)
}  // namespace pto::comm

namespace pto {
struct PrefetchAsyncContext {
    PrefetchAsyncContext() = default;
    PrefetchAsyncContext(uint8_t* memory, comm::AsyncSession* = nullptr) : workspace(memory) {}
    comm::AsyncSession& GetSession() { return session; }

    uint8_t* workspace = nullptr;
    uint64_t handle_ = __ptoasm::open_prefetch_async();
    comm::AsyncSession session;
    Tile<TileType::Vec, uint8_t, 1, comm::sdma::UB_ALIGN_SIZE> scratchTile;
};

template <class From, class... Events> comm::AsyncEvent TPREFETCH_ASYNC(From& from, PrefetchAsyncContext& context, Events&... events) {
    __ptoasm::await(events...);
    return comm::AsyncEvent(__ptoasm::tprefetch_async(context.handle_, from), comm::DmaEngine::SDMA);
}
}  // namespace pto
