// MXNet's params files, which are untrusted (docs/deployment.md): its own format, and 2.0's npz.
#pragma once

#include <map>
#include <string_view>

#include "plan/tensor.h"

namespace sx {

constexpr i64 kMaxParamsBytes = i64{32} << 30;

struct SavedArray {
  Dims dims;
  int dtype = 0;
  std::string_view bytes;  // within the file, and perhaps unaligned
  std::string obstacle;    // why only MXNet can read it, as in "is sparse"; else empty
  std::optional<std::uint32_t> checksum;
  std::string_view checked;  // what the checksum covers

  bool matches_checksum() const;
};

// Refuses another kind of file by its first bytes.
void check_params_start(std::string_view start);

// By name, less "arg:" and "aux:". Only headers are read, however large the arrays are.
std::map<std::string, SavedArray> read_params(std::string_view file);

}  // namespace sx
