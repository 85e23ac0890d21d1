// The register tiles of PanelMatmul. They write their sums straight to the output.
#pragma once

#include <array>
#include <cstdint>

namespace opdock::simd::linear {

// Some rows of `a` times one packed panel of `b`. Steps count floats.
struct PanelJob {
  const float* a;
  int64_t a_row_step;
  int64_t a_term_step;
  const float* panel;  // for each term, PanelTiles::width columns
  int64_t terms;
  float* y;
  int64_t y_row_step;
  int64_t columns;  // to write, from the first
  bool continues;   // whether to add to what is there
};

struct PanelTiles {
  static constexpr int kRows = 6;
  static constexpr int kMostVectors = 4;
  using Multiply = void (*)(const PanelJob& job);

  int64_t lanes;
  int64_t width;
  std::array<std::array<Multiply, kMostVectors>, kRows> multiply;  // from 1 row by 1 vector
};

// For the best instruction set that this CPU has.
const PanelTiles& panel_tiles();

}  // namespace opdock::simd::linear
