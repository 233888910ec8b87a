#include "plan/json.h"

#include <locale.h>

#include <cmath>
#include <cstdlib>

namespace sx {
namespace {

constexpr int kMaxDepth = 16;
constexpr size_t kMaxValues = 4'000'000;

}  // namespace

class Json::Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) {}

  Json document() {
    Json json = value(0);
    require(at_ == source_.size(), "text follows the end of the JSON at byte ", at_);
    return json;
  }

 private:
  bool take(std::string_view token) {
    if (source_.substr(at_, token.size()) != token) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    require(take(token), "expected ", token, " at byte ", at_, " of the JSON");
  }

  // Escapes stay as written: strings here are names that are only compared and shown.
  std::string quoted() {
    expect("\"");
    const size_t begin = at_;
    while (at_ < source_.size() && source_[at_] != '"') at_ += source_[at_] == '\\' ? 2 : 1;
    require(at_ < source_.size(), "the JSON ends inside a string");
    return std::string(source_.substr(begin, at_++ - begin));
  }

  double number() {
    static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
    const std::string token(source_.substr(at_, 32));
    char* end = nullptr;
    const double result = strtod_l(token.c_str(), &end, kPlain);
    require(end != token.c_str(), "expected a value at byte ", at_, " of the JSON");
    at_ += end - token.c_str();
    return result;
  }

  void members(Json& json, std::string_view close, int depth) {
    if (take(close)) return;
    do {
      std::string key;
      if (json.kind_ == Kind::object) {
        key = quoted();
        expect(":");
      }
      json.items_.push_back(value(depth + 1));
      json.items_.back().key_ = std::move(key);
    } while (take(","));
    expect(close);
  }

  Json value(int depth) {
    require(depth <= kMaxDepth, "the JSON nests deeper than ", kMaxDepth, " levels");
    require(++values_ <= kMaxValues, "the JSON holds more than ", kMaxValues, " values");
    Json json;
    if (take("null")) return json;
    if (take("[")) {
      json.kind_ = Kind::array;
      members(json, "]", depth);
    } else if (take("{")) {
      json.kind_ = Kind::object;
      members(json, "}", depth);
    } else if (source_.substr(at_, 1) == "\"") {
      json.kind_ = Kind::string;
      json.string_ = quoted();
    } else {
      json.kind_ = Kind::number;
      json.number_ = take("true") ? 1 : take("false") ? 0 : number();
    }
    return json;
  }

  std::string_view source_;
  size_t at_ = 0, values_ = 0;
};

Json Json::parse(std::string_view source) { return Parser(source).document(); }

const Json& Json::operator[](const char* key) const {
  static const Json kAbsent;
  require(null() || kind_ == Kind::object, "expected an object that holds '", key, "'");
  for (const Json& item : items_) {
    if (item.key_ == key) return item;
  }
  return kAbsent;
}

const std::vector<Json>& Json::items() const {
  require(null() || kind_ == Kind::array, "field '", key_, "' is not a list");
  return items_;
}

const std::string& Json::string() const {
  require(kind_ == Kind::string, "field '", key_, "' is missing or not a string");
  return string_;
}

float Json::real() const {
  require(kind_ == Kind::number, "field '", key_, "' is missing or not a number");
  return static_cast<float>(number_);
}

i64 Json::integer(i64 low, i64 high) const {
  require(kind_ == Kind::number && number_ == std::floor(number_) &&
              number_ >= static_cast<double>(low) && number_ <= static_cast<double>(high),
          "field '", key_, "' is not an integer from ", low, " to ", high);
  return static_cast<i64>(number_);
}

Dims Json::integers(i64 low, i64 high) const {
  Dims result;
  for (const Json& item : items()) result.push_back(item.integer(low, high));
  return result;
}

}  // namespace sx
