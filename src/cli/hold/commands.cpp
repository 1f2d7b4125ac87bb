#include "cli/parts.h"

namespace npukit::cli {

void declare_hold(Command /*program*/) {}

}  // namespace npukit::cli
