#include "cli/wav.hpp"

#include <sndfile.h>
#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <memory>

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

}  // namespace

bool is_wav(const std::string& path) {
  return strcasecmp(std::filesystem::path(path).extension().c_str(), ".wav") == 0;
}

Sound read_wav(const std::string& path) {
  SF_INFO info{};
  const File file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (!file) fail(OD_BAD_FILE, path, ": ", sf_strerror(nullptr));
  Sound sound{info.samplerate, info.channels, {}};
  // The header's count is not trusted with memory.
  std::vector<float> block(size_t{4096} * info.channels);
  while (const sf_count_t count = sf_read_float(file.get(), block.data(), std::ssize(block)))
    sound.samples.insert(sound.samples.end(), block.begin(), block.begin() + count);
  if (sf_error(file.get()) != SF_ERR_NO_ERROR)
    fail(OD_BAD_FILE, path, ": ", sf_strerror(file.get()));
  return sound;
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
