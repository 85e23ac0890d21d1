// Opdock for C++ plugins. A plugin with only kernels builds faster with opdock/cpp/registrar.hpp.
#pragma once

#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/fusion.hpp"
#include "opdock/cpp/packed.hpp"
#include "opdock/cpp/partition.hpp"
#include "opdock/opdock.hpp"
