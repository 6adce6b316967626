// The learner, and an actor of your own. Include <keepfed.hpp>.
#ifndef KEEPFED_TRAIN_HPP
#define KEEPFED_TRAIN_HPP

#include <functional>

#include "base.hpp"

namespace keepfed {

class Actor : public detail::Handle<kf_actor, kf_actor_free> {
 public:
  Actor() : Handle(created(kf_actor_attach)) {}

  // None after the timeout, or once the learner has ended.
  std::optional<kf_request> next(Timeout timeout = forever) {
    auto request = detail::sized<kf_request>();
    const kf_status status = kf_actor_next(get(), timeout.ns(), &request);
    has_stopped_ = status == KF_STOPPED;
    return !has_stopped_ && detail::went(status) ? std::optional(request) : std::nullopt;
  }
  bool has_stopped() const noexcept { return has_stopped_; }

  void begin(View<const uint32_t> prompt) {
    check(kf_actor_begin(get(), prompt.data(), prompt.size()));
  }
  void observe(uint32_t episode, View<const uint32_t> tokens) {
    check(kf_actor_observe(get(), episode, tokens.data(), tokens.size()));
  }
  void finish(uint32_t episode, double reward) { check(kf_actor_finish(get(), episode, reward)); }
  void abandon(uint32_t episode) { check(kf_actor_abandon(get(), episode)); }

 private:
  bool has_stopped_ = false;
};

// If a callback throws, the run stops and saves, and then the exception goes on.
struct Learner {
  std::string settings;
  bool resume = false;
  std::function<void(const kf_event&)> on_event = {};
  std::function<bool()> should_stop = {};

  void run() const { run_with(kf_learner_run); }

  // Calls `learn` with this configuration.
  template <class Learn>
  void run_with(Learn learn) const {
    struct Context {
      const Learner& learner;
      detail::Catcher catcher;
    } context{*this, {}};
    auto config = detail::sized<kf_learner_config>();
    config.settings = settings.c_str();
    config.resume = resume;
    config.context = &context;
    config.on_event = [](void* raw, const kf_event* event) {
      auto& its = *static_cast<Context*>(raw);
      if (its.learner.on_event) its.catcher.threw([&] { its.learner.on_event(*event); });
    };
    config.should_stop = [](void* raw) -> int32_t {
      auto& its = *static_cast<Context*>(raw);
      bool stops = false;
      const auto ask = [&] { stops = its.learner.should_stop && its.learner.should_stop(); };
      return its.catcher.threw(ask) || stops;
    };
    context.catcher.finish(learn(&config));
  }
};

}  // namespace keepfed

#endif
