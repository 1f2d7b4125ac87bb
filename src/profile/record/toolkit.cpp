#include "profile/record/toolkit.h"

#include <unistd.h>

#include <algorithm>

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"
#include "device/ascend/installation.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;
namespace ascend = device::ascend;

// The installation that records comes first, because it can read its own data. A machine that only
// exports may have the tools and no runtime.
std::vector<fs::path> toolkit_roots() {
  std::vector<fs::path> roots;
  const auto add = [&](const fs::path& root) {
    if (std::ranges::find(roots, root) == roots.end()) roots.push_back(root);
  };
  if (const auto folder = library_folder()) {
    const fs::path above = folder->parent_path();
    add(above.native().ends_with("-linux") ? above.parent_path() : above);
  }
  for (const char* name : {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"}) {
    if (const auto root = environment(name)) add(*root);
  }
  if (const auto operators = environment("ASCEND_OPP_PATH")) {
    add((fs::path(*operators) / "..").lexically_normal());
  }
  add(fs::path(ascend::kDefaultPrefix) / "cann");
  add(fs::path(ascend::kDefaultPrefix) / "ascend-toolkit/latest");
  return roots;
}

}  // namespace

Result<fs::path> library_folder() {
  if (const auto loaded = device::loaded_library(ascend::kLibraryName)) {
    return fs::path(*loaded).parent_path();
  }
  NPUKIT_ASSIGN(const fs::path library, ascend::find_installed());
  return library.parent_path();
}

Program Tool::program(const std::vector<std::string>& arguments) const {
  Program program;
  if (is_script()) program.arguments.emplace_back("python3");
  program.arguments.push_back(file);
  program.arguments.insert(program.arguments.end(), arguments.begin(), arguments.end());
  if (root.empty()) return program;

  const auto inherited = environment("LD_LIBRARY_PATH");
  std::string folders = (inherited ? *inherited + ":" : "") + (root / "lib64").native();
  for (const fs::path& folder : ascend::driver_folders()) folders += ":" + folder.native();
  program.environment = {{"LD_LIBRARY_PATH", folders},
                         {"ASCEND_HOME_PATH", environment("ASCEND_HOME_PATH").value_or(root)}};
  return program;
}

Result<Tool> find_msprof(Purpose purpose) {
  std::string tried;
  for (const fs::path& root : toolkit_roots()) {
    const fs::path tools = root / "tools/profiler";
    const fs::path program = tools / "bin/msprof";
    const fs::path script = tools / "profiler_tool/analysis/msprof/msprof.py";
    if (access(program.c_str(), X_OK) == 0) return Tool{root, program};
    if (purpose == Purpose::Export && access(script.c_str(), R_OK) == 0) return Tool{root, script};
    tried += tools.native() + ", ";
  }
  const std::string search_path = environment("PATH").value_or("");
  for (const std::string_view folder : split(search_path, ':')) {
    const fs::path program = fs::path(folder) / "msprof";
    if (access(program.c_str(), X_OK) == 0) return Tool{{}, program};
  }
  return fail(
      ErrorCode::NotFound,
      "cannot find msprof in {}or PATH: install the CANN toolkit, and source its set_env.sh",
      tried);
}

std::string shell_word(const std::string& text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string::npos) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace npukit::profile
