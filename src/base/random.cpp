#include "base/random.h"

#include <sys/random.h>

#include <algorithm>
#include <random>

namespace npukit {

std::uint64_t random_id() {
  std::uint64_t id = 0;
  if (getrandom(&id, sizeof id, GRND_NONBLOCK) < 0) {  // Early in boot, or under a strict seccomp.
    std::random_device device;
    id = std::uniform_int_distribution<std::uint64_t>()(device);
  }
  return std::max<std::uint64_t>(id, 1);
}

}  // namespace npukit
