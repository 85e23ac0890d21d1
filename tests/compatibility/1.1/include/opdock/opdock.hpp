// Opdock for C++ hosts: header-only, over the C ABI.
#pragma once

#include "opdock/cpp/block.hpp"
#include "opdock/cpp/elementwise.hpp"
#include "opdock/cpp/gradient.hpp"
#include "opdock/cpp/indexing.hpp"
#include "opdock/cpp/layers.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/quantized.hpp"
#include "opdock/cpp/reduce.hpp"
#include "opdock/cpp/runtime.hpp"
#include "opdock/cpp/signal.hpp"
