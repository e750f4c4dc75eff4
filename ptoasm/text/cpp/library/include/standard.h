// The part of the C and C++ standard libraries that kernels use. A function without a body is one that the reader
// knows by its name, or that only host code may call.

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long;
using size_t = unsigned long;
using ssize_t = long;
using ptrdiff_t = long;
using intptr_t = long;
using uintptr_t = unsigned long;

#define NULL __null
#define CHAR_BIT 8
#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX __INT64_MAX__
#define UINT64_MAX __UINT64_MAX__
#define INT_MIN INT32_MIN
#define INT_MAX INT32_MAX
#define UINT_MAX UINT32_MAX
#define SIZE_MAX UINT64_MAX
#define INT64_C(n) n##L
#define UINT32_C(n) n##U
#define UINT64_C(n) n##UL
#define FLT_MIN __FLT_MIN__
#define FLT_MAX __FLT_MAX__
#define FLT_EPSILON __FLT_EPSILON__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define offsetof(type, member) __builtin_offsetof(type, member)
#define assert(...) __ptoasm::require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

namespace __ptoasm {
void require(bool condition, const char* message);
}

struct FILE;
extern FILE *stdout, *stderr;
int printf(const char* format, ...);
int fprintf(FILE* file, const char* format, ...);
void abort();

#define __PTOASM_MATHS(name, ...) \
    float name(float __VA_OPT__(, float)); \
    float name##f(float __VA_OPT__(, float)); \
    double name(double __VA_OPT__(, double)); \
    namespace std { using ::name; using ::name##f; }
__PTOASM_MATHS(sqrt) __PTOASM_MATHS(exp) __PTOASM_MATHS(log) __PTOASM_MATHS(fabs)
__PTOASM_MATHS(fmin, 2) __PTOASM_MATHS(fmax, 2) __PTOASM_MATHS(fmod, 2)
template <class T> requires(__is_integral(T)) double sqrt(T value) { return sqrt(static_cast<double>(value)); }
template <class T> T abs(T value);

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t, ::printf, ::fprintf, ::abort, ::abs, ::sqrt;
using nullptr_t = decltype(nullptr);

template <class T, T V> struct integral_constant {
    using value_type = T;
    using type = integral_constant;
    static constexpr T value = V;
    constexpr operator T() const { return V; }
    constexpr T operator()() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

#define __PTOASM_TEST(name) \
    template <class T> struct name : bool_constant<__##name(T)> {}; \
    template <class T> constexpr bool name##_v = __##name(T);
#define __PTOASM_RELATION(name) \
    template <class T, class U> struct name : bool_constant<__##name(T, U)> {}; \
    template <class T, class U> constexpr bool name##_v = __##name(T, U);
#define __PTOASM_TRANSFORM(name, builtin) \
    template <class T> struct name { using type = builtin(T); }; \
    template <class T> using name##_t = typename name<T>::type;
__PTOASM_TEST(is_integral) __PTOASM_TEST(is_floating_point) __PTOASM_TEST(is_arithmetic) __PTOASM_TEST(is_signed)
__PTOASM_TEST(is_unsigned) __PTOASM_TEST(is_pointer) __PTOASM_TEST(is_void) __PTOASM_TEST(is_enum)
__PTOASM_TEST(is_class) __PTOASM_TEST(is_const) __PTOASM_TEST(is_reference) __PTOASM_TEST(is_array)
__PTOASM_TEST(is_standard_layout) __PTOASM_TEST(is_trivially_copyable) __PTOASM_TEST(is_trivial)
__PTOASM_RELATION(is_same) __PTOASM_RELATION(is_base_of) __PTOASM_RELATION(is_convertible)
__PTOASM_TRANSFORM(remove_cv, __remove_cv) __PTOASM_TRANSFORM(remove_const, __remove_const)
__PTOASM_TRANSFORM(remove_reference, __remove_reference_t) __PTOASM_TRANSFORM(remove_cvref, __remove_cvref)
__PTOASM_TRANSFORM(remove_pointer, __remove_pointer) __PTOASM_TRANSFORM(remove_extent, __remove_extent)
__PTOASM_TRANSFORM(decay, __decay) __PTOASM_TRANSFORM(add_pointer, __add_pointer)
__PTOASM_TRANSFORM(make_signed, __make_signed) __PTOASM_TRANSFORM(make_unsigned, __make_unsigned)
__PTOASM_TRANSFORM(underlying_type, __underlying_type)

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool If, class T = void> using enable_if_t = typename enable_if<If, T>::type;
template <bool, class Then, class Else> struct conditional { using type = Then; };
template <class Then, class Else> struct conditional<false, Then, Else> { using type = Else; };
template <bool If, class Then, class Else> using conditional_t = typename conditional<If, Then, Else>::type;
template <class...> using void_t = void;
template <class... T> struct conjunction : bool_constant<(T::value && ...)> {};
template <class... T> struct disjunction : bool_constant<(T::value || ...)> {};
template <class... T> constexpr bool conjunction_v = conjunction<T...>::value;
template <class... T> constexpr bool disjunction_v = disjunction<T...>::value;

template <class T> T&& declval();
template <class T, class U> using common_type_t = decay_t<decltype(true ? declval<T>() : declval<U>())>;
template <class T> constexpr remove_reference_t<T>&& move(T&& value) { return static_cast<remove_reference_t<T>&&>(value); }
template <class T> constexpr T&& forward(remove_reference_t<T>& value) { return static_cast<T&&>(value); }
template <class T> constexpr void swap(T& a, T& b) { T first = a; a = b; b = first; }
template <class To, class From> constexpr To bit_cast(const From& value) { return __builtin_bit_cast(To, value); }
template <class T> constexpr T min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr T max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr T clamp(const T& value, const T& low, const T& high) { return std::min(std::max(value, low), high); }

template <class T, T... I> struct integer_sequence { static constexpr size_t size() { return sizeof...(I); } };
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <class T, T N> using make_integer_sequence = __make_integer_seq<integer_sequence, T, N>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;

template <class A, class B> struct pair { A first; B second; };
template <class A, class B> constexpr pair<A, B> make_pair(A first, B second) { return {first, second}; }

template <class T, size_t N> struct array {
    using value_type = T;
    T items[N];
    constexpr T& operator[](size_t at) { return items[at]; }
    constexpr const T& operator[](size_t at) const { return items[at]; }
    constexpr T* data() { return items; }
    constexpr T* begin() { return items; }
    constexpr T* end() { return items + N; }
    constexpr const T* begin() const { return items; }
    constexpr const T* end() const { return items + N; }
    constexpr size_t size() const { return N; }
    constexpr void fill(const T& value) { for (size_t at = 0; at < N; ++at) items[at] = value; }
};

template <class T> struct numeric_limits {
    static constexpr bool is_signed = T(-1) < T(0), is_integer = true;
    static constexpr T max() { return static_cast<T>(~0UL >> (64 - 8 * sizeof(T) + is_signed)); }
    static constexpr T min() { return static_cast<T>(~max()); }
    static constexpr T lowest() { return min(); }
    static constexpr T infinity() { return 0; }
};
#define __PTOASM_FLOAT_LIMITS(T, least, most, step) \
    template <> struct numeric_limits<T> { \
        static constexpr bool is_signed = true, is_integer = false; \
        static constexpr T min() { return least; } \
        static constexpr T max() { return most; } \
        static constexpr T lowest() { return -most; } \
        static constexpr T epsilon() { return step; } \
        static constexpr T infinity() { return INFINITY; } \
        static constexpr T quiet_NaN() { return NAN; } \
    };
__PTOASM_FLOAT_LIMITS(_Float16, 0x1p-14, 65504.0, 0x1p-10)
__PTOASM_FLOAT_LIMITS(float, __FLT_MIN__, __FLT_MAX__, __FLT_EPSILON__)
__PTOASM_FLOAT_LIMITS(double, __DBL_MIN__, __DBL_MAX__, __DBL_EPSILON__)

struct ostream { template <class T> ostream& operator<<(const T&); };
extern ostream cout, cerr;
constexpr char endl = '\n';
}  // namespace std
