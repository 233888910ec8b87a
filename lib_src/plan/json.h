// The JSON that plans are written in. A library would be a second build requirement for users.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "platform/error.h"

namespace sx {

// Accessors check the type and range, so callers may treat a document as untrusted.
class Json {
 public:
  static Json parse(std::string_view source);

  bool null() const { return kind_ == Kind::null; }
  const Json& operator[](const char* key) const;  // null where the key is absent
  const std::vector<Json>& items() const;         // empty for null
  const std::string& string() const;
  float real() const;
  i64 integer(i64 low = -kLimit, i64 high = kLimit) const;
  Dims integers(i64 low = -kLimit, i64 high = kLimit) const;
  bool flag() const { return !null() && integer(0, 1); }

  static constexpr i64 kLimit = 0x7fffffff;

 private:
  enum class Kind { null, number, string, array, object };
  class Parser;

  Kind kind_ = Kind::null;
  double number_ = 0;
  std::string string_, key_;
  std::vector<Json> items_;
};

}  // namespace sx
