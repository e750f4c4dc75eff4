// Each case is a function of `n`. The list before it is what g++ makes of it for n = 0, 1, 2, 3, 4, 5.
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#ifndef CASE
// The last result is that for a constant 3, which the reader works out by itself.
#define CASE(name) \
    AICORE int64_t name##_of(int n); \
    __global__ AICORE void name(__gm__ int64_t* out, int count) { \
        for (int n = 0; n < count; ++n) out[n] = name##_of(n); \
        out[6] = name##_of(3); \
    } \
    AICORE int64_t name##_of(int n)
#endif

// gives 253126 254127 254872 -127 874 1875
CASE(narrow_integers_wrap) {
    uint8_t byte = 250 + n;
    byte += 3;
    int8_t small = 126;
    small += n;
    return byte * 1000 + small;
}

// gives 1714294 714294 3710000 2000000 1000000 0
CASE(unsigned_arithmetic) {
    uint32_t below = n - 2u;
    uint64_t huge = uint64_t(n) - 3;
    return below / 1000000 + (huge > 5) * 10000 + (huge >> 61) * 100000 + (~below & 3) * 1000000;
}

// gives -112 -101 -11 0 10 101
CASE(signed_division_truncates) { return (n - 3) / 2 * 100 + (n - 3) % 2 * 10 + ((n - 3) >> 1); }

// gives 802 1010 115 320 525 628
CASE(floats) {
    float x = n * 0.75f - 1;
    x *= 2.5f;
    return int(x) * 100 + int(std::sqrt(float(n)) * 10) + (x < 0.5f ? 1000 : 0) + int(std::fabs(x));
}

// gives -9999 601111 301111 201111 151000 121000
CASE(short_circuits) {
    int calls = 0;
    bool divides = n != 0 && 6 % n == 0 && ++calls;
    bool either = n == 0 || (calls += 10) > 10;
    return calls * 100 + divides * 10 + either + (n ? 60 / n : -1) * 10000;
}

// gives 4201 6312 8423 10534 12645 14756
CASE(increments) {
    int a = n, b = a++, c = ++a;
    int d = a-- * 2;
    return a + b * 10 + c * 100 + d * 1000;
}

// gives 7 202 44 88 40 -352
CASE(early_returns) {
    if (n == 0) return 7;
    int sum = 1;
    if (n > 1) {
        if (n == 4) return 40;
        sum += 10;
    } else {
        sum += 100;
    }
    for (int i = 0; i < 5; ++i) {
        if (i == n) return sum;
        sum *= 2;
    }
    return -sum;
}

// gives 0 5 4 18 17 44
CASE(breaks_and_continues) {
    int sum = 0;
    for (int i = 0;; i++) {
        if (i % 2) continue;
        for (int j = 0; j < 9; ++j) {
            if (j > i) break;
            if (j == n) continue;
            sum += j + 1;
        }
        if (i >= n) break;
    }
    return sum;
}

// gives 46000000 33102101 42102203 32208306 42208410 31318515
CASE(counted_loops) {
    int sum = 0, bound = n;
    for (int i = n; i >= 0; --i) sum += i;
    for (unsigned i = n; i > 0; i--) sum += 100;
    for (int i = 1, twice = 2; i <= n; i += 2, twice += 4) sum += 1000 * twice;
    for (int i = 0; i < bound; ++i) bound -= 1, sum += 100000;
    for (int i = 0; i < 6; ++i) i += n, sum += 1000000;
    for (uint8_t i = 253 + n % 2; i != 1; ++i) sum += 10000000;
    return sum;
}

// gives 10 611 1222 1833 2434 3035
CASE(other_loops) {
    int steps = 0, left = n;
    while (left--) steps++;
    do {
        steps += 10;
        if (steps > 32) break;
    } while (steps < 10 * n);
    int values[] = {1, 2, 3};
    for (int& value : values) value *= n;
    for (auto value : values) steps += 100 * value;
    return steps;
}

// gives 11 10 100 6100 4 10005
CASE(switches) {
    int sum = 0;
    switch (n) {
        case 0: sum += 1;
        case 1: sum += 10; break;
        default: sum += 100;
        case 4: { if (sum) break; return 4; }
        case 5: sum = 5;
    }
    if (int twice = 2 * n; twice > 4) sum += 1000 * twice;
    return sum;
}

// gives 8100003 15003 8110053 8110003 210003 8120003
CASE(arrays) {
    int table[2][3] = {{1, 2, 3}, {4}}, counts[4] = {};
    table[n % 2][n % 3] += 50;
    for (int i = 0; i <= n; ++i) counts[i * 3 % 4]++;
    std::array<int, 3> three = {7, 8, 9};
    three[n % 3] = 0;
    return table[0][2] + table[1][1] * 100 + counts[3] * 10000 + counts[n % 4] * 100000 + three[1] * 1000000;
}

// gives 1081 12027 23081 3034027 3001081 3012027
CASE(pointers) {
    int a = 1, b = 2, row[4] = {10, 20, 30, 40};
    int* chosen = n % 2 ? &a : &b;
    *chosen += 5;
    int* walker = row;
    for (int i = 0; i < n % 4; ++i) walker++;
    int* maybe = nullptr;
    if (n > 2) maybe = &row[1];
    int& larger = a > b ? a : b;
    larger += 1;
    return a + b * 10 + *walker * 100 + (walker - row) * 10000 + (maybe ? maybe[1] : 0) * 100000;
}

struct Span2 {
    int start = 1, length;
    AICORE int end() const { return start + length; }
    AICORE Span2& grow(int by) { length += by; return *this; }
    AICORE Span2 operator+(const Span2& other) const { return {start + other.start, length + other.length}; }
};
AICORE Span2 clip(Span2 span, int most) {
    if (span.length > most) return {span.start, most};
    span.start = 0;
    return span;
}
// gives 10801 60602 30933 80934 50935 100936
CASE(structs) {
    Span2 a{.length = n}, copy = a, both[2] = {{2, 3}, a};
    a.grow(1).grow(n);
    both[n % 2].length += 4;
    auto [start, length] = clip(a + both[0], 9);
    return copy.end() + start * 10 + length * 100 + both[1].end() * 10000;
}

template <class T> struct Counter {
    T total = 5;
    AICORE void add(T by) { total += by; }
};
template <int Scale> struct Scaled : Counter<int> {
    int& calls;
    AICORE Scaled(int& calls, int first = Scale) : calls(calls) { this->add(first); }
    AICORE operator int() const { return ++calls, this->total * Scale; }
};
// gives 241 272 303 334 365 396
CASE(classes) {
    int calls = n;
    Scaled<3> scaled(calls);
    scaled.add(n);
    const int value = scaled;
    return value * 10 + calls;
}

struct Logger {
    int* log;
    int digit;
    AICORE ~Logger() { *log = *log * 10 + digit; }
};
AICORE void leave(int n, int& log) {
    Logger outer{&log, 1};
    if (n == 0) return;
    for (int i = 0; i < 2; ++i) {
        Logger inner{&log, 2};
        if (n == 1) break;
        if (n == 2) return;
    }
    Logger last{&log, 3};
}
// gives 1 231 21 2231 2231 2231
CASE(destructors) {
    int log = 0;
    leave(n, log);
    return log;
}

template <class F> AICORE void twice(F&& f) { f(1), f(2); }
// gives 200 403 606 809 1012 1215
CASE(lambdas) {
    int sum = 0, factor = n;
    auto by_copy = [=](auto x) { return x * factor; };
    factor = 100;
    twice([&, extra = n + 1](int x) { sum += by_copy(x) + factor * extra; });
    return sum;
}

template <class... T> AICORE int total(T... values) { return (0 + ... + values); }
template <size_t... I> AICORE int weighted(int n, std::index_sequence<I...>) { return total((int(I) * n)...); }
constexpr int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
constexpr int kPrimes[] = {2, 3, 5, 7, 11, 13};
// gives 4022400 4032406 4052412 4072418 4112424 4132430
CASE(templates) {
    int four = 4;
    if constexpr (sizeof(int) == 4) four += kPrimes[n] - kPrimes[n];
    return weighted(n, std::make_index_sequence<4>{}) + factorial(4) * 100 + kPrimes[n] * 10000 + four * 1000000;
}

AICORE int ticket() {
    static int next = 0;
    return next++ % 2;
}
// gives 1 101 201 301 401 501
CASE(statics) { return ticket() * 10 + ticket() + n * 100; }

// gives -12600000000 -12587383744 -12587283616 -12487283552 -12387183488 -12287183456
CASE(bits_of_floats) {
    union { float number; uint32_t bits; } both;
    both.number = n;
    float half_of = n * 0.5f;
    return both.bits / 65536 + (*reinterpret_cast<int32_t*>(&half_of) >> 23) * 100000L +
           (std::numeric_limits<int8_t>::min() + std::max(n, 2)) * 100000000L;
}

// gives 0 1 1 2 2 3
CASE(steps_of_loops_that_never_start) {
    int trips = 0, chunk = n < 2 ? n : 2;
    for (int i = 0; i < n; i += chunk) ++trips;
    for (int i = 9; i < n; i += n - 9) trips += 100;
    for (int i = -1; i > n; i -= -n) trips += 1000;
    return trips;
}
