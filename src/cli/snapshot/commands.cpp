#include "cli/parts.h"

namespace npukit::cli {

void declare_snapshot(Command /*program*/) {}

}  // namespace npukit::cli
