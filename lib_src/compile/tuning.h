// The measured best algorithm for each layer, which Python loads from the tuning file.
#pragma once

#include <string>

namespace sx {

void set_tuned_algorithm(const std::string& layer, const std::string& algorithm);
std::string tuned_algorithm(const std::string& layer);  // empty where none was measured

}  // namespace sx
