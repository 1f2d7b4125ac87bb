// The files through which holds are listed and released.
//
// Each hold has one, which all users can read: a request byte, and then a JSON object. The holder
// locks it, so a file that is not locked is a dead hold's. Pids would not do, for containers have
// their own.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/file.h"
#include "npukit/hold.h"

namespace npukit::hold {

std::string new_hold_id();

// A record's JSON object. Nothing if the text is not one.
std::string encode_listing(const HoldListing& listing);
std::optional<HoldListing> decode_listing(std::string_view text);

// Makes holds that pick devices take turns, so that two do not each fill half of the same ones.
// Anyone can lock the folder, so after ten seconds, or a stop request, it goes on without the lock.
class PickingLock {
 public:
  explicit PickingLock(const std::stop_token& stop);
  PickingLock(const PickingLock&) = delete;
  PickingLock& operator=(const PickingLock&) = delete;
  ~PickingLock();

 private:
  FileDescriptor folder_;
};

// A hold's own file, which the destructor removes.
class Record {
 public:
  explicit Record(const std::string& id);
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record();

  // The first call that succeeds makes the file. The id and the user are not taken from `listing`.
  Status publish(const HoldListing& listing);
  [[nodiscard]] bool is_asked_to_release() const;

 private:
  Status create();

  const std::string path_;
  FileDescriptor file_;
  std::string published_;
};

}  // namespace npukit::hold
