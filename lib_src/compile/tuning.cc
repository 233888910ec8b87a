#include "compile/tuning.h"

#include <map>
#include <mutex>

namespace sx {
namespace {

std::mutex mutex;
auto* const algorithms = new std::map<std::string, std::string>;  // outlives static objects

}  // namespace

void set_tuned_algorithm(const std::string& layer, const std::string& algorithm) {
  const std::lock_guard<std::mutex> lock(mutex);
  (*algorithms)[layer] = algorithm;
}

std::string tuned_algorithm(const std::string& layer) {
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = algorithms->find(layer);
  return found == algorithms->end() ? "" : found->second;
}

}  // namespace sx
