// Finding and loading vendors' shared libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/runtime.h"
#include "npukit/error.h"

namespace npukit::device {

// A call in a library. It knows its name, for look-up and for error messages.
template <typename Signature>
struct Symbol;

template <typename Return, typename... Args>
struct Symbol<Return(Args...)> {
  const char* name;
  Return (*address)(Args...) = nullptr;

  explicit operator bool() const { return address != nullptr; }
  Return operator()(Args... args) const { return address(args...); }
};

// A library stays loaded for good: vendors' runtimes leave threads and exit handlers behind.
class Library {
 public:
  // A bare `path`, and each dependency, comes from the first of `folders` that has it. Next come
  // the dynamic linker's places, less the stubs and other installations in LD_LIBRARY_PATH.
  static Result<Library> load(const std::string& path,
                              std::span<const std::filesystem::path> folders = {});

  [[nodiscard]] const std::string& path() const { return path_; }

  // Leaves those that are absent null.
  template <typename... Signatures>
  void bind_optional(Symbol<Signatures>&... symbols) const {
    ((symbols.address = reinterpret_cast<Signatures*>(find(symbols.name))), ...);
  }

  // The same, and tells which were found.
  template <typename... Signatures>
  std::vector<OptionalCall> probe(Symbol<Signatures>&... symbols) const {
    bind_optional(symbols...);
    return {OptionalCall{symbols.name, bool(symbols)}...};
  }

  // The error names the first that is absent.
  template <typename... Signatures>
  [[nodiscard]] Status bind(Symbol<Signatures>&... symbols) const {
    bind_optional(symbols...);
    for (const char* absent : {(symbols ? nullptr : symbols.name)...}) {
      if (absent != nullptr) return lacks(absent);
    }
    return {};
  }

 private:
  Library(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}
  [[nodiscard]] void* find(const char* name) const;
  [[nodiscard]] Status lacks(const char* name) const;

  void* handle_;
  std::string path_;
};

// The folders of LD_LIBRARY_PATH.
std::vector<std::filesystem::path> linker_folders();

// Vendors ship libraries that only serve to link against, in folders named for that.
bool is_stub(const std::filesystem::path& library);

// The path of a library in this process, not a stub, whose file name begins with `name`.
std::optional<std::string> loaded_library(std::string_view name);

// The entries of `folder` whose names are `prefix` and then a digit, highest version first.
std::vector<std::filesystem::path> numbered_entries(const std::filesystem::path& folder,
                                                    std::string_view prefix);

}  // namespace npukit::device
