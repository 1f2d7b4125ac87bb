#include "profile/read/file_name.h"

#include <array>
#include <utility>

#include "base/text.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

struct Known {
  std::string_view stem;
  std::string_view extension;
  FileKind kind;
};

constexpr std::array kKnown{Known{"kernel_details", ".csv", FileKind::KernelDetails},
                            Known{"op_summary", ".csv", FileKind::OpSummary},
                            Known{"task_time", ".csv", FileKind::TaskTime},
                            Known{"op_statistic", ".csv", FileKind::OpStatistic},
                            Known{"api_statistic", ".csv", FileKind::ApiStatistic},
                            Known{"acl_statistic", ".csv", FileKind::ApiStatistic},
                            Known{"trace_view", ".json", FileKind::TorchTimeline},
                            Known{"msprof", ".json", FileKind::MsprofTimeline},
                            Known{"task_time", ".json", FileKind::TaskTimeline},
                            Known{"ascend_pytorch_profiler", ".db", FileKind::TorchDatabase},
                            Known{"ascend_mindspore_profiler", ".db", FileKind::TorchDatabase},
                            Known{"msprof", ".db", FileKind::MsprofDatabase},
                            Known{"communication", ".json", FileKind::CollectivesJson},
                            Known{"analysis", ".db", FileKind::CollectivesDatabase},
                            Known{"communication_analyzer", ".db", FileKind::CollectivesDatabase},
                            Known{"spans", ".json", FileKind::Spans}};

std::optional<FileName> with_suffix(FileKind kind, std::string_view suffix) {
  constexpr std::size_t kTimeDigits = 14;
  if (!suffix.empty() && suffix.front() != '_') return std::nullopt;
  FileName name{kind};
  bool slice_follows = false;
  for (const std::string_view word : split(suffix, '_')) {
    if (word == "slice") {
      slice_follows = true;
    } else if (!parse_integer<std::uint64_t>(word)) {
      return std::nullopt;  // Another table, as op_summary_no_op_name is.
    } else if (std::exchange(slice_follows, false)) {
      name.slice = parse_integer<std::uint16_t>(word);
    } else if (word.size() >= kTimeDigits) {
      name.time = word;
    } else if (!name.time.empty()) {
      name.time.append("_").append(word);  // A numbered copy, which is no further part.
    } else {
      name.part.append(word).append("_");
    }
  }
  return name;
}

}  // namespace

std::optional<FileName> parse_file_name(const std::string& name) {
  const std::string lower = lower_case(name);
  for (const auto& [stem, extension, kind] : kKnown) {
    if (!lower.starts_with(stem) || !lower.ends_with(extension)) continue;
    const std::size_t length = lower.size() - stem.size() - extension.size();
    if (auto known = with_suffix(kind, std::string_view(lower).substr(stem.size(), length)))
      return known;
  }
  return std::nullopt;
}

}  // namespace npukit::profile
