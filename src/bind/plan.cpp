#include "bind/plan.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/literal.h"
#include "base/text.h"
#include "bind/planner.h"

namespace npukit::bind {
namespace {

// The caller's list, or else the one that the worker started with.
std::string visible_list(pid_t pid) {
  const auto own = environment("ASCEND_RT_VISIBLE_DEVICES");
  if (own || pid == 0) return own.value_or("");
  constexpr std::string_view kLabel = "ASCEND_RT_VISIBLE_DEVICES=";
  const std::string variables = read_file(fmt::format("/proc/{}/environ", pid)).value_or("");
  for (const std::string_view variable : split(variables, '\0')) {
    if (variable.starts_with(kLabel)) return std::string(variable.substr(kLabel.size()));
  }
  return {};
}

Result<std::vector<int>> select(const topology::Host& host, const Options& options, pid_t pid) {
  if (options.device && options.rank) {
    return fail(ErrorCode::InvalidArgument, "name a device or a rank, not both");
  }
  if (options.device) return std::vector{*options.device};
  NPUKIT_ASSIGN(std::vector<int> visible, visible_devices(host, visible_list(pid)));
  if (!options.rank) return visible;
  if (*options.rank < 0 || static_cast<std::size_t>(*options.rank) >= visible.size()) {
    return fail(ErrorCode::InvalidArgument,
                "rank {} is out of range: the visible devices are {}; use a rank from 0 to {}, or "
                "add to ASCEND_RT_VISIBLE_DEVICES",
                *options.rank, fmt::join(visible, ","), visible.size() - 1);
  }
  return std::vector{visible[*options.rank]};
}

Result<Plan> plan_within(pid_t pid, const Options& options) {
  Mode mode = options.mode;
  if (const auto text = environment("NPUKIT_BIND_MODE");
      text && mode == Mode::Auto && !options.mode_is_final) {
    NPUKIT_ASSIGN(mode, read_from_variable("NPUKIT_BIND_MODE", parse_mode(*text)));
  }
  NPUKIT_ASSIGN(const auto query, host_query(options, pid));
  NPUKIT_ASSIGN(const topology::Host host, topology::discover(query));
  NPUKIT_ASSIGN(const std::vector<int> selected, select(host, options, pid));
  return make_plan(host, selected, mode);
}

}  // namespace

std::string_view to_string(Mode mode) {
  if (mode == Mode::Auto) return "auto";
  return mode == Mode::TopoAffinity ? "topo_affinity" : "global_slice";
}

Result<Mode> parse_mode(std::string_view text) {
  for (const Mode mode : {Mode::Auto, Mode::TopoAffinity, Mode::GlobalSlice}) {
    if (to_string(mode) == text) return mode;
  }
  return fail(ErrorCode::InvalidArgument,
              "{} is not a mode; use auto, topo_affinity or global_slice", as_literal(text));
}

Result<topology::HostQuery> host_query(const Options& options, pid_t pid) {
  topology::HostQuery query{options.host, pid, options.cpus};
  if (const auto text = environment("NPUKIT_BIND_CPUS"); text && query.within.empty()) {
    NPUKIT_ASSIGN(query.within, read_from_variable("NPUKIT_BIND_CPUS", parse_cpu_list(*text)));
  }
  return query;
}

Result<Plan> plan(const Options& options) { return plan_within(0, options); }

Result<Plan> plan_for_worker(pid_t pid, Options options) {
  if (!options.device && !options.rank) {
    const auto text = environment("LOCAL_RANK");
    if (!text) {
      return fail(
          ErrorCode::InvalidArgument,
          "no device was named; give --device or --rank, or set LOCAL_RANK as torchrun does");
    }
    options.rank = parse_integer<int>(trim(*text));
    if (!options.rank) {
      return fail(ErrorCode::InvalidArgument, "LOCAL_RANK is {}, but must be a whole number",
                  as_literal(*text));
    }
  }
  NPUKIT_ASSIGN(Plan plan, plan_within(pid == getpid() ? 0 : pid, options));
  NPUKIT_TRY(plan.status());
  return plan;
}

}  // namespace npukit::bind
