// The part of CANN's profiler that we call, declared here so that the build needs no CANN.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "device/checked_calls.h"
#include "npukit/profile.h"

namespace npukit::profile {

using Code = std::int32_t;

// How every report begins.
struct ReportHead {
  std::uint16_t magic = 0x5A5A;
  std::uint16_t level = 10000;  // A node of the graph.
  std::uint32_t type = 0;
  std::uint32_t thread = 0;
};
static_assert(sizeof(ReportHead) == 12 && offsetof(ReportHead, level) == 2 &&
              offsetof(ReportHead, type) == 4 && offsetof(ReportHead, thread) == 8);
inline constexpr std::uint32_t kBasicInfoReport = 0;
inline constexpr std::uint32_t kLaunchReport = 5;

struct [[gnu::packed]] NodeBasicInfo {
  std::uint64_t op_name = 0;
  TaskType task_type = TaskType::AiCore;
  std::uint64_t op_type = 0;
  std::uint32_t block_dim = 0;
  std::uint32_t op_flag = 0;
};
static_assert(sizeof(NodeBasicInfo) == 28 && offsetof(NodeBasicInfo, task_type) == 8 &&
              offsetof(NodeBasicInfo, op_type) == 12 && offsetof(NodeBasicInfo, block_dim) == 20 &&
              offsetof(NodeBasicInfo, op_flag) == 24);

struct CompactInfo {
  ReportHead head;
  std::uint32_t data_length = sizeof(NodeBasicInfo);
  std::uint64_t timestamp = 0;
  NodeBasicInfo node;
  std::array<std::uint8_t, 12> rest_of_union{};
};
static_assert(sizeof(CompactInfo) == 64 && offsetof(CompactInfo, data_length) == 12 &&
              offsetof(CompactInfo, timestamp) == 16 && offsetof(CompactInfo, node) == 24);

struct ApiReport {
  ReportHead head;
  std::uint32_t reserved = 0;
  std::uint64_t begin_time = 0;
  std::uint64_t end_time = 0;
  std::uint64_t item = 0;
};
static_assert(sizeof(ApiReport) == 40 && offsetof(ApiReport, begin_time) == 16 &&
              offsetof(ApiReport, end_time) == 24 && offsetof(ApiReport, item) == 32);

struct CodeName {
  Code code;
  std::string_view name;
};
// The error codes that the profiler is known to give.
std::span<const CodeName> code_names();

struct Api : device::CheckedCalls<Api> {
  template <typename Signature>
  using Symbol = device::Symbol<Signature>;

  // Takes every library from the installation that libascendcl.so comes from.
  static Result<Api> load();

  // Names the call and the code.
  static Error describe(const char* call, Code code);

  [[nodiscard]] bool has_ranges() const {
    return create_stamp && name_stamp && destroy_stamp && range_start && range_stop && push && pop;
  }

  Symbol<Code(const char*)> acl_init{"aclInit"};
  Symbol<Code(const char*, std::size_t)> init{"aclprofInit"};
  Symbol<void*(std::uint32_t*, std::uint32_t, Metrics, const void*, std::uint64_t)> create_config{
      "aclprofCreateConfig"};
  Symbol<Code(const void*)> start{"aclprofStart"};
  Symbol<Code(const void*)> stop{"aclprofStop"};
  Symbol<Code(const void*)> destroy_config{"aclprofDestroyConfig"};
  Symbol<Code()> finalize{"aclprofFinalize"};

  // Any of these may be absent.
  Symbol<void*()> create_stamp{"aclprofCreateStamp"};
  Symbol<Code(void*, const char*, std::uint32_t)> name_stamp{"aclprofSetStampTraceMessage"};
  Symbol<void(void*)> destroy_stamp{"aclprofDestroyStamp"};
  Symbol<Code(void*, std::uint32_t*)> range_start{"aclprofRangeStart"};
  Symbol<Code(std::uint32_t)> range_stop{"aclprofRangeStop"};
  Symbol<Code(void*)> push{"aclprofPush"};
  Symbol<Code()> pop{"aclprofPop"};
  Symbol<std::uint64_t(const char*, std::size_t)> hash{"MsprofGetHashId"};
  Symbol<std::uint64_t()> cycle_time{"MsprofSysCycleTime"};
  Symbol<Code(std::uint32_t, const CompactInfo*, std::uint32_t)> report_compact{
      "MsprofReportCompactInfo"};
  Symbol<Code(std::uint32_t, const ApiReport*)> report_api{"MsprofReportApi"};
};

}  // namespace npukit::profile
