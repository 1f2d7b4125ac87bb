// libdcmi.so, for cards of two chips. Logical device N is at 0000:(C0 + N):00.0.
// NPUKIT_SIM_950=pcie or ub makes it the driver of that Ascend 950 board, with CPU 0 near each
// device.
#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace {

constexpr int kInvalidDevice = -8007;
constexpr int kUnsupported = -8255;

std::string_view board_of_950() {
  const char* const board = std::getenv("NPUKIT_SIM_950");
  return board != nullptr ? board : "";
}

// The result has 16 words: four ids, then domain, bus, device and function.
int write_address(int device, unsigned* words) {
  std::fill_n(words, 16, 0);
  std::fill_n(words, 4, 0x19E5);
  words[5] = 0xC0 + device;
  return 0;
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

unsigned hal_device_count();

int dcmi_init() { return board_of_950().empty() ? 0 : kUnsupported; }

int dcmi_get_card_id_device_id_from_logicid(int* card, int* chip, unsigned logical_id) {
  if (!board_of_950().empty()) return kUnsupported;
  if (logical_id >= hal_device_count()) return kInvalidDevice;
  *card = static_cast<int>(logical_id / 2);
  *chip = static_cast<int>(logical_id % 2);
  return 0;
}

int dcmi_get_device_pcie_info_v2(int card, int chip, unsigned* words) {
  return board_of_950().empty() ? write_address(card * 2 + chip, words) : kUnsupported;
}

int dcmiv2_init() { return board_of_950().empty() ? kUnsupported : 0; }

int dcmiv2_get_device_pcie_info(int device, unsigned* words) {
  if (board_of_950() != "pcie") return kUnsupported;
  if (static_cast<unsigned>(device) >= hal_device_count()) return kInvalidDevice;
  return write_address(device, words);
}

int dcmiv2_get_affinity_cpu_info_by_dev_id(int device, char* cpus, int* length) {
  if (board_of_950().empty()) return kUnsupported;
  if (static_cast<unsigned>(device) >= hal_device_count()) return kInvalidDevice;
  std::copy_n("0", 2, cpus);
  *length = 1;
  return 0;
}

#pragma GCC visibility pop
}
