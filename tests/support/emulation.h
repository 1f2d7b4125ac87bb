// Whether the tests run under QEMU, as in `./run test arm`.
#pragma once

#include "base/environment.h"

namespace npukit::test {

inline bool is_emulated() { return environment_flag("NPUKIT_TEST_EMULATED"); }

}  // namespace npukit::test
