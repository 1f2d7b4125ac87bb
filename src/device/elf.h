// What a shared library needs, read from its file without loading it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace npukit::device {

// The DT_NEEDED names, in order. None if the file is not a 64-bit ELF file, or is damaged: loading
// it then gives the error.
std::vector<std::string> needed_libraries(const std::filesystem::path& library);

}  // namespace npukit::device
