// Memory layouts, apart from any shape, and their tags.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "opdock/cpp/error.hpp"

constexpr bool operator==(const od_tile& a, const od_tile& b) {
  return a.axis == b.axis && a.size == b.size;
}

namespace opdock {

struct Layout {
  std::vector<int> order;  // the axes, outermost first
  std::vector<od_tile> tiles;

  static Layout plain(int rank) {
    Layout layout{std::vector<int>(static_cast<size_t>(rank)), {}};
    std::iota(layout.order.begin(), layout.order.end(), 0);
    return layout;
  }

  static Layout channels_last(int rank) {
    Layout layout = plain(rank);
    if (rank > 2) {
      std::rotate(layout.order.begin() + 1, layout.order.begin() + 2, layout.order.end());
    }
    return layout;
  }

  // nChw8c and its kin.
  static Layout channel_blocked(int rank, int block) {
    Layout layout = plain(rank);
    layout.tiles.push_back({1, block});
    return layout;
  }

  // Reads a tag of any rank; `rank` is used only by "plain" and "channels_last".
  static Layout parse(std::string_view tag, int rank);

  int rank() const { return static_cast<int>(order.size()); }
  std::string tag() const;
  bool operator==(const Layout&) const = default;
};

namespace detail {

inline constexpr std::string_view kAxisLetters = "abcdefghijklmnopqrstuvwxyz";

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; }

// "nc" becomes "nc", "ncw", "nchw" or "ncdhw".
inline std::string with_spatial_letters(std::string_view leading, size_t rank) {
  const size_t spatial = std::clamp<size_t>(rank, 2, 5) - 2;
  return text(leading, std::string_view("dhw").substr(3 - spatial));
}

inline std::string letters_for(std::string_view outer) {
  if (outer.find_first_of("aA") == std::string_view::npos) {
    const bool weights = outer.find_first_of("oO") != std::string_view::npos;
    return with_spatial_letters(weights ? "oi" : "nc", outer.size());
  }
  return std::string(kAxisLetters.substr(0, outer.size()));
}

}  // namespace detail

inline Layout Layout::parse(std::string_view tag, int rank) {
  if (tag == "plain") return plain(rank);
  if (tag == "channels_last") return channels_last(rank);
  const auto refuse = [&] {
    fail(OD_INVALID_ARGUMENT, "\"", tag,
         "\" is not a layout; write a tag such as nchw, nhwc, nChw8c, acb or plain");
  };
  const std::string_view outer = tag.substr(0, tag.find_first_of("0123456789"));
  const std::string letters = detail::letters_for(outer);
  const auto axis_of = [&](char letter) {
    const size_t axis = letters.find(detail::lower(letter));
    if (axis >= outer.size()) refuse();
    return static_cast<int>(axis);
  };

  Layout layout;
  for (const char letter : outer) layout.order.push_back(axis_of(letter));
  if (outer.empty() || !std::ranges::is_permutation(layout.order, plain(layout.rank()).order)) {
    refuse();
  }
  int size = 0;
  for (const char c : tag.substr(outer.size())) {
    if (detail::is_digit(c) && size < 100'000) {
      size = size * 10 + (c - '0');
      continue;
    }
    if (size < 2) refuse();
    layout.tiles.push_back({axis_of(c), size});
    size = 0;
  }
  if (detail::is_digit(tag.back())) refuse();
  return layout;
}

inline std::string Layout::tag() const {
  if (order.empty()) return "plain";
  const bool activation = rank() >= 3 && rank() <= 5 &&
                          (order == plain(rank()).order || order == channels_last(rank()).order) &&
                          std::ranges::all_of(tiles, [](od_tile tile) { return tile.axis == 1; });
  const std::string letters = activation ? detail::with_spatial_letters("nc", order.size())
                                         : std::string(detail::kAxisLetters);
  std::string tag;
  for (const int axis : order) {
    const bool tiled = std::ranges::any_of(tiles, [&](od_tile tile) { return tile.axis == axis; });
    tag += static_cast<char>(letters.at(axis) - (tiled ? 32 : 0));
  }
  for (const od_tile tile : tiles) tag += text(tile.size, letters.at(tile.axis));
  return tag;
}

}  // namespace opdock
