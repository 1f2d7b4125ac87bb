#include "cli/parts.h"

namespace npukit::cli {

void declare_bind(Command /*program*/) {}

}  // namespace npukit::cli
