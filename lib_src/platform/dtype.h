// What a tensor's elements are.
#pragma once

#include <cstdint>
#include <type_traits>

namespace sx {

// MXNet's codes.
enum DType : int {
  kFloat32 = 0,
  kFloat64 = 1,
  kFloat16 = 2,
  kUint8 = 3,
  kInt32 = 4,
  kInt8 = 5,
  kInt64 = 6,
  kBool = 7
};

// An element q stands for the number scale * (q - zero_point).
struct Type {
  DType dtype = kFloat32;
  float scale = 1;
  int zero_point = 0;

  bool operator==(const Type& other) const {
    return dtype == other.dtype && scale == other.scale && zero_point == other.zero_point;
  }
  bool operator!=(const Type& other) const { return !(*this == other); }
};

inline const char* dtype_name(int dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "float16", "uint8",
                                    "int32",   "int8",    "int64",   "bool"};
  return dtype >= 0 && dtype < 8 ? kNames[dtype] : "an unknown dtype";
}

// In bytes; 0 for a code that we do not know.
constexpr std::int64_t size_of(int dtype) {
  constexpr std::int64_t kSizes[] = {4, 8, 2, 1, 4, 1, 8, 1};
  return dtype >= 0 && dtype < 8 ? kSizes[dtype] : 0;
}

// Whether elements of `dtype` may be addressed as T. Any may be as bytes, and a bool is 0 or 1.
template <class T>
constexpr bool holds(DType dtype) {
  if (std::is_same_v<T, float>) return dtype == kFloat32;
  if (std::is_same_v<T, std::int32_t>) return dtype == kInt32;
  if (std::is_same_v<T, std::int64_t>) return dtype == kInt64;
  if (std::is_same_v<T, std::int8_t>) return dtype == kInt8;
  if (std::is_same_v<T, std::uint8_t>) return dtype == kUint8 || dtype == kBool;
  if (std::is_same_v<T, bool>) return dtype == kBool;
  return std::is_same_v<T, char> || std::is_void_v<T>;
}

}  // namespace sx
