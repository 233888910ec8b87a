#include "plan/json.h"

#include <locale.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace sx {
namespace {

constexpr int kMaxDepth = 16, kMaxSymbolDepth = 128;
constexpr size_t kMaxValues = 4'000'000, kMaxKey = 15;

// The second half of a surrogate pair joins the first, which was written as if it stood alone.
void append_utf8(std::string& text, std::uint32_t character) {
  const size_t size = text.size();
  if (character >> 10 == 0x37 && size >= 3 && text[size - 3] == '\xED' &&
      (text[size - 2] & 0xF0) == 0xA0) {
    const std::uint32_t high = (text[size - 2] & 0x0F) << 6 | (text[size - 1] & 0x3F);
    character = 0x10000 + (high << 10 | (character & 0x3FF));
    text.resize(size - 3);
  }
  const int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  text += static_cast<char>((more ? 0xFF80 >> more : 0) | character >> 6 * more);
  for (int at = more - 1; at >= 0; --at)
    text += static_cast<char>(0x80 | (character >> 6 * at & 0x3F));
}

// Its escapes have been checked.
std::string unescaped(std::string_view raw) {
  constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
  std::string plain;
  for (size_t at = 0; at < raw.size(); ++at) {
    if (raw[at] != '\\') {
      plain += raw[at];
    } else if (raw[++at] != 'u') {
      plain += kMeanings[kLetters.find(raw[at])];
    } else {
      append_utf8(plain, std::stoul(std::string(raw.substr(at + 1, 4)), nullptr, 16));
      at += 4;
    }
  }
  return plain;
}

}  // namespace

class Json::Parser {
 public:
  Parser(std::string_view source, bool is_symbol) : source_(source), is_symbol_(is_symbol) {}

  Json document() {
    Json json = value(0, "");
    require(at_ == source_.size(), "text follows the end of the JSON at byte ", at_);
    json.strict_ = strict_;
    return json;
  }

 private:
  bool take(std::string_view token) {
    if (source_.substr(at_, token.size()) != token) return false;
    at_ += token.size();
    return true;
  }

  bool take_one_of(std::string_view characters) {
    if (at_ == source_.size() || characters.find(source_[at_]) == characters.npos) return false;
    ++at_;
    return true;
  }

  void skip(std::string_view characters) {
    while (take_one_of(characters)) continue;
  }

  void skip_space() { skip(" \t\r\n"); }

  void expect(bool found, const char* wanted) const {
    require(found, "expected ", wanted, " at byte ", at_, " of the JSON");
  }

  // A plan's escapes stay as written: its strings are names that are only compared and shown.
  std::string quoted() {
    expect(take("\""), "a string");
    const size_t begin = at_;
    while (!take("\"")) {
      require(at_ < source_.size(), "the JSON ends inside a string");
      if (take("\\u")) {
        for (int i = 0; i < 4; ++i) expect(take_one_of("0123456789abcdefABCDEF"), "a hex digit");
      } else if (take("\\")) {
        expect(take_one_of("\"\\/bfnrt"), "an escape");
      } else {
        expect(is_symbol_ || static_cast<unsigned char>(source_[at_]) >= ' ',
               "no control character");
        const auto is_special = [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; };
        at_ = std::find_if(source_.begin() + at_ + 1, source_.end(), is_special) - source_.begin();
      }
    }
    const std::string_view raw = source_.substr(begin, skipping_ ? 0 : at_ - 1 - begin);
    return is_symbol_ ? unescaped(raw) : std::string(raw);
  }

  void digits(const char* wanted) {
    expect(take_one_of("0123456789"), wanted);
    skip("0123456789");
  }

  double number() {
    static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
    const size_t begin = at_;
    if (take("Infinity") || take("-Infinity") || take("NaN")) {
      strict_ = false;
    } else {
      take("-");
      if (!take("0")) digits("a value");
      if (take(".")) digits("a digit");
      if (take_one_of("eE")) take_one_of("+-"), digits("a digit");
    }
    return strtod_l(std::string(source_.substr(begin, at_ - begin)).c_str(), nullptr, kPlain);
  }

  void members(Json& json, const char* close, int depth) {
    skip_space();
    if (take(close)) return;
    do {
      // An item takes its list's key for the sake of messages, if that costs no allocation.
      std::string key = json.key_.substr(0, kMaxKey);
      if (json.type_ == Type::object) {
        skip_space();
        key = quoted();
        skip_space();
        expect(take(":"), ":");
      }
      const bool skipped = is_symbol_ && key == "subgraphs";
      skipping_ += skipped;
      Json item = value(depth + 1, std::move(key));
      if (!skipping_) json.items_.push_back(std::move(item));
      skipping_ -= skipped;
    } while (take(","));
    expect(take(close), close);
  }

  Json value(int depth, std::string key) {
    const int deepest = is_symbol_ ? kMaxSymbolDepth : kMaxDepth;
    require(depth <= deepest, "the JSON nests deeper than ", deepest, " levels");
    require(skipping_ || ++values_ <= kMaxValues, "the JSON holds more than ", kMaxValues,
            " values");
    Json json;
    json.key_ = std::move(key);
    skip_space();
    if (take("[")) {
      json.type_ = Type::array;
      members(json, "]", depth);
    } else if (take("{")) {
      json.type_ = Type::object;
      members(json, "}", depth);
    } else if (source_.substr(at_, 1) == "\"") {
      json.type_ = Type::string;
      json.string_ = quoted();
    } else if (const bool holds = take("true"); holds || take("false")) {
      json.type_ = Type::flag;
      json.number_ = holds;
    } else if (!take("null")) {
      json.type_ = Type::number;
      json.number_ = number();
    }
    skip_space();
    return json;
  }

  std::string_view source_;
  bool is_symbol_;
  size_t at_ = 0, values_ = 0;
  int skipping_ = 0;
  bool strict_ = true;
};

Json Json::parse(std::string_view source) { return Parser(source, false).document(); }
Json Json::parse_symbol(std::string_view source) { return Parser(source, true).document(); }

void Json::check(bool holds, const char* wanted) const {
  require(holds, "field '", key_, "' is not ", wanted);
}

const Json& Json::operator[](const char* key) const {
  static const Json kAbsent;
  for (const Json& member : members()) {
    if (member.key_ == key) return member;
  }
  return kAbsent;
}

const std::vector<Json>& Json::members() const {
  check(null() || type_ == Type::object, "an object");
  return items_;
}

const std::vector<Json>& Json::items() const {
  check(null() || type_ == Type::array, "a list");
  return items_;
}

const std::string& Json::string() const {
  check(type_ == Type::string, "a string");
  return string_;
}

float Json::real() const {
  if (type_ == Type::number) return static_cast<float>(number_);
  check(string_ == "inf" || string_ == "-inf" || string_ == "nan", "a number");
  return std::strtof(string_.c_str(), nullptr);
}

i64 Json::integer(i64 low, i64 high) const {
  require(type_ == Type::number && number_ == std::floor(number_) &&
              number_ >= static_cast<double>(low) && number_ <= static_cast<double>(high),
          "field '", key_, "' is not an integer from ", low, " to ", high);
  return static_cast<i64>(number_);
}

Dims Json::integers(i64 low, i64 high) const {
  Dims result;
  for (const Json& item : items()) result.push_back(item.integer(low, high));
  return result;
}

bool Json::flag() const {
  check(null() || type_ == Type::flag, "true or false");
  return number_ != 0;
}

}  // namespace sx
