// Says what a failure to use the directory means to an operator. It goes by the failure's message,
// which is all that is left of it after sentinels, shards and the pool have passed it on.
#pragma once

#include <cstdint>
#include <string_view>

namespace npukit::store::directory {

enum class Trouble : std::uint8_t {
  NoAnswer,
  OtherService,
  Server,  // It is a directory, and does not work.
  Login,
  NoSecret,
  Tls,
  Settings,
  Listening,  // This host cannot serve its peers.
};

// Neither text names a host, an address or a path.
struct Diagnosis {
  Trouble trouble;
  const char* problem;
  const char* remedy;
};

// Failures of one kind get the same object.
const Diagnosis& diagnosis_of(std::string_view message);

}  // namespace npukit::store::directory
