// The names that exporters give their files: KIND[_DEVICE_MODEL_ITERATION][_slice_N][_TIME].EXT
#pragma once

#include "profile/read/discovery.h"

namespace npukit::profile {

struct FileName {
  FileKind kind = FileKind::Table;
  // Files that differ in this hold different data. Others are slices, or repeated exports.
  std::string part;
  std::optional<int> slice;
  std::string time;
};

std::optional<FileName> parse_file_name(const std::string& name);

}  // namespace npukit::profile
