// libdcmi.so, for cards of two chips. Logical device N is at 0000:(C0 + N):00.0.
#include <algorithm>

extern "C" {
#pragma GCC visibility push(default)

unsigned hal_device_count();

int dcmi_init() { return 0; }

int dcmi_get_card_id_device_id_from_logicid(int* card, int* chip, unsigned logical_id) {
  constexpr int kInvalidDevice = -8007;
  if (logical_id >= hal_device_count()) return kInvalidDevice;
  *card = static_cast<int>(logical_id / 2);
  *chip = static_cast<int>(logical_id % 2);
  return 0;
}

// The result has 16 words: four ids, then domain, bus, device and function.
int dcmi_get_device_pcie_info_v2(int card, int chip, unsigned* words) {
  std::fill_n(words, 16, 0);
  std::fill_n(words, 4, 0x19E5);
  words[5] = 0xC0 + card * 2 + chip;
  return 0;
}

#pragma GCC visibility pop
}
