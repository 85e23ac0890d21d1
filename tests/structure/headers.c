#include "opdock/experimental/replay.h"
#include "opdock/opdock.h"
#include "opdock/world.h"
