// Views of global memory.

namespace __ptoasm {
// Sets the sides that are `DYNAMIC` in `fixed`, from one value for each of those or one for every side.
template <int N, class... Value> void fill(int64_t (&sides)[N], const int64_t (&fixed)[N], Value... values);

template <class... Value> concept numbers = sizeof...(Value) > 0 && (std::is_convertible_v<Value, int64_t> && ...);
constexpr int64_t or_one(int64_t side) { return side == pto::DYNAMIC ? 1 : side; }
template <int64_t Side> constexpr int64_t initial = or_one(Side);
}  // namespace __ptoasm

namespace pto {
enum class Layout {
    ND, DN, NZ, SCALE, MX_A_ND, MX_A_DN, MX_A_ZZ, MX_B_ND, MX_B_DN, MX_B_NN, HIF4_A_ZZ, HIF4_B_NN,
    NC1HWC0, GNC1HWC0, NCHW, GNCHW, NHWC, NDC1HWC0, NCDHW, FRACTAL_Z, FRACTAL_Z_S16S8, FRACTAL_Z_3D, MAX,
};
namespace GlobalTensorDim { constexpr int DIM_0 = 0, DIM_1 = 1, DIM_2 = 2, DIM_3 = 3, DIM_4 = 4, TOTAL_DIM = 5; }

#define __PTOASM_SIDES(Name, fixed, sides) \
    template <int64_t A = DYNAMIC, int64_t B = DYNAMIC, int64_t C = DYNAMIC, int64_t D = DYNAMIC, int64_t E = DYNAMIC> \
    struct Name { \
        static constexpr int64_t fixed[5] = {A, B, C, D, E}; \
        static constexpr int open = (A == DYNAMIC) + (B == DYNAMIC) + (C == DYNAMIC) + (D == DYNAMIC) + (E == DYNAMIC); \
        Name() = default; \
        template <class... N> requires(__ptoasm::numbers<N...> && (sizeof...(N) == 5 || sizeof...(N) == open)) \
        Name(N... given) { __ptoasm::fill(sides, fixed, static_cast<int64_t>(given)...); } \
        int64_t sides[5] = {__ptoasm::initial<A>, __ptoasm::initial<B>, __ptoasm::initial<C>, __ptoasm::initial<D>, \
                            __ptoasm::initial<E>}; \
    };
__PTOASM_SIDES(Shape, staticShape, shape)
__PTOASM_SIDES(Stride, staticStride, stride)

template <class T, class Sizes, class Steps, Layout Order = Layout::ND> struct GlobalTensor {
    using Shape = Sizes;
    using Stride = Steps;
    using RawDType = std::remove_cv_t<T>;
    using DType = RawDType;
    static constexpr Layout layout = Order;
    static constexpr const int64_t (&staticShape)[5] = Sizes::staticShape;
    static constexpr const int64_t (&staticStride)[5] = Steps::staticStride;

    GlobalTensor() = default;
    GlobalTensor(DType* data) : data_(data) {}
    GlobalTensor(DType* data, const Sizes& shape) : data_(data), shape_(shape) {}
    GlobalTensor(DType* data, const Sizes& shape, const Steps& stride) : data_(data), shape_(shape), stride_(stride) {}

    DType* data() const { return data_; }
    int64_t GetShape(int axis) const { return shape_.shape[axis]; }
    int64_t GetStride(int axis) const { return stride_.stride[axis]; }
    template <int Axis> static constexpr int64_t GetShape() { return staticShape[Axis]; }
    template <int Axis> static constexpr int64_t GetStride() { return staticStride[Axis]; }
    template <int... Axis, class... N> void SetShape(N... sizes) { ((shape_.shape[Axis] = sizes), ...); }
    template <int... Axis, class... N> void SetStride(N... steps) { ((stride_.stride[Axis] = steps), ...); }

    DType* data_ = nullptr;
    Sizes shape_{};
    Steps stride_{};
};
}  // namespace pto

namespace __ptoasm {
using pto::Layout;

// One side of a matrix in a layout: its size, or its stride where the matrix is stored without gaps.
constexpr int64_t matrix_side(bool stride, Layout order, int axis, int64_t rows, int64_t cols, int64_t block) {
    const bool turned = order == Layout::MX_A_DN || order == Layout::MX_B_DN || order == Layout::MX_B_NN;
    const int64_t outer = turned ? cols : rows, inner = turned ? rows : cols;
    int64_t second = 1, third = 1, fourth = rows, fifth = cols;
    if (order == Layout::NZ) {
        second = cols / block, third = rows / 16, fourth = 16, fifth = block;
    } else if (order == Layout::MX_A_ZZ || order == Layout::MX_B_NN) {
        second = outer / 16, third = inner / 2, fourth = 16, fifth = 2;
    } else if (order == Layout::MX_A_ND || order == Layout::MX_B_DN) {
        third = outer, fourth = inner / 2, fifth = 2;
    } else if (order == Layout::MX_A_DN || order == Layout::MX_B_ND) {
        third = outer / 2, fourth = inner, fifth = 2;
    }
    if (!stride) return axis == 0 ? 1 : axis == 1 ? second : axis == 2 ? third : axis == 3 ? fourth : fifth;
    if (order == Layout::DN && axis >= 3) return axis == 3 ? 1 : rows;
    return axis == 0 ? rows * cols : axis == 1 ? third * fourth * fifth : axis == 2 ? fourth * fifth : axis == 3 ? fifth : 1;
}

// A side is `DYNAMIC` if it changes with a size that is.
template <bool IsStride, Layout Order, int Axis, int64_t Rows, int64_t Cols, class T>
constexpr int64_t fixed_side = [] {
    auto side = [](int64_t open) {
        return matrix_side(IsStride, Order, Axis, Rows < 0 ? open : Rows, Cols < 0 ? open : Cols, 32 / sizeof(T));
    };
    return side(64) == side(128) ? side(64) : pto::DYNAMIC;
}();
}  // namespace __ptoasm

namespace pto {
#define __PTOASM_FIXED(is_stride, axis) __ptoasm::fixed_side<is_stride, Order, axis, Rows, Cols, T>
#define __PTOASM_GIVEN(is_stride, axis) __ptoasm::matrix_side(is_stride, Order, axis, rows, cols, 32 / sizeof(T))
#define __PTOASM_FIVE(side, is_stride) \
    side(is_stride, 0), side(is_stride, 1), side(is_stride, 2), side(is_stride, 3), side(is_stride, 4)
#define __PTOASM_MATRIX(Name, Base, is_stride) \
    template <class T, int64_t Rows = DYNAMIC, int64_t Cols = DYNAMIC, Layout Order = Layout::ND> \
    struct Name : Base<__PTOASM_FIVE(__PTOASM_FIXED, is_stride)> { \
        using Parent = Base<__PTOASM_FIVE(__PTOASM_FIXED, is_stride)>; \
        Name() : Parent() {} \
        Name(int64_t rows, int64_t cols) : Parent(__PTOASM_FIVE(__PTOASM_GIVEN, is_stride)) {} \
        template <class... N> requires(__ptoasm::numbers<N...> && sizeof...(N) != 2) \
        Name(N... given) : Parent(given...) {} \
    };
__PTOASM_MATRIX(TileShape2D, Shape, false)
__PTOASM_MATRIX(BaseShape2D, Stride, true)
}  // namespace pto
