#include "cli/parts.h"

namespace npukit::cli {

void declare_doctor(Command /*program*/) {}

}  // namespace npukit::cli
