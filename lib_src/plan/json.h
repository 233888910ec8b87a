// The JSON of plans and symbols. A library would be a second build requirement for users.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "platform/error.h"

namespace sx {

// Accessors check the type and range, so callers may treat a document as untrusted.
class Json {
 public:
  // Also takes the bare Infinity and NaN of format 1, and then says that it is not `strict`.
  static Json parse(std::string_view source);
  // As MXNet writes a symbol: strings may hold any byte, and their escapes are decoded. Subgraphs,
  // which are most of the file, are checked but read as null.
  static Json parse_symbol(std::string_view source);

  bool strict() const { return strict_; }  // of a whole document
  bool null() const { return type_ == Type::null; }
  const std::string& key() const { return key_; }  // of a member, or of the list that holds an item
  const Json& operator[](const char* key) const;   // null where the key is absent
  const std::vector<Json>& members() const;        // empty for null
  const std::vector<Json>& items() const;          // empty for null
  const std::string& string() const;
  float real() const;  // a number, "inf", "-inf" or "nan"
  i64 integer(i64 low = -kLimit, i64 high = kLimit) const;
  Dims integers(i64 low = -kLimit, i64 high = kLimit) const;
  bool flag() const;  // false for null

  static constexpr i64 kLimit = 0x7fffffff;

 private:
  enum class Type : char { null, flag, number, string, array, object };
  class Parser;

  void check(bool holds, const char* wanted) const;

  Type type_ = Type::null;
  bool strict_ = true;
  double number_ = 0;
  std::string string_, key_;
  std::vector<Json> items_;
};

}  // namespace sx
