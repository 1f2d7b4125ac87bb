#include "cli/parts.h"

namespace npukit::cli {

void declare_profile(Command /*program*/) {}

}  // namespace npukit::cli
