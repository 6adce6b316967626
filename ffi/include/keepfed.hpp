// keepfed for C++17: owning, movable types over keepfed.h, whose comments and rules hold here too.
//
// A failure throws keepfed::Error. No room, or nothing to give, is a false or an empty result.
// A configuration's `size` is set for you, and get() gives any object's C handle.
#ifndef KEEPFED_HPP
#define KEEPFED_HPP

#include "keepfed/device.hpp"
#include "keepfed/pack.hpp"
#include "keepfed/plan.hpp"
#include "keepfed/ring.hpp"
#include "keepfed/search.hpp"
#include "keepfed/self_play.hpp"
#include "keepfed/train.hpp"

#endif
