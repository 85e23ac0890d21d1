#include "opdock/opdock.h"
#include "opdock/stream.h"
