// Asking npu-smi, or reading what it told a capture.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"

namespace npukit::topology {

struct Question {
  std::vector<std::string> arguments;
  std::string file;  // Its answer's name in a capture's npu-smi/.

  static Question summary();
  static Question device_map();
  static Question topology();
  static Question board(int card, std::optional<int> chip = {});
};

// Asks nothing twice. An answer of the live host that succeeded is kept for the life of the
// process. NPUKIT_NPU_SMI_TIMEOUT gives the seconds to wait for each.
class NpuSmi {
 public:
  explicit NpuSmi(std::string root) : root_(std::move(root)) {}

  // Whatever the exit status. After one Timeout, every new question gets that error at once.
  const Result<Captured>& reply(const Question& question);

  // The output, if the exit status is 0.
  Result<std::string> ask(const Question& question);

  // An error that says where the output came from, what is wrong with it and what to do.
  [[nodiscard]] Error unreadable(const Question& question, const Error& cause) const;

 private:
  std::string root_;
  std::map<std::string, Result<Captured>> replies_;
  std::optional<Error> hang_;
};

}  // namespace npukit::topology
