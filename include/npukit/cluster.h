// The store beyond one host's memory: the agent that joins a pool to a cluster and to a disk, and
// what clients can learn about both.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace npukit {

enum class Tier : std::uint8_t { Memory, Disk };

// Paths of PEM files. TLS is on when there is a certificate, and then both ends must show one that
// the authority signed.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
  std::string key_password;  // A file that holds it. Optional.
  std::string revocations;   // Optional.
};

}  // namespace npukit
