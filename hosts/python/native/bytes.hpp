// A file that Python holds, in any object with the buffer protocol.
#pragma once

#include <nanobind/ndarray.h>

#include <span>

namespace opdock::python {

using FileInMemory =
    nanobind::ndarray<const uint8_t, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

inline std::span<const std::byte> bytes_of(const FileInMemory& file) {
  return std::as_bytes(std::span(file.data(), file.size()));
}

}  // namespace opdock::python
