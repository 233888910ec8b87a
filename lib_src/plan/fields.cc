#include "plan/fields.h"

#include <algorithm>

namespace sx {

const Json& Fields::optional(const char* key) {
  asked_.push_back(key);
  return (*object_)[key];
}

const Json& Fields::required(const char* key) {
  const Json& json = optional(key);
  require(!json.null(), "field '", key, "' is missing");
  return json;
}

void Fields::finish() const {
  for (const Json& member : object_->members()) {
    const auto known = std::find(asked_.begin(), asked_.end(), member.key());
    require(known != asked_.end(), "this release has no field '", member.key(), "'");
    require(&(*object_)[*known] == &member, "field '", member.key(), "' is given twice");
  }
}

size_t Fields::position(const Json& json, const Names& names) {
  const auto found = std::find(names.begin(), names.end(), json.string());
  require(found != names.end(), "this release has no ", json.key(), " '", json.string(), "'");
  return found - names.begin();
}

std::string Fields::one_of(const Names& names) {
  std::string list = R"(["choice")";
  for (const char* name : names) list += text(",\"", name, '"');
  return list + "]";
}

}  // namespace sx
