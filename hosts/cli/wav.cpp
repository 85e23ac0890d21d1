#include "cli/wav.hpp"

#include <sndfile.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <span>

#include "cli/input_file.hpp"
#include "opdock/cpp/error.hpp"

namespace opdock::cli {
namespace {

using File = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

struct Memory {
  std::string bytes;
  sf_count_t at = 0;

  static Memory& of(void* self) { return *static_cast<Memory*>(self); }

  static sf_count_t length(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).at; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    return of(self).at = offset + (whence == SEEK_CUR   ? tell(self)
                                   : whence == SEEK_END ? length(self)
                                                        : 0);
  }
  static sf_count_t read(void* data, sf_count_t count, void* self) {
    Memory& own = of(self);
    if (own.at < 0 || own.at >= length(self) || count <= 0) return 0;
    const auto got =
        static_cast<sf_count_t>(own.bytes.copy(static_cast<char*>(data), count, own.at));
    own.at += got;
    return got;
  }
  static sf_count_t write(const void* data, sf_count_t count, void* self) try {
    Memory& own = of(self);
    own.bytes.resize(std::max(length(self), own.at + count));
    std::copy_n(static_cast<const char*>(data), count, own.bytes.begin() + own.at);
    own.at += count;
    return count;
  } catch (const std::bad_alloc&) {
    return 0;
  }
};

// libsndfile takes a file that is cut short for a shorter sound.
void check_length(std::string_view file) {
  const bool is_big_endian = file.starts_with("RIFX");
  if (!file.starts_with("RIFF") && !file.starts_with("RF64") && !is_big_endian) return;
  const auto number = [&](size_t at, size_t size) {
    std::string digits(file.substr(at, size));
    if (!is_big_endian) std::ranges::reverse(digits);
    uint64_t value = 0;
    for (const unsigned char digit : digits) value = value << 8U | digit;
    return value;
  };
  // What sox, arecord and ffmpeg write to a pipe, where they cannot go back for the length. sox
  // rounds it down to whole frames.
  const auto is_open = [](uint64_t size) {
    return (size > 0x7ffe'0000 && size <= 0x8000'0000) || size == 0xffff'ffff;
  };
  uint64_t long_size = 0;
  for (size_t at = 12; at + 8 <= file.size();) {
    const std::string_view name = file.substr(at, 4);
    const uint64_t size = number(at + 4, 4);
    at += 8;
    if (name == "ds64" && at + 16 <= file.size()) long_size = number(at + 8, 8);
    if (name == "data") {
      const uint64_t promised = is_open(size) ? long_size : size;
      if (promised <= file.size() - at) return;
      fail(OD_BAD_FILE, "it is cut short: its header promises ", promised, " bytes of sound, but ",
           file.size() - at, " follow");
    }
    at += size + size % 2;
  }
}

Sound decode(Memory& memory) {
  SF_VIRTUAL_IO io{Memory::length, Memory::seek, Memory::read, nullptr, Memory::tell};
  SF_INFO info{};
  const File file(sf_open_virtual(&io, SFM_READ, &info, &memory), sf_close);
  if (!file) fail(OD_BAD_FILE, sf_strerror(nullptr));
  Sound sound{info.samplerate, info.channels, {}};
  // The header's count is not trusted with memory.
  std::vector<double> block(size_t{4096} * info.channels);
  while (const sf_count_t count = sf_read_double(file.get(), block.data(), std::ssize(block))) {
    for (const double sample : std::span(block).first(count)) {
      if (std::isinf(sound.samples.emplace_back(static_cast<float>(sample))) && !std::isinf(sample))
        fail(OD_BAD_FILE, "it has a sample of ", sample, ", which float32 cannot hold");
    }
  }
  if (sf_error(file.get()) != SF_ERR_NO_ERROR) fail(OD_BAD_FILE, sf_strerror(file.get()));
  return sound;
}

}  // namespace

bool is_wav(const std::string& path) {
  return strcasecmp(std::filesystem::path(path).extension().c_str(), ".wav") == 0;
}

Sound read_wav(const std::string& path) {
  try {
    Memory memory{read_whole_file(path)};
    check_length(memory.bytes);
    return decode(memory);
  } catch (const Error& error) {
    fail(error.code(), path, ": ", error.what());
  }
}

std::string encode_wav(const Sound& sound) {
  Memory memory;
  SF_VIRTUAL_IO io{Memory::length, Memory::seek, nullptr, Memory::write, Memory::tell};
  SF_INFO info{0, sound.rate, sound.channels, SF_FORMAT_WAV | SF_FORMAT_FLOAT, 0, 0};
  File file(sf_open_virtual(&io, SFM_WRITE, &info, &memory), sf_close);
  const sf_count_t count = std::ssize(sound.samples);
  if (!file || sf_write_float(file.get(), sound.samples.data(), count) != count)
    fail(OD_FAILED, "cannot encode a WAV file: ", sf_strerror(file.get()));
  file.reset();
  return std::move(memory.bytes);
}

}  // namespace opdock::cli
