#include "plan/artifact.h"

#include <cstring>

#include "platform/hash.h"

namespace sx {
namespace {

constexpr std::uint32_t kFormat = 1;

struct Header {
  char magic[12];
  std::uint32_t format;
  std::uint64_t payload_bytes;
  char digest[16];
  char reserved[24];
};

bool all_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == bytes.npos; }

}  // namespace

std::string_view open_artifact(const Array& array, std::string_view digest) {
  require(array.dtype == kFloat32, "the frozen parameter was cast to ", dtype_name(array.dtype),
          "; it holds raw bytes and must stay float32");
  const std::string_view bytes(static_cast<const char*>(array.data), array.size() * 4);
  Header header;
  require(bytes.size() >= sizeof header, "the frozen parameter is truncated");
  std::memcpy(&header, bytes.data(), sizeof header);
  require(std::memcmp(header.magic, "SUBGRAPH_EXT", sizeof header.magic) == 0,
          "the frozen parameter is damaged or was never loaded: it has no header");
  require(header.format <= kFormat, "the frozen parameter has format ", header.format,
          ", newer than this release's ", kFormat, "; upgrade subgraph_ext");
  require(header.format == kFormat && all_zero({header.reserved, sizeof header.reserved}),
          "the frozen parameter's header is damaged");
  const std::string_view rest = bytes.substr(sizeof header);
  require(header.payload_bytes <= rest.size(), "the frozen parameter is truncated: it holds ",
          rest.size(), " of ", header.payload_bytes, " bytes");
  require(rest.size() - header.payload_bytes < 4 && all_zero(rest.substr(header.payload_bytes)),
          "the frozen parameter is damaged: data follows its end");
  const std::string_view payload = rest.substr(0, header.payload_bytes);
  const std::string_view own_digest(header.digest, sizeof header.digest);
  if (own_digest != digest) {
    require(own_digest == to_hex(hash_bytes(payload.data(), payload.size())),
            "the frozen parameter's header is damaged");
    fail("the frozen parameter belongs to another model: the symbol expects ", digest,
         " and the params hold ", own_digest);
  }
  return payload;
}

std::string_view verify_artifact(const Array& array, std::string_view digest) {
  const std::string_view payload = open_artifact(array, digest);
  require(to_hex(hash_bytes(payload.data(), payload.size())) == digest,
          "the frozen parameter is damaged: its content does not match its hash");
  return payload;
}

}  // namespace sx
