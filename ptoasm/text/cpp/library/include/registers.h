// The vector registers of a5. The operations on them are declared from the table of micro operations.

namespace __ptoasm {
// The member by which the reader knows a register.
template <int Bytes> struct Lanes { char bytes[Bytes]; };
bool vector_scope();
}
#undef __VEC_SCOPE__
#define __VEC_SCOPE__ if (__ptoasm::vector_scope())

struct vector_bool { __ptoasm::Lanes<32> lanes_; };
struct vector_align { __ptoasm::Lanes<32> lanes_; };

namespace pto {
template <class T> struct RegTensor { __ptoasm::Lanes<256> lanes_; };
using MaskReg = vector_bool;
using UnalignReg = vector_align;
template <class T> struct TypeGet { using type = RegTensor<T>; };
}  // namespace pto

#define __PTOASM_REGISTER(name, T) using vector_##name = pto::RegTensor<T>;
__PTOASM_REGISTER(f32, float) __PTOASM_REGISTER(f16, half) __PTOASM_REGISTER(bf16, bfloat16_t)
__PTOASM_REGISTER(s8, int8_t) __PTOASM_REGISTER(s16, int16_t) __PTOASM_REGISTER(s32, int32_t) __PTOASM_REGISTER(s64, int64_t)
__PTOASM_REGISTER(u8, uint8_t) __PTOASM_REGISTER(u16, uint16_t) __PTOASM_REGISTER(u32, uint32_t) __PTOASM_REGISTER(u64, uint64_t)
__PTOASM_REGISTER(f8e4m3, float8_e4m3_t) __PTOASM_REGISTER(f8e5m2, float8_e5m2_t) __PTOASM_REGISTER(f8e8m0, float8_e8m0_t)
__PTOASM_REGISTER(hif8, hifloat8_t) __PTOASM_REGISTER(f4e2m1x2, float4_e2m1x2_t) __PTOASM_REGISTER(f4e1m2x2, float4_e1m2x2_t)

template <class... Mode> vector_bool plt_b8(uint32_t& count, Mode...);
template <class... Mode> vector_bool plt_b16(uint32_t& count, Mode...);
template <class... Mode> vector_bool plt_b32(uint32_t& count, Mode...);

namespace pto {
template <class T> MaskReg CreatePredicate(uint32_t& count) {
    if constexpr (sizeof(T) == 1) return plt_b8(count);
    else if constexpr (sizeof(T) == 2) return plt_b16(count);
    else return plt_b32(count);
}
}  // namespace pto
