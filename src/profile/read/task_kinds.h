// Telling from its texts what a device task does.
#pragma once

#include <string_view>

namespace npukit::profile {

enum class Role {
  Compute,
  Communication,
  // Runs a collective that usually has a row of its own, and must not count twice.
  CollectiveKernel,
};

// These two go by core type or task type, in any case.
bool is_communication(std::string_view core);
bool is_kernel(std::string_view core);

// False for copies, events and the runtime's other tasks. Where the type does not tell, as "Other"
// does not, the name does.
bool is_operator_task(std::string_view core, std::string_view name);

Role role_of(std::string_view core, std::string_view name, std::string_view op_type);

}  // namespace npukit::profile
