// Where CANN's profiling tools are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "npukit/error.h"

namespace npukit::profile {

// The folder of the libascendcl.so that is loaded, else of the installed one.
Result<std::filesystem::path> library_folder();

struct Tool {
  std::filesystem::path root;  // Of its installation. Empty if it came from PATH.
  std::filesystem::path file;

  [[nodiscard]] bool is_script() const { return file.extension() == ".py"; }
  // A program that finds CANN's libraries even if set_env.sh was not sourced.
  [[nodiscard]] Program program(const std::vector<std::string>& arguments) const;
};

enum class Purpose { Export, Launch };

// msprof, or for exporting also the older msprof.py. The error lists the places tried.
Result<Tool> find_msprof(Purpose purpose);

// Quoted for a shell, if it needs that.
std::string shell_word(const std::string& text);

}  // namespace npukit::profile
