// Content hashes: the XXH64 algorithm with seed 0. They detect damage, not forgery.
#pragma once

#include <cstdint>
#include <string>

namespace sx {

std::uint64_t hash_bytes(const void* data, size_t size);
std::string to_hex(std::uint64_t hash);

}  // namespace sx
