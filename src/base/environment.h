// Settings from the environment.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

// Nothing if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

// 0, false, no and off, in any case.
bool is_word_for_off(std::string_view text);

// True for 1, true, yes and on, in any case. It warns of a word that is neither on nor off.
bool environment_flag(const char* name);

// An error about the value of one of our variables begins with the variable's name.
template <typename T>
Result<T> read_from_variable(std::string_view name, Result<T> result) {
  if (!result) result.error().message.insert(0, std::string(name) + ": ");
  return result;
}
inline bool is_about_a_variable(const Error& error) {
  return error.code == ErrorCode::InvalidArgument && error.message.starts_with("NPUKIT_");
}

}  // namespace npukit
