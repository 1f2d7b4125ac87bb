// The small text files of /proc and /sys, live or in a capture.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/cpu_set.h"

namespace npukit::topology {

// Captures travel through editors, browsers and Windows: this undoes byte order marks, UTF-16, CR
// line ends and no-break spaces. A file above 256 MiB is refused.
Result<std::string> read_text(const std::string& path);

// Empty if the file is missing or is not a list.
CpuSet read_list(const std::string& path);

// Makes or replaces the file.
Status write_text(const std::string& path, std::string_view content);

// Makes the folder and its missing parents.
Status make_folders(const std::string& path, unsigned mode = 0755);

// Sorted, and empty if the folder cannot be read.
std::vector<std::string> names_in(const std::string& folder);

// The N of each entry named `prefix`N, ascending.
std::vector<int> numbers_in(const std::string& folder, std::string_view prefix = {});

std::string pci_folder(std::string_view address, const std::string& root);

// The parts between spaces and tabs.
std::vector<std::string_view> words_of(std::string_view text);

}  // namespace npukit::topology
