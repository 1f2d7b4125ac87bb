// libFuzzer's way into the target that the build names.
#include <cstdint>

#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  npukit::fuzz::NPUKIT_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
