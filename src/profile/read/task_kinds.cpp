#include "profile/read/task_kinds.h"

#include <strings.h>

#include <algorithm>
#include <array>

namespace npukit::profile {
namespace {

// The runtime names a task that is no operator's after its type, as "MEMCPY_ASYNC". HCCL's tasks
// have the same words in other spellings.
bool is_runtime_name(std::string_view name) {
  constexpr std::array kBeginnings{
      "MEMCPY",  "MEM_",         "EVENT_",       "NOTIFY_",       "MODEL_",       "STREAM_",
      "LABEL_",  "PROFIL",       "REDUCE_ASYNC", "RDMA",          "SDMA",         "PCIE_",
      "WRITE_",  "PLACE_HOLDER", "MAINTENANCE",  "STARS_",        "CAPTURE_",     "DATADUMP",
      "CMO",     "BARRIER",      "FLIP",         "TASK_",         "NPU_GET_",     "NPU_CLEAR_",
      "Notify ", "Notify_",      "Write Value",  "Reduce_Inline", "Reduce Inline"};
  return name == "Memcpy" ||
         std::ranges::any_of(kBeginnings, [&](const char* word) { return name.starts_with(word); });
}

bool has_collective_suffix(std::string_view text) {
  return text.ends_with("AicpuKernel") || text.ends_with("AivKernel");
}

// These do an all-to-all within the kernel, so most of their time can be waiting for other ranks.
bool exchanges_tokens(std::string_view text) {
  constexpr std::array kOperators{"MoeDistributeDispatch", "MoeDistributeCombine",
                                  "MoeDispatchNormal", "MoeCombineNormal"};
  return std::ranges::any_of(
      kOperators, [&](const char* word) { return text.find(word) != std::string_view::npos; });
}

}  // namespace

bool is_communication(std::string_view core) {
  const auto is = [&](std::string_view word) {
    return core.size() == word.size() && strncasecmp(&core[0], &word[0], word.size()) == 0;
  };
  return is("HCCL") || is("COMMUNICATION");
}

bool is_kernel(std::string_view core) {
  constexpr std::array<std::string_view, 5> kPrefixes{"AI", "MIX", "KERNEL", "DSA", "DVPP"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
    return core.size() >= prefix.size() && strncasecmp(&core[0], &prefix[0], prefix.size()) == 0;
  });
}

bool is_operator_task(std::string_view core, std::string_view name) {
  if (is_kernel(core)) return true;
  if (core.empty() || name.empty() || name == "N/A" || name == core) return false;
  return !is_runtime_name(name) && !is_runtime_name(core) && !core.ends_with("_SQE");
}

Role role_of(std::string_view core, std::string_view name, std::string_view op_type) {
  if (has_collective_suffix(name) || has_collective_suffix(op_type)) return Role::CollectiveKernel;
  if (is_communication(core)) return Role::Communication;
  const bool may_run_one =
      is_kernel(core) || core == "N/A" || core == "Other" || core == "FFTS_PLUS";
  if (may_run_one && name.starts_with("hcom_")) return Role::CollectiveKernel;
  // A kernel's name can hold that of the call that launched it, so its type comes first.
  const bool has_type = !op_type.empty() && op_type != "N/A";
  return exchanges_tokens(has_type ? op_type : name) ? Role::Communication : Role::Compute;
}

}  // namespace npukit::profile
