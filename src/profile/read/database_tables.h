// The tables of a profile's database, in memory. Each function opens the file for itself, so that
// they can run side by side. An id or a time that a row lacks is -1.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "npukit/error.h"
#include "profile/read/counters.h"
#include "profile/read/entry.h"
#include "profile/read/id_map.h"

namespace npukit::profile {

// Every task that ran on a device, whether it is an operator's or not.
struct TaskRow {
  Nanoseconds start;
  Nanoseconds end;
  std::int64_t id;
  std::int64_t connection;  // It leads to the call that launched the task.
  std::int32_t device;
  std::int32_t stream;
};

Result<std::deque<TaskRow>> read_task_rows(const std::string& path, Detail detail);

struct OperatorTables {
  using Text = std::uint32_t;  // An index into `texts`.

  struct Kernel {
    Text name;
    Text op_type;
    Text core;
    Text shapes;
  };

  struct Collective {
    Text name;
    Text op_type;
    TaskRow row;  // Only newer releases give its device.
  };

  std::vector<std::string> texts{""};  // The first stands for any that is missing.
  IdMap<Text> text_ids;
  IdMap<Kernel> kernels;  // These two are by task id.
  IdMap<Counters> counters;
  std::vector<Collective> collectives;

  Text text_of(std::int64_t id) {
    const Text* const text = text_ids.find(id);
    return text == nullptr ? 0 : *text;
  }
};

Result<OperatorTables> read_operator_tables(const std::string& path, Detail detail);

// When the host launched each task, by connection id.
using Launches = IdMap<Nanoseconds>;

struct CannCalls {
  struct Sum {
    std::uint64_t count = 0;
    Nanoseconds time = 0;
    Nanoseconds longest = 0;
  };

  std::map<std::pair<std::int64_t, std::int64_t>, Sum> sums;  // By the ids of the name and level.
  Launches launches;
};

Result<CannCalls> read_cann_calls(const std::string& path, bool with_launches);

// PyTorch's calls come before CANN's, which are made from a queue.
Result<Launches> read_torch_launches(const std::string& path);

}  // namespace npukit::profile
