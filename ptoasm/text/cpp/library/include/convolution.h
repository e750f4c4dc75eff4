// The tiles of a convolution, and `TIMG2COL`.

namespace pto {
enum class SetFmatrixMode { FMATRIX_A_AUTO, FMATRIX_B_AUTO, FMATRIX_A_MANUAL, FMATRIX_B_MANUAL };

template <int64_t... Sides> struct ConvTileShape {
    static constexpr int totalDimCount = sizeof...(Sides), dynamicDimCount = ((Sides == DYNAMIC) + ...);
    static constexpr int64_t staticShape[6] = {Sides...};
};
}  // namespace pto

namespace __ptoasm {
// The matrix that has the bytes of a convolution's tile. The reader takes it for a tile. Its height `C` may be open.
template <pto::TileType Space, class T, int Bytes, Layout Order, int Axes, int A, int B, int C, int D, int E>
struct ConvMatrix {
    ConvMatrix() = default;
    ConvMatrix(unsigned pixels) { resize(*this, pixels, A * B * E); }
    Storage storage_;
    unsigned RowMaskInternal = 0, ColMaskInternal = 0;
};

// The settings that `timg2col` needs while reading, in the order of its arguments.
enum Fixed { filter_h, filter_w, stride_h, stride_w, dilation_h, dilation_w, channels };
template <class Map> void note_setting(Map& map, Fixed which, int64_t value);
template <class Left, class Map, class... Settings>
void timg2col(Left& left, Map& map, int64_t row, int64_t col, bool second, Settings... settings);
template <class... Sizes> void set_fmatrix(bool second, Sizes... sizes);
template <class T> void set_img2col_padding(bool second, T value);
void set_img2col_rpt(bool second, int64_t stride);

template <pto::SetFmatrixMode Mode> constexpr bool is_second = static_cast<int>(Mode) % 2;
}  // namespace __ptoasm

namespace pto {
template <TileType Space, class T, int Bytes, Layout Order, class Sides> struct ConvTile {
    using DType = T;
    using ShapeType = Sides;
    using TileDType = typename MemoryQualifier<Space, T>::type;
    static constexpr TileType Loc = Space;
    static constexpr Layout layout = Order;
    static constexpr int bufferSize = Bytes, totalDimCount = Sides::totalDimCount;
    static constexpr const int64_t (&staticShape)[6] = Sides::staticShape;
    using Matrix = __ptoasm::ConvMatrix<Space, T, Bytes, Order, totalDimCount, staticShape[0], staticShape[1],
                                        staticShape[2], staticShape[3], staticShape[4]>;

    ConvTile() = default;
    template <class... More> ConvTile(int64_t height, More...) : height_(height), matrix_(height * Sides::staticShape[3]) {}
    int64_t GetShape(int axis) const { return staticShape[axis] == DYNAMIC ? height_ : staticShape[axis]; }
    TileDType data() const { return (TileDType)__ptoasm::address(matrix_); }

#define __PTOASM_SETTING(Name, Type, member, start, also) \
    Type Get##Name() const { return member; } \
    void Set##Name(Type value) { member = value, also; } \
    Type member = start;
#define __PTOASM_FIXED_SETTING(Name, which, start) \
    __PTOASM_SETTING(Name, uint16_t, which##_, start, __ptoasm::note_setting(*this, __ptoasm::which, value))
#define __PTOASM_UNUSUAL_SETTING(Name, member, start) \
    __PTOASM_SETTING(Name, uint16_t, member, start, value == start ? void() : __ptoasm::refuse("`Set" #Name "`"))
    __PTOASM_FIXED_SETTING(FilterH, filter_h, 1) __PTOASM_FIXED_SETTING(FilterW, filter_w, 1)
    __PTOASM_FIXED_SETTING(StrideH, stride_h, 1) __PTOASM_FIXED_SETTING(StrideW, stride_w, 1)
    __PTOASM_FIXED_SETTING(DilationH, dilation_h, 1) __PTOASM_FIXED_SETTING(DilationW, dilation_w, 1)
    __PTOASM_FIXED_SETTING(ChannelSize, channels, 0)
    __PTOASM_SETTING(FmapH, uint16_t, map_h_, 0, 0) __PTOASM_SETTING(FmapW, uint16_t, map_w_, 0, 0)
    __PTOASM_SETTING(PadValue, T, padding_, 0, 0) __PTOASM_SETTING(DstStride, uint16_t, result_stride_, 0, 0)
    __PTOASM_SETTING(RepeatStride, uint16_t, repeat_stride_, 0, 0) __PTOASM_SETTING(RepeatMode, uint8_t, repeat_mode_, 0, 0)
    __PTOASM_UNUSUAL_SETTING(RepeatTime, repeats_, 1) __PTOASM_UNUSUAL_SETTING(Transpose, transposes_, 0)
    __PTOASM_UNUSUAL_SETTING(DstMposition, result_row_, 0)
    uint8_t GetPadList(int side) const { return margins_[side]; }
    void SetPadList(int side, uint8_t value) { margins_[side] = value; }
    void SetPadListArray(const uint8_t* values) {
        margins_[0] = values[0], margins_[1] = values[1], margins_[2] = values[2], margins_[3] = values[3];
    }

    uint8_t margins_[4] = {};
    int64_t height_ = 0;
    Matrix matrix_;
};

#define __PTOASM_REGISTER(NAME, setter, ...) \
    template <class Map, SetFmatrixMode Mode = SetFmatrixMode::FMATRIX_A_MANUAL, class... Events> \
    RecordEvent NAME(Map& map, Events&... events) { \
        __ptoasm::await(events...); \
        __ptoasm::setter(__ptoasm::is_second<Mode>, __VA_ARGS__); \
        return {}; \
    }
__PTOASM_REGISTER(SETFMATRIX, set_fmatrix, map.map_h_, map.map_w_, map.margins_[0], map.margins_[1], map.margins_[2], map.margins_[3])
__PTOASM_REGISTER(SET_IMG2COL_PADDING, set_img2col_padding, map.padding_)
__PTOASM_REGISTER(SET_IMG2COL_RPT, set_img2col_rpt, map.result_stride_)

template <class Left, class Map, SetFmatrixMode Mode = SetFmatrixMode::FMATRIX_A_MANUAL, class... Events>
RecordEvent TIMG2COL(Left& left, Map& map, uint16_t row = 0, uint16_t col = 0, Events&... events) {
    __ptoasm::await(events...);
    if constexpr (Mode <= SetFmatrixMode::FMATRIX_B_AUTO) {
        SETFMATRIX<Map, Mode>(map);
        SET_IMG2COL_RPT<Map, Mode>(map);
        SET_IMG2COL_PADDING<Map, Mode>(map);
    }
    __ptoasm::timg2col(left, map, row, col, __ptoasm::is_second<Mode>, map.filter_h_, map.filter_w_, map.stride_h_,
                       map.stride_w_, map.dilation_h_, map.dilation_w_, map.channels_);
    return {};
}
}  // namespace pto
